"""The definition of an estimator that is not a likelihood."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dcjax.definition.likelihood import Kind, Likelihood
from dcjax.definition.outcomes import Outcome


class Rows(NamedTuple):
    """A checked sample in NumPy, as an estimator or a start gets it."""

    y: Any  # an array, or a tuple of them
    x: Mapping[str, np.ndarray]  # designs, without collinear columns, and plain columns
    variables: Mapping[str, Sequence[tuple[str, ...]]]  # those behind each column of a design
    weights: np.ndarray  # ones, if there are none
    nobs: int  # the rows or, with frequency weights, their sum
    seed: int
    where: Callable[[np.ndarray], str]  # names the rows in a mask, for a message
    groups: Any = None  # each row's group, numbered from 0, if the estimator has a `group`
    sampled: bool = False  # whether the weights are sampling weights, and not counts


@dataclass(frozen=True)
class Solution:
    """What an estimator returns.

    Args:
        params: The estimates by argument name.
        equations: `equations(params, row)`, a JAX function that gives a value for each estimate,
            in a dict like `params`. Their weighted sums are zero at the estimates. Robust and
            clustered errors, influence and the bootstrap follow; without it there are none.
        rows: The arrays that `equations` gets one row of. With a `group` they have one for each.
        root: R with R R' the classical covariance, of all estimates or of the first so many.
        df: Degrees of freedom, if classical tests and intervals use Student's t.
        normalised: By argument, the position of a coefficient that is set and not estimated.
        measures: Figures for `fit_measures`.
        tests: Results for the summary and for `fit.tests`, by name.
        predictions: Functions of the arguments that rest on the rows themselves, as a kernel
            estimate does. They get no standard errors, and are not saved without the data.
    """

    params: Mapping[str, Any]
    equations: Callable[[Any, Any], Mapping[str, Any]] | None = None
    rows: Mapping[str, np.ndarray] = field(default_factory=dict)
    root: np.ndarray | None = None
    df: float | None = None
    normalised: Mapping[str, int] = field(default_factory=dict)
    measures: Mapping[str, float] = field(default_factory=dict)
    tests: Mapping[str, Any] = field(default_factory=dict)
    predictions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Estimator(Likelihood):
    """A model whose function takes `Rows` and returns a `Solution`. See `dc.estimator`."""

    maximises = False

    def _arguments(self, declared: dict[str, Any]) -> tuple[str, list[str]]:
        return "y", list(declared)


def estimator(
    *,
    outcome: Outcome | tuple[Outcome, ...],
    cov: str | None = None,
    group: str | None = None,
    selected: Mapping[str, str] | None = None,
    arguments: Mapping[str, Kind] | None = None,
    **kinds: Kind,
) -> Callable[[Callable[[Rows], Solution]], Estimator]:
    """Make a model of a function from `dc.Rows` to a `dc.Solution`, to be fitted by `dc.fit`.

    Every index, parameter and column is declared by a keyword, or in `arguments` if its name
    cannot be one. The rest is as in `dc.likelihood`.
    """
    return lambda function: Estimator(
        function, outcome, {**(arguments or {}), **kinds}, cov=cov, group=group, selected=selected
    )
