"""Climb on a coarse rule, and then on finer ones until the answer is settled."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.diagnosis.boundaries import boundary_note
from dcjax.engine.objective import Derivatives
from dcjax.errors import DcjaxWarning, LimitError, Note
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import confirm
from dcjax.heterogeneity.integral import Integral
from dcjax.heterogeneity.rules import Rule
from dcjax.heterogeneity.settings import Integration
from dcjax.heterogeneity.simulation_error import Error, simulation_error
from dcjax.solvers.climb import Climb, Subspace, approach, newton
from dcjax.solvers.progress import Log
from dcjax.solvers.trust_region import Quadratic

# Nodes in each dimension, by the number of dimensions.
_LADDERS = {
    1: (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256),
    2: (5, 8, 12, 16, 24, 32, 48, 64),
    3: (4, 6, 8, 11, 16, 22),
}
_ENOUGH_GROUPS = 2_000  # to find the way on
_FIRST_DRAWS, _MANY_DRAWS, _MOST_DRAWS, _MOST_NODES = 256, 1_024, 8_192, 2**17
# In standard errors: what a finer quadrature may still change, and what other draws may, while
# they are few and once they are many.
_SETTLED, _SMALL, _TOLERABLE = 2e-3, 0.1, 0.25
_LAST = 1e-10  # g'H^-1 g before the last step, as a share of the log-likelihood


def first_rule(asked: Integration, dimensions: int, seed: int) -> Rule:
    """The rule that was asked for, or else the least that will be used."""
    if not dimensions:
        return Rule("hermite", 0, 1, False)
    if asked.nodes or (asked.sequence is None and dimensions in _LADDERS):
        rule = Rule(
            "hermite",
            dimensions,
            asked.nodes or _LADDERS[dimensions][0],
            asked.adaptive is not False,
        )
    else:
        kind = asked.sequence or "sobol"
        adaptive = kind == "sobol" if asked.adaptive is None else asked.adaptive
        rule = Rule(kind, dimensions, 0, adaptive, seed, asked.skip).sized(
            asked.draws or _FIRST_DRAWS
        )
    if rule.count > _MOST_NODES:
        raise LimitError(
            f"That is {rule.count:,} nodes or draws, and the limit is {_MOST_NODES:,}."
        )
    return replace(rule, adaptive=rule.adaptive and rule.size > 2)


def coarse(objective: Any) -> Integral:
    """An objective that is good enough to find the way, and whose nodes follow it."""
    rule = objective.rule
    least = _LADDERS.get(rule.dimensions, (3,))[0] * (1 if rule.adaptive else 2)
    size = min(rule.size, 64 if rule.simulated else least)
    return objective.using(replace(rule, size=size)).behaving(moves=True, remembers=True)


def climb(
    objective: Integral,
    working: np.ndarray,
    basis: np.ndarray,
    log: Log,
    enough: float,
    near: bool = False,
) -> Climb | None:
    """Until g'H^-1 g is below `enough`, in units of a typical weight."""
    space = Subspace(objective, working, basis)
    magnitude = space.derivatives(space.zero).magnitude
    handover = enough * objective.unit / max(magnitude, 1e-300)
    return newton(space, log, handover=handover, radius=near * math.sqrt(objective.unit))


def stepped(found: Climb) -> np.ndarray:
    """With the last Newton step taken, where that is safe."""
    model = found.solution.model
    safe = found.solution.status == "converged" and model.least > 1e-4
    return found.space.working(found.solution.x + model.newton_step() * safe)


def restored(objective: Any, optimum: Optimum) -> Integral:
    """The objective as the search left it."""
    state = optimum.state
    rule = objective.rule.sized(state["size"])
    placed = (
        objective.using(rule)
        .mirrored(state["signs"])
        .placed_for(state["anchor"], replace(rule, size=state["placing"]))
    )
    return placed.behaving(moves=True, home=optimum.working)


class Refinement:
    def __init__(self, problem: Problem, automatic: bool, log: Log) -> None:
        self.problem, self.automatic, self.log = problem, automatic, log
        objective: Any = problem.objective
        self.objective: Integral = objective
        self.rule, self.working = self.objective.rule, problem.starts[0]
        self.state: dict[str, Any] = {"anchor": self.working, "placing": self.rule.size}
        self.zero = np.zeros(len(self.working), dtype=bool)  # spreads that are held at 0
        self.notes: list[Note] = []
        plan = self.objective.plan
        columns = {
            tuple(row[at] for at in plan.variation.column(k)): row[term.spread]
            for row in plan.classes.positions
            for k, term in enumerate(plan.variation.terms)
        }
        self.columns = [
            (list(c), spread) for c, spread in columns.items() if not problem.held[spread]
        ]

    @property
    def basis(self) -> np.ndarray:
        return self.problem.basis(self.problem.held | self.zero)

    def run(self, method: str) -> Optimum:
        self._approach(method)
        self._anchor(min(self.rule.size, 256))
        while True:
            found = self._settle()
            error = self._error(found)
            allowed = _SMALL if self.rule.size < _MANY_DRAWS else _TOLERABLE
            if not (
                error
                and self.automatic
                and error.estimates > allowed
                and self.rule.size < _MOST_DRAWS
            ):
                optimum = self._confirmed(found)
                return optimum if error is None else self._with_error(optimum, error)
            doublings = math.ceil(math.log2(error.estimates / allowed) / 0.6)
            self._use(min(self.rule.size * 2 ** min(doublings, 2), _MOST_DRAWS))
            self._anchor(min(self.rule.size, 512))

    def _error(self, found: Climb | None) -> Error | None:
        return (
            simulation_error(found, [at for column, _ in self.columns for at in column])
            if self.rule.simulated and found
            else None
        )

    def _use(self, size: int) -> None:
        self.rule = self.rule.sized(size)
        self.objective = self.objective.using(self.rule)

    def _signs(self) -> np.ndarray:
        """Those that make every spread positive, and leave the model as it is."""
        signs = np.ones(len(self.working))
        for column, spread in self.columns:
            signs[column] = -1 if self.working[spread] < 0 else 1
        return np.where(self.problem.held, 1, signs)

    def _mirror(self) -> bool:
        """Change signs and reflect the nodes, unless Halton points were asked for by number."""
        signs, loadings = self._signs(), [at for column, _ in self.columns for at in column]
        if self.rule.kind == "halton" or (self.working * self.problem.held)[loadings].any():
            return False
        self.working, self.state["anchor"] = self.working * signs, self.state["anchor"] * signs
        self.objective = self.objective.mirrored(self.objective.signs * signs)
        return bool((signs < 0).any())

    def _approach(self, method: str) -> None:
        rough = coarse(self.objective)
        if method != "newton":
            placed = rough.placed_for(self.working, rough.rule).behaving(moves=False)
            self.working = approach(Subspace(placed, self.working, self.basis), method, self.log)[
                0
            ].origin
        if not self.rule.dimensions:
            return
        stages = [rough.part_of(_ENOUGH_GROUPS)] * (rough.units >= 4 * _ENOUGH_GROUPS) + [rough]
        if self.rule.simulated and self.rule.size >= 8 * rough.rule.size and not self.rule.adaptive:
            stages.append(rough.using(replace(self.rule, size=self.rule.size // 4)))
        for objective in stages:
            enough = 10.0 if self.rule.simulated else 3.0
            found = climb(objective, self.working, self.basis, self.log, enough)
            self.working = self.working if found is None else stepped(found)
            self.working = self.working * self._signs()

    def _anchor(self, size: int) -> None:
        self.state |= {"anchor": self.working, "placing": size}
        placed = self.objective.placed_for(self.working, replace(self.rule, size=size))
        self.objective = placed.behaving(moves=False)

    def _agree(self, rough: Derivatives, fine: Derivatives) -> bool:
        if not (rough.finite and fine.finite):
            return not fine.finite
        unit, model = self.objective.unit, Quadratic(fine)
        firm = np.abs(model.curvatures) > 1e-6
        moved = (model.axes.T @ ((fine.gradient - rough.gradient) / model.scale))[firm]
        return bool(
            moved**2 @ np.abs(1 / model.curvatures[firm]) < _SETTLED**2 * unit
            and abs(fine.value - rough.value) < _SETTLED * unit + 1e-7 * fine.magnitude
            and model.drift(rough.hessian, firm)[0].max(initial=0) < 2 * _SETTLED
        )

    def _refine(self) -> None:
        """Add nodes until that changes nothing here."""
        ladder, basis = _LADDERS[self.rule.dimensions], self.basis
        start = ladder.index(self.rule.size)
        rough = self.objective.using(replace(self.rule, size=ladder[max(start - 1, 0)]))
        before = rough.derivatives(self.working, basis)
        for size in ladder[max(start, 1) :]:
            if size != self.rule.size:
                self._use(size)
            now = self.objective.derivatives(self.working, basis)
            if self._agree(before, now):
                self.notes = []
                break
            before = now
        else:
            text = (
                f"The answer was still moving with {self.rule}, the most that are tried. The "
                "effects may be too large for the information in a group. Compare it with `draws=`."
            )
            self.notes = [Note(text, DcjaxWarning)]

    def _settle(self) -> Climb | None:
        """Climb with fixed nodes, until they suit the point that is reached."""
        flipped, found, anchors = False, None, 0
        for _ in range(12 * bool(self.rule.dimensions)):
            if self.automatic and not self.rule.simulated:
                self._refine()
            found = climb(self.objective, self.working, self.basis, self.log, 1e-2, near=True)
            if found is None:
                break
            far = found.value - found.solution.path[0].value > 2 * self.objective.unit
            misplaced = far and self.objective.misplaced(found.working)
            self.working = stepped(found)
            if self._hold_zeros(found, negative_too=flipped):
                found = None
            elif misplaced and (anchors := anchors + 1) <= (1 if self.rule.simulated else 6):
                self._anchor(min(self.rule.size, 1024))
                found = None
            elif self._mirror():
                found = None
            elif (self._signs() < 0).any():
                self.working, flipped, found = self.working * self._signs(), True, None
                self._anchor(self.state["placing"])
            elif not (far and self.automatic and not self.rule.simulated):
                break
        return found

    def _finished(self, found: Climb | None) -> Climb | None:
        """On from a rough maximum to a regular one. None if it needs to be examined."""
        anchors = 0 if self.rule.simulated else 2
        for _ in range(len(self.columns) + 1 + anchors):
            if found is None or not found.solution.model.concave:
                break
            space, earlier = found.space.moved(found.solution.x), found.solution.model.at.hessian
            # Passes are dear, and what the last step leaves is far less than the rule's error.
            last = newton(
                space, self.log, handover=_LAST, earlier_hessian=earlier, stop_if_singular=True
            )
            if last is None:
                break
            self.working = last.working
            if not (self._hold_zeros(last, negative_too=False) or (self._signs() < 0).any()):
                # A long group's posterior is so narrow that even the last small steps can leave it.
                climbed: Any = last.space.objective  # which has this point's pass at hand
                if not (anchors and climbed.misplaced(self.working)):
                    return last if last.solution.regular else None
                anchors -= 1
                self._anchor(self.rule.size)
            found = self._settle()
        return None

    def _hold_zeros(self, found: Climb, negative_too: bool) -> bool:
        """The likelihood is even in a spread, so at a boundary Newton's method lands on 0."""
        model, basis = found.solution.model, found.space.basis
        small = (0.02 if self.rule.simulated else 1e-4) * self.objective.unit
        before = self.zero.copy()
        for column, spread in self.columns:
            free = [at for at in column if not (self.problem.held | before)[at]]
            if spread not in free:
                continue
            # How far it is from 0 with the rest held too, so that a flat direction is no boundary.
            step = np.linalg.lstsq(basis, np.eye(len(basis))[:, free] @ self.working[free])[0]
            if model.concave and abs(step @ model.at.hessian @ step) < small:
                self.zero[free] = True
            elif negative_too and self.working[spread] < 0:
                self.zero[spread] = True
        self.working = np.where(self.zero, 0, self.working)
        return bool((self.zero != before).any())

    def _confirmed(self, found: Climb | None) -> Optimum:
        problem, found = self.problem, self._finished(found)
        held = replace(
            problem,
            objective=self.objective,
            fixed=problem.fixed | self.zero,
            starts=[self.working],
        )
        optimum = confirm(held, self.log, found)
        problem.objective = self.objective.behaving(moves=True, home=optimum.working)
        facts = [("Integration", str(self.rule))] * bool(self.rule.dimensions)
        name = "draws" if self.rule.simulated else "nodes"
        return replace(
            optimum,
            on_edge=optimum.on_edge | self.zero,
            notes=[*optimum.notes, *self.notes, *self._boundary_notes()],
            facts=facts,
            measures={name: self.rule.count} if facts else {},
            state={**self.state, "size": self.rule.size, "signs": self.objective.signs},
        )

    def _boundary_notes(self) -> list[Note]:
        names = self.problem.layout.names
        return [
            boundary_note(names[spread], "is at 0, the boundary of its range")
            for _, spread in self.columns
            if self.zero[spread]
        ]

    def _with_error(self, optimum: Optimum, error: Error) -> Optimum:
        size, notes = f"{error.estimates:.2g} standard errors", []
        if error.estimates > _TOLERABLE:
            text = f"Other draws would move some estimate or its error by about {size}. "
            text += "Raise `draws`" + ", or leave it to its default" * (not self.automatic) + "."
            notes.append(Note(text, DcjaxWarning if self.automatic else None))
        fact = "Simulation error", f"{size} at most; {error.loglik:.2g} in the log-likelihood"
        measures = {"simulation_error": error.estimates, "simulation_error_loglik": error.loglik}
        return replace(
            optimum,
            facts=[*optimum.facts, fact],
            measures=optimum.measures | measures,
            notes=[*optimum.notes, *notes],
        )
