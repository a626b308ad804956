"""Separation: rows that the model can predict perfectly, and the coefficients that do it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dcjax.diagnosis.directions import Split, must_diverge
from dcjax.engine.objective import Objective
from dcjax.errors import Note, SeparationWarning, listing, quoted
from dcjax.solvers.climb import Climb

_MOST_PROBED = 60
_NO_VALUE = (
    "No finite value, error or p-value exists for those coefficients, and the others are at their "
    "limits."
)


def sufficient(ranked: Sequence[int], separates: Callable[[Sequence[int]], bool]) -> list[int]:
    """A few of the parameters, given strongest first, that separate the outcome on their own."""
    fails, works = 0, len(ranked)
    while works - fails > 1:
        size = min(2 * fails + 1, (fails + works) // 2)
        fails, works = (fails, size) if separates(ranked[:size]) else (size, works)
    chosen = list(ranked[:works])
    for candidate in chosen[-2::-1] if works <= 10 else []:
        fewer = [at for at in chosen if at != candidate]
        chosen = fewer if separates(fewer) else chosen
    return sorted(chosen)


def complete_message(names: Sequence[str], units: str) -> str:
    one = len(names) == 1
    return (
        "No finite estimate exists (complete separation).\n"
        f"{quoted(names)} {'alone predicts' if one else 'together predict'} the outcome without "
        f"error on all {units}, so the likelihood keeps rising as "
        f"{'its coefficient grows' if one else 'their coefficients grow'}.\n"
        f"Remove {'it' if one else 'one of them'} from the model, or check whether "
        f"{'it was' if one else 'they were'} used to define the outcome."
    )


def limits(climb: Climb, parts: Split, step: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Plus or minus infinity for each quantity that diverges, and NaN where any value will do."""
    values = gradients @ (climb.space.basis @ step)
    values = np.where(values == 0, np.nan, np.copysign(np.inf, values))
    for at, gradient in enumerate(gradients):
        if (
            parts.weak.shape[1] > 1
            and at < _MOST_PROBED
            and not must_diverge(climb, parts, step, gradient)
        ):
            values[at] = np.nan
    return values


def separated_units(
    climb: Climb, step: np.ndarray, coupled: bool, objective: Objective
) -> tuple[np.ndarray, bool]:
    """A mask of the units that the runaway affects, and whether it predicts them perfectly."""
    x = climb.solution.x
    there = objective.contributions(climb.working)
    back = objective.contributions(climb.space.working(x - 8 * step))
    affected = ~np.isclose(back, there, rtol=1e-6, atol=1e-6)
    if coupled and (certain := affected & (np.abs(there) < 1e-4)).any():
        return certain, True  # other rows move too, through the fixed effects that they share
    return affected, bool(np.all(np.abs(there[affected]) < 1e-4))


def _fates(names: Sequence[str], values: np.ndarray) -> str:
    fates = [
        f"`{name}` {'is not determined' if np.isnan(value) else f'goes to {value:+}inity'}"
        for name, value in zip(names, values, strict=True)
    ]
    return listing(fates, 12)


def quasi_note(names: Sequence[str], values: np.ndarray, units: str) -> Note:
    return Note(
        f"Quasi-complete separation: {_fates(names, values)}, because the model predicts {units} "
        f"perfectly. {_NO_VALUE} Merge sparse categories, or leave out those terms or rows.",
        SeparationWarning,
    )


def empty_cell_note(names: Sequence[str], values: np.ndarray, units: str) -> Note:
    """For one of several outcomes that is ruled out, while the rest stay uncertain."""
    return Note(
        f"Quasi-complete separation: {_fates(names, values)}, because the model rules out an "
        f"outcome on {units}. {_NO_VALUE} Merge sparse categories, or leave out those terms.",
        SeparationWarning,
    )


def vanishing_note(names: Sequence[str], values: np.ndarray, units: str) -> Note:
    """For coefficients that diverge to switch off a part of the model, such as excess zeros."""
    return Note(
        f"{_fates(names, values)}, so that part of the model has no effect on {units}. "
        f"{_NO_VALUE} Fit the simpler model without that part, or without those terms.",
        SeparationWarning,
    )
