"""The iteration log and the progress bar."""

from __future__ import annotations

__lazy_modules__ = ["tqdm"]

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from tqdm import tqdm

_PATIENCE = 2.0  # seconds of work before a bar appears


class Progress:
    """A bar on standard error. With `show=None`, only for long work that someone watches."""

    def __init__(self, label: str, show: bool | None, total: int | None = None) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wait = 0.0 if show else _PATIENCE if show is None and watched else float("inf")
        self._label, self._total = label, total
        self._started = time.monotonic()
        self._done = 0
        self._bar: Any = None

    def advance(self, status: str = "", steps: int = 1) -> None:
        self._done += steps
        if self._bar is None and time.monotonic() - self._started >= self._wait:
            self._bar = tqdm(desc=self._label, total=self._total, leave=False)
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(self._done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


class Iteration(NamedTuple):
    method: str
    loglik: float
    decrement: float


class Log:
    """Records iterations, prints them on request, and says when they have run out."""

    def __init__(self, most: int, verbose: bool = False, progress: Progress | None = None) -> None:
        self.most = most
        self.verbose = verbose
        self.progress = progress
        self.iterations: list[Iteration] = []

    def record(self, method: str, loglik: float, decrement: float) -> None:
        if self.verbose:
            print(
                f"Iteration {len(self.iterations):>3}: log-likelihood = {loglik:<18.12g} "
                f"g'H^-1 g = {decrement:.2e}  ({method})"
            )
        self.iterations.append(Iteration(method, loglik, decrement))
        if self.progress is not None:
            self.progress.advance(f"log-likelihood {loglik:.8g}")

    @property
    def exhausted(self) -> bool:
        return len(self.iterations) > self.most

    @contextmanager
    def reserving(self, share: float) -> Iterator[None]:
        """Keep a share of the iterations back for later."""
        most, self.most = self.most, int(self.most * (1 - share))
        try:
            yield
        finally:
            self.most = most
