"""The methods of a fit that rest on its predictions."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcjax.api.estimates import Estimates
from dcjax.errors import SpecificationError
from dcjax.inference import counterfactuals, effects, predictions, simulation
from dcjax.inference.effects import Effect
from dcjax.inference.points import Where, observed_scenario
from dcjax.inference.quantities import Target
from dcjax.inference.scenario import Scenario
from dcjax.report import facts, plots

Variables = str | Sequence[str] | Mapping[str, tuple[Any, Any] | None] | None
_GRID = 25


class Predicting(Estimates):
    def predict(
        self,
        data: Any = None,
        prediction: str | None = None,
        *,
        intervals: bool = False,
        level: float = 0.95,
        like: Mapping[Any, Any] | None = None,
        conditional: bool | str = False,
    ) -> pd.Series | pd.DataFrame:
        """A prediction for each row of `data`, by default the fit's own, with NaN where missing.

        Args:
            prediction: The name of a prediction or of an index. By default the model's first.
            intervals: Give columns `estimate`, `std_error`, `conf_low` and `conf_high`.
            like: For each new alternative, the known one whose constant and nest it takes.
            conditional: For a mixture, in place of the average over its heterogeneity: True for
                that given the group's outcomes, "typical" for none, or a class such as "class1".
        """
        return predictions.predict(
            self._estimated, data, prediction, intervals, level, like, conditional
        )

    def simulate(self, data: Any = None, *, seed: Any = None) -> pd.Series | pd.DataFrame:
        """A new outcome for each row, drawn from the model at its estimates."""
        return simulation.simulate(self._estimated, data, seed)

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
        conditional: bool | str = False,
        unconditional: bool = False,
        per_row: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> Any:
        """The effect of each variable on the prediction, through every term that it enters.

        Args:
            variables: Names, by default all. A dict such as {"age": (30, 40)} asks for the
                difference between two values.
            kind: "dydx", the elasticity "eyex", or the semi-elasticities "eydx" and "dyex".
            at: "average" over the rows (the default), "means", or a dict that gives variables a
                value, a function of their values in the data, or a list of those.
            others: Whether variables not named in `at` stay as "observed" or go to their "means".
            by: Columns to average within.
            hold: Variables or terms that stay as observed, such as generated controls.
            discrete: Whether 0/1 variables get a difference and not a derivative, or their names.
            prediction: The name of the prediction. By default the model's first.
            data: Other rows to average over.
            conditional: For a mixture, as in `predict`.
            unconditional: Include the sampling variation of the regressors in the errors.
            per_row: Give a frame with each row's effects. With `intervals`, also their errors and
                intervals at `level`.
        """
        estimated, where = (
            self._estimated,
            Where(prediction, at, others, by, hold, data, conditional=conditional),
        )
        observed = observed_scenario(estimated, where)
        wanted = effects.partial_effects(estimated, observed, variables, kind, discrete)
        if per_row:
            return effects.per_row(estimated, observed, where, wanted, level if intervals else None)
        target = effects.averaged(estimated, observed, where, wanted)
        return self._report(
            f"{effects.KINDS[kind]} the", target, unconditional, observed, where, wanted
        )

    def interaction_effects(
        self,
        first: Variables,
        second: Variables,
        *,
        discrete: bool | Collection[str] = True,
        unconditional: bool = False,
        per_row: bool = False,
        **where: Any,
    ) -> Any:
        """How the effect of one variable changes with another: a cross derivative or difference.

        It takes `at`, `others`, `by`, `hold`, `prediction` and `data` as `partial_effects` does.
        """
        estimated, place = self._estimated, Where(**where)
        observed = observed_scenario(estimated, place)
        wanted = effects.interaction_effects(estimated, observed, first, second, discrete)
        if per_row:
            return effects.per_row(estimated, observed, place, wanted, None)
        target = effects.averaged(estimated, observed, place, wanted)
        return self._report(
            "interaction effects on the", target, unconditional, observed, place, wanted
        )

    def margins(
        self, *, total: bool = False, unconditional: bool = False, **where: Any
    ) -> Estimates:
        """The average (or `total`) prediction, or the prediction at the means or at chosen values.

        It takes `at`, `others`, `by`, `hold`, `prediction` and `data` as `partial_effects` does.
        """
        place = Where(**where)
        observed = observed_scenario(self._estimated, place)
        target = counterfactuals.margins(self._estimated, observed, place, total)
        return self._report("predicted", target, unconditional, observed, place, total=total)

    def scenario(
        self,
        changes: Any = None,
        *,
        baseline: Any = None,
        like: Mapping[Any, Any] | None = None,
        without: Any = None,
        total: bool = False,
        unconditional: bool = False,
        **where: Any,
    ) -> Estimates:
        """The average (or `total`) prediction before and after a change, and the difference.

        Args:
            changes: A changed frame, or a dict such as {"price": lambda price: 1.1 * price}
                whose values are as for `at` or, in a choice model, dicts of those by alternative.
            baseline: The rows before the change, by default the fit's own.
            like: For each new alternative, the known one whose constant and nest it takes.
            without: Alternatives to remove.

        It takes `by`, `hold` and `prediction` as `partial_effects` does.
        """
        places = counterfactuals.sides(Where(**where, data=baseline), changes, like, without)
        rows = [observed_scenario(self._estimated, place) for place in places]
        target = counterfactuals.compared(self._estimated, *places, rows, total)
        return self._report("predicted", target, unconditional, rows[1], places[1], total=total)

    def _report(
        self,
        what: str,
        target: Target,
        unconditional: bool,
        observed: Scenario,
        where: Where,
        wanted: Sequence[Effect] = (),
        total: bool = False,
    ) -> Estimates:
        title = f"{what} {observed.predictor.name}"
        if where.at_means:
            title = f"{title.capitalize()}, at the means"
        else:
            title = f"{'Total' if total else 'Average'} {title}"
        found = self._estimated.estimate(target, unconditional)
        return Estimates(self._estimated, found, title, facts.of_effects(observed, where, wanted))

    def _over(self, over: str, values: Any, where: dict[str, Any]) -> dict[str, Any]:
        """`where` with a grid over the middle 98% of a variable's values, or over its levels."""
        place = Where(**{key: where[key] for key in ("prediction", "data") if key in where})
        observed = observed_scenario(self._estimated, place)
        observed.require_variable(over)
        if values is None:
            values = observed.sample.codes(over)[1].tolist()
            coded = any(f.coding and f.column == over for f in observed.factors.values())
            if len(values) > _GRID and not coded:
                low, high = np.nanquantile(observed.sample.numbers(over), [0.01, 0.99])
                values = np.linspace(low, high, _GRID)
        at = where.get("at")
        others = {"others": "means"} if at == "means" else {}
        return {
            **where,
            **others,
            "at": {**(at if isinstance(at, Mapping) else {}), over: list(values)},
        }

    def plot_predictions(
        self, over: str, *, values: Any = None, level: float = 0.95, ax: Any = None, **where: Any
    ) -> Any:
        """The average prediction as a variable moves. It takes the arguments of `margins`."""
        return self.margins(**self._over(over, values, where)).plot(level=level, ax=ax)

    def plot_effects(
        self,
        variables: Variables,
        over: str,
        *,
        values: Any = None,
        level: float = 0.95,
        ax: Any = None,
        **where: Any,
    ) -> Any:
        """Average effects as a variable moves. It takes the arguments of `partial_effects`."""
        return self.partial_effects(variables, **self._over(over, values, where)).plot(
            level=level, ax=ax
        )

    def plot_effect_distribution(
        self, variables: Variables, *, ax: Any = None, **options: Any
    ) -> Any:
        """A histogram of each row's effect. It takes the arguments of `partial_effects`."""
        rows, problem = (
            self.partial_effects(variables, per_row=True, **options),
            self._estimated.problem,
        )
        if rows.isna().all(axis=None):
            raise SpecificationError("These effects are withheld. See the fit's notes.")
        weights = None
        if problem.weights is not None and options.get("data") is None:
            weights = predictions.aligned(
                problem.sample, problem.weights.values[None], ["w"]
            ).w.to_numpy()
        name = f" of {variables}" if isinstance(variables, str) else ""
        return plots.distribution(rows, weights, f"Effect{name} on each row", ax)
