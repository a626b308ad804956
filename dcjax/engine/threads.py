"""Share a list of jobs among the cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_pool = ThreadPoolExecutor(max(CORES - 1, 1), thread_name_prefix="dcjax")


def share[Job, Result](
    work: Callable[[Iterator[Job]], Result], jobs: Sequence[Job], most: int = CORES
) -> list[Result]:
    """Call `work` on each core's jobs. The split is fixed, so sums come out the same every time.

    The calling thread takes a share itself, and Ctrl-C stops the others after their current job.
    """
    workers = max(min(CORES, most, len(jobs)), 1)
    stop = threading.Event()

    def run(worker: int) -> Result:
        with jax.enable_x64(True):  # local to each thread
            return work(job for job in jobs[worker::workers] if not stop.is_set())

    others = {worker: _pool.submit(run, worker) for worker in range(1, workers)}
    try:
        # A share that no thread has begun, because the cores are busy, is done here.
        return [run(0), *(run(at) if job.cancel() else job.result() for at, job in others.items())]
    finally:
        stop.set()
        for other in others.values():
            other.cancel()


def each[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], most: int = CORES
) -> list[Result]:
    """`[work(job) for job in jobs]`, on all cores."""
    shares = share(lambda mine: [work(job) for job in mine], jobs, most)
    return [shares[at % len(shares)][at // len(shares)] for at in range(len(jobs))]


def meanwhile(work: Callable[[], Any]) -> None:
    """Start work that saves time later. If it fails, it fails again where it is needed."""
    if CORES > 1:
        _pool.submit(work)
