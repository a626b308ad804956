"""The reference folder's cases with fixed effects. Their values have no bias correction."""

import pytest
from conftest import needs_reference
from test_reference import CASES, Case, assert_meets

import dcjax as dc

pytestmark = pytest.mark.slow

CONDITIONAL = dc.model("conditional_fe_logit", group="id")


class FixedCase(Case):
    def refit(self):
        name = self.case["model"].removeprefix("fixed_effects_")
        if name == "logit_conditional":
            return dc.fit(CONDITIONAL, self.formula, self.data)
        return dc.fit(dc.fixed_effects(name, "id", bias_correction=None), self.formula, self.data)

    def result(self, name, check):
        fit = self.fit
        if name == "nobs_used":
            return fit.nobs
        if name.startswith("ape"):
            rows = self.data.loc[fit.outcome.index] if name == "ape_used_rows" else None
            return fit.partial_effects(discrete=False, data=rows).params
        if name in ("coef", "se"):
            # With the first cut point at 0, the second is the references' mu1.
            names = {f"cut{at + 1}": f"mu{at}" for at in range(10)}
            return (fit.params if name == "coef" else fit.se).rename(names)
        return super().result(name, check)


@needs_reference
@pytest.mark.parametrize(
    "case", [c for c in CASES if c["model"].startswith("fixed_effects")], ids=lambda c: c["id"]
)
def test_reference_case(case):
    assert_meets(FixedCase(case))
