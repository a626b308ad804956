"""Solvers that need only gradients."""

from __future__ import annotations

__lazy_modules__ = ["optax"]

from collections.abc import Callable

import jax
import numpy as np
import optax

from dcjax.engine import run
from dcjax.engine.objective import Derivatives
from dcjax.engine.tracing import Bound
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import tolerance

Evaluate = Callable[[np.ndarray], Derivatives]
_MEMORY = 20


def refine(evaluate: Evaluate, x: np.ndarray, hessian: np.ndarray, log: Log) -> np.ndarray | None:
    """BFGS from a good estimate of the Hessian, for as long as it converges quickly.

    Gives the best point reached, or None if the function is not finite at `x`.
    """
    at, inverse = evaluate(x), np.linalg.inv(-hessian)
    if not at.finite:
        return None
    previous = np.inf
    while not log.exhausted:
        step = inverse @ at.gradient
        decrement = float(at.gradient @ step)
        log.record("BFGS", at.value, decrement)
        # Each step has gained a factor of this much, so the next needs no gradient to confirm it.
        rate = decrement / previous if previous < np.inf else 1.0
        if rate > 0.5 and previous < np.inf:
            break
        if decrement * rate <= tolerance(at.magnitude) / 1000:
            return x + step
        trial = evaluate(x + step)
        change = at.gradient - trial.gradient
        if not trial.finite or trial.value < at.value - 1e-12 * at.magnitude or step @ change <= 0:
            break
        inverse = _updated(inverse, step, change)
        x, at, previous = x + step, trial, decrement
    return x


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update of minus an inverse Hessian, or of a stack of them."""
    step, change = step[..., None], change[..., None]
    curvature, image = step.mT @ change, inverse @ change
    cross = step * image.mT
    return (
        inverse
        + ((1 + change.mT @ image / curvature) * step * step.mT - cross - cross.mT) / curvature
    )


def refine_together(
    gradients_at: Callable[[np.ndarray], np.ndarray], gradients: np.ndarray
) -> np.ndarray:
    """The maxima of several functions that are close to x'g - x'x / 2, given each one's g.

    A row is NaN if its function does not converge quickly, as one that has no maximum cannot.
    """
    count, size = gradients.shape
    x, inverse = np.zeros((count, size)), np.tile(np.eye(size), (count, 1, 1))
    found, active = np.full((count, size), np.nan), np.ones(count, dtype=bool)
    step = gradients
    # The last step is then a thousandth of the spread of the maxima, and is itself taken.
    enough = 1e-6 * (gradients**2).sum(axis=1).mean()
    for _ in range(10):
        x = x + np.where(active[:, None], step, 0)
        change = gradients - (gradients := gradients_at(x))
        active &= (step * change).sum(axis=1) > 0
        inverse[active] = _updated(inverse[active], step[active], change[active])
        step = (inverse @ gradients[..., None])[..., 0]
        decrement = np.maximum((step * gradients).sum(axis=1), (step**2).sum(axis=1))
        done = active & (decrement < enough)
        found[done] = (x + step)[done]
        active &= ~done
        if not active.any():
            break
    return found


def _lbfgs_state(x: jax.Array) -> object:
    return optax.scale_by_lbfgs(_MEMORY).init(x)


def _lbfgs_direction(gradient: jax.Array, state: object, x: jax.Array) -> tuple[jax.Array, object]:
    return optax.scale_by_lbfgs(_MEMORY).update(-gradient, state, x)


def lbfgs(
    evaluate: Evaluate, x: np.ndarray, at: Derivatives, log: Log
) -> tuple[np.ndarray, Derivatives, bool]:
    """optax's L-BFGS. Gives the last point, the derivatives there, and whether it converged.

    The line search is here because optax's needs an objective that JAX can trace whole.
    """
    state, small_steps = run.call(Bound(_lbfgs_state), x), 0
    while not log.exhausted:
        descent, state = run.call(Bound(_lbfgs_direction), at.gradient, state, x)
        slope = float(-at.gradient @ descent)
        log.record("L-BFGS", at.value, slope)
        # The measure rests on an approximate Hessian, so it must hold several times running.
        small_steps = small_steps + 1 if slope <= tolerance(at.magnitude) else 0
        if small_steps == 3 or slope == 0:
            return x, at, True
        found = _wolfe_step(evaluate, x, at, -descent, slope)
        if found is None:
            return x, at, 0 <= slope <= 1e3 * tolerance(at.magnitude)
        x, at = found
    return x, at, False


def _wolfe_step(
    evaluate: Evaluate, x: np.ndarray, at: Derivatives, direction: np.ndarray, slope: float
) -> tuple[np.ndarray, Derivatives] | None:
    short, long, length = 0.0, np.inf, 1.0
    for _ in range(60):
        trial = evaluate(x + length * direction)
        rounding = 1e-13 * at.magnitude
        gained = trial.finite and trial.value >= at.value + 1e-4 * length * slope - rounding
        remaining = trial.gradient @ direction / slope if gained else -np.inf
        if abs(remaining) <= 0.9:
            return x + length * direction, trial
        short, long = (length, long) if remaining > 0 else (short, length)
        length = 4 * short if long == np.inf else (short + long) / 2 if short else long / 4
    return None
