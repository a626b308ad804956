"""Fixed effects by plain maximum likelihood, against explicit dummies and fixest."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import assert_same
from hypothesis import given
from hypothesis import strategies as st
from panel_samples import COLUMNS, changing, dummies, make_panel
from scipy.special import expit

import dcjax as dc

PANEL = make_panel()
USED = changing(PANEL)


def plain(model, *ways, **settings):
    return dc.fixed_effects(model, *(ways or ["id"]), bias_correction=None, **settings)


@pytest.fixture(scope="module")
def logit():
    return dc.fit(plain("logit"), "y ~ x + d", PANEL)


@pytest.fixture(scope="module")
def dense():
    """statsmodels, with a dummy for each group whose outcome changes."""
    return sm.Logit(USED.y.to_numpy(), np.hstack([USED[COLUMNS], dummies(USED, ["id"])])).fit(
        disp=0
    )


def test_logit_equals_explicit_dummies(logit, dense):
    assert logit.loglik == pytest.approx(dense.llf, abs=1e-9)
    np.testing.assert_allclose(logit.params, dense.params[:2], atol=1e-8)
    np.testing.assert_allclose(logit.se, dense.bse[:2], rtol=1e-7)
    np.testing.assert_allclose(logit.group_effects()[USED.id.unique()], dense.params[2:], atol=1e-7)
    assert logit.fit_measures()["aic"] == pytest.approx(dense.aic)


@pytest.mark.parametrize("column", ["id", "firm"])
def test_clustered_errors_equal_those_with_dummies(logit, dense, column):
    sums = pd.DataFrame(dense.model.score_obs(dense.params)).groupby(USED[column].values).sum()
    shares = sums.to_numpy() @ dense.cov_params()[:, :2]
    expected = np.sqrt((shares**2).sum(axis=0) * len(sums) / (len(sums) - 1))
    np.testing.assert_allclose(logit.with_cov(dc.cluster(column)).se, expected, rtol=1e-7)


def test_groups_with_no_finite_effect_are_dropped_and_counted(logit):
    means, effects = PANEL.groupby("id").y.mean(), logit.group_effects()
    assert ((effects == np.inf) == (means == 1)).all()
    assert ((effects == -np.inf) == (means == 0)).all()
    assert logit.nobs == len(USED) == 400
    assert "50 used, 10 dropped" in str(logit) and "10 groups of `id`" in logit.notes[0]


def test_average_effects_count_dropped_groups_as_zero(logit, dense):
    # The errors include the noise of the effects, as the delta method with dummies does.
    expected, share = dense.get_margeff(), len(USED) / len(PANEL)
    found = logit.partial_effects(discrete=False)
    np.testing.assert_allclose(found.params, share * expected.margeff[:2], atol=1e-9)
    np.testing.assert_allclose(found.se, share * expected.margeff_se[:2], rtol=1e-6)


def test_predictions_look_up_the_group(logit, dense):
    found = logit.predict(PANEL[::-1])
    np.testing.assert_allclose(found[USED.index], dense.predict(), atol=1e-8)
    np.testing.assert_allclose(found.drop(USED.index), PANEL.y[::-1].drop(USED.index), atol=1e-12)
    errors = logit.predict(USED, intervals=True).std_error
    np.testing.assert_allclose(errors, dense.get_prediction().se, rtol=1e-6)


def test_a_new_group_has_no_prediction_or_effect(logit):
    new = USED.head(2).assign(id=[USED.id.iloc[0], 999])
    with pytest.warns(dc.IdentificationWarning, match="group that it has not seen"):
        assert logit.predict(new).isna().tolist() == [False, True]
    with pytest.raises(dc.DataError, match=r"no effect of `id`.*dc\.random_effects"):
        logit.partial_effects(data=new)


def test_profile_interval_ends_where_the_likelihood_with_dummies_has_fallen(logit, dense):
    design = dense.model.exog
    for end in logit.conf_int(method="profile").loc["d"]:
        held = sm.Logit(dense.model.endog, np.delete(design, 1, 1), offset=end * design[:, 1])
        assert 2 * (dense.llf - held.fit(disp=0).llf) == pytest.approx(3.841459, abs=1e-5)


@dc.likelihood(outcome=dc.continuous, scale=dc.Index())
def student(y, mean, scale):
    return -3 * jnp.log1p(((y - mean) * jnp.exp(-scale)) ** 2 / 5) - scale


@pytest.mark.parametrize("index", ["mean", "scale"])
def test_a_users_likelihood_equals_itself_with_dummies_in_either_index(index):
    data, equations = make_panel(groups=6, periods=25), {"mean": "wage ~ x", "scale": "~ d"}
    fit = dc.fit(plain(student, index=index), equations, data)
    written = dc.fit(student, {**equations, index: equations[index] + " + C(id)"}, data)
    assert fit.loglik == pytest.approx(written.loglik, abs=1e-9)
    assert len(fit.params) == 3
    np.testing.assert_allclose(fit.params, written.params[fit.params.index], atol=1e-7)
    np.testing.assert_allclose(fit.se, written.se[fit.params.index], rtol=1e-6)
    levels = written.params[f"{index}.Intercept"] + np.append(
        0, written.params.filter(like="C(id)")
    )
    np.testing.assert_allclose(fit.group_effects(), levels, atol=1e-6)


# R 4, fixest 0.14.2: feglm(glm.tol = 1e-12, fixef.tol = 1e-10) on PANEL, ssc(K.adj = FALSE).
# Its errors use the weights of its last step but one, so the logit's clustered ones are from a
# second run, started at the first's maximum. statsmodels with dummies gives those too.
# Slopes, their ordinary errors and those clustered by id, the log-likelihood and the rows used.
FIXEST = {
    ("logit", "y", ("id", "t")): (
        [1.068933611555, -0.018387081405],
        [0.160752002320, 0.270934630526],
        [0.165439097714, 0.312062634543],
        -200.801371194110,
        400,
    ),
    ("poisson", "count", ("id", "firm")): (
        [1.095932325995, -0.542216894391],
        [0.062725725013, 0.100972240502],
        [0.062334976038, 0.118722109873],
        -384.506980803572,
        408,
    ),
    ("poisson", "count", ("id", "firm", "region")): (
        [1.128479896430, -0.474755723021],
        [0.065350698428, 0.102772732385],
        [0.055417258333, 0.114223784176],
        -378.666905216187,
        408,
    ),
}


@pytest.mark.parametrize(("name", "outcome", "ways"), FIXEST)
def test_several_ways_agree_with_fixest(name, outcome, ways):
    slopes, errors, clustered, loglik, rows = FIXEST[name, outcome, ways]
    fit = dc.fit(plain(name, *ways), f"{outcome} ~ x + d", PANEL)
    np.testing.assert_allclose(fit.params, slopes, atol=1e-8)
    np.testing.assert_allclose(fit.se, errors, rtol=1e-6)
    np.testing.assert_allclose(fit.with_cov(dc.cluster("id")).se, clustered, rtol=1e-6)
    assert (fit.loglik, fit.nobs) == (pytest.approx(loglik, abs=1e-8), rows)
    # The reported effects must fit each group's total, which is their first-order condition.
    index = PANEL[COLUMNS] @ slopes + sum(PANEL[way].map(fit.group_effects(way)) for way in ways)
    residuals = PANEL[outcome] - (expit if name == "logit" else np.exp)(index)
    for way in ways:
        np.testing.assert_allclose(residuals.groupby(PANEL[way]).sum(), 0, atol=1e-6)
    assert fit.group_effects(ways[1]).iloc[0] == 0


def test_dropping_a_period_can_drop_more_groups():
    data = PANEL.assign(y=PANEL.y.where(PANEL.t > 0, 1))
    left = changing(data, ("id", "t"))
    fit = dc.fit(plain("logit", "id", "t"), "y ~ x + d", data)
    assert fit.nobs == len(left) < len(changing(data).query("t > 0"))
    design = np.hstack([left[COLUMNS], dummies(left, ["id", "t"])])
    np.testing.assert_allclose(fit.params, sm.Logit(left.y, design).fit(disp=0).params[:2], 1e-7)


def test_ways_that_no_row_connects_are_reported_and_counted():
    data = PANEL.assign(t=PANEL.t + 8 * (PANEL.id % 2))
    fit, left = dc.fit(plain("logit", "id", "t"), "y ~ x + d", data), changing(data, ("id", "t"))
    assert "2 sets that no row connects" in fit.notes[-1]
    assert fit.fit_measures()["parameters"] == 2 + np.linalg.matrix_rank(dummies(left, ["id", "t"]))


def test_rows_that_two_ways_fit_with_certainty_are_dropped():
    # The halves meet only in zeros of even groups in the odd groups' periods.
    halves = PANEL.assign(t=PANEL.t + 8 * (PANEL.id % 2))
    bridges = USED.query("id % 2 == 0").head(3).assign(t=9, y=0)
    model = plain("logit", "id", "t")
    fit = dc.fit(model, "y ~ x + d", pd.concat([halves, bridges], ignore_index=True))
    assert "fit 3 rows with certainty" in fit.notes[0]
    assert_same(fit, dc.fit(model, "y ~ x + d", halves))


@pytest.mark.parametrize(
    ("column", "ways", "reason"),
    [
        (PANEL.female, ["id"], "`d` is absorbed by the effects of `id`"),
        (PANEL.id + 2000 + PANEL.t, ["id", "t"], "`d` is absorbed by the effects of `id` and `t`"),
        (PANEL.x + PANEL.id, ["id"], "`d` is collinear with `x` and the effects of `id`"),
    ],
)
def test_an_absorbed_regressor_is_named_and_omitted(column, ways, reason):
    with pytest.warns(dc.IdentificationWarning, match=reason):
        fit = dc.fit(plain("logit", *ways), "y ~ x + d", PANEL.assign(d=column))
    expected = sm.Logit(USED.y, np.hstack([USED[["x"]], dummies(USED, ways)])).fit(disp=0)
    assert fit.params.to_dict() == {"x": pytest.approx(expected.params.iloc[0], abs=1e-8)}


def test_separation_within_groups_is_an_error():
    with pytest.raises(dc.SeparationError, match="`d` alone"):
        dc.fit(plain("logit"), "y ~ x + d", PANEL.assign(d=PANEL.y + 3.0 * PANEL.id))


@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-4, 1.0, 1e5]))
def test_order_labels_units_and_group_levels_do_not_move_the_answer(seed, scale):
    random = np.random.default_rng(seed)
    data = make_panel(seed=seed).sample(frac=0.8, random_state=seed).sort_index()
    fit = dc.fit(dc.fixed_effects("logit", "id", bias_correction="analytical"), "y ~ x + d", data)
    other = data.assign(
        x=scale * (data.x + random.normal(0, 1e3, 60)[data.id]),
        id=[f"p{each}" for each in random.permutation(60)[data.id]],
    ).sample(frac=1, random_state=seed)
    again = dc.fit(
        dc.fixed_effects("logit", "id", bias_correction="analytical"), "y ~ x + d", other
    )
    np.testing.assert_allclose(again.params * [scale, 1], fit.params, atol=1e-7)
    np.testing.assert_allclose(again.se * [scale, 1], fit.se, rtol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "settings", "reason"),
    [
        (("logit", "id", "id"), {}, "each column of groups once"),
        (("logit", "id"), {"bias_correction": "bootstrap"}, "bias_correction"),
        (("logit", "id"), {"lags": -1}, "`lags` must be"),
        (("logit", "id"), {"index": "scale"}, "no index `scale`"),
        (("ols", "id"), {}, "needs a likelihood"),
        (("multinomial_logit", "id"), {}, "is a vector"),
        ((dc.random_effects("logit", "id"), "t"), {}, "cannot be added"),
        ((dc.model("conditional_fe_logit", group="id"), "t"), {}, "likelihood for each row"),
    ],
)
def test_a_model_that_cannot_take_fixed_effects_is_refused(arguments, settings, reason):
    with pytest.raises(dc.SpecificationError, match=reason):
        dc.fixed_effects(*arguments, **settings)


def test_wrong_groups_and_invalid_requests_are_refused(logit):
    with pytest.raises(dc.DcjaxError, match="no column `idd`"):
        dc.fit(plain("logit", "idd"), "y ~ x + d", PANEL)
    with pytest.raises(dc.DataError, match="No group of `wage` has a finite effect"):
        dc.fit(plain("logit", "wage"), "y ~ x + d", PANEL)
    with pytest.raises(dc.SpecificationError, match="`t` has no effects"):
        logit.group_effects("t")
    with pytest.raises(dc.SpecificationError, match="not offered with fixed effects"):
        logit.with_cov("opg")
    with pytest.raises(dc.SpecificationError, match="number grows with the sample"):
        logit.chow_test("female")
