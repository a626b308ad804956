"""The search for a mixture's maximum: from the plain model, through starts, to a settled rule."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.engine import threads
from dcjax.errors import ConvergenceError, counted, listing
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, logged
from dcjax.estimation.starts import working_start
from dcjax.heterogeneity import classes, refinement
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.starts import Pooled
from dcjax.heterogeneity.variation import DISTRIBUTIONS, MEMBERSHIP

# Starts by default, without and with an integral in each class.
_STARTS = (20, 6)


class Search:
    def __init__(self, plain: Problem, form: Mixed) -> None:
        self.plain, self.form = plain, form
        self.pooled: Optimum | None = None
        self.explored = False
        self.best: classes.Best | None = None

    def explore(self, problem: Problem, solver: Solver) -> list[np.ndarray]:
        objective: Any = problem.objective
        self.explored = True
        threads.meanwhile(functools.partial(objective.compile, len(problem.fixed)))
        form, given, latent = self.form, problem.recipe.options.start, self.form.settings.latent
        names = getattr(given, "params", given)
        if (
            latent
            and given is not None
            and not any(str(name).startswith("class") for name in dict(names))
        ):
            plain = self.plain
            default = plain.natural(plain.starts[0])
            plain.starts, given = (
                [working_start(plain.layout, default, given, (plain.held, 0 * default))],
                None,
            )
        with np.errstate(all="ignore"):
            pooled = Pooled(self.plain, form, solver)
            self.pooled, starts = pooled.optimum, self._starts(problem, pooled, given)
            if len(form.classes) == 1 or given is not None or latent is None:
                return [next(starts)]
            self.best = classes.best_of(
                problem, starts, latent.starts or _STARTS[bool(form.dimensions)], solver.progress
            )
            order = classes.order_of(problem, refinement.coarse(objective), self.best.top.working)
            return [classes.permuted(form.classes, self.best.top.start, order)]

    def _starts(
        self, problem: Problem, pooled: Pooled, given: Mapping[str, Any] | None
    ) -> Iterator[np.ndarray]:
        form, layout, complete = self.form, problem.layout, pooled.class_parameters()
        count, positions = len(form.classes), np.array(form.classes.positions)
        splits = (
            pooled.splits(problem, problem.seed or 0)
            if count > 1
            else [([pooled.working], np.ones(1))]
        )
        for fits, shares in splits:
            natural = layout.each("start")
            natural[positions] = [complete(working) for working in fits]
            prior = slice(len(natural) - form.classes.priors, None)
            if MEMBERSHIP in form.designs:
                constant = np.array(form.designs[MEMBERSHIP].names) == "Intercept"
                odds: Any = shares[:-1] / shares[-1]
                natural[prior] = np.outer(np.log(odds), constant).ravel()
            elif count > 1:
                natural[prior] = shares
            yield working_start(layout, natural, given, (problem.held, form.fixed[1]))

    def run(self, problem: Problem, solver: Solver) -> Optimum:
        try:
            return self._run(problem, solver)
        except ConvergenceError as error:
            if len(self.form.classes) > 1 and error.params is not None:
                natural = problem.natural(problem.starts[0])
                last = working_start(problem.layout, natural, error.params, (problem.held, natural))
                with np.errstate(all="ignore"):
                    classes.refuse_spike(problem, last)
            raise

    def _run(self, problem: Problem, solver: Solver) -> Optimum:
        first: Any = problem.objective
        asked = self.form.settings.integration
        automatic = not (asked.nodes or asked.draws) and bool(self.form.dimensions)
        with logged(problem, solver) as (log, method):
            optimum = refinement.Refinement(problem, automatic, log).run(method)
            # A refit keeps the labels of the fit that it starts from.
            if len(self.form.classes) > 1 and self.explored:
                placed: Any = problem.objective
                order = classes.order_of(problem, placed, optimum.working)
                if (np.diff(order) < 0).any():
                    regular = optimum.weak is None and not optimum.on_edge.any()
                    start = optimum.working if regular else problem.starts[0]
                    problem.objective, problem.starts = (
                        first,
                        [classes.permuted(self.form.classes, start, order)],
                    )
                    optimum = refinement.Refinement(problem, automatic, log).run("newton")
            return self._described(problem, optimum)

    def _described(self, problem: Problem, optimum: Optimum) -> Optimum:
        objective: Any = problem.objective
        plain, facts, measures, notes = self.plain, [], {}, []
        means = {
            name: np.average(problem.unit_matrix(name), axis=1, weights=objective.weights)
            for name in self.form.settings.covariates
        }
        if plain.groups is not None and plain.groups is not problem.groups:
            facts.append(
                (f"{plain.unit.capitalize()}s", f"{plain.census.units:,} by {plain.groups.name}")
            )
        facts += _distributions(self.form)
        if self.pooled is not None and not problem.fixed.any():
            measures["loglik_pooled"] = self.pooled.loglik
        if len(self.form.classes) > 1:
            shares = classes.shares(objective, optimum.working)
            facts.append(("Class shares", ", ".join(f"{share:.4f}" for share in shares)))
            notes = classes.spurious(objective, optimum.working)
            if notes and optimum.weak is not None:
                optimum = classes.with_spare_class(optimum)
            measures["entropy"] = classes.entropy(objective, optimum.working)
            measures["smallest_share"] = float(shares.min())
        if (best := self.best) is not None:
            discarded = f"; {counted(best.spikes, 'spike')} discarded" * bool(best.spikes)
            facts.append(
                ("Starts", f"{best.reached} of {best.starts} reached this maximum{discarded}")
            )
            measures |= {"starts": best.starts, "starts_at_best": best.reached}
        return replace(
            optimum,
            facts=[*facts, *optimum.facts],
            measures=optimum.measures | measures,
            notes=[*notes, *optimum.notes],
            state=optimum.state | {"means": means},
        )


def _distributions(form: Mixed) -> list[tuple[str, str]]:
    """A line for each distribution, since a row of the table means something else in each."""
    positive, lines = form.terms.plain.layout.each("constrained"), []
    by_name = {
        each.label: "positive" if positive[each.mean] else each.distribution
        for each in form.terms.random
        if each.mean is not None
    }
    for kind in dict.fromkeys(by_name.values()):
        names = listing([name for name in by_name if by_name[name] == kind], 12)
        if kind == "positive":
            names += ": the parameter is b exp(sd z)"
        elif DISTRIBUTIONS[kind].logarithmic:
            names += f": the coefficient is {'-' * (DISTRIBUTIONS[kind].sign < 0)}exp(b + sd z)"
        lines.append((kind.replace("-", "negative ").replace("_", " ").capitalize(), names))
    return lines
