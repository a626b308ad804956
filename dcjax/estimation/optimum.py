"""What estimating a problem gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dcjax.diagnosis import directions
from dcjax.errors import Note
from dcjax.solvers.progress import Iteration


@dataclass(frozen=True)
class Optimum:
    working: np.ndarray
    loglik: float
    decrement: float  # g'H^-1 g
    iterations: list[Iteration]
    # R with R R' the inverse observed information in the working parameters. None: not valid.
    root: np.ndarray | None
    on_edge: np.ndarray
    # Working directions with no maximum, and the rest on the same scale, to tell what they affect.
    weak: tuple[np.ndarray, np.ndarray] | None = None
    diverges: bool = False
    # Values to report in place of the working ones: limits, edges, or NaN for arbitrary values.
    reported: dict[int, float] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    # For estimating equations that are not a gradient: see `score_basis`.
    bread: np.ndarray | None = None
    # What an estimator that is not a likelihood adds. See `Solution`.
    classical: np.ndarray | None = None
    df: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    tests: dict[str, tuple] = field(default_factory=dict)
    # What a wrapper adds: lines for the summary, and plain data that it needs after loading.
    facts: list[tuple[str, str]] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    absorbed: int = 0  # fixed effects, which are estimated but are not among the parameters
    corrected: bool = False  # for bias, so that `working` is not where `loglik` is reached

    @property
    def score_basis(self) -> np.ndarray:
        """The error of the estimates is `root` times the sum of the scores along this basis."""
        basis = self.root if self.bread is None else self.bread
        assert basis is not None
        return basis

    def undetermined(self, gradients: np.ndarray) -> np.ndarray:
        """Which quantities, given by their working gradients, the data do not determine."""
        if self.weak is None:
            return np.zeros(len(gradients), dtype=bool)
        return directions.loads_on(gradients, *self.weak)
