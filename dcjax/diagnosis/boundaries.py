"""Constrained parameters that have run to the edge of their range."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dcjax.definition.layout import Layout
from dcjax.definition.parameters import Correlation, Ordered
from dcjax.diagnosis.directions import noticeable
from dcjax.errors import BoundaryWarning, Note
from dcjax.solvers.climb import Climb


@dataclass(frozen=True)
class Edges:
    """`sides` is -1 or 1 for a parameter at its lower or upper edge, and otherwise 0."""

    sides: np.ndarray
    steep: np.ndarray  # likewise, where the likelihood is still rising quickly towards the edge
    better: np.ndarray | None  # a higher point further inside, if the edge is a false maximum


def find_edges(climb: Climb, layout: Layout, held: np.ndarray) -> Edges:
    working, objective = climb.working, climb.space.objective
    far = np.concatenate([slot.kind.edges(working[span], slot.pattern) for slot, span in layout])
    sides, steep, small = np.zeros(len(working)), np.zeros(len(working)), 10 * noticeable(climb)
    for at in np.flatnonzero(far * ~held):
        inward = -far[at] * np.eye(1, len(working), at)[0]
        for distance in np.linspace(1, abs(working[at]) + 30, 60):
            gain = objective.value(working + distance * inward) - climb.value
            if gain > small:
                return Edges(sides, steep, working + distance * inward)
            if distance == 1:
                (sides if gain > -small else steep)[at] = far[at]
            if not gain > -small:
                break
    return Edges(sides, steep, None)


def describe_edges(layout: Layout, sides: np.ndarray) -> tuple[dict[int, float], bool, list[Note]]:
    """The values to report at the edges, whether any standard error is valid, and the warnings."""
    values, valid, notes = {}, True, []
    for slot, span in layout:
        kind = slot.kind
        for at in np.flatnonzero(sides[span]):
            name, edge = slot.names[at], kind.lower if sides[span][at] < 0 else kind.upper
            where = f"is at {edge:g}, the boundary of its range"
            if isinstance(kind, Ordered):
                where = "is at a boundary, equal to its neighbour"
            elif isinstance(kind, Correlation) and kind.size:
                where = "is at a boundary, where the correlation matrix is singular"
            else:
                values[span.start + at] = edge
            if isinstance(kind, Correlation):
                valid = False
                consequence = "No standard errors are valid there, so all are withheld."
            else:
                consequence = (
                    "Its Wald test and interval are not valid, so they are withheld. The other "
                    "errors are those of the reduced model that holds it there."
                )
            notes.append(Note(f"`{name}` {where}. {consequence}", BoundaryWarning))
    return values, valid, notes
