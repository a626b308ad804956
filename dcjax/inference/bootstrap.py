"""Bootstrap replicates, as reweightings of the sample that is already laid out and compiled.

Several replicates at a time take quasi-Newton steps from the estimates, which needs only two or
three gradients each. One that does not settle at once is fitted on its own, with every check.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dcjax.errors import ConvergenceError, DcjaxError, SeparationError, SpecificationError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.estimation.split import SplitProblem
from dcjax.inference import sandwich
from dcjax.inference.cov_kinds import Bootstrap
from dcjax.solvers.progress import Progress
from dcjax.solvers.quasi_newton import refine_together

_TOGETHER = 16


def _loses_rank(whitened: np.ndarray, factor: np.ndarray) -> bool:
    return bool(np.linalg.eigvalsh((whitened * (factor > 0)) @ whitened.T)[0] < 1e-12)


def require_rows(problem: Problem) -> None:
    if isinstance(problem, SplitProblem):
        raise SpecificationError(
            f"The bootstrap needs all rows at once, and these are {problem.split.shares.where}. "
            'Use "robust", dc.cluster(...) or dc.krinsky_robb().'
        )


class Resampler:
    """Draws how often each cluster appears. Without clusters, each unit is its own."""

    def __init__(self, problem: Problem, kind: Bootstrap) -> None:
        require_rows(problem)
        objective = problem.objective
        if not all(part.separable for part in objective.parts):
            raise SpecificationError(
                "The rows of a likelihood of the whole sample depend on each other, so they "
                "cannot be resampled. Use dc.krinsky_robb()."
            )
        self.problem, self.kind = problem, kind
        by_unit = kind.cluster is None
        self.codes = (
            np.arange(objective.units) if by_unit else sandwich.cluster_codes(problem, kind.cluster)
        )
        self.size = int(self.codes.max()) + 1
        # Frequency weights stand for rows, and it is those rows that are drawn.
        self._copies = objective.weights if by_unit and not problem.sampled else None

    def multipliers(self) -> Iterator[np.ndarray]:
        """For each replicate, the factor on the weight of each cluster."""
        random, copies = np.random.default_rng(self.kind.seed), self._copies
        for _ in range(self.kind.replicates):
            if copies is None:
                yield np.bincount(random.integers(self.size, size=self.size), minlength=self.size)
            else:
                yield random.multinomial(int(copies.sum()), copies / copies.sum()) / copies

    def replicates(self, optimum: Optimum) -> tuple[np.ndarray, Counter[str]]:
        """Working parameters for each replicate, NaN where it failed, and the reasons why."""
        problem, root = self.problem, optimum.root
        assert root is not None
        scores = sandwich.scores_along(problem, optimum.working, optimum.score_basis)
        sums = sandwich.cluster_sums(problem, scores, self.codes)
        together = _TOGETHER if problem.objective.units <= 2**19 else 2
        # A direction of the parameters can be lost only if a few clusters hold all its scores.
        whitened = np.linalg.svd(sums, full_matrices=False)
        singular = len(whitened.S) < len(sums) or whitened.S[-1] < 1e-7 * whitened.S[0]
        fragile = (whitened.Vh**2).sum(axis=0).max() > 1 / 25
        weights = 1.0 if problem.objective.weights is None else problem.objective.weights
        draws, failures, drawn = [], Counter[str](), self.multipliers()
        with Progress("Bootstrap", self.kind.progress, self.kind.replicates) as progress:
            while batch := [each for _, each in zip(range(together), drawn, strict=False)]:
                factors = np.array(batch + batch[:1] * (together - len(batch)), dtype=float)
                found = np.full((together, len(root)), np.nan)
                if not singular and problem.maximises:
                    found = self._quickly(optimum, factors, np.einsum("rg,pg->rp", factors, sums))
                for at, factor in enumerate(factors[: len(batch)]):
                    if np.isnan(found[at, 0]) or (fragile and _loses_rank(whitened.Vh, factor)):
                        found[at] = self._alone(optimum, factor[self.codes] * weights, failures)
                draws.append(found[: len(batch)])
                progress.advance(steps=len(batch))
        return np.concatenate(draws), failures

    def _quickly(self, optimum: Optimum, factors: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        objective, root = self.problem.objective, optimum.root
        assert root is not None
        evaluate = objective.replicated(factors, self.codes)

        def along_root(x: np.ndarray) -> np.ndarray:
            return evaluate(optimum.working + x @ root.T) @ root

        with np.errstate(all="ignore"):
            return optimum.working + refine_together(along_root, gradients) @ root.T

    def _alone(self, optimum: Optimum, weights: np.ndarray, failures: Counter[str]) -> np.ndarray:
        whole = self.problem
        reason = "with a parameter not identified"
        try:
            part = whole.reweighted(weights)
            if np.array_equal(part.omitted, whole.omitted):
                found = estimate(part.starting_at(optimum.working), Solver(progress=False))
                if found.weak is None:
                    return found.working
                reason = "with separation" if found.diverges else reason
        except SeparationError:
            reason = "with separation"
        except ConvergenceError:
            reason = "that did not converge"
        except DcjaxError:
            reason = "with data that the model cannot use"
        failures[reason] += 1
        return np.full(len(optimum.working), np.nan)
