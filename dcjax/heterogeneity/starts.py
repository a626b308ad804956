"""Starting values for a mixture, from the fit of the plain model."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dcjax.errors import ConvergenceError, DataError, SeparationError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.variation import DISTRIBUTIONS
from dcjax.solvers.climb import Subspace, newton
from dcjax.solvers.progress import Log

_SPREAD = 0.7  # of a start, in the standard errors that one observation would give


class Pooled:
    """The plain model's estimates, or its own starts where it has none."""

    def __init__(self, plain: Problem, form: Mixed, solver: Solver) -> None:
        self.plain, self.form = plain, form
        self.optimum: Optimum | None = None
        try:
            self.optimum = estimate(plain, solver.quiet)
        except SeparationError:
            raise
        except ConvergenceError:
            pass
        self.working = plain.starts[0]
        if self.optimum is not None:
            usable = ~self.optimum.on_edge
            usable[list(self.optimum.reported)] = False
            self.working = np.where(usable, self.optimum.working, self.working)
        self.working = (
            self.working if self.optimum is None or not self.optimum.diverges else plain.starts[0]
        )

    def _scales(self) -> np.ndarray:
        """For each thing that varies, a change that one observation would just notice."""
        plain, form = self.plain, self.form
        hessian = plain.objective.derivatives(self.working, np.eye(len(self.working))).hessian
        information = np.abs(np.nan_to_num(hessian.diagonal())) / plain.objective.total_weight
        sizes = np.zeros(len(information))
        for span, root in plain.roots:
            sizes[span] = (root**2).sum(axis=0)
        spans, found = {slot.argument: span for slot, span in plain.layout}, []
        for random in form.terms.random:
            if random.mean is not None:
                found.append(information[random.mean])
                continue
            span, varying = spans[random.varying.argument], random.varying
            curvature = np.sum(
                information[span] / np.where(sizes[span] > 0, sizes[span], np.inf)
            ) / max((sizes[span] > 0).sum(), 1)
            found.append(curvature * (_mean_square(plain, varying.design) if varying.design else 1))
        return np.where(np.array(found) > 0, found, 1.0) ** -0.5

    def class_parameters(self) -> Any:
        """A function from the plain model's working values to a class's natural ones."""
        terms, scales = self.form.terms, self._scales() if self.form.dimensions else np.zeros(0)
        self._require_signs()

        def complete(working: np.ndarray) -> np.ndarray:
            values = np.zeros(terms.variation.size)
            values[: len(working)] = self.plain.natural(working)
            for term, scale in zip(terms.terms, scales, strict=True):
                kind = DISTRIBUTIONS[term.distribution]
                values[term.spread] = _SPREAD * scale * (1.5 if kind.shape else 1)
                if kind.sign and term.mean is not None:
                    size = max(kind.sign * values[term.mean], scale / 10)
                    values[term.mean] = np.log(size) if kind.logarithmic else kind.sign * size
                    values[term.spread] = 0.5 if kind.logarithmic else values[term.spread]
            return values

        return complete

    def _require_signs(self) -> None:
        if self.optimum is None or self.optimum.root is None:
            return
        errors = np.linalg.norm(self.optimum.root, axis=1)
        for random in self.form.terms.random:
            sign, at = DISTRIBUTIONS[random.distribution].sign, random.mean
            if (
                at is not None
                and sign * self.working[at] < -4 * errors[at]
                and not self.plain.sampled
            ):
                other = (
                    random.distribution.removeprefix("-") if sign < 0 else f"-{random.distribution}"
                )
                raise DataError(
                    f'"{random.distribution}" makes the coefficient of `{random.label}` '
                    f"{'positive' if sign > 0 else 'negative'} for everyone, but its pooled "
                    f'estimate is {self.working[at]:.4g}. Use "{other}".'
                )

    def splits(self, problem: Problem, seed: int) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Endless starts for classes: plain fits to groups with like scores, and their shares.

        The first sorts the groups along the direction in which their scores vary most.
        """
        plain, count = self.plain, len(self.form.classes)
        objective: Any = problem.objective
        shared = np.ptp(self.form.classes.positions, axis=0)[: len(self.working)] == 0
        basis = plain.basis(plain.held | shared)
        scores = self._scores(basis, objective)
        order, random = np.argsort(objective.numbers), np.random.default_rng([seed, 11])
        main = np.linalg.eigh(scores @ scores.T)[1][:, -1:].sum(axis=1)
        direction, cuts = main * np.sign(main.sum() or 1), np.arange(1, count) / count
        labels = _cut(direction @ scores, cuts)
        while True:
            fits = []
            for which in range(count):
                # Every group keeps a little weight, so that no class's outcomes are separated.
                factors = np.where(labels == which, 1, 0.03 / count)
                part = plain.objective_of(functools.partial(_reweighted, objective, factors))
                climb = newton(Subspace(part, self.working, basis), Log(8), handover=1e-3)
                fits.append(self.working if climb is None else climb.working)
            yield (
                fits,
                (np.bincount(labels, minlength=count) + len(labels) / count / 5)
                / len(labels)
                / 1.2,
            )
            if random.random() < 0.5:
                cuts = np.cumsum(random.dirichlet(np.full(count, 2.0)))[:-1]
                labels = _cut(random.normal(size=len(scores)) @ scores, cuts)
            else:
                centres = scores[:, order[random.choice(len(order), count, replace=False)]]
                labels = (2 * centres.T @ scores - (centres**2).sum(axis=0)[:, None]).argmax(axis=0)

    def _scores(self, basis: np.ndarray, objective: Any) -> np.ndarray:
        """Each group's, on the scale of the information."""
        sizes, axes = np.linalg.eigh(-self.plain.objective.derivatives(self.working, basis).hessian)
        basis = (
            basis @ axes / np.sqrt(np.maximum(np.abs(sizes), 1e-8 * np.abs(sizes).max(initial=0)))
        )

        def of(share: Problem) -> tuple[np.ndarray, np.ndarray]:
            sums, owners = np.zeros((basis.shape[1], objective.units)), objective.owners(share)
            for units, _, scores in share.objective.scores(self.working, basis):
                for total, row in zip(sums, scores, strict=True):
                    np.add.at(total, owners[units], row)
            return sums, np.bincount(owners, minlength=objective.units)

        sums, counts = self.plain.merged(of)
        return sums / np.sqrt(counts)


def _mean_square(plain: Problem, index: str) -> float:
    total = plain.merged(lambda share: (share.matrix(index) ** 2).mean(axis=0).sum())
    return total / plain.census.used


def _reweighted(mixture: Any, factors: np.ndarray, share: Problem) -> Any:
    weights = 1.0 if share.objective.weights is None else share.objective.weights
    return share.objective.reweighted(weights * factors[mixture.owners(share)])


def _cut(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Groups with equal values, apart from rounding, stay together."""
    values = np.round(values / (values.std() or 1), 7)
    return np.searchsorted(np.quantile(values, shares, method="lower"), values)
