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
    # Where to climb on from: with `sides` held, or further inside if the edge is a false maximum.
    restart: np.ndarray | None


def find_edges(climb: Climb, layout: Layout, held: np.ndarray) -> Edges:
    small, objective = 10 * noticeable(climb), climb.space.objective
    # Many formulas dissolve into rounding error at an edge, and the solver then chases noise.
    # The point at which it came nearest to stopping is the one to judge.
    calmest = min(climb.solution.path, key=lambda point: point.decrement)
    point = calmest if calmest.decrement < small else climb.solution.path[-1]
    working = climb.space.working(point.x)
    far = np.concatenate([slot.kind.edges(working[span], slot.pattern) for slot, span in layout])
    sides = np.zeros(len(working))
    for at in np.flatnonzero(far * ~held):
        inward = -far[at] * np.eye(1, len(working), at)[0]
        for distance in np.linspace(1, abs(working[at]) + 30, 60):
            gain = objective.value(working + distance * inward) - point.value
            if gain > small:
                return Edges(0 * sides, working + distance * inward)
            if not gain > -small:
                break
            sides[at] = far[at]
    return Edges(sides, working if sides.any() else None)


def describe_edges(layout: Layout, sides: np.ndarray) -> tuple[dict[int, float], bool, list[Note]]:
    """The values to report at the edges, whether any standard error is valid, and the warnings."""
    values, valid, notes = {}, True, []
    for slot, span in layout:
        kind = slot.kind
        for at in np.flatnonzero(sides[span]).tolist():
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
