"""Functions of several fits: tests and tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dcjax.api.estimates import Estimates
from dcjax.api.result import Fit, callers_names, inside
from dcjax.definition.wrapper import as_model
from dcjax.errors import SpecificationError, require_choice
from dcjax.inference import comparisons, panel_tests, score_tests
from dcjax.inference.test_result import Test
from dcjax.report import facts
from dcjax.report.table import STARS, Column, Table


def lr_test(restricted: Fit, unrestricted: Fit, *, boundary: bool | None = None) -> Test:
    """The likelihood ratio test of two nested fits, given in either order.

    Args:
        boundary: Whether the null puts a parameter on the edge of its range. By default dcjax
            works that out.
    """
    return comparisons.likelihood_ratio(inside(restricted), inside(unrestricted), boundary)


def lm_test(
    restricted: Fit, alternative: Any = None, *, model: Any = None, information: str | None = None
) -> Test:
    """The Lagrange multiplier test, which needs only the restricted fit.

    Args:
        alternative: A wider formula, or a dict of them. With neither this nor `model`, the test
            is of the values that the fit holds `fixed`.
        model: A wider model.
        information: "observed" (the default), "expected" or "opg".
    """
    estimated = inside(restricted)
    if isinstance(alternative, Fit):
        wider = alternative._estimated.problem
        comparisons.require_same_sample(estimated.problem, wider)
    elif alternative is None and model is None:
        wider = estimated.problem.altered(start=None, fixed=None)
    else:
        wider = estimated.problem.altered(
            model and as_model(model), alternative, callers_names(), start=None
        )
    return score_tests.lagrange_multiplier(estimated, wider, information)


def hausman_test(
    consistent: Fit, efficient: Fit, params: Sequence[str] | None = None, *, robust: bool = False
) -> Test:
    """That two estimators agree, of which the second is efficient if they should.

    Args:
        params: The estimates to compare. By default the slopes that both fits have.
        robust: Take the covariance of the difference from both fits' scores. It assumes no
            efficiency, and allows weights and clusters.
    """
    return comparisons.hausman(inside(consistent), inside(efficient), params, robust)


def mundlak_test(fit: Fit) -> Test:
    """Random against fixed effects: a Wald test that the regressors' group means add nothing.

    It takes a fit with random effects, or a pooled one with `panel=`, whose errors it clusters by
    group. If the fit has no `group_mean(x)` terms, it is made again with them.
    """
    return panel_tests.mundlak(inside(fit))


def vuong_test(first: Fit, second: Fit, *, correction: str | None = None) -> Test:
    """That two models which are not nested are equally close to the truth.

    Args:
        correction: "aic" or "bic", to penalise the model with more parameters.
    """
    return comparisons.vuong(inside(first), inside(second), correction)


def table(
    columns: Estimates | Sequence[Estimates] | Mapping[str, Estimates],
    format: str | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: Sequence[float] = STARS,
    below: str = "std_error",
    measures: Sequence[str] = (),
) -> Any:
    """Fits and effects side by side. A dict gives the columns their titles.

    Args:
        format: "text", "markdown", "html" or "latex", for a string. By default the result is a
            table with a method of each of those names.
        labels: New names for terms, equations and the lines at the foot.
        stars: The p-values that earn one more star each.
        below: What goes under an estimate: "std_error", "statistic", "p_value" or "interval".
        measures: Names from `fit_measures` to add at the foot.
    """
    require_choice("format", format, (None, "text", "markdown", "html", "latex"))
    require_choice("below", below, ("std_error", "statistic", "p_value", "interval"))
    if not isinstance(columns, Mapping):
        listed = [columns] if isinstance(columns, Estimates) else columns
        columns = {f"({at})": each for at, each in enumerate(listed, 1)}
    if not columns or not all(isinstance(each, Estimates) for each in columns.values()):
        raise SpecificationError("dc.table takes a list or a dict of fits or effects.")
    made = [
        Column(
            str(title),
            each._keys(),
            each.tidy(),
            facts.of_column(
                each._estimated, None if isinstance(each, Fit) else each._title, measures, digits
            ),
        )
        for title, each in columns.items()
    ]
    if unknown := [name for name in measures if not any(name in column.facts for column in made)]:
        raise SpecificationError(f"None of these fits has the measure `{unknown[0]}`.")
    result = Table.of(made, labels or {}, digits, stars or (), below)
    return result if format is None else getattr(result, format)()
