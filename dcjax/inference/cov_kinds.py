"""The kinds of covariance that can be asked for, and which are valid for a problem."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from dcjax.data.units import Groups
from dcjax.errors import SpecificationError, require_choice, whole_number
from dcjax.estimation.problem import Problem
from dcjax.heterogeneity.form import Mixed

MODEL_BASED = ("observed", "expected", "opg")


@dataclass(frozen=True)
class Cluster:
    columns: tuple[Hashable, ...]


@dataclass(frozen=True)
class Bootstrap:
    replicates: int
    cluster: Hashable | None
    seed: int | None
    progress: bool | None


@dataclass(frozen=True)
class KrinskyRobb:
    draws: int
    seed: int | None
    cov: str | Cluster | None


Kind = str | Cluster | Bootstrap | KrinskyRobb


def cluster(*columns: Hashable) -> Cluster:
    """A sandwich that allows any correlation within clusters, times G / (G - 1) for G clusters.

    With several columns it is multi-way (Cameron, Gelbach and Miller 2011), and each of its terms
    has its own G.
    """
    if not columns or not all(isinstance(column, Hashable) for column in columns):
        raise SpecificationError('Name the columns, as in dc.cluster("firm", "year").')
    return Cluster(tuple(dict.fromkeys(columns)))


def bootstrap(
    replicates: int = 999,
    cluster: Hashable | None = None,
    *,
    seed: int | None = None,
    progress: bool | None = None,
) -> Bootstrap:
    """Refit on resamples of the rows (or groups), or of the clusters in a column.

    Errors are the standard deviations of the replicates, and intervals are their percentiles.
    The seed is by default the fit's, or else 0.
    """
    if isinstance(cluster, Cluster) and len(cluster.columns) == 1:
        cluster = cluster.columns[0]
    if isinstance(cluster, Cluster | tuple) or not isinstance(cluster, Hashable):
        raise SpecificationError("The bootstrap resamples the clusters of one column.")
    return Bootstrap(_count("replicates", replicates), cluster, seed, progress)


def krinsky_robb(
    draws: int = 1_000, *, seed: int | None = None, cov: str | Cluster | None = None
) -> KrinskyRobb:
    """Draw parameters from their normal approximation, and evaluate each quantity at every draw.

    They are drawn with the covariance `cov`, by default the one that the fit already has, and
    stay within their ranges.
    """
    if not isinstance(cov, str | Cluster | None):
        raise SpecificationError("Krinsky-Robb draws from a named or a clustered covariance.")
    check(cov)
    return KrinskyRobb(_count("draws", draws), seed, cov)


def _count(name: str, value: int) -> int:
    return whole_number(name, value, 2, 1_000_000)


def check(kind: object) -> None:
    if isinstance(kind, str) and kind in ("cluster", "bootstrap"):
        raise SpecificationError(
            'Say what to cluster on, as in cov=dc.cluster("id") or dc.bootstrap(999, "id").'
        )
    if not isinstance(kind, Cluster | Bootstrap | KrinskyRobb | None):
        require_choice("cov", kind, (*MODEL_BASED, "classical", "robust"))


def analytic(kind: Kind | None) -> str | Cluster | None:
    """The formula that makes the same assumptions as a way of resampling."""
    if isinstance(kind, Bootstrap):
        return "robust" if kind.cluster is None else Cluster((kind.cluster,))
    return kind.cov if isinstance(kind, KrinskyRobb) else kind


def columns_of(kind: Kind | None) -> tuple[Hashable, ...]:
    formula = analytic(kind)
    return formula.columns if isinstance(formula, Cluster) else ()


def choose(problem: Problem, kind: Kind | None, current: Kind | None = None) -> Kind:
    """The covariance that was asked for, if it is valid, or else the problem's default."""
    kind = "observed" if isinstance(kind, str) and kind == "classical" else kind
    check(kind)
    if problem.generated and (kind in MODEL_BASED or isinstance(kind, KrinskyRobb)):
        raise SpecificationError(
            'That covariance would ignore the first step. Use "robust", dc.cluster(...) or '
            "dc.bootstrap(...)."
        )
    if not problem.maximises and kind in ("expected", "opg"):
        raise SpecificationError(
            f'`{problem.title}` has no likelihood, so no "{kind}" information.'
        )
    if isinstance(kind, KrinskyRobb):
        base = analytic(choose(problem, kind.cov or analytic(current)))
        return KrinskyRobb(kind.draws, kind.seed, base)
    if problem.absorbed:
        kind = _by_group(problem, kind)
    if kind is None:
        return "robust" if problem.sampled else problem.cov
    if problem.sampled and kind in MODEL_BASED:
        raise SpecificationError(
            f'cov="{kind}" is not valid with sampling weights: it would change with their scale. '
            'Use "robust" or dc.cluster(...), or weight_type="frequency" if they count rows.'
        )
    if kind == "expected":
        require_expected(problem)
    return kind


def _by_group(problem: Problem, kind: Kind | None) -> Kind | None:
    """Rows that share an estimated effect are not independent, and their scores are too small."""
    ways = problem.objective.ways  # type: ignore[attr-defined]
    group = problem.absorbed[ways.largest]
    if kind is None and (problem.sampled or problem.cov == "robust"):
        return Cluster((group,))
    if kind in ("expected", "opg"):
        raise SpecificationError(
            f'cov="{kind}" is not offered with fixed effects. Use "observed" or dc.cluster(...).'
        )
    if not isinstance(kind, Bootstrap):
        return kind
    if kind.cluster is None:
        return replace(kind, cluster=group)
    clusters = problem.sample.codes(kind.cluster)[0]
    Groups(problem.sample, group).shared(clusters, f"The bootstrap's cluster `{kind.cluster}`")
    return kind


def require_expected(problem: Problem) -> None:
    if isinstance(problem.form, Mixed) or problem.sets is not None:
        raise SpecificationError(
            "The expected information is not offered for mixtures or choice sets. Use "
            '"observed" or "opg".'
        )
    if problem.form is None or problem.form.quadrature() is None:
        raise SpecificationError(
            "The expected information needs the distribution of the outcome: a finite set of "
            'levels, or a rule declared with @model.quadrature. Use "observed" or "opg".'
        )
