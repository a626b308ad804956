"""`dc.fixed_effects`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from dcjax.definition.likelihood import Likelihood
from dcjax.definition.wrapper import Wrapper, as_model, wrapped, wraps
from dcjax.errors import SpecificationError, require_choice, whole_number
from dcjax.heterogeneity.fixed import correction
from dcjax.heterogeneity.fixed.form import FixedForm
from dcjax.heterogeneity.fixed.problem import FixedProblem, Settings, build


class FixedEffects(Wrapper):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.columns = settings.ways  # type: ignore[assignment]
        self.group = self.columns[0]

    def wrap(self, plain: Any, recipe: Any) -> FixedProblem:
        return build(plain, recipe, self.settings)

    def restore(self, plain: Any, fixed: Mapping[str, Any], state: Mapping[str, Any]) -> FixedForm:
        settings = self.settings
        return FixedForm(
            plain, {**state["held"], **fixed}, settings.ways, settings.index, dict(state)
        )

    def attach(self, problem: Any, optimum: Any) -> FixedProblem:
        problem.form.state.update(optimum.state)
        problem.adopt(optimum)
        if optimum.corrected:
            correction.settle_on(problem, optimum)
        return problem


@wraps
def fixed_effects(
    model: str | Likelihood,
    group: Any,
    *others: Hashable,
    index: str | None = None,
    bias_correction: str | None = "auto",
    lags: int | None = None,
) -> Likelihood:
    """The model with a free effect for each group, in one way or several.

    Args:
        group: The column that names the groups. Further columns add further ways.
        index: The index that the effects are added to, by default the first.
        bias_correction: "analytical", "iterated", "jackknife", or None for plain maximum
            likelihood. The default is analytical. It is iterated where one step would overshoot,
            and asks you to choose where no correction can be trusted.
        lags: For regressors that respond to earlier outcomes: how many periods back the
            analytical correction looks. By default 0, or with a lagged outcome 1 to 4.
    """
    model = as_model(model)
    ways = (*(group if isinstance(group, list | tuple) else [group]), *others)
    if (
        not ways
        or not all(isinstance(way, str | int) for way in ways)
        or len(set(ways)) < len(ways)
    ):
        raise SpecificationError(
            'Name each column of groups once, as in dc.fixed_effects("logit", "id", "year").'
        )
    require_choice("bias_correction", bias_correction, ("auto", *correction.METHODS, None))
    lags = None if lags is None else whole_number("lags", lags, 0, 100)
    if model.wrapper is not None:
        raise SpecificationError(
            f"Fixed effects cannot be added to `{model.name}`: they would absorb what varies "
            "between groups. For several ways, name them all in one call."
        )
    if model.group is not None:
        raise SpecificationError(
            f"Fixed effects need a likelihood for each row, and `{model.name}` has one for all the "
            f"rows of a `{model.group}`. Use dc.random_effects, or a conditional estimator."
        )
    index = model.index_named(index)
    if model.indices[index].by_level or model.indices[index].labels:
        raise SpecificationError(
            f"Fixed effects need an index that is one number, and `{index}` is a vector."
        )
    wrapper = FixedEffects(Settings(ways, index, bias_correction, lags))
    settings = {"index": index, "bias_correction": bias_correction, "lags": lags}
    return wrapped(model, wrapper, "fixed_effects", group=list(ways), **settings)
