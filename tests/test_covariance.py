"""Covariances and weights, against statsmodels or the formula written out in NumPy."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from statsmodels.stats import sandwich_covariance

import dcjax as dc

FORMULA = "y ~ x + age + plan"


def test_observed_outer_product_and_sandwich(people):
    fit, peer = dc.fit("probit", FORMULA, people), smf.probit(FORMULA, people).fit(disp=0)
    assert_same(fit, peer)
    assert_same(fit.with_cov("robust"), peer.model.fit(disp=0, cov_type="HC0"))
    scores, names = peer.model.score_obs(peer.params), peer.params.index
    expected = np.linalg.inv(scores.T @ scores)
    np.testing.assert_allclose(fit.with_cov("opg").cov.loc[names, names], expected, rtol=1e-6)


def clustered(peer, *columns):
    codes = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
    groups = codes.max() + 1
    return (
        sandwich_covariance.cov_cluster(peer, codes, use_correction=False) * groups / (groups - 1)
    )


def test_one_way_and_two_way_clusters(people):
    fit, peer = dc.fit("logit", "y ~ x", people), smf.logit("y ~ x", people).fit(disp=0)
    firm, year = clustered(peer, people.firm), clustered(peer, people.year)
    np.testing.assert_allclose(fit.with_cov(dc.cluster("firm")).cov, firm, rtol=1e-6)
    two_way = dc.fit("logit", "y ~ x", people, cov=dc.cluster("firm", "year"))
    np.testing.assert_allclose(
        two_way.cov, firm + year - clustered(peer, people.firm, people.year), rtol=1e-6
    )
    assert two_way.clusters == (40, 25)
    assert "clustered by firm and year (40 and 25 clusters)" in str(two_way)


def test_a_multi_way_covariance_never_has_a_negative_variance(people):
    fit = dc.fit("logit", "y ~ x + C(year)", people, cov=dc.cluster("firm", "year"))
    assert (fit.se > 0).all()
    assert any("positive semi-definite" in note for note in fit.notes)


def weighted_logit_sandwich(fit, data, weights):
    x = np.column_stack([np.ones(len(data)), data.x])
    p = 1 / (1 + np.exp(-x @ fit.params.to_numpy()))
    scores = x * (weights * (data.y - p)).to_numpy()[:, None]
    np.testing.assert_allclose(scores.sum(axis=0), 0, atol=1e-8)
    bread = np.linalg.inv((x.T * np.asarray(weights * p * (1 - p))) @ x)
    return bread @ scores.T @ scores @ bread


def test_sampling_weights_imply_the_sandwich_whatever_their_scale(people):
    fit = dc.fit("logit", "y ~ x", people, weights="w")
    np.testing.assert_allclose(fit.cov, weighted_logit_sandwich(fit, people, people.w), rtol=1e-7)
    for factor in (1e-9, 1e9):
        assert_same(dc.fit("logit", "y ~ x", people.assign(w=people.w * factor), weights="w"), fit)
    with pytest.raises(dc.SpecificationError, match="not valid with sampling weights"):
        fit.with_cov("observed")


def test_choice_based_weights(people):
    fit = dc.fit("logit", "y ~ x", people, weights=dc.choice_based({1: 0.1}))
    share = people.y.mean()
    weights = people.y * 0.1 / share + (1 - people.y) * 0.9 / (1 - share)
    np.testing.assert_allclose(fit.cov, weighted_logit_sandwich(fit, people, weights), rtol=1e-7)
    assert fit.margins().params.item() == pytest.approx(0.1)
    with pytest.raises(dc.SpecificationError, match="sum to 1"):
        dc.fit("logit", "y ~ x", people, weights=dc.choice_based({0: 0.5, 1: 0.1}))


def test_with_cov_leaves_the_fit_as_it_was(people):
    fit = dc.fit("logit", FORMULA, people)
    before = fit.se
    assert not fit.with_cov("robust").se.equals(before)
    assert fit.se.equals(before)


@pytest.mark.parametrize(
    ("cov", "message"),
    [
        ("HC1", "choices are"),
        ("cluster", "what to cluster on"),
        (dc.cluster("frim"), "Did you mean `firm`"),
        (dc.cluster("one"), "single cluster"),
        (dc.cluster("gaps"), "`gaps` is missing on row 3"),
    ],
)
def test_invalid_covariances_are_refused(people, cov, message):
    fit = dc.fit("logit", "y ~ x", people.assign(one=1, gaps=people.firm.mask(people.index == 3)))
    with pytest.raises(dc.DcjaxError, match=message):
        fit.with_cov(cov)
