"""Time dcjax and its peers on the same jobs, each in its own fresh processes."""

import compileall
import ctypes
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import outside


@dataclass
class Job:
    """`contenders` map a name to a function that does its imports and returns `run(data)`.

    `run` gives estimates and standard errors (or None). Names that start with "dc" are dcjax, and
    the first contender's answer is the one that the others must match. `programs` are peers
    that are not Python, as `outside` makes them.
    """

    title: str
    data: Callable  # from a seed
    contenders: dict[str, Callable]
    repeats: int = 25
    agreement: float = 0.01  # in standard errors, and relative for the errors themselves
    prepare: dict[str, Callable] = field(default_factory=dict)  # untimed steps, by contender
    programs: dict[str, Callable] = field(default_factory=dict)
    interpreters: dict[str, str] = field(default_factory=dict)  # where a peer needs another Python
    rounds: int = 3
    # Where the peers are too slow for `repeats`. With 0, their first fit stands for a repeat.
    peer_repeats: int | None = None

    def repeats_for(self, name):
        ours = name.startswith("dc") or self.peer_repeats is None
        return self.repeats if ours else self.peer_repeats


class Disagreement(Exception):
    """A contender's answer is not the first contender's."""


def _megabytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(job, name):
    """In a fresh process: the first run, then runs on new samples."""
    run, seconds, peaks = job.contenders[name](), [], []
    for seed in range(job.repeats_for(name) + 1):
        data = job.prepare.get(name, lambda data: data)(job.data(seed))
        if seed == 0:
            ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, started = _megabytes("VmRSS"), time.perf_counter()
        result = run(data)
        seconds.append(time.perf_counter() - started)
        peaks.append(_megabytes("VmHWM") - before)
        if seed == 0:
            answer = [None if part is None else np.asarray(part).tolist() for part in result]
    return {"first": seconds[0], "repeat": seconds[1:], "memory": max(peaks), "answer": answer}


def child(*arguments, python=sys.executable):
    environment = {key: value for key, value in os.environ.items() if "OPENBLAS_" not in key}
    command = [python, *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def compile_bytecode():
    """pip does this for installed packages, but not for a checkout."""
    for package in ("dcjax", "models"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def run_rounds(key, job, script):
    """In turn, so that a slow spell of the machine falls on all alike."""
    runs = {name: [] for name in job.contenders | job.programs}
    with tempfile.TemporaryDirectory() as folder:
        if job.programs:
            outside.write_sample(job.data(0), Path(folder))
        for _ in range(job.rounds):
            for name in job.contenders:
                python = job.interpreters.get(name, sys.executable)
                printed = child(script, "--child", key, name, python=python)
                runs[name].append(json.loads(printed.splitlines()[-1]))
            for name, program in job.programs.items():
                runs[name].append(program(Path(folder), job.repeats_for(name)))
    return runs


def compare(key, job, script):
    runs = run_rounds(key, job, script)
    estimates, errors = map(np.array, next(iter(runs.values()))[0]["answer"])
    figures = {}
    for name, results in runs.items():
        theirs, their_errors = results[0]["answer"]
        gap = np.abs((theirs - estimates) / errors).max()
        gap = max(gap, 0 if their_errors is None else np.abs(their_errors / errors - 1).max())
        if not gap <= job.agreement:
            raise Disagreement(f"{name} gives another answer, by {gap:.2g}")
        first = statistics.median(result["first"] for result in results)
        repeat = statistics.median(
            [second for result in results for second in result["repeat"]] or [first]
        )
        figures[name] = first, repeat, max(result["memory"] for result in results)
    peers = np.array([figure for name, figure in figures.items() if not name.startswith("dc")])
    for at, (name, (first, repeat, memory)) in enumerate(figures.items()):
        ratios = " | "
        if name.startswith("dc"):
            ratios = f"{peers[:, 0].min() / first:.2g}x | {peers[:, 1].min() / repeat:.1f}x"
        memory = "-" if np.isnan(memory) else f"{memory:.0f}"
        title = "" if at else job.title
        print(
            f"| {title} | {name} | {first:.3g} | {repeat:.3g} | {memory} | {ratios} |",
            flush=True,
        )


def main(jobs, script):
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(jobs[sys.argv[2]], sys.argv[3])))
        return
    compile_bytecode()
    print("| Job | Run by | First (s) | Repeat (s) | Extra memory (MB) | First | Repeat |")
    print("|---|---|--:|--:|--:|--:|--:|")
    failed = []
    for key in sys.argv[1:] or jobs:
        try:
            compare(key, jobs[key], script)
        except (Disagreement, subprocess.CalledProcessError, FileNotFoundError) as error:
            print(f"{key}: {error}", file=sys.stderr)
            failed.append(key)
    if failed:
        raise SystemExit(f"Failed: {' '.join(failed)}")
