"""Constrained parameters that have run to the edge of their range."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dcjax.definition.layout import Layout
from dcjax.definition.parameters import Correlation, Interval, Ordered
from dcjax.diagnosis.directions import noticeable
from dcjax.engine.objective import Objective
from dcjax.errors import BoundaryWarning, Note
from dcjax.solvers.climb import Climb, Subspace, newton
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Point

# In working values: a factor of 1e13 in the distance to a bound.
_ALL_THE_WAY = 30.0
_MOST_REFITS = 25


@dataclass(frozen=True)
class Edges:
    """`sides` is -1 or 1 for a parameter at its lower or upper edge, and otherwise 0."""

    sides: np.ndarray
    # Where to climb on from: with `sides` held, or further inside if the edge is a false maximum.
    restart: np.ndarray | None
    # The fit with `sides` held, if the likelihood has a kink there and so gives no errors.
    kinked: Climb | None = None


@dataclass(frozen=True)
class _Probe:
    """Compares the likelihood elsewhere with `value`, that of the point being judged."""

    objective: Objective
    basis: Callable[[np.ndarray], np.ndarray]
    value: float
    small: float

    def gain(self, working: np.ndarray) -> float:
        return self.objective.value(working) - self.value

    def refit(self, working: np.ndarray, held: np.ndarray) -> Climb | None:
        climb = newton(Subspace(self.objective, working, self.basis(held)), Log(60))
        return climb if climb is not None and climb.solution.status == "converged" else None

    def level(self, climb: Climb, at: int) -> bool:
        """Whether the profile likelihood is flat here. Its slope is the score of what is held."""
        return bool(abs(self.objective.gradient(climb.working).gradient[at]) < self.small)

    def scan(self, working: np.ndarray, inward: np.ndarray) -> tuple[float, float]:
        """How far one parameter moves before the likelihood changes, and that change (or 0)."""
        for distance in np.linspace(1, abs(working @ inward) + _ALL_THE_WAY, 60):
            gain = self.gain(working + distance * inward)
            if not abs(gain) <= self.small:
                return distance, gain
        return distance, 0.0

    def profile(self, working: np.ndarray, inward: np.ndarray, held: np.ndarray) -> Climb | None:
        """Walk inward, refitting the rest, to the first fit that is noticeably better or worse.

        None if the profile is flat throughout, or flat up to a wall: that is a ridge, not an edge.
        """
        before = self.value
        for _ in range(_MOST_REFITS):
            climb = self.refit(working, held)
            if climb is None or climb.value > self.value + self.small:
                return climb
            if climb.value < self.value - self.small:
                return climb if before < self.value - 1e-3 * self.small else None
            working, before = climb.working + inward, climb.value
        return None


def find_edges(
    climb: Climb,
    layout: Layout,
    held: np.ndarray,
    start: np.ndarray,
    basis: Callable[[np.ndarray], np.ndarray],
) -> Edges:
    """The edges at which a fit from `start` has ended. `basis` spans what a mask leaves free."""
    small, path = 10 * noticeable(climb), climb.solution.path
    # Many formulas dissolve into rounding error at an edge, and the solver then chases noise.
    # The point at which it came nearest to stopping is judged first, and then the other calm ones.
    quiet = _before_noise(path, small)
    calmest = min(quiet, key=lambda point: point.decrement)
    first = calmest if calmest.decrement < small else path[-1]
    doubtful = len(quiet) < len(path) or climb.solution.status == "stalled"
    others = [p for p in path if doubtful and p.decrement < small and p is not first][:5]
    for point in [first, *others]:
        probe = _Probe(climb.space.objective, basis, point.value, small)
        edges = _edges_at(probe, point, climb, layout, held, start)
        if edges.restart is not None:
            break
    return edges


def _edges_at(
    probe: _Probe, point: Point, climb: Climb, layout: Layout, held: np.ndarray, start: np.ndarray
) -> Edges:
    small, working = probe.small, climb.space.working(point.x)
    far = _candidates(probe, layout, working, start, held)
    single = _single(layout)
    # Where the profile is very flat the solver stops short of an edge, so both are worth a refit.
    loose = np.flatnonzero(single & _loose(climb)).tolist()
    trials = [(at, far[at]) for at in np.flatnonzero(far).tolist()]
    trials += [(at, side) for at in loose for side in (-1, 1) if side != far[at]]
    sides = np.zeros(len(working))
    for at, side in trials:
        if sides[at]:
            continue
        inward = -side * np.eye(1, len(working), at)[0]
        distance, gain = probe.scan(working, inward)
        if gain > small:
            return Edges(0 * sides, working + distance * inward)
        flat = bool(distance > 1 and side == far[at])
        if single[at] and gain:
            # Others may have to move with it, as an intercept does with the mean of an error.
            holding = held | (sides + inward != 0)
            inner = probe.profile(working + distance * inward, inward, holding)
            if inner is not None and inner.value > point.value:
                return Edges(0 * sides, inner.working)
            if inner is None and not flat:
                continue
            outer = probe.refit(working - _ALL_THE_WAY * inward, holding)
            # A gain far beyond what the solver still expected is rounding error.
            if (
                outer is not None
                and -small < outer.value - point.value < small + 10 * point.decrement
                and outer.solution.settled
                and probe.level(outer, at)
            ):
                working, flat = outer.working, True
            elif not flat and (kinked := _kinked(probe, climb, inward, holding)) is not None:
                return Edges(sides - inward, kinked.working, kinked)
        sides[at] = side * flat
    return Edges(sides, working if sides.any() else None)


def _before_noise(path: list[Point], small: float) -> list[Point]:
    """The path up to where little was left to gain, and yet the value then fell or jumped."""
    for at, (point, following) in enumerate(itertools.pairwise(path)):
        gain, rounding = following.value - point.value, 1e-12 * abs(point.value)
        if point.decrement < small and not -rounding <= gain <= 3 * point.decrement + rounding:
            return path[: at + 1]
    return path


def _candidates(
    probe: _Probe, layout: Layout, working: np.ndarray, start: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """-1 or 1 for each parameter that may be at its lower or upper edge."""
    far = np.zeros(len(working))
    for slot, span in layout:
        kind, fixed = slot.kind, slot.pattern
        far[span] = kind.edges(working[span], start[span], fixed)
        # A fit may also start at an edge, as the bootstrap's do, and stay there.
        declared = kind.edges(working[span], kind.unconstrain(kind.start, fixed), fixed)
        far[span] = np.where(far[span] != 0, far[span], declared) * ~held[span]
        for at, side in enumerate(far[span], span.start):
            if (
                side
                and isinstance(kind, Interval)
                and np.isinf(kind.upper if side > 0 else kind.lower)
            ):
                # What looks huge may be nothing in the units of the data.
                one = np.eye(1, len(working), at)[0]
                other = probe.refit(working - side * _ALL_THE_WAY * one, held | (one != 0))
                if other is not None and abs(other.value - probe.value) < probe.small:
                    far[at] = -side
    return far


def in_doubt(climb: Climb, layout: Layout) -> bool:
    """Near an edge, rounding error can make the slope exactly 0 and pass for a regular maximum."""
    if not layout.constrained:
        return False
    path = climb.solution.path
    noisy = len(_before_noise(path, 10 * noticeable(climb))) < len(path)
    return bool((_single(layout) & (_loose(climb) | noisy)).any())


def _single(layout: Layout) -> np.ndarray:
    return np.array([isinstance(s.kind, Interval) for s, _ in layout for _ in s.names], bool)


def _loose(climb: Climb) -> np.ndarray:
    """Which working values have so large an error that the solver may have stopped anywhere."""
    model = climb.solution.model
    root = model.axes / np.sqrt(np.abs(model.curvatures) + 1e-12)
    return np.linalg.norm((climb.space.basis / model.scale) @ root, axis=1) > 10


def _kinked(probe: _Probe, climb: Climb, inward: np.ndarray, held: np.ndarray) -> Climb | None:
    """The fit near an edge at which the likelihood has a limit but its curvature has none."""
    # Any nearer, the kink would be narrower than rounding error.
    calm = (point for point in climb.solution.path if point.decrement < 1e-4 * probe.small)
    point = next((point for point in calm if point.value > probe.value - probe.small), None)
    near = None if point is None else probe.refit(climb.space.working(point.x), held)
    if near is None or not probe.level(near, int(np.abs(inward).argmax())):
        return None
    inner = probe.refit(near.working + 2 * inward, held)
    if inner is None or abs(inner.value - near.value) > probe.small:
        return None
    sharp, blunt = (np.abs(fit.solution.model.at.hessian.diagonal()) for fit in (near, inner))
    return near if np.any(sharp > 3 * blunt) else None


def describe_edges(
    layout: Layout, sides: np.ndarray, kinked: bool
) -> tuple[dict[int, float], bool, list[Note]]:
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
            regular = not (kinked or isinstance(kind, Correlation))
            valid &= regular
            notes.append(boundary_note(name, where, regular))
    return values, valid, notes


def boundary_note(name: str, where: str, regular: bool = True) -> Note:
    consequence = (
        "Its Wald test and interval are not valid, so they are withheld. The other errors are "
        "those of the reduced model that holds it there."
        if regular
        else "No standard errors are valid there, so all are withheld."
    )
    return Note(f"`{name}` {where}. {consequence}", BoundaryWarning)
