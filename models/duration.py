"""Durations, which may be censored on the right.

Reference: Cameron and Trivedi, Microeconometrics: Methods and Applications, chapter 17.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import dcjax as dc


@dc.register
def weibull(event: str | None = None, form: str = "hazard") -> dc.Likelihood:
    """Weibull durations, whose hazard is shape y^(shape - 1) exp(index).

    Args:
        event: A column that is 1 where the spell ended and 0 where it was censored.
        form: "hazard" for proportional hazards, or "time" for accelerated failure time, in which
            the index is the log of the time scale, and exp(-shape index) multiplies the hazard.
    """
    _check(event, form)

    def log_rate(index: Array, shape: Array) -> Array:
        return index if form == "hazard" else -shape * index

    def spell(y: Array, index: Array, shape: Array, ended: ArrayLike) -> Array:
        return _loglik(y, log_rate(index, shape), shape, ended)

    def complete(y: Array, index: Array, shape: Array) -> Array:
        return spell(y, index, shape, 1.0)

    model = _define(complete if event is None else spell, event, shape=dc.Positive())

    @model.prediction("mean", lower=0)
    def mean(index: Array, shape: Array) -> Array:
        return jnp.exp(dc.special.log_factorial(1 / shape) - log_rate(index, shape) / shape)

    @model.prediction("median", lower=0)
    def median(index: Array, shape: Array) -> Array:
        return _time_at(math.log(2), log_rate(index, shape), shape)

    @model.start
    def start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        logs = np.log(y)
        centre = np.average(logs, weights=weights)
        # The log of a Weibull variable has variance pi^2 / (6 shape^2).
        shape = math.pi / np.sqrt(6 * np.average((logs - centre) ** 2, weights=weights))
        log_scale = centre + np.euler_gamma / shape
        return {"index": -shape * log_scale if form == "hazard" else log_scale, "shape": shape}

    if event is None:

        @model.sampler
        def sampler(key: Array, index: Array, shape: Array) -> Array:
            return _time_at(jax.random.exponential(key), log_rate(index, shape), shape)

    return model


@dc.register
def exponential(event: str | None = None, form: str = "hazard") -> dc.Likelihood:
    """Durations with the constant hazard exp(index). The settings are those of `weibull`."""
    _check(event, form)
    sign = 1 if form == "hazard" else -1

    def spell(y: Array, index: Array, ended: ArrayLike) -> Array:
        return _loglik(y, sign * index, 1.0, ended)

    def complete(y: Array, index: Array) -> Array:
        return spell(y, index, 1.0)

    model = _define(complete if event is None else spell, event)

    @model.prediction("mean", lower=0)
    def mean(index: Array) -> Array:
        return jnp.exp(-sign * index)

    @model.prediction("median", lower=0)
    def median(index: Array) -> Array:
        return math.log(2) * mean(index)

    @model.start
    def start(y: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        return {"index": -sign * np.log(np.average(y, weights=weights))}

    if event is None:

        @model.sampler
        def sampler(key: Array, index: Array) -> Array:
            return jax.random.exponential(key) * mean(index)

        @model.quadrature
        def quadrature(index: Array) -> tuple[Array, float]:
            return mean(index), 1.0  # the Hessian is linear in y

    return model


def _loglik(y: Array, log_rate: Array, shape: ArrayLike, ended: ArrayLike) -> Array:
    """Every spell contributes its survival, and one that ended also its hazard."""
    log_integrated = log_rate + shape * jnp.log(y)
    log_hazard = log_integrated + jnp.log(shape) - jnp.log(y)
    return ended * log_hazard - jnp.exp(log_integrated)


def _time_at(integrated_hazard: ArrayLike, log_rate: Array, shape: Array) -> Array:
    return jnp.exp((jnp.log(integrated_hazard) - log_rate) / shape)


def _define(function: Callable[..., Array], event: str | None, **kinds: Any) -> dc.Likelihood:
    # A censored model gets no sampler or quadrature. Both would need the distribution of the
    # censoring times, about which the likelihood says nothing.
    if event is not None:
        kinds["ended"] = dc.Column(event)
    model = dc.likelihood(outcome=dc.continuous, **kinds)(function)
    model.requires(
        "A duration must be positive. If times were rounded down to 0, use half of the unit."
    )(lambda y: y > 0)
    if event is not None:
        model.requires("The event must be 1 where the spell ended and 0 where it was censored.")(
            lambda y, ended: (ended == 0) | (ended == 1)
        )
        model.requires("Every spell is censored. The event must be 1 where the spell ended.")(
            lambda y, ended: ended.any()
        )
    return model


def _check(event: object, form: object) -> None:
    if event is not None and not (isinstance(event, str) and event):
        raise dc.SpecificationError(
            '`event` must be the name of a 0/1 column, as in event="died". Leave it out if no '
            "spell is censored."
        )
    if form not in ("hazard", "time"):
        raise dc.SpecificationError(
            'Choose the `form` "hazard", for proportional hazards, or "time", for accelerated '
            f"failure time, not {form!r}."
        )
