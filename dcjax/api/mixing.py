"""The methods of a fit with random effects, random parameters or latent classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dcjax.api.estimates import Estimates
from dcjax.errors import SpecificationError, suggestion
from dcjax.inference import class_counts, posterior
from dcjax.inference.test_result import Test
from dcjax.report import plots


class Mixing(Estimates):
    def posterior(self) -> pd.DataFrame:
        """For each group, given its outcomes: class probabilities, and means and spreads."""
        return posterior.posterior(self._estimated)

    def plot_posterior(self, columns: str | Sequence[str] | None = None, *, ax: Any = None) -> Any:
        """A histogram of columns of `posterior`: by default the classes, or else the first."""
        table = self.posterior()
        default = [name for name in table if name.startswith("class")] or list(table)[:1]
        chosen = [columns] if isinstance(columns, str) else list(columns or default)
        for name in set(chosen) - set(table):
            raise SpecificationError(f"There is no column `{name}`. {suggestion(name, table)}")
        what = "probability" if chosen[0].startswith("class") else "mean"
        title = f"Posterior {what}" + f" of {chosen[0]}" * (len(chosen) == 1)
        return plots.distribution(
            table[chosen], self._estimated.problem.objective.weights, title, ax, "groups"
        )

    def class_shares(self) -> Estimates:
        """The classes' prior probabilities, averaged over the groups."""
        found = self._estimated.estimate(posterior.class_shares(self._estimated))
        return Estimates(self._estimated, found, "Class shares")

    def pooled_test(self) -> Test:
        """That nothing varies over groups, allowing for the null being on a boundary."""
        return posterior.pooled_test(self._estimated)

    def class_table(self, classes: int | Sequence[int] | None = None) -> pd.DataFrame:
        """Information criteria for 1 to so many classes, by default one more, or for a list."""
        return class_counts.table(self._estimated, classes)

    def plot_class_table(self, classes: Any = None, *, ax: Any = None) -> Any:
        """The criteria of `class_table`, which it takes the argument or the result of."""
        table = classes if isinstance(classes, pd.DataFrame) else self.class_table(classes)
        return plots.criteria(table[["aic", "bic", "caic"]], ax)
