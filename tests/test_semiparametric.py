"""Expected values are the true coefficients, a full search, and kernel sums over all pairs."""

import numpy as np
import pandas as pd
import pytest
from conftest import make_people
from scipy.optimize import minimize_scalar

import dcjax as dc


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    x, z = random.normal(size=(2, 800))
    return pd.DataFrame({"x": x, "z": z, "y": x - 0.5 * z + random.standard_t(2, 800) / 2 > 0})


def test_maximum_score_finds_the_best_of_a_full_search(data):
    fit = dc.fit("maximum_score", "y ~ 0 + x + z", data)
    angles = np.linspace(0, 2 * np.pi, 20_000)[:, None]
    index = np.cos(angles) * data.x.to_numpy() + np.sin(angles) * data.z.to_numpy()
    score = ((data[["x", "z"]] @ fit.params > 0) == data.y).mean()
    assert score >= ((index > 0) == data.y.to_numpy()).mean(axis=1).max()
    assert fit.fit_measures()["score"] == pytest.approx(score)
    assert np.linalg.norm(fit.params) == pytest.approx(1) and fit.se.isna().all()


def test_klein_spady_maximises_the_sum_over_all_pairs(data, tmp_path):
    fit = dc.fit("klein_spady", "y ~ x + z", data)
    width, y = fit.fit_measures()["bandwidth"], data.y.to_numpy()

    def loss(slope):
        index = (data.x + slope * data.z).to_numpy() / width
        kernel = np.exp(-((index[:, None] - index) ** 2) / 2) - np.eye(len(y))
        p = (kernel @ y + 0.01 * y.mean()) / (kernel.sum(axis=1) + 0.01)
        return -np.log(np.where(y, p, 1 - p)).sum()

    best = minimize_scalar(loss, (-0.7, -0.4))
    np.testing.assert_allclose(fit.params, [1, best.x], atol=1e-4)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-2)
    assert abs(fit.params["z"] + 0.5) < 3 * fit.se["z"] < 0.3
    for rows in (False, True):
        fit.save(tmp_path / "fit", data=rows)
        assert str(dc.load(tmp_path / "fit")) == str(fit)
    np.testing.assert_allclose(dc.load(tmp_path / "fit").predict(data), fit.predict(data))


def test_kernel_regression_is_the_weighted_mean(data):
    points = np.array([-1.0, 0.0, 0.5])
    kernel = np.exp(-(((points[:, None] - data.x.to_numpy()) / 0.3) ** 2) / 2)
    found = dc.kernel_regression(data, "y", "x", at=points, bandwidth=0.3)
    np.testing.assert_allclose(found["estimate"], kernel @ data.y / kernel.sum(axis=1))


@pytest.mark.slow
def test_klein_spady_can_be_fitted_again_on_parts_of_the_rows():
    data = make_people(1_000)
    fit = dc.fit("klein_spady", "y ~ x + age", data)
    test = fit.chow_test("female")
    parts = [
        dc.fit("klein_spady", "y ~ x + age", rows, cov="robust")
        for _, rows in data.groupby("female")
    ]
    gap = parts[0].params.age - parts[1].params.age
    assert test.statistic == pytest.approx(gap**2 / sum(p.se.age**2 for p in parts), rel=1e-3)
