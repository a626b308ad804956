"""A fitted model."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.api.estimates import Estimates
from dcjax.definition import registry
from dcjax.errors import DcjaxWarning, Note, SpecificationError, suggestion
from dcjax.estimation.optimum import Solver, estimate
from dcjax.estimation.problem import Problem
from dcjax.inference import covariance, effects, predictions
from dcjax.inference.covariance import Cluster
from dcjax.inference.effects import Effect, Where
from dcjax.inference.estimated import Estimated
from dcjax.inference.scenario import Scenario
from dcjax.report import facts
from dcjax.report.summary import Summary

Variables = str | Sequence[str] | Mapping[str, tuple[Any, Any] | None] | None


class Fit(Estimates):
    """The result of `dc.fit` or `dc.mle`. A fit that did not converge raises instead."""

    converged = True

    def __init__(self, estimated: Estimated) -> None:
        self._estimated = estimated
        notes = [note.text for note in estimated.notes]
        super().__init__(
            replace(estimated.parameters(), notes=notes), facts.title(estimated.problem)
        )

    @property
    def loglik(self) -> float:
        return self._estimated.optimum.loglik

    @property
    def nobs(self) -> int:
        """The rows used or, with frequency weights, the rows that they stand for."""
        return self._estimated.problem.nobs

    @property
    def clusters(self) -> tuple[int, ...]:
        """The number of clusters in each way of clustering."""
        return self._estimated.covariance.clusters

    @property
    def iterations(self) -> pd.DataFrame:
        """The solver's log: method, log-likelihood and g'H^-1 g."""
        return pd.DataFrame(self._estimated.optimum.iterations)

    @property
    def outcome(self) -> pd.Series | pd.DataFrame:
        """The outcome on the rows used, coded as the likelihood gets it."""
        problem = self._estimated.problem
        frame = pd.DataFrame({y.name: y.values for y in problem.outcomes}, problem.sample.index)
        return frame.iloc[:, 0] if len(problem.outcomes) == 1 else frame

    @property
    def weights(self) -> pd.Series | None:
        """The weights of the rows used."""
        problem = self._estimated.problem
        return problem.weights and pd.Series(
            problem.weights.values, problem.sample.index, copy=True
        )

    def design(self, index: str | None = None) -> pd.DataFrame:
        """An index's design matrix on the rows used. By default that of the first."""
        problem = self._estimated.problem
        form = problem.formulas()
        index = next(iter(form.model.indices)) if index is None else index
        if index not in form.model.indices:
            raise SpecificationError(
                f"There is no index `{index}`. {suggestion(index, form.model.indices)}"
            )
        return pd.DataFrame(
            problem.matrix(index).T, problem.sample.index, form.designs[index].names
        )

    @property
    def formulas(self) -> dict[str, str]:
        """The formulas that were given, by index name."""
        form, given = (
            self._estimated.problem.formulas(),
            self._estimated.problem.recipe.written.formula,
        )
        return (
            dict(given) if isinstance(given, Mapping) else {next(iter(form.model.indices)): given}
        )

    def refit(
        self,
        model: Any = None,
        formula: str | Mapping[str, str] | None = None,
        *,
        start: Any = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> Fit:
        """Another model, formula or restriction on the same rows, weights and covariance."""
        model = registry.model(model) if isinstance(model, str) else model
        problem = self._estimated.problem.altered(model, formula, start=start, fixed=fixed)
        return finish(problem, self._estimated.covariance.kind, Solver(), review=False)

    def __getattr__(self, name: str) -> Any:
        form = None if name.startswith("_") else self._estimated.problem.form
        if form is None or name not in form.model.methods:
            raise AttributeError(f"A fit of this model has no `{name}`.")
        return functools.partial(form.model.methods[name], self)

    def summary(self, level: float = 0.95) -> Summary:
        estimated = self._estimated
        return Summary(
            self._title,
            facts.of_fit(estimated),
            self.tidy(level),
            level,
            self.notes,
            facts.remarks(estimated),
        )

    def with_cov(self, cov: str | Cluster | None) -> Fit:
        """The same estimates with another covariance."""
        problem, optimum = self._estimated.problem, self._estimated.optimum
        chosen = covariance.covariance(problem, optimum, covariance.choose(problem, cov))
        return Fit(replace(self._estimated, covariance=chosen))

    def delta(self, function: Callable[[Mapping[str, Any]], Any]) -> Estimates:
        """Any function of the parameters, with delta-method errors.

        It gets the parameters by name, uses jax.numpy, and returns a number, an array or a dict.
        """
        found = self._estimated.function_of_parameters(function)
        return Estimates(found, "Functions of the parameters", facts.of_errors(self._estimated))

    def predict(
        self,
        data: Any = None,
        prediction: str | None = None,
        *,
        intervals: bool = False,
        level: float = 0.95,
    ) -> pd.Series | pd.DataFrame:
        """A prediction for each row of `data`, by default the fit's own, with NaN where missing.

        Args:
            prediction: The name of a prediction or of an index. By default the model's first.
            intervals: Give columns `estimate`, `std_error`, `conf_low` and `conf_high`.
        """
        return predictions.predict(self._estimated, data, prediction, intervals, level)

    def partial_effects(
        self,
        variables: Variables = None,
        *,
        kind: str = "dydx",
        at: str | Mapping[str, Any] | None = None,
        others: str = "observed",
        by: Hashable | Sequence[Hashable] | None = None,
        hold: str | Collection[str] = (),
        discrete: bool | Collection[str] = True,
        prediction: str | None = None,
        data: Any = None,
        per_row: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> Any:
        """The effect of each variable on the prediction, through every term that it enters.

        Args:
            variables: Names, by default all. A dict such as {"age": (30, 40)} asks for the
                difference between two values.
            kind: "dydx", the elasticity "eyex", or the semi-elasticities "eydx" and "dyex".
            at: "average" over the rows (the default), "means", or a dict of values or lists.
            others: Whether variables not named in `at` stay as "observed" or go to their "means".
            by: Columns to average within.
            hold: Variables or terms that stay as observed, such as generated controls.
            discrete: Whether 0/1 variables get a difference and not a derivative, or their names.
            prediction: The name of the prediction. By default the model's first.
            data: Other rows to average over.
            per_row: Give a frame with each row's effects. With `intervals`, also their errors and
                intervals at `level`.
        """
        where = Where(prediction, at, others, by, hold, data)
        observed = effects.observed_scenario(self._estimated, where)
        wanted = effects.partial_effects(self._estimated, observed, variables, kind, discrete)
        if per_row:
            return effects.per_row(
                self._estimated, observed, where, wanted, level if intervals else None
            )
        return self._averaged(f"{effects.KINDS[kind]} the", observed, where, wanted)

    def interaction_effects(
        self,
        first: Variables,
        second: Variables,
        *,
        discrete: bool | Collection[str] = True,
        per_row: bool = False,
        **where: Any,
    ) -> Any:
        """How the effect of one variable changes with another: a cross derivative or difference.

        It takes `at`, `others`, `by`, `hold`, `prediction` and `data` as `partial_effects` does.
        """
        place = Where(**where)
        observed = effects.observed_scenario(self._estimated, place)
        wanted = effects.interaction_effects(self._estimated, observed, first, second, discrete)
        if per_row:
            return effects.per_row(self._estimated, observed, place, wanted, None)
        return self._averaged("interaction effects on the", observed, place, wanted)

    def margins(self, **where: Any) -> Estimates:
        """The average prediction, or the prediction at the means or at chosen values.

        It takes `at`, `others`, `by`, `hold`, `prediction` and `data` as `partial_effects` does.
        """
        place = Where(**where)
        observed = effects.observed_scenario(self._estimated, place)
        bounds = observed.predictor.lower, observed.predictor.upper
        return self._averaged(
            "predicted", observed, place, effects.average_prediction(observed), bounds
        )

    def _averaged(
        self,
        what: str,
        observed: Scenario,
        where: Where,
        wanted: list[Effect],
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> Estimates:
        found = replace(
            effects.averaged(self._estimated, observed, where, wanted),
            lower=bounds[0],
            upper=bounds[1],
        )
        title = f"{what} {observed.predictor.name}"
        title = f"{title.capitalize()}, at the means" if where.at_means else f"Average {title}"
        return Estimates(found, title, facts.of_effects(self._estimated, observed, where, wanted))


def finish(problem: Problem, cov: Any, solver: Solver, review: bool = True) -> Fit:
    """Estimate a problem, and give its warnings at the place where the user asked."""
    kind = covariance.choose(problem, cov)
    optimum = estimate(problem, solver)
    fit = Fit(Estimated(problem, optimum, covariance.covariance(problem, optimum, kind)))
    reviews = problem.form.model.reviews if review and problem.form else []
    if doubts := [Note(text, DcjaxWarning) for function in reviews if (text := function(fit))]:
        fit = Fit(replace(fit._estimated, optimum=replace(optimum, notes=optimum.notes + doubts)))
    for note in fit._estimated.notes:
        if note.category is not None:
            warnings.warn(note.text, note.category, stacklevel=3)
    return fit
