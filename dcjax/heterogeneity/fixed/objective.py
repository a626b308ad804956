"""The concentrated likelihood: at any parameters, the effects are at their maximum."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import Derivatives, Objective, Part, each_unit, project
from dcjax.engine.tracing import Bound
from dcjax.errors import ConvergenceError
from dcjax.heterogeneity.fixed.sweep import CODES, EFFECT, SLOPES, Sums, codes_of, sweep
from dcjax.heterogeneity.fixed.ways import Ways, reciprocal
from dcjax.solvers.trust_region import tolerance

_MOST_STEPS = 100
_STRIDE = 30.0  # of an effect that has a score and no curvature
SETTLED = 1e-15  # g'H^-1 g in the effects, as a share of the log-likelihood's size


class Point(NamedTuple):
    working: np.ndarray
    effects: np.ndarray
    sums: Sums
    value: float
    step: np.ndarray  # Newton's, for the effects
    slopes: np.ndarray  # of the best effects, along each tangent
    decrement: float  # g'H^-1 g in the effects: NaN where anything is not finite

    def improves(self, other: Point) -> bool:
        return self.decrement >= 0 and self.value >= other.value - 1e-11 * other.sums.magnitude

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """For each group, with all others at rest: Newton's step, and a factor that improves it.

        Newton's overshoots badly in a tail, and then creeps back. The factor makes it exact if the
        group's score is a - b exp(k effect), with k from its third derivative.
        """
        _, score, curvature, third = self.sums.by_group[:, :4].T
        inverse = reciprocal(np.abs(curvature))
        step = score * inverse
        bend = np.maximum(-third * inverse * step, -0.9)
        return step, np.where(np.abs(bend) > 1e-8, np.log1p(bend) / bend, 1)

    def curbed(self) -> np.ndarray:
        """The factor is near 1 where the moves of two ways offset each other, as it must be."""
        return self.step * self.alone()[1]


class Concentrated(Objective):
    """Derivatives exist only along `tangents`, which are square on the parameters in `moving`.

    `start` gives the effects to start from, at some parameters.
    """

    def __init__(
        self,
        loglik: Any,
        blocks: Blocks,
        weights: np.ndarray | None,
        ways: Ways,
        tangents: np.ndarray,
        moving: np.ndarray,
        start: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        blocks = blocks.adding({CODES: codes_of(ways)})
        super().__init__([Part(Bound(each_unit, loglik), blocks)], weights)
        self.loglik, self.ways, self.start = loglik, ways, start
        self.tangents = tangents if moving.any() else np.zeros((len(moving), 1))
        self.coordinates = np.zeros(self.tangents.T.shape)
        if moving.any():
            self.coordinates[:, moving] = np.linalg.inv(tangents[moving])
        self.known: list[Point] = []  # the latest, and the highest
        # Taken from each row, so that the maximum is at corrected estimates: a slope and a level.
        self.tilt, self.level = np.zeros(len(moving)), 0.0
        self.weight = self.units if weights is None else float(weights.sum())

    def reweighted(self, weights: np.ndarray | None) -> Concentrated:
        other = super().reweighted(weights)
        other.known, other.weight = [], self.units if weights is None else float(weights.sum())
        if self.known:
            near = self.known[0]
            other.start = lambda working: (
                near.effects + self.following(near, working - near.working)
            )
        return other

    def replicated(
        self, factors: np.ndarray, codes: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        weights = 1.0 if self.weights is None else self.weights
        copies = [self.reweighted(weights * each[codes]) for each in factors]
        return lambda workings: np.array(
            [
                each.gradient(working).gradient
                for each, working in zip(copies, workings, strict=True)
            ]
        )

    @property
    def blocks(self) -> int:
        return 1  # so that the solver takes no subsample, which would cut through groups

    def point(
        self, working: np.ndarray, effects: np.ndarray, near: Point | None, rough: float = 1e-7
    ) -> Point:
        ways, tangents = self.ways, np.ascontiguousarray(self.tangents.T)
        sums = sweep(self.loglik, self.parts[0].blocks, ways, working, tangents, effects)
        by_group = sums.by_group
        value, right = float(by_group[ways.spans[0], 0].sum()), by_group[:, 3:].copy()
        right[:, 0] = score = by_group[:, 1]
        if not np.isfinite(value + right.sum() + by_group[:, 2].sum()):
            return Point(working, effects, sums, value, 0 * effects, right[:, 1:], np.nan)
        # Far out in a tail the curvature rounds to 0, and the group would seem to be at rest.
        stranded = np.flatnonzero(np.abs(by_group[:, 2]) < 1e-200 * np.abs(score))
        by_group[stranded, 2] = np.abs(score[stranded]) / _STRIDE
        guess = None
        if near is not None and len(ways) > 1:
            guess = np.column_stack([0 * effects, near.slopes])
        floor = np.eye(1, right.shape[1])[0] * 1e-4 * SETTLED * sums.magnitude
        found = ways.solve(sums.curvatures, np.abs(by_group[:, 2]), right, rough, floor, guess)
        if found is None:  # not concave here, so any direction that rises will do
            assert sums.curvatures is not None
            found = ways.project(np.abs(sums.curvatures), right)
        step = found[:, 0]
        return Point(working, effects, sums, value, step, found[:, 1:], abs((score * step).sum()))

    def _way_by_way(self, point: Point) -> Point:
        """Given the other ways the groups are separate, so each can shorten its own step."""
        for span in self.ways.spans:
            values, step = point.sums.by_group[:, 0], np.zeros(self.ways.size)
            step[span] = np.multiply(*point.alone())[span]
            for attempt in range(40):
                trial = self.point(point.working, point.effects + step, point, 1e-2)
                finite = np.isfinite(trial.sums.by_group).all(axis=1)
                reached = np.where(finite, trial.sums.by_group[:, 0], -np.inf)
                worse = (step != 0) & ~(reached >= values - 1e-11 * np.abs(values))
                if not worse.any():
                    point = trial
                    break
                step[worse] *= 0.5 ** (1 + attempt) * (attempt < 20)
        return self.point(point.working, point.effects, point)

    def _stepped(self, point: Point) -> Point:
        """With several ways even a short joint step is worth having: they cannot creep in turn."""
        step = point.curbed()
        for length in 0.25 ** np.arange(1 if len(self.ways) == 1 else 8):
            trial = self.point(point.working, point.effects + length * step, point)
            if trial.improves(point):
                return trial if length == 1 else self._way_by_way(trial)
        return self._way_by_way(point)

    def following(self, point: Point, move: np.ndarray) -> np.ndarray:
        """The change in the best effects, for a small move of the parameters."""
        return np.einsum("gp,p->g", point.slopes, self.coordinates @ move)

    def _near(self, working: np.ndarray) -> Point:
        def distance(point: Point) -> float:
            return float(np.abs(self.coordinates @ (working - point.working)).sum())

        if not self.known:
            return self.point(working, self.start(working), None)
        near = min(self.known, key=distance)
        if np.array_equal(near.working, working):
            return near
        follow = self.following(near, working - near.working)
        point = self.point(working, near.effects + near.curbed() + follow, near)
        return point if point.decrement >= 0 else self.point(working, near.effects, near)

    def settled(self, working: np.ndarray) -> Point:
        with np.errstate(all="ignore"):
            point, previous = self._near(working), np.inf
            for _ in range(_MOST_STEPS):
                share = point.decrement / max(point.sums.magnitude, 1e-300)
                # Near the floor of rounding error, a step gains no more than the last.
                if not share > SETTLED or (share < 1e-9 and point.decrement > 0.9 * previous):
                    break
                previous, point = point.decrement, self._stepped(point)
                if point.decrement == previous:  # no step helps, so the solver must back away
                    point = point if share < 1e-9 else point._replace(decrement=np.nan)
            else:
                if not self.known:
                    raise ConvergenceError(
                        f"The fixed effects did not converge in {_MOST_STEPS} steps. Some may have "
                        "no maximum: try another `index`, other starting values, or longer groups."
                    )
                point = point._replace(decrement=np.nan)  # a trial that went too far
        if point.decrement >= 0:
            self.known = [point, max([point, *self.known], key=lambda each: each.value)]
        return point

    def derivatives_at(self, point: Point, basis: np.ndarray | None) -> Derivatives:
        """With the effects moved by their last Newton step."""
        sums, cross = point.sums, point.sums.by_group[:, 4:]
        value = point.value + point.decrement / 2 - self.weight * self._tilted(point.working)
        follow = np.einsum("gp,g->p", cross, point.step) @ self.coordinates
        gradient = sums.gradient + follow - self.weight * self.tilt
        if basis is None:
            return Derivatives(value, sums.magnitude, gradient, np.zeros(0))
        own = project(sums.changes, self.tangents)
        # In slabs, or BLAS would wake its threads and leave them spinning.
        slabs = [slice(at, at + 2048) for at in range(0, len(cross), 2048)]
        hessian = own + sum(cross[rows].T @ point.slopes[rows] for rows in slabs)
        change = self.coordinates @ basis
        hessian = change.T @ (hessian + hessian.T) @ change / 2
        return Derivatives(value, sums.magnitude, project(gradient, basis), hessian)

    def _tilted(self, working: np.ndarray) -> float:
        return float(self.tilt @ working + self.level)

    def gradient(self, working: np.ndarray) -> Derivatives:
        with np.errstate(all="ignore"):
            return self.derivatives_at(self.settled(working), None)

    def _next_to(self, working: np.ndarray) -> Point | None:
        """The latest point, if the move from it is too small to be worth a pass."""
        for point in self.known[:1]:
            tiny = np.abs(self.coordinates @ (working - point.working)).max() < 1e-7
            if tiny and point.decrement <= SETTLED * point.sums.magnitude:
                return point
        return None

    def derivatives(self, working: np.ndarray, basis: np.ndarray) -> Derivatives:
        with np.errstate(all="ignore"):
            if point := self._next_to(working):
                # Along all tangents, since the move need not lie in `basis`.
                at, move = self.derivatives_at(point, self.tangents), working - point.working
                x, turn = self.coordinates @ move, self.coordinates @ basis
                change, within = at.hessian @ x, not move[~self.coordinates.any(axis=0)].any()
                if within and abs(x @ change) < 1e3 * tolerance(at.magnitude):
                    value, gradient = (
                        at.value + x @ (at.gradient + change / 2),
                        at.gradient + change,
                    )
                    hessian = turn.T @ at.hessian @ turn
                    return Derivatives(value, at.magnitude, gradient @ turn, hessian)
            return self.derivatives_at(self.settled(working), basis)

    def value(self, working: np.ndarray) -> float:
        return self.gradient(working).value

    def effects(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best effects, and their derivatives in the working parameters."""
        point = self._next_to(working) or self.settled(working)
        step = point.step + self.following(point, working - point.working)
        effects = point.effects + np.nan_to_num(step)
        slabs = range(0, len(effects), 2048)
        slopes = np.vstack([point.slopes[at : at + 2048] @ self.coordinates for at in slabs])
        return effects, np.nan_to_num(slopes)

    def by_row(self, working: np.ndarray, following: bool = True) -> Blocks:
        """The rows with their effects at these parameters and, if they follow, their slopes."""
        effects, slopes = self.effects(working)

        def source(values: np.ndarray) -> Source:
            def pieces(rows: Any) -> list[np.ndarray]:
                return [np.atleast_2d(self.ways.keeping(rows).spread(values))]

            return Source(values.shape[1:], pieces)

        inputs = {EFFECT: source(effects)} | ({SLOPES: source(slopes)} if following else {})
        return self.parts[0].blocks.adding(inputs)

    def _plain(self, working: np.ndarray, following: bool) -> Objective:
        part = self.parts[0]._replace(blocks=self.by_row(working, following))
        return Objective([part], self.weights)

    def contributions(self, working: np.ndarray) -> np.ndarray:
        return self._plain(working, False).contributions(working) - self._tilted(working)

    def scores(
        self, working: np.ndarray, basis: np.ndarray
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray, np.ndarray]]:
        for units, values, scores in self._plain(working, True).scores(working, basis):
            yield units, values - self._tilted(working), scores - (self.tilt @ basis)[:, None]

    def outer_product(self, working: np.ndarray, basis: np.ndarray, power: int = 1) -> Derivatives:
        moments = np.zeros((basis.shape[1],) * 2)
        for units, _, scores in self.scores(working, basis):
            weights = 1.0 if self.weights is None else self.weights[units] ** power
            moments += (scores * weights) @ scores.T
        return self.derivatives(working, basis)._replace(hessian=-moments)
