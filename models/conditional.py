"""Conditional estimators, which remove fixed effects by conditioning on a sufficient statistic.

They are consistent however short the panel is.

References: Chamberlain, Review of Economic Studies 47 (1980); Hausman, Hall and Griliches,
Econometrica 52 (1984); Das and van Soest, Journal of Economic Behavior and Organization 40 (1999).
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import dcjax as dc

_WITHIN = dc.Index(intercept=False, within=True)
_SHORT = 16  # periods, up to which loops are written out
_NOT_IDENTIFIED = (
    "A conditional likelihood removes the groups' effects, and every prediction and partial effect "
    "depends on them, so it identifies none. Use dc.fixed_effects for those."
)


def _balancing_shift(index: Array, present: Array, events: Array) -> Array:
    """An effect at which the observed number of events is likely, so that nothing underflows."""
    if len(index) <= _SHORT:
        higher = jnp.sum(present[:, None] & (index[:, None] > index), axis=0)
        return -jnp.min(jnp.where(present & (higher < events), index, jnp.inf))

    def halve(_: Any, limits: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (limits[0] + limits[1]) / 2
        low = jnp.sum(present * dc.special.expit(index + middle)) < events
        return jnp.where(low, middle, limits[0]), jnp.where(low, limits[1], middle)

    return jax.lax.fori_loop(0, 40, halve, (-index.max() - 15, 15 - index.min()))[0]


def _logit(y: Array, index: Array, present: Array) -> Array:
    """P(y | sum of y): the chance of the sequence over that of its total, at any one effect.

    The total's distribution is built up a period at a time. Its entries are probabilities, so
    they cannot overflow as the usual sum over sequences does.
    """
    # Counting the rarer outcome halves the work.
    flip = 2 * jnp.sum(y * present) > present.sum()
    y, index = jnp.where(flip, 1 - y, y) * present, jnp.where(flip, -index, index)
    index += _balancing_shift(jax.lax.stop_gradient(index), present, y.sum())
    chances = present * dc.special.expit(index)
    counts = jnp.arange(len(y) // 2 + 1)

    def add(totals: Array, chance: Array) -> tuple[Array, None]:
        return totals + chance * (jnp.concatenate([jnp.zeros(1), totals[:-1]]) - totals), None

    totals = 1.0 * (counts == 0)
    if len(y) <= _SHORT:
        for chance in chances:
            totals = add(totals, chance)[0]
    else:
        totals = jax.lax.scan(add, totals, chances)[0]
    sequence = jnp.sum(present * dc.special.log_expit((2 * y - 1) * index))
    return sequence - jnp.log(jnp.sum(totals * (counts == y.sum())))


def _poisson(y: Array, index: Array, present: Array) -> Array:
    """Given their total, the counts are multinomial."""
    y = y * present
    shares = jnp.where(present, index - jax.nn.logsumexp(index, where=present), 0)
    return y @ shares + dc.special.log_factorial(y.sum()) - dc.special.log_factorial(y).sum()


def _exponential(y: Array, index: Array, present: Array) -> Array:
    """The density of the durations given their scale: the shares in their total."""
    periods, total = present.sum(), jnp.log(jnp.sum(y * present))
    scale = jax.nn.logsumexp(jnp.log(y) + index, where=present) - total
    return dc.special.log_factorial(periods - 1.0) + jnp.sum(present * index) - periods * scale


def _refuse_lagged_outcome(fit: dc.Fit) -> None:
    """The total is sufficient for the effect only if no regressor responds to the outcomes."""
    for name in fit.params.index:
        for lagged in re.findall(r"\blag\(([^,)]+)", name):
            if re.search(rf"(?<!\w){re.escape(lagged)}(?!\w)", str(fit.outcome.name)):
                raise dc.SpecificationError(
                    f"`{name}` depends on an earlier outcome, which makes a conditional estimator "
                    "badly biased. Use dc.fixed_effects, whose correction allows for that."
                )


def _removing_effects(model: dc.Likelihood, unconditional: str | dc.Likelihood) -> dc.Likelihood:
    model.no_predictions = _NOT_IDENTIFIED
    model.review(_refuse_lagged_outcome)

    @model.method
    def group_effects(fit: dc.Fit) -> pd.Series:
        """Each group's constant, by maximum likelihood at the conditional slopes."""
        full = dc.fixed_effects(unconditional, model.group, bias_correction=None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dc.IdentificationWarning)  # the fit has given them
            return fit.refit(full, fixed=dict(fit.params)).group_effects()

    return model


def _conditional(function: Callable[..., Array], outcome: Any, group: str) -> dc.Likelihood:
    define = dc.likelihood(outcome=outcome, group=group, index=_WITHIN, present=dc.Present())
    return define(function)


def _changes(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    events = np.bincount(groups, y)
    return (events > 0) & (events < np.bincount(groups))


@dc.register
def conditional_fe_logit(group: str) -> dc.Likelihood:
    """Chamberlain's logit with fixed effects, conditional on each group's number of events."""
    model = _removing_effects(_conditional(_logit, dc.binary, group), "logit")
    model.informative("the outcome never changes")(_changes)
    model.ratios = "odds"
    return model


@dc.register
def conditional_fe_poisson(group: str) -> dc.Likelihood:
    """The Poisson model with fixed effects, conditional on each group's total count."""
    model = _removing_effects(_conditional(_poisson, dc.count, group), "poisson")
    model.ratios = "incidence"

    @model.informative("there is one row, or every count is zero")
    def informative(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return (np.bincount(groups) > 1) & (np.bincount(groups, y) > 0)

    return model


@dc.register
def conditional_fe_exponential(group: str) -> dc.Likelihood:
    """Durations with the hazard exp(effect + index), through their ratios within each group."""
    model = _removing_effects(_conditional(_exponential, dc.continuous, group), "exponential")
    model.requires("A duration must be above zero.")(lambda y: y > 0)
    model.informative("there is one row")(lambda y, groups: np.bincount(groups) > 1)
    return model


def _at_threshold(rows: dc.Rows, above: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """The columns that a conditional logit identifies, its slopes, and each group's influence."""
    x, groups = rows.x["index"], rows.groups
    # With few groups the slopes are biased and their covariance singular, which spoils the rest.
    if _changes(above, groups).sum() < 10 * (x.shape[1] + 1):
        return None
    names = [f"x{at}" for at in range(x.shape[1])]
    data = {**dict(zip(names, x.T, strict=True)), "y": above, "id": groups, "w": rows.weights}
    model, formula = dc.model("conditional_fe_logit", group="id"), "y ~ " + " + ".join(names)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dc.DcjaxWarning)
            fit = dc.fit(model, formula, data, weights="w")
    except dc.SeparationError:
        return None
    # What is collinear or infinite here would pass its effect to the other slopes.
    if len(fit.params) < len(names) or not np.isfinite(fit.se).all():
        return None
    influence = fit.influence().reindex(range(groups.max() + 1), fill_value=0.0)
    return fit.params.to_numpy(), influence.to_numpy()


def _distance(params: Any, row: Any) -> dict[str, Array]:
    return {"index": row["influence"] + row["share"] * (row["estimate"] - params["index"])}


def _minimum_distance(rows: dc.Rows) -> dc.Solution:
    assert rows.groups is not None
    fits = [_at_threshold(rows, 1.0 * (rows.y > level)) for level in range(int(rows.y.max()))]
    used = [fit for fit in fits if fit is not None]
    if not used:
        raise dc.DataError(
            "At no threshold do enough groups change sides to identify every slope: it takes ten "
            "for each slope and ten more. Use fewer regressors."
        )
    slopes, influence = (np.hstack(parts) for parts in zip(*used, strict=True))
    weights = np.bincount(rows.groups, rows.weights) / np.bincount(rows.groups)
    copies = np.ones(len(weights)) if rows.sampled else weights
    scale = np.linalg.norm(influence, axis=0)
    # Two thresholds that split the rows alike give the same estimates, hence the pseudo-inverse.
    _, sizes, axes = np.linalg.svd(influence / np.sqrt(copies[:, None]) / scale, False)
    kept = sizes > 1e-6 * sizes[0]
    whiten = axes[kept] / sizes[kept, None] / scale
    size = rows.x["index"].shape[1]
    same = np.tile(np.eye(size), (len(used), 1))
    combine = np.linalg.pinv(whiten @ same * scale[:size]) @ whiten * scale[:size, None]
    beta, df = combine @ slopes, int(kept.sum()) - size
    distance = np.sum((whiten @ (slopes - same @ beta)) ** 2)
    test = dc.Test.chi_squared("Test of equal slopes", distance, max(df, 1))
    inputs = {
        "influence": influence @ combine.T / weights[:, None],
        "share": np.full(len(weights), 1 / weights.sum()),
        "estimate": np.tile(beta, (len(weights), 1)),
    }
    unused = len(fits) - len(used)
    note = f"{unused} of {len(fits)} thresholds are left out, as too few groups cross them."
    return dc.Solution(
        {"index": beta},
        _distance,
        inputs,
        tests={"equal_slopes": test} if df else {},
        notes=[note] * bool(unused),
    )


@dc.register
def fe_ordered_logit(group: str) -> dc.Likelihood:
    """The ordered logit with fixed effects: a conditional logit of y > j at each threshold j.

    Minimum distance reconciles their slopes, weighted by the inverse of their joint covariance.
    """
    define = dc.estimator(outcome=dc.ordinal, group=group, index=_WITHIN)
    model = _removing_effects(define(_minimum_distance), "ordered_logit")
    model.ratios = "odds"

    @model.informative("the outcome never changes")
    def informative(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
        means = np.bincount(groups, y) / np.bincount(groups)
        return np.bincount(groups, y != means[groups]) > 0

    return model
