"""A fitted model."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dcjax.api.assessing import Assessing
from dcjax.api.choosing import Choosing
from dcjax.api.grouped import Grouped
from dcjax.api.mixing import Mixing
from dcjax.definition import registry
from dcjax.engine.devices import using
from dcjax.errors import DcjaxError, DcjaxWarning, Note, SpecificationError
from dcjax.estimation import scan
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.estimation.split import SplitProblem
from dcjax.inference import bootstrap, cov_kinds, measures, quantities
from dcjax.inference.cov_kinds import Kind
from dcjax.inference.covariance import covariance
from dcjax.inference.estimated import Estimated
from dcjax.inference.quantities import Target
from dcjax.inference.test_result import Test
from dcjax.report import container, facts, loading, saving
from dcjax.report.summary import Summary

_MAKETABLES = {"ll": "loglik", "llnull": "loglik_null", "pseudo_r2": "mcfadden"}


class Fit(Choosing, Mixing, Assessing, Grouped):
    """The result of `dc.fit` or `dc.mle`. A fit that did not converge raises instead."""

    converged = True

    def __init__(self, estimated: Estimated) -> None:
        super().__init__(estimated, estimated.parameters(), facts.title(estimated.problem))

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
    def tests(self) -> dict[str, Test]:
        """The tests that an estimator reports, such as those of its instruments."""
        tests = self._estimated.optimum.tests.items()
        return {
            key: Test(name, value, df, p, residual_df=rest)
            for key, (name, value, df, p, rest) in tests
        }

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
        index = form.model.index_named(index)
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
        problem = self._estimated.problem.altered(
            model, formula, callers_names(), start=start, fixed=fixed
        )
        return finish(problem, self._estimated.covariance.kind, Solver(), review=False)

    def higher_maximum(self, name: str, values: Sequence[float] | None = None) -> pd.Series | None:
        """Look for a higher maximum by holding one parameter at each of several values.

        By default they span its range. Gives the estimates there, which `start=` accepts, with
        their log-likelihood in `attrs`. None if there is no higher one.
        """
        return scan.higher_maximum(self._estimated.problem, self._estimated.optimum, name, values)

    def __getattr__(self, name: str) -> Any:
        form = None if name.startswith("_") else self._estimated.problem.form
        if form is None or name not in form.model.methods:
            raise AttributeError(f"A fit of this model has no `{name}`.")
        return functools.partial(form.model.methods[name], self)

    def summary(self, level: float = 0.95, method: str | None = None) -> Summary:
        above = [*facts.of_fit(self._estimated), *facts.of_intervals(self._found, method)]
        table = self.tidy(level, method)
        return Summary(
            self._title,
            above,
            table,
            level,
            self.notes,
            facts.remarks(self._estimated),
            self._df is not None,
        )

    def with_cov(self, cov: Kind | None) -> Fit:
        """The same estimates with another covariance."""
        old = self._estimated
        if not old.problem.maximises and old.optimum.root is None:
            raise SpecificationError(f"`{old.problem.title}` has no standard errors of any kind.")
        kind = cov_kinds.choose(old.problem, cov, old.covariance.kind)
        with using(old.problem.devices):
            chosen = covariance(old.problem, old.optimum, kind)
        _warn(chosen.notes, stacklevel=3)
        return Fit(replace(old, covariance=chosen))

    def save(self, path: str | os.PathLike, *, data: bool = False) -> None:
        """Write the fit to one file for `dc.load`. It holds no code.

        It holds no rows either, unless `data` asks for the columns that the fit used.
        """
        rows = {"rows": saving.rows(self._estimated.problem)} if data else {}
        container.write(path, {**saving.contents(self._estimated), **rows})

    def plot(self, terms: Any = None, **options: Any) -> Any:
        """The estimates with their intervals, by default without the constants."""
        slopes = [name for name in self.params.index if name.rpartition(".")[2] != "Intercept"]
        return super().plot(slopes or None if terms is None else terms, **options)

    def _function_of(self, function: Callable[..., Any]) -> Target:
        problem = self._estimated.problem
        return quantities.of_parameters(
            function, problem.layout, problem.form and problem.form.implied
        )

    def _keys(self) -> list[tuple[str, str]]:
        form, keys = self._estimated.problem.form, []
        terms = (
            {term for name in form.model.indices for term in form.designs[name].names}
            if form
            else set()
        )
        for name in self.params.index:
            # The block is what comes before a term, or else the class that a parameter is of.
            cuts = [0, *(at + 1 for at, letter in enumerate(name) if letter == ".")]
            owned = name.startswith("class") and len(cuts) > 1 and form is not None
            cut = next((at for at in cuts if name[at:] in terms), cuts[owned])
            keys.append((name[:cut].removesuffix("."), name[cut:]))
        return keys

    def __maketables_stat__(self, key: str) -> Any:
        found = super().__maketables_stat__(key)
        return self.fit_measures().get(_MAKETABLES.get(key, key)) if found is None else found

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N", "ll"]


def inside(fit: Any) -> Estimated:
    if not isinstance(fit, Fit):
        raise SpecificationError(f"This takes a fit, not {type(fit).__name__}.")
    return fit._estimated


def callers_names() -> Mapping[str, Any]:
    """What was in scope where the user called dcjax, for the expressions in a formula."""
    caller = sys._getframe(2)
    return ChainMap(dict(caller.f_locals), caller.f_globals)


def _warn(notes: Any, stacklevel: int) -> None:
    for note in notes:
        if note.category is not None:
            warnings.warn(note.text, note.category, stacklevel=stacklevel)


def load(
    path: str | os.PathLike,
    model: Any = None,
    *,
    data: Any = None,
    functions: Mapping[str, Any] | None = None,
    predict: Callable[..., Any] | None = None,
    start: Any = None,
) -> Fit:
    """A fit that was written by `fit.save`. No code from the file is run.

    Args:
        model: The likelihood again, unless it is a registered one.
        data: The fit's own sample, for what needs it. It is checked against the fingerprint.
        functions: The functions that the formulas call, by name, or by the text of a whole term.
        predict: For a fit by `dc.mle`, its prediction again.
        start: For a fit by `dc.mle` whose parameters were in a class of your own.
    """
    saved = container.read(path)
    model = registry.model(model) if isinstance(model, str) else model
    try:
        estimated = loading.restore(saved, model, functions or {}, predict, start)
        fit = Fit(estimated)
        data = loading.rows(saved["rows"]) if data is None and "rows" in saved else data
    except DcjaxError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError):
        raise container.damaged(path) from None
    return fit if data is None else Fit(loading.with_data(estimated, data))


def finish(problem: Problem, cov: Any, solver: Solver, review: bool = True) -> Fit:
    """Estimate a problem, and give its warnings at the place where the user asked."""
    cov_kinds.choose(problem, cov)  # so that a wrong kind is refused at once
    if isinstance(cov, cov_kinds.Bootstrap):
        bootstrap.require_rows(problem)
    with using(problem.devices):
        optimum = estimate(problem, solver)
        kind = cov_kinds.choose(problem, cov)
        fit = Fit(Estimated(problem, optimum, covariance(problem, optimum, kind)))
    reviews = problem.form.model.reviews if review and problem.form else []
    if doubts := [Note(text, DcjaxWarning) for function in reviews if (text := function(fit))]:
        fit = Fit(replace(fit._estimated, optimum=replace(optimum, notes=optimum.notes + doubts)))
    if isinstance(problem, SplitProblem):
        _without_rows(fit._estimated)
    _warn(fit._estimated.notes, stacklevel=4)
    return fit


def _without_rows(estimated: Estimated) -> None:
    """For a sample in shares, settle the measures that would otherwise be taken from its rows."""
    problem = estimated.problem
    estimated.memo["measures"] = {}
    if problem.together:
        # One process alone may print or save the fit, and must not then wait for the others.
        measures.fit_measures(estimated)
        _ = problem.fingerprint
