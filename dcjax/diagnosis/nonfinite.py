"""Trace a NaN or an infinity to the units and the operation that it comes from."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from dcjax.diagnosis.authoring import place_of
from dcjax.engine import run
from dcjax.engine.objective import Objective, Part
from dcjax.engine.tracing import Bound, Traced

_WHERE = (
    "jnp.where discards that value but still differentiates it. Make the input safe as well, as "
    "in jnp.where(ok, jnp.log(jnp.where(ok, x, 1.0)), 0.0)."
)
_REMEDIES = {
    "log": (
        "A probability that rounds to 0 has no logarithm: stay in log space with dc.special. "
        "Declare a scale as dc.Positive, and check the data for zeros and negative values."
    ),
    "exp": "It overflows: start from smaller values, or stay in log space.",
}
_OTHERWISE = "Declare each parameter's range, start inside it, and check the data on those rows."


def _second_derivative(contributions: Any, working: Any, tangent: Any, block: Any) -> Any:
    def slope(working: Any) -> Any:
        return jax.jvp(lambda w: contributions(w, block), (working,), (tangent,))[1]

    return jax.jvp(slope, (working,), (tangent,))


def _reverse_derivative(contributions: Any, working: Any, block: Any) -> Any:
    # Reverse mode meets 0 times NaN where forward mode does not, so each unit is tried alone.
    def alone(working: Any, unit: Any) -> Any:
        return contributions(working, jax.tree.map(lambda a: a[..., None], unit)).sum()

    return jax.vmap(jax.grad(alone), in_axes=(None, -1), out_axes=-1)(working, block)


def failing_units(
    objective: Objective, working: np.ndarray, free: np.ndarray
) -> tuple[str, np.ndarray]:
    """What is not finite, and a mask of the units on which it is not."""
    failing = ~np.isfinite(objective.contributions(working))
    if failing.any():
        return "The log-likelihood", failing

    def mark(part: Part, results: list[np.ndarray]) -> None:
        bad = ~np.isfinite(np.vstack(results)).all(axis=0)
        failing[slice(None) if part.units is None else part.units] |= bad

    for part in objective.parts:
        if part.contributions is None:
            for units, _, scores in objective.scores(working, np.eye(len(free))[:, free]):
                failing[units] |= ~np.isfinite(scores).all(axis=0)
            continue
        kernel = Bound(_second_derivative, part.contributions)
        mark(part, run.gathered(kernel, (working, free * 1.0), part.blocks))
        if part.separable:
            kernel = Bound(_reverse_derivative, part.contributions)
            mark(part, [run.gathered(kernel, (working,), part.blocks)[0][free]])
    return "A derivative of the log-likelihood", failing


def cause(traced: Traced, arguments: tuple, value_failed: bool) -> str:
    """Follow the function on one unit to the first operation that goes wrong."""
    steep = ""
    for operation, inputs, outputs in traced.steps(*arguments):
        name = operation.params.get("name", operation.primitive.name)
        if _finite(inputs) and not _finite(outputs):
            result = outputs[0]
            at = np.argmin(np.isfinite(result))
            alike = [x for x in inputs if x.shape in ((), result.shape)]
            given = ", ".join(f"{np.broadcast_to(x, result.shape).flat[at]:.6g}" for x in alike)
            remedy = _REMEDIES.get(name.removesuffix("1p"), _OTHERWISE) if value_failed else _WHERE
            return (
                f"It starts with {name}({given}), which is {result.flat[at]}. "
                f"{remedy}{place_of(operation)}"
            )
        if not steep and name in ("sqrt", "pow", "cbrt") and (inputs[0] == 0).any():
            steep = (
                f"{name} has no derivative at 0. Start away from 0, or keep the zeros out of it "
                f"with jnp.where.{place_of(operation)}"
            )
    return steep or _OTHERWISE


def _finite(values: list[np.ndarray]) -> bool:
    return all(np.isfinite(value).all() for value in values)
