"""The methods of a fit that judge it, or restate its coefficients."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dcjax.api.estimates import Estimates
from dcjax.errors import DataError, SpecificationError
from dcjax.inference import (
    classification,
    coefficients,
    comparisons,
    measures,
    predictions,
    residuals,
    sandwich,
    score_tests,
    smoothing,
    stability,
)
from dcjax.inference.classification import PredictionTable, Scored
from dcjax.inference.test_result import Test
from dcjax.report import plots


class Assessing(Estimates):
    @property
    def loglik_null(self) -> float:
        """The log-likelihood with constants alone, or NaN if the model has no such form."""
        null = measures.null_model(self._estimated)
        return np.nan if null is None else null.loglik

    def overall_test(self) -> Test:
        """That every slope is zero: by likelihood ratio or, where that is not valid, by Wald."""
        return measures.overall_test(self._estimated)

    def fit_measures(self) -> pd.Series:
        """Every measure of fit that is valid for this model and its weights."""
        return pd.Series(measures.fit_measures(self._estimated), dtype=float, name="value")

    def prediction_table(self, threshold: float | None = None) -> PredictionTable:
        """Actual against predicted outcomes: an event from `threshold` (0.5), or the likeliest."""
        return classification.prediction_table(Scored.of(self._estimated), threshold)

    def roc(self) -> pd.DataFrame:
        """The ROC curve. Its area is `roc_area` in `fit_measures`."""
        return classification.roc(Scored.of(self._estimated, binary=True))

    def odds_ratios(self, per_sd: bool = False) -> Estimates:
        """exp(b) in a model of log odds, for a unit or a standard deviation of each column."""
        return self._restated(
            "Odds ratios", coefficients.ratios(self._estimated, True, per_sd), per_sd
        )

    def incidence_ratios(self, per_sd: bool = False) -> Estimates:
        """exp(b) in a model of a log mean, for a unit or a standard deviation of each column."""
        return self._restated(
            "Incidence ratios", coefficients.ratios(self._estimated, False, per_sd), per_sd
        )

    def standardized(self, per_sd: bool = False) -> Estimates:
        """Coefficients over the latent variable's standard deviation, so that links compare."""
        return self._restated(
            "Standardized coefficients", coefficients.standardised(self._estimated, per_sd), per_sd
        )

    def _restated(self, title: str, found: Any, per_sd: bool) -> Estimates:
        return Estimates(self._estimated, found, title + ", per standard deviation" * per_sd)

    def residuals(
        self, kind: str | None = None, index: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """Of kind "generalized" (the score for an index), "response", "pearson" or "deviance"."""
        return residuals.residuals(self._estimated, kind, index)

    def diagnostics(self) -> pd.DataFrame:
        """Each row's `leverage`, `deviance_residual`, and `delta_deviance` from leaving it out."""
        return residuals.diagnostics(self._estimated)

    def chow_test(self, by: Hashable) -> Test:
        """That the parameters are the same for each value of a column."""
        return stability.chow(self._estimated, by)

    def information_matrix_test(
        self, replicates: int | None = None, seed: int | None = None
    ) -> Test:
        """White's test that the Hessian and the outer product of the scores agree.

        Args:
            replicates: Samples to simulate for the p-value. By default 199, or on large data 0,
                which gives the asymptotic one.
        """
        seed = (self._estimated.problem.seed or 0) if seed is None else seed
        return score_tests.information_matrix(self._estimated, replicates, seed)

    def mean_test(
        self, values: Any, name: str = "Test of a zero mean", one_sided: bool = False
    ) -> Test:
        """That a value for each row used has mean zero, under the fit's weights and clusters."""
        values = np.asarray(values, dtype=float)
        if (
            values.shape != (self._estimated.problem.objective.units,)
            or not np.isfinite(values).all()
        ):
            raise DataError("Give a finite value for each observation that the fit used.")
        return Test.normal(
            name, comparisons.mean_statistic(self._estimated, values), one_sided=one_sided
        )

    def plot_roc(self, ax: Any = None) -> Any:
        curve = self.roc()
        return plots.roc(curve, classification.roc_area(curve), ax)

    def plot_calibration(self, *, bandwidth: float | None = None, ax: Any = None) -> Any:
        """A kernel regression of the outcome on its prediction, against the diagonal."""
        problem = self._estimated.problem
        name = "probability" if problem.discrete else "mean"
        predicted = predictions.fitted(self._estimated, name)
        if len(predicted) > 1 or len(problem.outcomes) != 1:
            raise SpecificationError("Calibration needs one binary or numeric outcome.")
        x, y = predicted[0], problem.outcomes[0].values
        weights = np.ones(len(x)) if problem.weights is None else problem.weights.values
        points = np.linspace(np.quantile(x, 0.005), np.quantile(x, 0.995), 60)
        # Wider than suits a density, since the curve should be close to a straight line.
        bandwidth = bandwidth or 1.5 * smoothing.rule_of_thumb(x, weights, problem.nobs)
        power = sandwich.weight_power(problem)
        means, errors = smoothing.local_mean(x, y, weights, power, points, bandwidth)
        # Smoothing the predictions too removes the kernel's pull towards the middle of the data.
        return plots.calibration(
            smoothing.local_mean(x, x, weights, power, points, bandwidth)[0],
            means,
            errors,
            name,
            ax,
        )
