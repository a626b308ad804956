"""The change in consumer surplus: the change in the log-sum over the marginal utility of money.

Reference: Train, Discrete Choice Methods with Simulation, 2nd ed., section 3.5.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dcjax.data.choices import SET
from dcjax.definition.arguments import Utility
from dcjax.engine.tracing import Bound
from dcjax.errors import DataError, SpecificationError, counted
from dcjax.inference import counterfactuals
from dcjax.inference.estimated import Estimated
from dcjax.inference.points import Where, observed_scenario
from dcjax.inference.quantities import Target
from dcjax.inference.scenario import Scenario


def _slope_of(design: str) -> str:
    return f"({design} slope)"


def _surplus(designs: tuple[str, ...], logsum: Any, working: Any, unit: Any) -> Any:
    value, slope = jax.jvp(
        lambda inputs: logsum(working, {**unit, **inputs}),
        ({name: unit[name] for name in designs},),
        ({name: unit[_slope_of(name)].reshape(unit[name].shape) for name in designs},),
    )
    return value / -slope


def _slopes(scenario: Scenario, price: str) -> dict[str, np.ndarray]:
    """How each design moves with all prices at once: one column for each choice set."""
    assert scenario.menus is not None
    slopes, groups = {}, scenario.menus.groups
    for name, design in scenario.predictor.designs.items():
        matrix = np.zeros((design.width, scenario.sample.size))
        for product, span in zip(design.products, design.spans, strict=True):
            columns = product.derivative((price,), scenario.derivative)
            matrix[span] = 0 if columns is None else columns
            curved = product.derivative((price, price), scenario.derivative) is not None
            if curved or not groups.is_shared(matrix[span]):
                raise SpecificationError(
                    "The log-sum measures welfare only if money has one marginal utility for each "
                    f"chooser, but the term `{product.names()[0]}` makes it vary with the price or "
                    'the alternative. For the change in utility use prediction="logsum" in '
                    "fit.scenario."
                )
        if matrix.any():
            slopes[name] = matrix[:, groups.first]
    return slopes


def _require_disliked(estimated: Estimated, slopes: dict[str, np.ndarray], price: str) -> None:
    """Otherwise every gain would be reported as a loss."""
    problem, form = estimated.problem, estimated.problem.formulas()
    for slot, span in problem.layout if form is form.plain else ():
        if list(slopes) == [slot.argument] and isinstance(form.model.kinds[slot.argument], Utility):
            rises = problem.natural(estimated.optimum.working)[span] @ slopes[slot.argument] >= 0
            if rises.any():
                raise SpecificationError(
                    f"A higher `{price}` does not lower utility in {counted(rises.sum(), SET)}, "
                    "so it cannot measure welfare. Check the price, and look for an omitted "
                    "attribute that goes with it."
                )


def change(
    estimated: Estimated, before: Where, after: Where, price: str, total: bool
) -> tuple[Target, Scenario]:
    form = estimated.problem.formulas()
    if "logsum" not in form.predictors:
        raise SpecificationError(
            f"`{estimated.problem.title}` has no log-sum. A model of choice sets declares its "
            'expected greatest utility with @model.prediction("logsum").'
        )
    rows = [observed_scenario(estimated, place) for place in (before, after)]
    rows[0].require_variable(price)
    form.require_ratio(price, estimated.optimum.working)
    if any(np.ndim(value) for value in dict(after.at or {}).values()):  # type: ignore[arg-type]
        raise SpecificationError("Welfare takes one scenario at a time, and no list of values.")
    old, new = _slopes(rows[0], price), _slopes(rows[1].setting(dict(after.at or {})), price)  # type: ignore[arg-type]
    sets = [each.menus.groups for each in rows if each.menus]
    if not sets[0].labels.equals(sets[1].labels):
        raise DataError("Welfare compares the same choice sets before and after, but they differ.")
    if not all(np.allclose(old[name], new.get(name, 0), rtol=1e-10, atol=0) for name in old):
        raise SpecificationError(
            "The scenario changes the marginal utility of money, so log-sums do not measure it."
        )

    _require_disliked(estimated, old, price)

    def in_money(scenario: Scenario, groups: Any) -> Scenario:
        predictor = form.transformed("logsum", lambda f: Bound(_surplus, tuple(old), f))
        extra = {_slope_of(name): matrix[:, groups.codes] for name, matrix in old.items()}
        return replace(scenario, predictor=predictor, extra={**scenario.extra, **extra})

    target = counterfactuals.compared(
        estimated, before, after, list(map(in_money, rows, sets)), total
    )
    count = len(target.index) // 3
    index = target.index[-count:]
    return target.then(Target.of(index, Bound(_last, count))), rows[1]


def _last(count: int, values: Any) -> Any:
    return jnp.asarray(values)[-count:]
