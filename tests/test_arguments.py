"""What users pass besides data: containers that they change later, and newer kinds of object."""

import builtins
import collections

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same, make_people

import dcjax as dc

DATA = make_people()


def test_a_fit_keeps_its_formulas_and_fixed_values_when_the_dicts_change(tmp_path):
    formulas, fixed, offset = {"index": "y ~ x + female"}, {"female": 0.0}, {"index": "w"}
    fit = dc.fit("logit", formulas, DATA, fixed=fixed, offset=offset)
    formulas["index"], fixed["female"], offset["index"] = "y ~ age", 1.0, "income"
    fit.save(tmp_path / "fit")
    expected = smf.logit("y ~ x", DATA, offset=DATA.w).fit(disp=0)
    found = dc.load(tmp_path / "fit", data=DATA).predict()
    np.testing.assert_allclose(found, expected.predict(DATA, offset=DATA.w), rtol=1e-6)


def test_a_model_keeps_its_settings_when_their_containers_change():
    distributions, means, nests = {"x": "normal"}, {"x": "~ female"}, {"a": [1, 2], "b": [3]}
    nested = dc.model("nested_logit", situation="trip", alternative="mode", nests=nests)
    model = dc.random_parameters(nested, distributions, "id", means=means)
    distributions["x"], means["x"] = "lognormal", "~ age"
    nests["a"].append(4)
    # These are what a saved fit is made again from.
    assert model.origin[1]["nests"] == {"a": [1, 2], "b": [3]}
    assert model.wrappings[0][1]["distributions"] == {"x": "normal"}
    assert model.wrapper.settings.coefficients.means == {"x": "~ female"}


def test_effects_keep_their_point_when_the_dict_changes():
    at = {"x": 0.0}
    margin = dc.fit("logit", "y ~ x", DATA).margins(at=at)
    at["x"] = 2.0
    expected = smf.logit("y ~ x", DATA).fit(disp=0).predict(pd.DataFrame({"x": [0.0]}))
    np.testing.assert_allclose(margin.delta(lambda p: p["probability"]).params, expected, 1e-6)


@pytest.mark.parametrize("among", ["{1, 2}", "{1: 0, 2: 0}", "[1, 2]"])
def test_membership_of_any_container(among):
    fit = dc.fit("logit", f"y ~ I(x + (copies in {among}))", DATA)
    expected = smf.logit("y ~ z", DATA.assign(z=DATA.x + (DATA.copies < 3))).fit(disp=0)
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-6)


def test_a_formula_may_use_what_was_imported_lazily():
    scope = {"dc": dc, "data": DATA, "formula": "y ~ log1p(income) + I(x * cmath.pi)"}
    code = "lazy import cmath\nlazy from numpy import log1p\nfit = dc.fit('logit', formula, data)"
    exec(code, scope)
    expected = smf.logit("y ~ np.log1p(income) + I(x * np.pi)", DATA).fit(disp=0)
    np.testing.assert_allclose(scope["fit"].params, expected.params, rtol=1e-6)


def test_a_frozendict_of_starts_keeps_its_order():
    def loglik(p, row):
        return dc.special.log_expit((2 * row["y"] - 1) * (p["Intercept"] + p["x"] * row["x"]))

    fit = dc.mle(loglik, builtins.frozendict(x=0.0, Intercept=0.0), DATA)
    assert list(fit.params.index) == ["x", "Intercept"]
    assert_same(fit, smf.logit("y ~ x", DATA).fit(disp=0), 1e-6)


def test_weights_in_other_data_are_checked_as_the_fits_own_are():
    fit = dc.fit("logit", "y ~ x", DATA, weights="w")
    with pytest.raises(dc.DataError, match="`w` are negative on row 3"):
        fit.margins(data=DATA.assign(w=DATA.w.mask(DATA.index == 3, -9)))


def test_a_formula_keeps_a_lookup_of_any_kind_of_dict():
    codes = collections.OrderedDict(a=1.0, b=2.0, c=5.0)
    fit = dc.fit("logit", "y ~ I(plan.map(codes).astype(float))", DATA)
    expected = smf.logit("y ~ z", DATA.assign(z=DATA.plan.map(codes))).fit(disp=0).predict()
    codes["c"] = 9.0
    np.testing.assert_allclose(fit.predict(DATA), expected, rtol=1e-6)
