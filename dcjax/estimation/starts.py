"""Starting values, from defaults, a dict or another model's fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dcjax.definition.layout import Layout
from dcjax.errors import SpecificationError


def working_start(
    layout: Layout, default: np.ndarray, start: Any, fixed: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Working values from default natural ones, overridden by `start` and then by `fixed`.

    `start` is a dict of values, or the `params` of a fit, of which only usable values are taken.
    """
    natural = default
    if start is not None and not isinstance(start, Mapping):
        start = getattr(start, "params", start)
        if not hasattr(start, "items"):
            raise SpecificationError("`start` is a dict of values by parameter name, or a fit.")
        start = _matching(layout, dict(start.items()))
    if start:
        given, values = layout.select(start)
        natural = np.where(given, values, default)
        for slot, span in layout:
            kind, chosen = slot.kind, values[span][given[span]]
            inside = np.all((chosen > kind.lower) & (chosen < kind.upper))
            if not inside or not kind.can_fix(chosen, len(chosen) == len(slot.names)):
                raise SpecificationError(f"The start of `{slot.argument}` must be {kind.range()}.")
    working = layout.unconstrain(np.where(*fixed, natural))
    # Every working value is in range, so 0 will do where starts conflict with what is fixed.
    return np.where(np.isfinite(working), working, 0.0)


def translate(names: Sequence[str], layout: Layout) -> dict[int, int]:
    """Where another model's parameters lie in this layout: its `age` may be `mean.age` here."""
    ours, theirs = f"{layout.slots[0].argument}.", names[0].partition(".")[0] + "."
    pairs: dict[int, int] = {}
    for rename in (
        str,
        lambda name: ours + name,
        lambda name: name.removeprefix(theirs),
        lambda name: name.replace(theirs, ours, 1),
    ):
        taken = set(pairs.values())
        for at, name in enumerate(names):
            position = layout.positions.get(rename(name))
            if position is not None and position not in taken:
                pairs.setdefault(at, position)
    return pairs


def _matching(layout: Layout, params: dict[str, float]) -> dict[str, float]:
    """The estimates of another fit that can serve as starts, under this model's names."""
    values, pairs = list(params.values()), translate(list(params), layout)
    if not pairs:
        raise SpecificationError("The fit given as `start` shares no parameter with this model.")
    lower, upper = layout.each("lower"), layout.each("upper")
    return {
        layout.names[to]: values[at]
        for at, to in pairs.items()
        if lower[to] < values[at] < upper[to]
    }
