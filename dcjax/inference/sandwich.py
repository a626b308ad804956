"""Information matrices, and the variance of a sum over rows, groups or clusters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.shares import added
from dcjax.engine.objective import Objective, each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, SpecificationError
from dcjax.estimation.problem import Problem
from dcjax.estimation.split import Summed, unit_keys
from dcjax.inference.cov_kinds import Cluster
from dcjax.limits import require_memory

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
    if kind != "expected":
        method = objective.outer_product if kind == "opg" else objective.derivatives
        return -method(working, basis).hessian
    expected = Bound(each_unit, problem.formulas().expected())

    def of(share: Objective) -> np.ndarray:
        parts = [part._replace(contributions=expected) for part in share.parts]
        return -Objective(parts, share.weights).derivatives(working, basis).hessian

    return objective.merged(of)


def weight_power(problem: Problem) -> int:
    """A frequency weight stands for so many independent rows, and a sampling weight for one."""
    return 2 if problem.sampled else 1


def cluster_codes(problem: Problem, column: Hashable) -> np.ndarray:
    """The cluster of each independent unit, numbered from 0."""
    codes = problem.unit_codes(column)
    if len(codes) != problem.objective.units:
        raise SpecificationError("Clustering needs the likelihood to return a value for each row.")
    _require_several(column, codes.max() + 1)
    return codes


def _require_several(column: Hashable, count: int) -> None:
    if count == 1:
        raise DataError(
            f"`{column}` has a single cluster in the rows used, and clustered errors need many. "
            'Cluster on a finer column, or use cov="robust".'
        )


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
    return _clustered(problem, kind, terms)[0]


def _crossings(ways: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Each way alone, and then their intersections."""
    sizes = range(1, len(ways) + 1)
    return [each for size in sizes for each in itertools.combinations(ways, size)]


def _included_and_excluded(kind: Cluster, found: list[Any]) -> tuple[np.ndarray, tuple[int, ...]]:
    """From the moments and the number of clusters in each crossing."""
    counts = tuple(int(count) for _, count in found[: len(kind.columns)])
    for column, count in zip(kind.columns, counts, strict=True):
        _require_several(column, count)
    parts = [
        -((-1) ** len(columns)) * count / (count - 1) * moments
        for columns, (moments, count) in zip(_crossings(kind.columns), found, strict=True)
    ]
    return np.sum(parts, axis=0), counts


def _clustered(problem: Problem, kind: Cluster, terms: Terms) -> tuple[np.ndarray, tuple[int, ...]]:
    found = []
    for codes, *others in _crossings([cluster_codes(problem, name) for name in kind.columns]):
        for other in others:
            codes = pd.factorize(codes * (other.max() + 1) + other)[0]
        sums = cluster_sums(problem, terms, codes)
        found.append((_moments(sums), sums.shape[1]))
    return _included_and_excluded(kind, found)


def clustered_scores(
    problem: Problem, kind: Cluster, working: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, tuple[int, ...]]:
    """The variance of the sum of the scores along a basis, and each way's number of clusters."""

    def scores_of(share: Problem) -> Terms:
        if not basis.size:  # only the clusters are to be counted
            return in_memory(np.zeros((0, share.objective.units)))
        return scores_along(share, working, basis)

    if not isinstance(problem.objective, Summed):
        return _clustered(problem, kind, scores_of(problem))
    # A cluster that lies within one share is finished there. Only the others' sums are kept.
    split, crossings = problem.objective.split.including(kind.columns), _crossings(kind.columns)
    unfinished = [pd.Index(split.shares.crossing(columns)) for columns in crossings]
    require_memory(
        4 * sum(map(len, unfinished)) * basis.shape[1],
        "The sums of the clusters whose rows lie far apart",
        f"Sort the data by `{kind.columns[0]}`.",
    )

    def of(share: Problem) -> list[tuple[Any, ...]]:
        scores, found = in_memory(collected(share, scores_of(share))), []
        for columns, others in zip(crossings, unfinished, strict=True):
            codes, keys = pd.factorize(unit_keys(share, columns))
            sums, at = cluster_sums(share, scores, codes), others.get_indexer(keys)
            kept = np.zeros((1 + len(sums), len(others)))  # its first row counts the shares
            kept[0, at[at >= 0]], kept[1:, at[at >= 0]] = 1, sums[:, at >= 0]
            found.append((_moments(sums[:, at < 0]), int((at < 0).sum()), kept))
        return found

    found = [
        (moments + _moments(kept[1:]), count + np.count_nonzero(kept[0]))
        for moments, count, kept in split.merged(of, added)
    ]
    return _included_and_excluded(kind, found)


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
