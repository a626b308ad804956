"""The incidental parameters bias of order 1 / T, from derivatives of the likelihood in its index.

Each estimated effect has a variance v and, with the row's score, a covariance. To second order
they add to any derivative f of a row's likelihood the bias cov(f_a, effect) + v f_aa / 2, where
a is the index. Summed over rows and solved like a Newton step, that gives the bias of parameters
and effects alike: Hahn and Newey (2004), and Fernandez-Val and Weidner (2016, section 4).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import Objective, Part, each_unit
from dcjax.engine.tracing import Bound
from dcjax.estimation import signature as calls
from dcjax.estimation.problem import Problem
from dcjax.estimation.signature import OUTCOME
from dcjax.heterogeneity.fixed.form import FixedForm
from dcjax.heterogeneity.fixed.links import distinct
from dcjax.heterogeneity.fixed.objective import Concentrated
from dcjax.heterogeneity.fixed.periods import Clock, earlier_scores
from dcjax.heterogeneity.fixed.sweep import EFFECT
from dcjax.heterogeneity.fixed.ways import Ways, reciprocal

SHORT = 3  # rows in a group, up to which the expansion fails
_MOST_NOISE = 25  # times the usual variance of an effect, beyond which the expansion is damped


class Bias(NamedTuple):
    step: np.ndarray  # of the parameters, along the root that was given
    negligible: bool  # as in a Poisson model, which has no such bias
    short_share: float  # of the information, that comes from short groups
    effects: dict[str, np.ndarray]  # for the form's state
    lagged: np.ndarray | None  # each row's covariance with its effect through earlier outcomes


def _terms(loglik: Any, rule: Any, shared: Any, unit: Any) -> Array:
    """Along the index and then each tangent d: l_d, l_ad, l_a l_ad, l_aad and l_dd, then l_a^2.

    All but the first are averaged over the outcomes, if there is a `rule` for that.
    """
    working, tangents = shared
    point = jnp.append(unit[EFFECT], working)
    directions = jax.scipy.linalg.block_diag(jnp.ones((1, 1)), tangents)

    def slope(function: Any, direction: Array) -> Any:
        return lambda at: jax.jvp(function, (at,), (direction,))[1]

    def at_outcome(y: Array) -> Array:
        def row(at: Array) -> Array:
            return loglik(at[1:], {**unit, OUTCOME: y, EFFECT: at[0]})

        score = slope(row, directions[0])

        def along(direction: Array) -> Array:
            first, own = jax.jvp(slope(row, direction), (point,), (direction,))
            (value, _), (cross, third) = jax.jvp(
                lambda at: jax.jvp(score, (at,), (directions[0],)), (point,), (direction,)
            )
            return jnp.stack([first, cross, value * cross, third, own, value * value])

        return jax.vmap(along, out_axes=1)(directions)

    if rule is None:
        return at_outcome(unit[OUTCOME])
    outcomes, chances = rule(working, unit)
    each = jax.vmap(at_outcome)(outcomes)
    seen = (outcomes == unit[OUTCOME]).all(axis=1)
    observed = (each[:, :1] * (seen / seen.sum())[:, None, None]).sum(axis=0)
    return jnp.concatenate([observed, (each[:, 1:] * chances[:, None, None]).sum(axis=0)])


def index_terms(
    problem: Problem, working: np.ndarray, tangents: np.ndarray, averaged: bool = True
) -> np.ndarray:
    """`_terms` for each row. Where there is no expectation, what is known to be 0 is set to 0."""
    form, objective = problem.form, problem.objective
    assert isinstance(form, FixedForm) and isinstance(objective, Concentrated)
    kernel = Bound(each_unit, Bound(_terms, form.loglik(), _rule(problem) if averaged else None))
    blocks, shared = objective.by_row(working, False), ((working, np.array(tangents.T)),)
    terms = run.gathered(kernel, shared, blocks)[0]
    if averaged and _rule(problem) is None:
        # A second derivative that the outcome does not enter has no covariance with the score.
        y = np.array([np.roll(each.values, len(each.values) // 2 + 1) for each in problem.outcomes])
        some: Blocks = blocks.adding({OUTCOME: Source.of(y)})
        other = run.gathered(kernel, shared, some)[0][1]
        certain = np.isclose(other, terms[1], 1e-9, 1e-12 * np.abs(terms[1]).max()).all(axis=1)
        terms[2, certain & certain[0]] = 0
        if not problem.pseudo:
            terms[5] = -terms[1, 0]
    return terms


def _rule(problem: Problem) -> Any:
    form = problem.form
    assert isinstance(form, FixedForm)
    if form.support is None or problem.pseudo:
        return None
    return form.with_effect(Bound(calls.support_rule, form.signature, form.traced(), form.support))


def _expected(loglik: Any, rule: Any, working: Array, unit: Any) -> Array:
    outcomes, chances = jax.lax.stop_gradient(rule(working, unit))
    return chances @ jax.vmap(lambda y: loglik(working, {**unit, OUTCOME: y}))(outcomes)


def _trust(ways: Ways, variance: np.ndarray) -> np.ndarray:
    """How much of its correction to averages each group gets: less if it is barely determined."""
    noise, trust = variance * ways.counts, np.ones(ways.size)
    for span in ways.spans:
        if (known := noise[span] > 0).any():
            most = _MOST_NOISE * np.median(noise[span][known])
            trust[span] = most / np.maximum(noise[span], most)
    return trust


def analytical(problem: Problem, working: np.ndarray, root: np.ndarray, clock: Clock) -> Bias:
    """`root` is that of the inverse information, here or nearby."""
    form, objective = problem.form, problem.objective
    assert isinstance(form, FixedForm) and isinstance(objective, Concentrated)
    ways = objective.ways
    weights = np.ones(objective.units) if objective.weights is None else objective.weights
    squared = weights**2 if problem.sampled else weights
    first, cross, moment, third, own, spread = index_terms(problem, working, root)
    curvature = -weights * cross[0]
    estimated = distinct(ways)
    inverse = estimated * reciprocal(ways.sums(curvature))
    variance = ways.sums(squared * spread[0]) * inverse * inverse
    terms = squared * ways.spread(inverse) * moment + weights * ways.spread(variance) * third / 2
    lagged = None
    if clock.lags:
        lagged = earlier_scores(ways.codes[clock.way], clock, weights * first[0])
        lagged *= ways.each(inverse)[clock.way]
        terms += weights * lagged * cross

    sums = ways.sums(np.vstack([terms[:1], weights * cross[1:]]))
    found = ways.project(curvature, sums)
    follow = ways.spread(found[:, 1:])
    sizes = np.array(ways.each(ways.counts if problem.sampled else ways.sums(weights)))
    # A lone row says nothing, so all of its score is bias.
    alone = (sizes == 1).any(axis=0)
    terms[:, alone] = (weights * first)[:, alone]
    score = (terms[1:] + follow * terms[0]).sum(axis=1)
    if (rule := _rule(problem)) is None:
        information = -objective.derivatives(working, root).hessian
    else:
        expected = Bound(each_unit, Bound(_expected, form.loglik(), rule))
        plain = Objective([Part(expected, objective.by_row(working, False))], objective.weights)
        information = -plain.derivatives(working, root).hessian - sums[:, 1:].T @ found[:, 1:]
    step = np.linalg.solve(information, score)
    shares = np.abs(weights * (own[1:] + follow * (2 * cross[1:] + follow * cross[0])).sum(axis=0))
    # The biases of the ways add up, so six rows in each of two are as bad as three in one.
    few = (ways.each(estimated) / sizes).sum(axis=0) >= 1 / SHORT
    short = shares[~alone & few].sum() / max(shares[~alone].sum(), 1e-300)
    effects = {"bias": found[:, 0], "variance": variance, "trust": _trust(ways, variance)}
    size = float(np.linalg.norm(step) / np.sqrt(squared.sum() / weights.sum()))
    return Bias(step, size < 1e-5, float(short), effects, lagged)
