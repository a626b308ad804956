"""The one type for coefficients, effects and derived quantities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcjax.inference.estimated import Quantities
from dcjax.inference.intervals import interval, two_sided_p
from dcjax.report.summary import Summary


class Estimates:
    """Estimates with their covariance. An error is NaN where none is valid."""

    def __init__(
        self, quantities: Quantities, title: str, facts: Sequence[tuple[str, str]] = ()
    ) -> None:
        self._quantities = quantities
        self._title = title
        self._facts = facts

    @property
    def params(self) -> pd.Series:
        return pd.Series(
            self._quantities.values, self._quantities.index, name="estimate", copy=True
        )

    @property
    def se(self) -> pd.Series:
        errors = np.linalg.norm(self._quantities.root, axis=1)
        return pd.Series(errors, self._quantities.index, name="std_error")

    @property
    def cov(self) -> pd.DataFrame:
        root, index = self._quantities.root, self._quantities.index
        return pd.DataFrame(root @ root.T, index, index)

    @property
    def notes(self) -> list[str]:
        return list(self._quantities.notes)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals, which stay inside each quantity's range."""
        found = self._quantities
        low, high = interval(found.values, self.se.to_numpy(), found.lower, found.upper, level)
        return pd.DataFrame({"conf_low": low, "conf_high": high}, found.index)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each estimate: term, estimate, std_error, statistic, p_value and interval."""
        found, errors = self._quantities, self.se.to_numpy()
        # A z test of 0 is not valid where 0 is on the edge of the range or outside it.
        testable = (errors > 0) & (found.lower < 0) & (found.upper > 0)
        statistics = found.values / np.where(testable, errors, np.nan)
        index = found.index if found.index.nlevels > 1 else found.index.rename("term")
        columns = {"estimate": found.values, "std_error": errors, "statistic": statistics}
        table = pd.DataFrame({**columns, "p_value": two_sided_p(statistics)})
        parts = [index.to_frame(index=False), table, self.conf_int(level).reset_index(drop=True)]
        return pd.concat(parts, axis=1)

    def summary(self, level: float = 0.95) -> Summary:
        return Summary(self._title, self._facts, self.tidy(level), level, self.notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
