"""The one type for coefficients, effects and derived quantities."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from dcjax.errors import SpecificationError, StorageError, require_choice, suggestion
from dcjax.inference import profile, quantities, sandwich, wald
from dcjax.inference.estimated import Estimated
from dcjax.inference.intervals import check_level, interval, two_sided_p
from dcjax.inference.predictions import aligned
from dcjax.inference.quantities import Quantities, Target
from dcjax.inference.test_result import Test
from dcjax.report import facts, plots
from dcjax.report.summary import Summary


class Estimates:
    """Estimates with their covariance. An error is NaN where none is valid."""

    def __init__(
        self,
        estimated: Estimated,
        found: Quantities,
        title: str,
        above: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._estimated = estimated
        self._found = found
        self._title = title
        self._above = above

    def __copy__(self, memo: Any = None) -> Self:
        return self  # nothing can change it

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        raise StorageError(
            "A result holds compiled code, so it cannot be pickled or sent to another process. "
            "Use fit.save and dc.load, or send its tidy() frame."
        )

    @property
    def _df(self) -> float | None:
        return self._estimated.covariance.df

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._found.values, self._found.target.index, name="estimate", copy=True)

    @property
    def se(self) -> pd.Series:
        errors = np.linalg.norm(self._found.root, axis=1)
        return pd.Series(errors, self._found.target.index, name="std_error")

    @property
    def cov(self) -> pd.DataFrame:
        root, index = self._found.root, self._found.target.index
        return pd.DataFrame(root @ root.T, index, index)

    @property
    def draws(self) -> pd.DataFrame | None:
        """The estimates in each bootstrap replicate or Krinsky-Robb draw, if there are any."""
        draws = self._found.draws
        return (
            None
            if draws is None
            else pd.DataFrame(draws.T, columns=self._found.target.index, copy=True)
        )

    @property
    def notes(self) -> list[str]:
        blank = not self._found.notes and np.isnan(self._found.values).any()
        note = "Blank lines need a coefficient that is infinite, omitted or not identified."
        return [note] if blank else list(self._found.notes)

    def conf_int(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals, which stay inside each quantity's range.

        Args:
            method: "normal", "percentile" or "profile". By default it is "percentile" where there
                are draws, and otherwise "normal".
        """
        found, errors = self._found, self.se.to_numpy()
        method = method or ("normal" if found.draws is None else "percentile")
        require_choice(
            "method", method, ("normal", "profile") + ("percentile",) * (found.draws is not None)
        )
        check_level(level)
        limits: Any
        if method == "profile":
            limits = profile.profile_intervals(self._estimated, found, level)
        elif found.draws is not None and method == "percentile":
            # With 999 replicates, this takes the 25th and the 975th.
            tails = [(1 - level) / 2, (1 + level) / 2]
            limits = (
                np.quantile(np.nan_to_num(found.draws), tails, axis=1, method="weibull")
                + 0 * errors
            )
        else:
            limits = interval(
                found.values, errors, found.target.lower, found.target.upper, level, self._df
            )
        return pd.DataFrame({"conf_low": limits[0], "conf_high": limits[1]}, found.target.index)

    def tidy(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """A row for each estimate: term, estimate, std_error, statistic, p_value and interval."""
        found, errors, index = self._found, self.se.to_numpy(), self._found.target.index
        # A z test of 0 is not valid where 0 is on the edge of the range or outside it.
        testable = (errors > 0) & (found.target.lower < 0) & (found.target.upper > 0)
        statistics = found.statistics
        if statistics is None:
            statistics = found.values / np.where(testable, errors, np.nan)
        columns = {"estimate": found.values, "std_error": errors, "statistic": statistics}
        parts = [
            (index if index.nlevels > 1 else index.rename("term")).to_frame(index=False),
            pd.DataFrame({**columns, "p_value": two_sided_p(statistics, self._df)}),
            self.conf_int(level, method).reset_index(drop=True),
        ]
        return pd.concat(parts, axis=1)

    def summary(self, level: float = 0.95, method: str | None = None) -> Summary:
        above = [*self._above, *facts.of_errors(self._estimated, self._found, method)]
        return Summary(
            self._title,
            above,
            self.tidy(level, method),
            level,
            self.notes,
            student=self._df is not None,
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _function_of(self, function: Callable[..., Any]) -> Target:
        return self._found.target.then(quantities.of_estimates(function, self._found.target.index))

    def delta(self, function: Callable[[Mapping[Any, Any]], Any]) -> Estimates:
        """Any function of these estimates, with errors by the delta method or from the draws.

        It gets the estimates by name, uses jax.numpy, and returns a number, an array or a dict.
        """
        found = self._estimated.estimate(self._function_of(function), self._found.unconditional)
        return Estimates(self._estimated, found, "Functions of the estimates")

    def wald(self, null: str | Sequence[str] | Callable[[Mapping[Any, Any]], Any]) -> Test:
        """Test linear restrictions such as "a = 0, b = 2 * c", or that a function is zero."""
        if not callable(null):
            return wald.linear_test(self._found, null, self._estimated.covariance.df)
        found = self.delta(null)._found
        return wald.zero_test(found.values, found.root, self._estimated.covariance.df)

    def influence(self, by: Hashable | None = None) -> pd.DataFrame:
        """How much higher each estimate is for including each row, to first order.

        For observations of several rows it is by group, and with `by` it is by that column.
        """
        estimated, found = self._estimated, self._found
        problem, index = estimated.problem, found.target.index
        terms = estimated.influence(found.gradients)
        if found.target.deviations is not None:
            own = found.target.deviations(estimated.optimum.working, True)
            terms += own[:, problem.places] if problem.whole else own
        terms[np.isnan(self.se.to_numpy())] = np.nan
        if by is not None:
            sums = sandwich.cluster_sums(
                problem, sandwich.in_memory(terms), sandwich.cluster_codes(problem, by)
            )
            return pd.DataFrame(sums.T, problem.sample.codes(by)[1].rename(by), index)
        terms = terms if problem.objective.weights is None else terms * problem.objective.weights
        if problem.groups is not None:
            return pd.DataFrame(terms.T, problem.groups.labels.rename(problem.groups.name), index)
        if terms.shape[1] != problem.sample.size:
            return pd.DataFrame(terms.T, columns=index)
        return aligned(problem.sample, terms, index)

    def _position(self, term: Hashable | None) -> int:
        index = self._found.target.index.tolist()
        if term not in index and (term is not None or len(index) > 1):
            raise SpecificationError(f"There is no estimate `{term}`. {suggestion(term, index)}")
        position = 0 if term is None else index.index(term)
        if not self.se.iloc[position] > 0:
            raise SpecificationError(f"`{index[position]}` has no standard error, and no profile.")
        return position

    def profile(self, term: Hashable | None = None, level: float = 0.99) -> pd.DataFrame:
        """The highest `loglik` at each `value` of one estimate, across its interval at `level`."""
        curve = profile.Profile(self._estimated, self._found, self._position(term))
        return pd.DataFrame(
            dict(zip(["value", "loglik"], curve.curve(profile.depth_for(level)), strict=True))
        )

    def plot_profile(
        self, term: Hashable | None = None, level: float = 0.95, ax: Any = None
    ) -> Any:
        """The profile likelihood of one estimate, beside its normal approximation."""
        at, depth = self._position(term), profile.depth_for(level)
        curve = self.profile(term, 1 - (1 - level) / 10)
        return plots.profile(
            curve, self.params.index[at], self.params.iloc[at], self.se.iloc[at], depth, level, ax
        )

    def plot(
        self,
        terms: Sequence[Hashable] | None = None,
        *,
        over: Hashable | None = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Any:
        """Points with intervals or, over a numeric variable in `at`, lines with bands."""
        table, found = self.tidy(level), self._found
        keys = list(table.columns[: found.target.index.nlevels])
        if terms is not None:
            terms = [terms] if isinstance(terms, str) else list(terms)
            for term in set(terms) - set(table.term):
                raise SpecificationError(
                    f"There is no estimate `{term}`. {suggestion(term, table.term)}"
                )
            table = table[table.term.isin(terms)]
        grids = [key for key in keys[1:] if key != "outcome" and table[key].dtype.kind in "iuf"]
        over = over or next((key for key in grids[::-1] if table[key].nunique() > 2), None)
        signed = np.any(np.less(found.target.lower, 0))
        reference = (
            1.0
            if found.statistics is not None
            else 0.0
            if signed and "predicted" not in self._title.lower()
            else None
        )
        if over is None:
            return plots.intervals(table, keys, self._title, reference, ax)
        require_choice("over", over, grids)
        return plots.curves(table, keys, over, self._title, reference, ax)

    def _keys(self) -> list[tuple[str, str]]:
        """The block and the label of each line in a table."""
        index = self._found.target.index
        if index.nlevels == 1:
            return [("", str(term)) for term in index]
        names = index.names[1:]
        return [
            (", ".join(f"{n} = {v}" for n, v in zip(names, rest, strict=True)), str(term))
            for term, *rest in index
        ]

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        names = {
            "estimate": "b",
            "std_error": "se",
            "statistic": "t",
            "p_value": "p",
            "conf_low": "ci95l",
            "conf_high": "ci95u",
        }
        index = self._found.target.index
        labels = [", ".join(map(str, key)) for key in index] if index.nlevels > 1 else index
        return self.tidy()[list(names)].rename(columns=names).set_axis(labels)

    @property
    def __maketables_depvar__(self) -> str:
        problem = self._estimated.problem
        return ", ".join(outcome.name for outcome in problem.outcomes) or problem.title

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        clustering = self._estimated.clustering
        columns = clustering and "+".join(map(str, clustering.columns))
        return {"vcov_type": self._estimated.covariance.description, "clustervar": columns}

    def __maketables_stat__(self, key: str) -> Any:
        return {
            "N": self._estimated.problem.nobs,
            "se_type": self._estimated.covariance.description,
        }.get(key)
