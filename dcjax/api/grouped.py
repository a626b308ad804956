"""What is asked of a fit on groups: its estimated effects."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from dcjax.api.estimates import Estimates
from dcjax.errors import SpecificationError, suggestion
from dcjax.heterogeneity.fixed.form import FixedForm


class Grouped(Estimates):
    def group_effects(self, way: Hashable | None = None) -> pd.Series:
        """The estimated fixed effect of each group of a way, by default the first.

        It is infinite for a group whose outcome is always at an extreme. The first way holds the
        constant, and in each other the first group of every connected set is at 0.
        """
        form = self._estimated.problem.formulas()
        if "group_effects" in form.model.methods and form.model.wrapper is None:
            return form.model.methods["group_effects"](self)
        if not isinstance(form, FixedForm):
            raise SpecificationError("Only a fit with fixed effects has estimates of them.")
        way = form.absorbed[0] if way is None else way
        if way not in form.absorbed:
            raise SpecificationError(f"`{way}` has no effects. {suggestion(way, form.absorbed)}")
        at, labels = form.absorbed.index(way), form.state["labels"]
        effects = np.split(form.state["effects"], np.cumsum([len(each) for each in labels]))[at]
        return pd.Series(effects, pd.Index(labels[at], name=way), name="effect", copy=True)
