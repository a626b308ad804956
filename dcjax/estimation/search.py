"""Maximise a problem's likelihood, and make sure of what was found.

A fit that ends at a regular maximum is returned at once. Any other ending is examined, and becomes
a warning with the right limits, a fresh start from a better point, or an error.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dcjax.diagnosis import boundaries, directions, rank, separation
from dcjax.engine.objective import Derivatives
from dcjax.errors import IdentificationWarning, LimitError, Note, quoted, require_choice
from dcjax.estimation import failures
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.limits import MOST_PARAMETERS
from dcjax.solvers import quasi_newton
from dcjax.solvers.climb import Climb, Subspace, approach, newton
from dcjax.solvers.progress import Log, Progress
from dcjax.solvers.trust_region import Quadratic

_ITERATIONS = {"newton": 500, "bhhh": 2_000, "lbfgs": 20_000}
_RESTARTS = 12


@dataclass(frozen=True)
class Solver:
    method: str | None = None
    max_iterations: int | None = None
    verbose: bool = False
    progress: bool | None = None


def estimate(problem: Problem, solver: Solver) -> Optimum:
    if problem.solve is not None:
        return problem.solve(problem, solver)
    many = len(problem.fixed) > MOST_PARAMETERS
    method = solver.method or ("lbfgs" if many else "newton")
    require_choice("method", method, tuple(_ITERATIONS))
    if many and method != "lbfgs":
        raise LimitError(
            f"A Hessian of {len(problem.fixed):,} parameters is past the limit of "
            f'{MOST_PARAMETERS:,}. Use method="lbfgs", which gives estimates without errors.'
        )
    most = _ITERATIONS[method] if solver.max_iterations is None else solver.max_iterations
    # Trial steps may overflow. The solver sees that in their results, and backs away.
    with Progress("Fitting", solver.progress) as progress, np.errstate(all="ignore"):
        log = Log(most, solver.verbose, progress)
        return _without_hessian(problem, log) if many else _Search(problem, log).run(method)


def _without_hessian(problem: Problem, log: Log) -> Optimum:
    free = problem.layout.free(problem.held)

    def gradient(working: np.ndarray) -> Derivatives:
        at = problem.objective.gradient(working)
        return at._replace(gradient=np.where(free, at.gradient, 0))

    start = problem.starts[0]
    at = gradient(start)
    if not at.finite:
        raise failures.not_finite(problem, start, "at the starting values")
    working, at, converged = quasi_newton.lbfgs(gradient, start, at, log)
    if not converged:
        raise failures.not_converged(problem, working, at.value, log)
    note = Note(
        f"With more than {MOST_PARAMETERS:,} parameters no Hessian is formed, so there are no "
        "standard errors and identification is not checked."
    )
    return Optimum(
        working,
        at.value,
        log.iterations[-1].decrement,
        log.iterations,
        None,
        np.zeros(len(working), dtype=bool),
        notes=[note],
    )


class _Search:
    def __init__(self, problem: Problem, log: Log) -> None:
        self.problem, self.log = problem, log
        self.random = np.random.default_rng(problem.seed or 0)
        self.start = problem.starts[0]  # until one is found at which the likelihood is finite
        self.sides = np.zeros(len(problem.fixed))  # of the parameters held at an edge
        weights = problem.objective.weights
        self.least_weight = 1.0 if weights is None else float(weights.min())
        # Log probabilities this near 0 mean that every outcome is predicted with certainty.
        self.negligible = 1e-6 * self.least_weight if problem.discrete else 0.0

    @property
    def held(self) -> np.ndarray:
        return self.problem.held | (self.sides != 0)

    def run(self, method: str) -> Optimum:
        climb = self._first(method)
        rebased = shaken = False
        for _ in range(_RESTARTS):
            solution = climb.solution
            if solution.regular:
                return self._optimum(climb)
            if self._perfect(climb):
                raise failures.complete_separation(self.problem, climb, self.least_weight)
            edges = boundaries.find_edges(
                climb, self.problem.layout, self.held, self.start, self.problem.basis
            )
            if edges.restart is not None:
                self.sides += edges.sides
                if edges.kinked is not None:
                    return self._optimum(edges.kinked, kinked=True)
                climb = self._climb(edges.restart)
                continue
            if solution.status == "converged":
                parts = directions.split(climb)
                if not parts.weak.size:
                    return self._optimum(climb)
                step, better = directions.runaway(climb, parts)
                if step is not None:
                    return self._separated(climb, parts, step)
                if better is not None:
                    climb = self._climb(climb.space.working(better), climb.space.basis)
                    continue
            if solution.model.singular and not rebased and not self.log.exhausted:
                rebased = True
                climb = self._climb(climb.working, self._conditioned(climb), stop_if_singular=False)
                continue
            if solution.status != "converged":
                raise failures.stopped(self.problem, climb, self.log)
            higher = None if shaken else self._shake(climb, parts)
            if higher is None:
                return unidentified(self.problem, self._optimum(climb, parts))
            climb, shaken = higher, True
        raise failures.not_converged(self.problem, climb.working, climb.value, self.log)

    def _first(self, method: str) -> Climb:
        basis = self.problem.basis(self.held)
        for start in self.problem.starts:
            space, hessian = approach(
                Subspace(self.problem.objective, start, basis), method, self.log
            )
            climb = newton(
                space,
                self.log,
                negligible=self.negligible,
                stop_if_singular=True,
                earlier_hessian=hessian,
            )
            if climb is not None:
                self.start = start
                return climb
        raise failures.not_finite(self.problem, self.problem.starts[0], "at the starting values")

    def _climb(
        self, working: np.ndarray, basis: np.ndarray | None = None, stop_if_singular: bool = True
    ) -> Climb:
        basis = self.problem.basis(self.held) if basis is None else basis
        space = Subspace(self.problem.objective, working, basis)
        climb = newton(
            space, self.log, negligible=self.negligible, stop_if_singular=stop_if_singular
        )
        if climb is None:
            raise failures.not_finite(self.problem, working, "on the way to the maximum")
        return climb

    def _perfect(self, climb: Climb) -> bool:
        vanished = climb.solution.model.at.magnitude < 1e-12 * self.least_weight
        certain = vanished and not climb.solution.settled and not self.problem.outcomes
        return climb.solution.status == "vanished" or certain

    def _conditioned(self, climb: Climb) -> np.ndarray:
        """A basis in which the scores are orthonormal, apart from any that are dependent."""
        basis = climb.space.basis
        scores = (part for _, _, part in self.problem.objective.scores(climb.working, basis))
        found = rank.independent(rank.triangular_root(scores), noise=1e-12)
        change = np.eye(basis.shape[1])
        change[:, [at for at in range(len(change)) if at not in found.relations]] = found.basis
        return basis @ change

    def _shake(self, climb: Climb, parts: directions.Split) -> Climb | None:
        """A higher point, if the flat spot is a saddle that second derivatives cannot see."""
        size = np.sqrt(climb.solution.model.at.magnitude) / 10
        step = parts.weak @ self.random.normal(0, size, parts.weak.shape[1:]) / parts.scale
        for sign in (1, -1):
            space = climb.space.moved(climb.solution.x + sign * step)
            other = newton(space, Log(100), negligible=self.negligible)
            if other is not None and other.value > climb.value + directions.noticeable(climb):
                return other
        return None

    def _optimum(
        self, climb: Climb, parts: directions.Split | None = None, kinked: bool = False
    ) -> Optimum:
        model, basis, weak = climb.solution.model, climb.space.basis, None
        if parts is not None:
            firm = parts.firm / parts.scale[:, None]
            at = model.at._replace(
                gradient=model.at.gradient @ firm, hessian=firm.T @ model.at.hessian @ firm
            )
            weak = (basis / parts.scale) @ parts.weak, basis @ firm
            model, basis = Quadratic(at), weak[1]
        reported, valid, notes = boundaries.describe_edges(self.problem.layout, self.sides, kinked)
        root = (basis / model.scale) @ model.axes / np.sqrt(model.curvatures)
        return Optimum(
            climb.working + basis @ model.newton_step(),  # the last step needs no new pass
            climb.value + model.decrement / 2,
            model.decrement,
            self.log.iterations,
            root if valid else None,
            self.sides != 0,
            weak,
            reported=reported,
            notes=notes,
        )

    def _separated(self, climb: Climb, parts: directions.Split, step: np.ndarray) -> Optimum:
        optimum = self._optimum(climb, parts)
        involved, gradients = _involved(self.problem, optimum)
        values = separation.limits(climb, parts, step, gradients)
        names = [self.problem.layout.names[at] for at in involved]
        affected, perfect = separation.separated_units(climb, step)
        note = separation.quasi_note if perfect else separation.vanishing_note
        if not perfect and any(len(y.levels or ()) > 2 for y in self.problem.outcomes):
            note = separation.empty_cell_note
        return replace(
            optimum,
            diverges=True,
            reported={**optimum.reported, **dict(zip(involved, values, strict=True))},
            notes=[*optimum.notes, note(names, values, self.problem.describe(affected))],
        )


def _involved(problem: Problem, optimum: Optimum) -> tuple[np.ndarray, np.ndarray]:
    """The parameters that the data do not determine, and their gradients."""
    gradients = problem.jacobian(optimum.working)
    involved = np.flatnonzero(optimum.undetermined(gradients) & ~problem.held & ~optimum.on_edge)
    return involved, gradients[involved]


def unidentified(problem: Problem, optimum: Optimum) -> Optimum:
    """Withhold the parameters that make up the optimum's weak directions, and say so."""
    assert optimum.weak is not None
    involved = _involved(problem, optimum)[0]
    names = quoted(problem.layout.names[at] for at in involved)
    if len(involved) == 1:
        finding = f"{names} is not identified: the likelihood is flat in it. Remove it"
    else:
        finding = (
            f"{names} are not identified: the likelihood is flat along a combination of them, "
            f"so they cannot be told apart. Remove {optimum.weak[0].shape[1]} of them"
        )
    note = Note(
        f"{finding} from the model, or use `fixed=`. Until then no estimate or error is shown for "
        "what is not identified; the rest are valid.",
        IdentificationWarning,
    )
    reported = {**optimum.reported, **dict.fromkeys(involved, np.nan)}
    return replace(optimum, reported=reported, notes=[*optimum.notes, note])
