"""Changes to the data that must not change the answer."""

from unittest import mock

import numpy as np
import pytest
from conftest import assert_same, make_people
from hypothesis import given
from hypothesis import strategies as st

import dcjax as dc

samples = st.builds(make_people, st.integers(200, 3_000), st.integers(0, 10**6))
models = st.sampled_from(
    [("probit", "y"), ("logit", "y"), ("poisson", "visits"), ("linear", "wage")]
)
covariances = st.sampled_from(["observed", "expected", "opg", "robust", dc.cluster("firm")])


def fit(model, data, **options):
    return dc.fit(model[0], f"{model[1]} ~ x + age + plan", data, **options)


@given(models, samples, covariances)
def test_row_order(model, data, cov):
    shuffled = data.sample(frac=1, random_state=1)
    first, second = fit(model, data, cov=cov), fit(model, shuffled, cov=cov)
    assert_same(first, second)
    np.testing.assert_allclose(first.predict(), second.predict().sort_index(), atol=1e-9)


@given(samples, st.sampled_from([8, 128, 4_096]))
def test_block_size(data, rows):
    usual = fit(("probit", "y"), data, cov=dc.cluster("firm"), weights="w")
    with mock.patch("dcjax.engine.blocks.BLOCK_ROWS", rows):
        other = fit(("probit", "y"), data, cov=dc.cluster("firm"), weights="w")
    assert other._estimated.problem.row_blocks.width == rows
    assert_same(usual, other)


@given(models, samples, st.integers(-9, 9), st.floats(-1e5, 1e5))
def test_rescaling_and_shifting_a_regressor(model, data, exponent, shift):
    unit = 10.0**exponent
    usual, other = fit(model, data), fit(model, data.assign(x=(data.x + shift) * unit))
    assert other.loglik == pytest.approx(usual.loglik, abs=1e-6)
    for plain, scaled in [(usual, other), (usual.partial_effects("x"), other.partial_effects("x"))]:
        assert scaled.params["x"] * unit == pytest.approx(plain.params["x"], rel=1e-6)
        assert scaled.se["x"] * unit == pytest.approx(plain.se["x"], rel=1e-6)


@given(models, samples, covariances, st.sampled_from(["average", "means"]))
def test_frequency_weights_equal_repeated_rows(model, data, cov, at):
    data = data.assign(copies=data.copies - (data.index % 7 == 0))
    weighted = fit(model, data, weights="copies", weight_type="frequency", cov=cov)
    repeated = fit(model, data.loc[data.index.repeat(data.copies)], cov=cov)
    assert_same(weighted, repeated)
    assert (weighted.nobs, weighted.loglik) == (repeated.nobs, pytest.approx(repeated.loglik))
    assert_same(weighted.partial_effects("x", at=at), repeated.partial_effects("x", at=at))
