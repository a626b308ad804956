"""The methods of a fit that are about choice among alternatives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dcjax.api.estimates import Estimates
from dcjax.api.predicting import Predicting, Variables
from dcjax.errors import SpecificationError
from dcjax.inference import counterfactuals, effects, iia, valuation, welfare
from dcjax.inference.points import Where, observed_scenario
from dcjax.inference.test_result import Test
from dcjax.report import facts


class Choosing(Predicting):
    def elasticities(self, variables: Variables = None, **where: Any) -> Estimates:
        """Own and cross elasticities of the market shares, or of any model's average prediction.

        They are the rows' own elasticities, weighted by their predictions. It takes `at`,
        `others`, `by`, `hold`, `prediction` and `data` as `partial_effects` does.
        """
        estimated, place = self._estimated, Where(**where)
        observed = observed_scenario(estimated, place)
        wanted = effects.partial_effects(estimated, observed, variables, "dyex", True)
        target = counterfactuals.relative_to_average(estimated, observed, place, wanted)
        title = f"Elasticities of the average {observed.predictor.name}"
        return Estimates(
            estimated, estimated.estimate(target), title, facts.of_effects(observed, place, wanted)
        )

    def welfare(
        self,
        changes: Any = None,
        *,
        price: str,
        baseline: Any = None,
        like: Mapping[Any, Any] | None = None,
        without: Any = None,
        by: Hashable | Sequence[Hashable] | None = None,
        total: bool = False,
    ) -> Estimates:
        """The average (or `total`) change in consumer surplus, in the units of `price`.

        It takes the other arguments as `scenario` does.
        """
        estimated = self._estimated
        places = counterfactuals.sides(
            Where("logsum", by=by, data=baseline), changes, like, without
        )
        target, rows = welfare.change(estimated, *places, price, total)
        title = f"{'Total' if total else 'Average'} change in consumer surplus, in units of {price}"
        return Estimates(
            estimated, estimated.estimate(target), title, facts.of_effects(rows, places[1], ())
        )

    def willingness_to_pay(
        self,
        price: str,
        terms: str | Sequence[str] | None = None,
        *,
        per: float = 1.0,
        quantiles: Sequence[float] | None = None,
    ) -> Estimates:
        """What `per` more units of each term are worth: minus its coefficient over the price's.

        Args:
            terms: Names of terms or of variables. By default all but the constants.
            quantiles: With random parameters, give these over the groups instead of the mean.
        """
        return self._valued(
            f"Willingness to pay, in units of {price}", price, terms, per, quantiles
        )

    def value_of_time(
        self,
        time: str | Sequence[str],
        price: str,
        *,
        per: float = 1.0,
        quantiles: Sequence[float] | None = None,
    ) -> Estimates:
        """What saving `per` units of time is worth. With time in minutes, 60 gives an hour's."""
        return self._valued(f"Value of time, in units of {price}", price, time, -per, quantiles)

    def _valued(
        self, title: str, price: str, terms: Any, factor: float, quantiles: Any
    ) -> Estimates:
        if not np.isfinite(factor):
            raise SpecificationError("`per` must be a finite number.")
        estimated = self._estimated
        target = valuation.willingness_to_pay(
            estimated, valuation.terms_of(estimated, price, terms), factor, quantiles
        )
        title += ", at the means of the groups' covariates" * bool(
            estimated.optimum.state.get("means")
        )
        return Estimates(estimated, estimated.estimate(target), title)

    def iia_test(self, drop: Hashable | Sequence[Hashable], *, robust: bool | None = None) -> Test:
        """Hausman and McFadden's test that the estimates are the same without some alternatives.

        Args:
            robust: Take the covariance of the difference from the scores. By default that is done
                if the fit has weights, clusters or robust errors.
        """
        return iia.hausman_mcfadden(self._estimated, drop, robust)
