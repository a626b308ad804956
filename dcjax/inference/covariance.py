"""Covariance matrices of the estimates, kept as roots so that no digits are lost to squaring.

Scores are taken along a root of the inverse information. The bread of every sandwich is then the
identity, however badly scaled the parameters are.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dcjax.engine.objective import Objective, each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import (
    DataError,
    Note,
    SpecificationError,
    listing,
    quoted,
    require_choice,
)
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem

_DESCRIPTIONS = {
    "observed": "observed information",
    "expected": "expected information",
    "opg": "outer product of scores",
    "robust": "robust (sandwich)",
}


@dataclass(frozen=True)
class Cluster:
    columns: tuple[Hashable, ...]


def cluster(*columns: Hashable) -> Cluster:
    """A sandwich that allows any correlation within clusters, times G / (G - 1) for G clusters.

    With several columns it is multi-way (Cameron, Gelbach and Miller 2011), and each of its terms
    has its own G.
    """
    if not columns or not all(isinstance(column, Hashable) for column in columns):
        raise SpecificationError('Name the columns, as in dc.cluster("firm", "year").')
    return Cluster(tuple(dict.fromkeys(columns)))


@dataclass(frozen=True)
class Covariance:
    """`root @ root.T` is the covariance of the working parameters. It is None if none is valid."""

    kind: str | Cluster
    description: str
    root: np.ndarray | None
    clusters: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def robust(self) -> bool:
        return self.kind not in ("observed", "expected", "opg")


def check_kind(kind: object) -> None:
    if not isinstance(kind, Cluster | None):
        if kind == "cluster":
            raise SpecificationError('Say what to cluster on, as in cov=dc.cluster("id").')
        require_choice("cov", kind, tuple(_DESCRIPTIONS))


def choose(problem: Problem, kind: str | Cluster | None) -> str | Cluster:
    """The covariance that was asked for, if it is valid, or else the problem's default."""
    check_kind(kind)
    sampled = problem.weights is not None and problem.weights.kind == "sampling"
    if kind is None:
        return "robust" if sampled else problem.cov
    if sampled and kind in ("observed", "expected", "opg"):
        raise SpecificationError(
            f'cov="{kind}" is not valid with sampling weights: it would change with their scale. '
            'Use "robust" or dc.cluster(...), or weight_type="frequency" if they count rows.'
        )
    if kind == "expected" and (problem.form is None or problem.form.quadrature() is None):
        raise SpecificationError(
            "The expected information needs the distribution of the outcome: a finite set of "
            'levels, or a rule declared with @model.quadrature. Use "observed" or "opg".'
        )
    return kind


def covariance(problem: Problem, optimum: Optimum, kind: str | Cluster) -> Covariance:
    if isinstance(kind, Cluster):
        return _clustered(problem, optimum, kind)
    root = optimum.root
    if root is not None and kind == "robust":
        root = root @ _square_root(score_moments(problem, optimum.working, root))[0]
    elif root is not None and kind != "observed":
        values, axes = np.linalg.eigh(information(problem, optimum.working, root, kind))
        if values.min(initial=1) < 1e-12 * values.max(initial=1):
            raise DataError(
                f"The {_DESCRIPTIONS[kind]} is singular, as when a dummy marks a single row. "
                'Use cov="observed".'
            )
        root = root @ axes / np.sqrt(values)
    return Covariance(kind, _DESCRIPTIONS[kind], root)


def information(problem: Problem, working: np.ndarray, basis: np.ndarray, kind: str) -> np.ndarray:
    """The observed, expected or outer product information along a basis."""
    objective = problem.objective
    if kind == "opg":
        return -objective.outer_product(working, basis).hessian
    if kind == "expected":
        assert problem.form is not None
        parts = [
            p._replace(contributions=Bound(each_unit, problem.form.expected()))
            for p in objective.parts
        ]
        objective = Objective(parts, objective.weights)
    return -objective.derivatives(working, basis).hessian


def score_moments(problem: Problem, working: np.ndarray, basis: np.ndarray) -> np.ndarray:
    # A frequency weight stands for so many independent rows, and a sampling weight for one.
    power = 1 if problem.weights is not None and problem.weights.kind == "frequency" else 2
    return -problem.objective.outer_product(working, basis, power).hessian


def _square_root(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A root of the matrix without its negative part, and whether it had one."""
    values, axes = np.linalg.eigh(matrix)
    negative = values.min(initial=0) < -1e-10 * values.max(initial=0)
    return axes * np.sqrt(np.maximum(values, 0)), bool(negative)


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


def _clustered(problem: Problem, optimum: Optimum, kind: Cluster) -> Covariance:
    ways = [cluster_codes(problem, column) for column in kind.columns]
    counts = tuple(int(codes.max()) + 1 for codes in ways)
    sizes = listing([f"{count:,}" for count in counts])
    description = f"clustered by {listing(kind.columns)} ({sizes} clusters)"
    if optimum.root is None:
        return Covariance(kind, description, None, counts)
    meat = np.zeros((optimum.root.shape[1],) * 2)
    for size in range(1, len(ways) + 1):
        for chosen in itertools.combinations(ways, size):
            codes = chosen[0]
            for other in chosen[1:]:
                codes = pd.factorize(codes * (other.max() + 1) + other)[0]
            sums = cluster_sums(problem.objective, optimum.working, optimum.root, codes)
            # For a small product, BLAS threads cost the engine more than they save.
            moments = np.einsum("ig,jg->ij", sums, sums, optimize=len(sums) > 16)
            meat -= (-1) ** size * sums.shape[1] / (sums.shape[1] - 1) * moments
    root, negative = _square_root(meat)
    notes = []
    if negative:
        text = (
            "The multi-way covariance was not positive semi-definite; its negative part is removed."
        )
        notes.append(Note(text))
    if min(counts) <= len(meat):
        text = (
            f"There are only {min(counts)} clusters of {quoted([kind.columns[np.argmin(counts)]])} "
            f"for {len(meat)} parameters, so the errors are unreliable."
        )
        notes.append(Note(text))
    return Covariance(kind, description, optimum.root @ root, counts, tuple(notes))


def cluster_sums(
    objective: Objective, working: np.ndarray, basis: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Weighted scores summed by cluster, with a column for each."""
    sums = np.zeros((basis.shape[1], codes.max() + 1))
    for units, _, scores in objective.scores(working, basis):
        weighted = scores if objective.weights is None else scores * objective.weights[units]
        for total, score in zip(sums, weighted, strict=True):
            np.add.at(total, codes[units], score)
    return sums
