"""Covariance matrices of the estimates, kept as roots so that no digits are lost to squaring.

Scores are taken along a root of the inverse information. The bread of every sandwich is then the
identity, however badly scaled the parameters are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dcjax.diagnosis.rank import upper_factor
from dcjax.errors import DataError, DcjaxWarning, Note, SpecificationError, listing
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.inference import sandwich
from dcjax.inference.bootstrap import Resampler
from dcjax.inference.cov_kinds import MODEL_BASED, Bootstrap, Cluster, Kind, KrinskyRobb, analytic

_DESCRIPTIONS = {
    "observed": "observed information",
    "expected": "expected information",
    "opg": "outer product of scores",
    "robust": "robust (sandwich)",
}


@dataclass(frozen=True)
class Covariance:
    """`root @ root.T` is the covariance of the working parameters. It is None if none is valid."""

    kind: Kind
    description: str
    root: np.ndarray | None
    clusters: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()
    df: float | None = None  # if tests and intervals use Student's t
    draws: np.ndarray | None = None  # of the working parameters, a row for each; NaN if it failed

    @property
    def robust(self) -> bool:
        return analytic(self.kind) not in MODEL_BASED


def covariance(problem: Problem, optimum: Optimum, kind: Kind) -> Covariance:
    if isinstance(kind, Bootstrap | KrinskyRobb):
        if optimum.root is None or optimum.weak is not None or optimum.on_edge.any():
            raise SpecificationError(
                "Resampling is not valid where there are no standard errors, at a boundary, or "
                "where a parameter is infinite or not identified. See the fit's notes."
            )
        kind = replace(kind, seed=(problem.seed or 0) if kind.seed is None else kind.seed)
        if isinstance(kind, Bootstrap):
            return _bootstrapped(problem, optimum, kind)
        return _drawn(problem, optimum, kind)
    if isinstance(kind, Cluster):
        return _clustered(problem, optimum, kind)
    if kind == "observed" and not problem.maximises:
        if optimum.classical is None and optimum.root is not None:
            raise SpecificationError(f'`{problem.title}` has no classical errors. Use "robust".')
        return Covariance(kind, "classical", optimum.classical, df=optimum.df)
    root, working = optimum.root, optimum.working
    if root is not None and kind == "robust":
        power = sandwich.weight_power(problem)
        moments = -problem.objective.outer_product(working, optimum.score_basis, power).hessian
        root = root @ sandwich.square_root(moments)[0]
    elif root is not None and kind != "observed":
        values, axes = np.linalg.eigh(sandwich.information(problem, working, root, kind))
        if values.min(initial=1) < 1e-12 * values.max(initial=1):
            raise DataError(
                f"The {_DESCRIPTIONS[kind]} is singular, as when a dummy marks a single row. "
                'Use cov="observed".'
            )
        root = root @ axes / np.sqrt(values)
    return Covariance(kind, _DESCRIPTIONS[kind], root)


def _clustered(problem: Problem, optimum: Optimum, kind: Cluster) -> Covariance:
    basis = np.zeros((len(optimum.working), 0)) if optimum.root is None else optimum.score_basis
    meat, counts = sandwich.clustered_scores(problem, kind, optimum.working, basis)
    sizes = listing([f"{count:,}" for count in counts])
    description = f"clustered by {listing(kind.columns)} ({sizes} clusters)"
    if optimum.root is None:
        return Covariance(kind, description, None, counts)
    root, negative = sandwich.square_root(meat)
    notes = []
    if negative:
        notes.append("The multi-way covariance was not positive semi-definite, and is adjusted.")
    if min(counts) <= len(root):
        notes.append(
            f"There are only {min(counts)} clusters of `{kind.columns[np.argmin(counts)]}` for "
            f"{len(root)} parameters, so the errors are unreliable."
        )
    return Covariance(kind, description, optimum.root @ root, counts, tuple(map(Note, notes)))


def _drawn(problem: Problem, optimum: Optimum, kind: KrinskyRobb) -> Covariance:
    base = covariance(problem, optimum, kind.cov or problem.cov)
    assert base.root is not None
    shocks = np.random.default_rng(kind.seed).normal(size=(kind.draws, base.root.shape[1]))
    description = f"Krinsky-Robb, {kind.draws:,} draws; {base.description}"
    return replace(
        base,
        kind=kind,
        df=None,
        description=description,
        draws=optimum.working + shocks @ base.root.T,
    )


def _bootstrapped(problem: Problem, optimum: Optimum, kind: Bootstrap) -> Covariance:
    resampler = Resampler(problem, kind)
    draws, failures = resampler.replicates(optimum)
    failed, notes = sum(failures.values()), []
    if failed:
        reasons = listing([f"{count:,} {reason}" for reason, count in failures.most_common()])
        text = f"{failed:,} of {kind.replicates:,} bootstrap replicates failed: {reasons}."
        if kind.replicates - failed < max(2, kind.replicates / 2):
            raise DataError(f"{text} Merge sparse categories, or use a formula for the covariance.")
        notes.append(
            Note(f"{text} They are left out, which may understate the errors.", DcjaxWarning)
        )
    kept = draws[~np.isnan(draws[:, 0])]
    root = upper_factor(kept - kept.mean(axis=0)).T / np.sqrt(len(kept) - 1)
    description = f"bootstrap, {len(kept):,} replicates"
    counts = () if kind.cluster is None else (resampler.size,)
    if counts:
        description += f" by {kind.cluster} ({resampler.size:,} clusters)"
    return Covariance(kind, description, root, counts, tuple(notes), draws=draws)
