"""The log-likelihood of a mixture, as an objective for the solvers and for inference."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.objective import Derivatives, Objective, Part, as_tangents, project
from dcjax.engine.tracing import Bound
from dcjax.heterogeneity import kernel
from dcjax.heterogeneity.panels import Panels, halvings
from dcjax.heterogeneity.placement import Placement
from dcjax.heterogeneity.rules import KEYS, NUMBER, Rule

# How far nodes may be from a posterior when they have just been placed, before they move again,
# and before they do so in a search that only finds the way.
_TIGHT, _LOOSE, _ROUGH = 0.02, 0.15, 0.5
_MOST_MOVES = 30


class Sweep(NamedTuple):
    """Results by lane, on the last axis. Those that a thinned sample leaves out are NaN."""

    logliks: np.ndarray
    scores: np.ndarray
    within: np.ndarray  # each class's log-likelihood
    posterior: np.ndarray  # each class's probability
    moments: np.ndarray
    hessian: np.ndarray
    done: np.ndarray


class Integral(Objective):
    """`frame` has the directions in which a class's derivatives are taken, as columns.

    If `moves`, nodes follow the posteriors wherever the likelihood is evaluated, except at `home`.
    If `remembers` they then stay there, which saves work while searching.
    """

    sampled = False  # whether the weights are sampling weights, and not counts
    _last: tuple[bytes, Sweep] | None
    _chosen: np.ndarray | None = None  # the lanes of a part

    def __init__(
        self, plan: kernel.Plan, panels: Panels, numbers: np.ndarray, frame: np.ndarray, rule: Rule
    ) -> None:
        blocks = panels.blocks.adding({NUMBER: Source.of(numbers[panels.order])})
        super().__init__([Part(None, blocks.weighted(None), panels.order)], None)
        self._begin(plan, panels, numbers, frame, rule)

    def _begin(
        self, plan: kernel.Plan, panels: Panels, numbers: np.ndarray, frame: np.ndarray, rule: Rule
    ) -> None:
        self.plan, self.panels, self.numbers, self.frame = plan, panels, numbers, frame
        self.moves, self.remembers, self.home = True, False, np.zeros(0)
        self.signs = np.ones(np.max(plan.classes.positions) + 1 + plan.classes.priors)
        self._use(rule)
        self._place(self._prior)
        self._unplaced = self.placement

    @property
    def _prior(self) -> Placement:
        return Placement.prior(len(self.plan.classes), self.units, self.rule.dimensions)

    @property
    def unit(self) -> float:
        """The weight of one independent group, by which the log-likelihood is out of scale."""
        return float(self.weights.mean()) if self.sampled and self.weights is not None else 1.0

    def part_of(self, groups: int) -> Any:
        """A part with about so many groups, if that saves most of the work.

        It goes by their numbers, so that the search is the same however they are laid out.
        """
        times = int(np.log2(max(self.units / groups, 1)))
        if not times:
            return self
        part, order = copy.copy(self), self.panels.order
        part._chosen = chosen = halvings(self.numbers[order]) >= times
        part._stop_after(int(np.flatnonzero(chosen)[-1]) + 1)
        part._add({WEIGHT: chosen * (1.0 if self.weights is None else self.weights[order])})
        return part

    def _stop_after(self, lanes: int) -> None:
        self.parts = [part._replace(blocks=part.blocks.leading(lanes)) for part in self.parts]

    def owners(self, plain: Any) -> np.ndarray:
        """The group of each observation of the plain model's problem, or of a share of it."""
        return self.panels.owners

    def on(self, parts: list[Part], weights: np.ndarray | None) -> Self:
        other = super().on(parts, weights)
        other._last = None
        return other

    def _add(self, arrays: dict[str, np.ndarray]) -> None:
        (part,) = self.parts
        blocks = part.blocks.adding({name: Source.of(array) for name, array in arrays.items()})
        self.parts, self._last = [part._replace(blocks=blocks)], None

    def _use(self, rule: Rule) -> None:
        self.rule, self._tables = rule, rule.tables(self.units)
        self.plan = replace(self.plan, capacity=rule.capacity)
        self._last = None
        if rule.simulated:
            self._add({KEYS: rule.keys(self.units)[:, self.numbers[self.panels.order]]})

    def _place(self, placement: Placement) -> None:
        self.placement = placement
        if self.rule.adaptive:
            arrays = {kernel.CENTRE: placement.centre, kernel.ROOT: placement.root}
            if self.rule.simulated:
                arrays[kernel.INVERSE] = np.linalg.inv(placement.root)
            self._add({name: np.moveaxis(array, 1, -1) for name, array in arrays.items()})

    def using(self, rule: Rule) -> Self:
        other = copy.copy(self)
        other._use(rule)
        return other

    def behaving(self, moves: bool, remembers: bool = False, home: Any = ()) -> Self:
        other = copy.copy(self)
        other.moves, other.remembers, other.home = moves, remembers, np.array(home)
        return other

    def mirrored(self, signs: np.ndarray) -> Self:
        """With the nodes reflected, in the dimensions whose loadings have a sign of -1."""
        other = copy.copy(self)
        other.signs, other._last = signs, None
        return other

    def placed_for(self, working: np.ndarray, rule: Rule) -> Self:
        """With nodes placed afresh by a rule, so that they depend on nothing but these values."""
        other = self.using(rule)
        other._place(self._prior)
        if rule.adaptive:
            other._settle(working, other._run(working, None))
        return other.using(self.rule)

    def _settle(self, working: np.ndarray, sweep: Sweep) -> None:
        for _ in range(_MOST_MOVES):
            placement, share = self._improved(sweep, _TIGHT)
            self._place(placement)
            if share <= self._noise:
                return
            sweep = self._run(working, None)

    @property
    def _noise(self) -> float:
        """The share of groups that may seem to be misplaced by chance."""
        return 0.03 * self.rule.simulated

    def _improved(self, sweep: Sweep, slack: float) -> tuple[Placement, float]:
        return self.placement.improved(self.rule, np.moveaxis(sweep.moments, -1, 1), slack)

    def _shared(self, working: np.ndarray) -> kernel.Shared:
        classes = self.plan.classes
        prior = working[len(working) - classes.priors :]
        count = np.int64(self.rule.count)
        return kernel.Shared(
            self.panels.streams,
            self._tables,
            count,
            classes.parameters(working * self.signs),
            prior,
        )

    def _call(self, working: np.ndarray, basis: np.ndarray | None) -> tuple[Any, tuple, Blocks]:
        classes, variation = self.plan.classes, self.plan.variation
        square = as_tangents(np.zeros((len(working), 0)) if basis is None else basis).T
        square = square * self.signs[:, None]
        by_class = np.linalg.solve(self.frame, square[np.array(classes.positions)])
        # The kernel's order is the common parameters, then the table of the others.
        own = dict(zip(variation.own, range(len(variation.common), variation.size), strict=True))
        rows = [*range(len(variation.common)), *(own.get(at, -1) for at in variation.table.ravel())]
        by_class = np.pad(by_class, ((0, 0), (0, 1), (0, 0)))[:, rows]
        directions = by_class, square[len(working) - classes.priors :]
        tangents = np.ascontiguousarray(self.frame[: variation.plain, : len(variation.common)].T)
        shared = self._shared(working), tangents, directions, np.int64(basis is not None)
        return Bound(kernel.sweep, self.plan), shared, self.parts[0].blocks

    def compile(self, size: int) -> None:
        """Get the code ready, for so many parameters."""
        run.prepare_sweep(*self._call(np.zeros(size), None))

    def _run(self, working: np.ndarray, basis: np.ndarray | None) -> Sweep:
        sweep, chosen = self._evaluate(working, basis), self._chosen
        if chosen is None:
            return sweep
        by_lane = [np.where(chosen, each, np.nan) for each in sweep[:-2]]
        return Sweep._make([*by_lane, sweep.hessian, chosen])

    def _evaluate(self, working: np.ndarray, basis: np.ndarray | None) -> Sweep:
        function, shared, blocks = self._call(working, basis)
        (hessians, between), each, done = run.sweep(function, shared, blocks)
        size = 0 if basis is None else basis.shape[1]
        with np.errstate(all="ignore"):
            parts = zip(hessians, shared[2][0], strict=True)
            hessian = (between + sum(project(project(h, t).T, t) for h, t in parts))[:size, :size]
            logliks, scores, within, posterior, moments = each
            hessian = (hessian + hessian.T) / 2
        return Sweep(logliks, scores[:size], within, posterior, moments, hessian, done)

    def sweep(self, working: np.ndarray, basis: np.ndarray | None = None) -> Sweep:
        key = working.tobytes() + (b"" if basis is None else basis.tobytes())
        if (last := self._last) and key == (last[0][: len(key)] if basis is None else last[0]):
            return last[1]
        moves = self.rule.adaptive and self.moves and not np.array_equal(working, self.home)
        if moves and self.remembers and self.placement is self._unplaced:
            # Nodes that are still the prior's will have to move, so derivatives would be wasted.
            self._place(self._improved(self._run(working, None), _TIGHT)[0])
        sweep = self._run(working, basis)
        if moves and self._is_off(sweep):
            moved = self if self.remembers else copy.copy(self)
            moved._place(moved._improved(sweep, _TIGHT)[0])
            # One move is usually enough. If not, the rest are made without derivatives.
            if moved._is_off(sweep := moved._run(working, basis)):
                moved._settle(working, sweep)
                sweep = moved._run(working, basis)
        self._last = key, sweep
        return sweep

    def _is_off(self, sweep: Sweep) -> bool:
        slack = _ROUGH if self.remembers and not self.rule.simulated else _LOOSE
        return self._improved(sweep, slack)[1] > self._noise

    def misplaced(self, working: np.ndarray) -> bool:
        return self.rule.adaptive and self._is_off(self.sweep(working))

    def by_group(self, lanes: np.ndarray) -> np.ndarray:
        values = np.empty_like(lanes)
        values[..., self.panels.order] = lanes
        return values

    def lane_weights(self, sweep: Sweep) -> np.ndarray:
        return (np.ones(self.units) if self.weights is None else self.weights[self.panels.order])[
            sweep.done
        ]

    def derivatives(self, working: np.ndarray, basis: np.ndarray) -> Derivatives:
        sweep = self.sweep(working, basis)
        weights = self.lane_weights(sweep)
        with np.errstate(all="ignore"):
            values = sweep.logliks[sweep.done] * weights
            gradient = (sweep.scores[:, sweep.done] * weights).sum(axis=1)
            return Derivatives(
                float(values.sum()), float(np.abs(values).sum()), gradient, sweep.hessian
            )

    def gradient(self, working: np.ndarray) -> Derivatives:
        return self.derivatives(working, np.eye(len(working)))._replace(hessian=np.zeros(0))

    def scores(self, working: np.ndarray, basis: np.ndarray) -> Iterator[Any]:
        sweep = self.sweep(working, basis)
        yield self.panels.order, sweep.logliks, sweep.scores

    def contributions(self, working: np.ndarray) -> np.ndarray:
        return self.by_group(self.sweep(working).logliks)

    def outer_product(self, working: np.ndarray, basis: np.ndarray, power: int = 1) -> Derivatives:
        at, sweep = self.derivatives(working, basis), self.sweep(working, basis)
        scores = sweep.scores[:, sweep.done]
        return at._replace(hessian=-(scores * self.lane_weights(sweep) ** power) @ scores.T)

    def replicated(
        self, factors: np.ndarray, codes: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        weights = 1.0 if self.weights is None else self.weights
        each = [self.reweighted(row[codes] * weights) for row in factors]
        return lambda workings: np.array(
            [o.gradient(w).gradient for o, w in zip(each, workings, strict=True)]
        )

    def _at_nodes(self, working: np.ndarray, which: int, batch: int) -> list[np.ndarray]:
        shared = self._shared(working), np.int64(which), np.int64(batch)
        return run.gathered(Bound(kernel.at_nodes, self.plan), shared, self.parts[0].blocks)

    def nodes(
        self, working: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """A few nodes of a class at a time: the class, z, what varies, and posterior weights."""
        sweep = self._run(working, None)
        spreads = [term.spread for term in self.plan.variation.terms]
        for which, signs in enumerate(
            self.signs[np.array(self.plan.classes.positions)][:, spreads]
        ):
            for batch in range(-(-self.rule.count // self.plan.batch)):
                z, values, joint = self._at_nodes(working, which, batch)
                weights = (
                    np.nan_to_num(np.exp(joint - sweep.within[which])) * sweep.posterior[which]
                )
                z = z * signs[:, None, None]
                z, values = np.where(weights > 0, z, 0), np.where(weights > 0, values, 0)
                yield which, self.by_group(z), self.by_group(values), self.by_group(weights)
