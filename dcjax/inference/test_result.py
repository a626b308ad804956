"""The result of a hypothesis test."""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from dcjax.inference.intervals import two_sided_p


@dataclass(frozen=True)
class Test:
    """`df` is None for a statistic that is standard normal. `details` are also attributes."""

    name: str
    statistic: float
    df: float | None
    p_value: float
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    residual_df: float | None = None  # for an F statistic

    __test__ = False  # not a class for pytest to collect

    @classmethod
    def chi_squared(
        cls,
        name: str,
        statistic: float,
        df: float,
        *notes: str,
        boundary: bool = False,
        **details: Any,
    ) -> Test:
        """With `boundary`, the null puts one parameter on the edge of its range."""
        statistic = max(float(statistic), 0.0)
        statistic = 0.0 if boundary and statistic < 1e-8 else statistic  # which is rounding error
        p_value = float(chdtrc(df, statistic))
        if boundary:
            # Self and Liang (1987). With no degrees of freedom, all the mass is at 0.
            fewer = float(chdtrc(df - 1, statistic)) if df > 1 else float(statistic == 0)
            p_value = (p_value + fewer) / 2
            notes += (
                "The null puts a parameter on its boundary, so the p-value is from an equal "
                f"mixture of chi2({df - 1:g}) and chi2({df:g}).",
            )
        return cls(name, statistic, df, p_value, notes, details)

    @classmethod
    def normal(
        cls, name: str, statistic: float, *notes: str, one_sided: bool = False, **details: Any
    ) -> Test:
        """With `one_sided`, only large positive values reject."""
        p_value = float(two_sided_p(np.array([statistic]))[0])
        if one_sided:
            p_value = p_value / 2 if statistic > 0 else 1 - p_value / 2
        return cls(name, float(statistic), None, p_value, notes, details)

    @classmethod
    def f(cls, name: str, statistic: float, df: float, residual_df: float) -> Test:
        p_value = float(fdtrc(df, residual_df, statistic))
        return cls(name, float(statistic), df, p_value, residual_df=residual_df)

    @property
    def symbol(self) -> str:
        if self.residual_df is not None:
            return f"F({self.df:g}, {self.residual_df:.10g})"
        return "z" if self.df is None else f"chi2({self.df:g})"

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(f"This test has no `{name}`.") from None

    def __repr__(self) -> str:
        line = f"{self.name}: {self.symbol} = {self.statistic:.4f}, p = {self.p_value:.4g}"
        return "\n".join([line, *(f"Note: {note}" for note in self.notes)])
