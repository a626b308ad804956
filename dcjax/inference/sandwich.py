"""Information matrices, and the variance of a sum over rows, groups or clusters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from dcjax.engine.objective import Objective, each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, SpecificationError
from dcjax.estimation.problem import Problem
from dcjax.inference.cov_kinds import Cluster

# Unweighted terms of a sum, for some units at a time: their numbers, and an array with a column
# for each. It is a function so that the terms of a large sample are never all in memory.
Terms = Callable[[], Iterable[tuple[Any, np.ndarray]]]


def scores_along(problem: Problem, working: np.ndarray, basis: np.ndarray) -> Terms:
    return lambda: ((units, s) for units, _, s in problem.objective.scores(working, basis))


def in_memory(values: np.ndarray) -> Terms:
    return lambda: [(slice(None), values)]


def collected(problem: Problem, terms: Terms) -> np.ndarray:
    values = None
    for units, part in terms():
        values = np.empty((len(part), problem.objective.units)) if values is None else values
        values[:, units] = part
    assert values is not None
    return values


def information(problem: Problem, working: np.ndarray, basis: np.ndarray, kind: str) -> np.ndarray:
    """The observed, expected or outer product information along a basis."""
    objective = problem.objective
    if kind == "opg":
        return -objective.outer_product(working, basis).hessian
    if kind == "expected":
        expected = Bound(each_unit, problem.formulas().expected())
        parts = [part._replace(contributions=expected) for part in objective.parts]
        objective = Objective(parts, objective.weights)
    return -objective.derivatives(working, basis).hessian


def weight_power(problem: Problem) -> int:
    """A frequency weight stands for so many independent rows, and a sampling weight for one."""
    return 2 if problem.sampled else 1


def cluster_codes(problem: Problem, column: Hashable) -> np.ndarray:
    """The cluster of each independent unit, numbered from 0."""
    codes = problem.sample.codes(column)[0]
    if problem.groups is not None:
        codes = problem.groups.shared(codes, f"The cluster `{column}`")
    if len(codes) != problem.objective.units:
        raise SpecificationError("Clustering needs the likelihood to return a value for each row.")
    if codes.max() == 0:
        raise DataError(
            f"`{column}` has a single cluster in the rows used, and clustered errors need many. "
            'Cluster on a finer column, or use cov="robust".'
        )
    return codes


def cluster_sums(problem: Problem, terms: Terms, codes: np.ndarray) -> np.ndarray:
    """Weighted terms summed by cluster, with a column for each."""
    weights, sums = problem.objective.weights, None
    for units, part in terms():
        sums = np.zeros((len(part), codes.max() + 1)) if sums is None else sums
        for total, row in zip(
            sums, part if weights is None else part * weights[units], strict=True
        ):
            np.add.at(total, codes[units], row)
    assert sums is not None
    return sums


def meat(problem: Problem, kind: object, terms: Terms) -> np.ndarray:
    """The variance of the weighted sum of terms with mean zero, by cluster if `kind` says so."""
    if not isinstance(kind, Cluster):
        weights, power = problem.objective.weights, weight_power(problem) / 2
        rooted = (part if weights is None else part * weights[at] ** power for at, part in terms())
        return np.sum([_moments(part) for part in rooted], axis=0)
    ways, parts = [cluster_codes(problem, column) for column in kind.columns], []
    for size in range(1, len(ways) + 1):
        for codes, *others in itertools.combinations(ways, size):
            for other in others:
                codes = pd.factorize(codes * (other.max() + 1) + other)[0]
            sums = cluster_sums(problem, terms, codes)
            parts.append(-((-1) ** size) * sums.shape[1] / (sums.shape[1] - 1) * _moments(sums))
    return np.sum(parts, axis=0)


def _moments(columns: np.ndarray) -> np.ndarray:
    # For a small product, waking BLAS's threads costs the engine more than they save.
    return np.einsum("ig,jg->ij", columns, columns, optimize=len(columns) > 16)


def square_root(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A root of the matrix without its negative part, and whether it had one."""
    values, axes = np.linalg.eigh(matrix)
    negative = values.min(initial=0) < -1e-10 * values.max(initial=0)
    return axes * np.sqrt(np.maximum(values, 0)), bool(negative)


def quadratic_form(gaps: np.ndarray, root: np.ndarray, what: str) -> float:
    """g' (root root')^-1 g, refused where the covariance has too little rank."""
    scale = np.linalg.norm(root, axis=1)
    if not np.isfinite(gaps).all() or not np.isfinite(scale).all():
        raise SpecificationError(f"{what} involves an estimate that has no valid standard error.")
    if scale.all() and len(gaps) <= root.shape[1]:
        axes, sizes, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
        if sizes[-1] > 1e-7:
            return float(np.sum((axes.T @ (gaps / scale) / sizes) ** 2))
    raise SpecificationError(
        f"{what} does not exist, because the covariance of its {len(gaps)} restrictions is "
        "singular. A parameter in it may be fixed, or there may be too few clusters."
    )
