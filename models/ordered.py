"""Ordered choice: P(y <= j | x) = F(cut[j + 1] - index), with levels counted from 0.

Reference: Greene and Hensher, Modeling Ordered Choices (2010).
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import dcjax as dc

from .least_squares import regress_roughly

LogMass = Callable[[Array, Array], Array]  # log(F(b) - F(a))
Quantile = Callable[[float], float]

# The cut points absorb the constant.
_SLOPES = dc.Index(intercept=False)


def _normal(a: Array, b: Array) -> Array:
    return dc.special.log_ndtr_diff(a, b)


def _logistic(a: Array, b: Array) -> Array:
    return dc.special.log_expit_diff(a, b)


def _level(log_mass: LogMass, y: Array, cut: Array, index: Array, shrink: Any = 1.0) -> Array:
    """The log probability that index + error / shrink lies between the cut points around y."""
    # Indexing is about twice as fast as a one-hot product, Hessian included.
    padded = jnp.pad(cut, 1)
    below, above = padded[y], padded[y + 1]
    # The ends open only after scaling, because infinity times `shrink` has no derivative.
    return log_mass(
        jnp.where(y == 0, -math.inf, (below - index) * shrink),
        jnp.where(y == len(cut), math.inf, (above - index) * shrink),
    )


def _cumulate(first: Array, log_gaps: Array) -> Array:
    """Increasing cut points, from the first of them and the logs of the gaps."""
    return first + jnp.exp(log_gaps) @ jnp.tri(len(log_gaps) + 1, len(log_gaps), -1, float).T


@dc.register
@dc.likelihood(outcome=dc.ordinal, index=_SLOPES, cut=dc.Ordered(), latent_variance=1.0)
def ordered_probit(y: Array, index: Array, cut: Array) -> Array:
    """Ordered probit: P(y <= j) = Phi(cut[j + 1] - index), with no constant in the index."""
    return _level(_normal, y, cut, index)


@dc.register
@dc.likelihood(outcome=dc.ordinal, index=_SLOPES, cut=dc.Ordered(), latent_variance=math.pi**2 / 3)
def ordered_logit(y: Array, index: Array, cut: Array) -> Array:
    """Ordered logit, or proportional odds: the log odds of y > j are index - cut[j + 1]."""
    return _level(_logistic, y, cut, index)


@dc.register
@dc.likelihood(outcome=dc.ordinal, mean=_SLOPES, scale=_SLOPES, cut=dc.Ordered())
def heteroscedastic_ordered_probit(y: Array, mean: Array, scale: Array, cut: Array) -> Array:
    """P(y <= j) = Phi((cut[j + 1] - mean) / exp(scale)), with no constant in either index."""
    return _level(_normal, y, cut, mean, jnp.exp(-scale))


@dc.register
@dc.likelihood(outcome=dc.ordinal, mean=_SLOPES, scale=_SLOPES, cut=dc.Ordered())
def heteroscedastic_ordered_logit(y: Array, mean: Array, scale: Array, cut: Array) -> Array:
    """P(y <= j) = Lambda((cut[j + 1] - mean) / exp(scale)), with no constant in either index."""
    return _level(_logistic, y, cut, mean, jnp.exp(-scale))


_THRESHOLDS = dc.Index(by_level=True)


@dc.register
@dc.likelihood(outcome=dc.ordinal, mean=_SLOPES, threshold=_THRESHOLDS, latent_variance=1.0)
def generalized_ordered_probit(y: Array, mean: Array, threshold: Array) -> Array:
    """Ordered probit with cut[1] = threshold[1] and cut[j] = cut[j - 1] + exp(threshold[j]).

    A variable in `threshold` already moves all cut points together, so it stays out of `mean`.
    """
    return _level(_normal, y, _cumulate(threshold[1], threshold[2:]), mean)


@dc.register
@dc.likelihood(
    outcome=dc.ordinal, mean=_SLOPES, threshold=_THRESHOLDS, latent_variance=math.pi**2 / 3
)
def generalized_ordered_logit(y: Array, mean: Array, threshold: Array) -> Array:
    """Ordered logit with the cut points of `generalized_ordered_probit`."""
    return _level(_logistic, y, _cumulate(threshold[1], threshold[2:]), mean)


@dc.register
@dc.likelihood(outcome=dc.ordinal, mean=_SLOPES, cut=dc.Ordered())
def zero_inflated_ordered_probit(y: Array, mean: Array, participation: Array, cut: Array) -> Array:
    """An ordered probit with probability Phi(participation), and otherwise the lowest level.

    The two errors are independent. Reference: Harris and Zhao, Journal of Econometrics 141 (2007).
    """
    inside = dc.special.log_ndtr(participation) + ordered_probit(y, mean, cut)
    return jnp.where(y == 0, jnp.logaddexp(dc.special.log_ndtr(-participation), inside), inside)


@zero_inflated_ordered_probit.prediction("participation_probability", lower=0, upper=1)
def participation_probability(participation: Array) -> Array:
    return dc.special.ndtr(participation)


@zero_inflated_ordered_probit.prediction("conditional_probability", lower=0, upper=1)
def conditional_probability(mean: Array, cut: Array) -> Array:
    """The probability of each level for a participant."""
    return jnp.exp(jax.vmap(lambda y: ordered_probit(y, mean, cut))(jnp.arange(len(cut) + 1)))


# Starting values: the cut points that reproduce each level's share, with all slopes at 0.


def _shares(y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    totals = np.bincount(y.astype(int), weights)
    return totals / totals.sum()


def _cuts(quantile: Quantile, shares: np.ndarray) -> np.ndarray:
    below, above = np.cumsum(shares)[:-1], np.cumsum(shares[::-1])[-2::-1]
    # Each comes from its smaller tail, since a cumulative share can round to 1.
    pairs = zip(below, above, strict=True)
    return np.array([quantile(low) if low < high else -quantile(high) for low, high in pairs])


def _log_odds(share: float) -> float:
    return math.log(share / (1 - share))


def _start(quantile: Quantile, y: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    return {"cut": _cuts(quantile, _shares(y, weights))}


def _generalized_start(
    quantile: Quantile, y: np.ndarray, weights: np.ndarray | None, designs: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    cut, design = _cuts(quantile, _shares(y, weights)), designs["threshold"]
    # The coefficients that make an index 1, whether by an intercept or a full set of dummies.
    constant = regress_roughly(design, np.ones(len(y)), None)
    return {"threshold": np.outer([cut[0], *np.log(np.diff(cut))], constant)}


@zero_inflated_ordered_probit.start
def _zero_inflated_start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    shares, quantile = _shares(y, weights), NormalDist().inv_cdf
    shares[0] /= 2  # the other half are taken not to participate
    return {"participation": -quantile(shares[0]), "cut": _cuts(quantile, shares / shares.sum())}


# Methods of the plain models' fits.


def _slopes_and_cuts(fit: dc.Fit) -> tuple[list[str], list[str]]:
    names, cuts = list(fit.params.index), int(fit.outcome.max())
    return names[:-cuts], names[-cuts:]


@ordered_probit.method
@ordered_logit.method
def intercept_form(fit: dc.Fit) -> dc.Estimates:
    """The same model with a constant and a first threshold of 0, as NLOGIT reports it.

    `Intercept` is -cut1, and `mu1`, `mu2`, ... are the later cut points less cut1.
    """
    slopes, (first, *later) = _slopes_and_cuts(fit)
    thresholds = {f"mu{number}": name for number, name in enumerate(later, 1)}
    if taken := [name for name in slopes if name == "Intercept" or name in thresholds]:
        raise dc.SpecificationError(
            f"The intercept form has its own parameter `{taken[0]}`. Rename that column."
        )
    return fit.delta(
        lambda p: {
            "Intercept": -p[first],
            **{name: p[name] for name in slopes},
            **{mu: p[name] - p[first] for mu, name in thresholds.items()},
        }
    )


def _parallel_lines(log_mass: LogMass) -> Callable[[dc.Fit], dc.Test]:
    def parallel_lines_test(fit: dc.Fit) -> dc.Test:
        """A Wald test that no regressor changes a gap between cut points.

        The alternative multiplies each gap by exp(x'g). To first order that gives each threshold
        its own slopes, but they cannot cross. It is fitted with the same weights and covariance.
        `by_term` has the test for each regressor.
        """
        slopes, cuts = _slopes_and_cuts(fit)
        if len(cuts) < 2 or not slopes:
            raise dc.SpecificationError(
                "Parallel lines restrict nothing here. Test them on a fit with a regressor and an "
                "outcome of three or more levels."
            )
        gaps = [str(number) for number in range(1, len(cuts))]
        by_gap = dc.Index(intercept=False, labels=gaps)

        @dc.likelihood(outcome=dc.ordinal, index=_SLOPES, gap=by_gap, cut=dc.Ordered())
        def nonparallel(y: Array, index: Array, gap: Array, cut: Array) -> Array:
            return _level(log_mass, y, _cumulate(cut[0], jnp.log(jnp.diff(cut)) + gap), index)

        formula = fit.formulas["index"]
        wider = fit.refit(nonparallel, {"index": formula, "gap": formula}, start=fit)
        tested = {term: [f"gap.{gap}.{term}" for gap in gaps] for term in slopes}
        joint = _wald(wider, [name for names in tested.values() for name in names])
        tests = [_wald(wider, names) for names in tested.values()]
        by_term = pd.DataFrame(
            [(test.statistic, test.df, test.p_value) for test in tests],
            slopes,
            ["statistic", "df", "p_value"],
        )
        return dataclasses.replace(joint, details={"by_term": by_term})

    return parallel_lines_test


def _wald(fit: dc.Fit, names: list[str]) -> dc.Test:
    errors = fit.se.reindex(names)
    if unknown := list(errors.index[~(errors > 0)]):
        raise dc.DataError(
            f"Parallel lines cannot be tested, because `{unknown[0]}` has no finite estimate. "
            "Some level of the outcome is too rare: merge it with a neighbour."
        )
    if min(fit.clusters, default=math.inf) <= len(names):
        raise dc.DataError(
            f"Parallel lines are {len(names)} restrictions, which {min(fit.clusters)} clusters "
            "cannot test. Merge levels of the outcome, or use fewer regressors."
        )
    z = fit.params[names] / errors
    correlation = fit.cov.loc[names, names] / np.outer(errors, errors)
    statistic = z @ np.linalg.solve(correlation, z)
    return dc.Test.chi_squared("Wald test of parallel lines", statistic, len(names))


ordered_probit.method(_parallel_lines(_normal))
ordered_logit.method(_parallel_lines(_logistic))

for _quantile, _plain, _heteroscedastic, _generalized in (
    (
        NormalDist().inv_cdf,
        ordered_probit,
        heteroscedastic_ordered_probit,
        generalized_ordered_probit,
    ),
    (_log_odds, ordered_logit, heteroscedastic_ordered_logit, generalized_ordered_logit),
):
    _plain.start(functools.partial(_start, _quantile))
    _heteroscedastic.start(functools.partial(_start, _quantile))
    _generalized.start(functools.partial(_generalized_start, _quantile))
