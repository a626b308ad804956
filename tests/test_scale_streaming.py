"""Streamed Parquet gives what the same rows give in memory, which the other tests verify."""

import os

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same, make_people

import dcjax as dc

ROWS = 1_500


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    """Or the pilot would be the whole of these samples."""
    monkeypatch.setattr("dcjax.estimation.survey.PILOT_ROWS", 150)


@pytest.fixture
def data():
    data = make_people(ROWS)
    data["id"] = np.arange(ROWS) // 7
    return data


@pytest.fixture
def streamed(tmp_path):
    def write(data, rows=400):
        path = tmp_path / f"{len(os.listdir(tmp_path))}.parquet"
        data.to_parquet(path, row_group_size=170, index=False)
        return dc.stream(path, rows=rows)

    return write


def assert_equal(found, expected):
    assert list(found.params.index) == list(expected.params.index)
    assert_same(found, expected, rtol=1e-7)


def test_a_clustered_probit_from_a_path_matches_statsmodels(data, tmp_path):
    data.to_parquet(tmp_path / "people.parquet")
    fit = dc.fit("probit", "y ~ x + age + plan", tmp_path / "people.parquet", cov=dc.cluster("id"))
    options = {"groups": data.id, "use_correction": False}
    peer = smf.probit("y ~ x + age + plan", data).fit(
        cov_type="cluster", cov_kwds=options, tol=1e-13, disp=False
    )
    count = data.id.nunique()
    np.testing.assert_allclose(fit.params[peer.params.index], peer.params, rtol=1e-8)
    errors = peer.bse * np.sqrt(count / (count - 1))
    np.testing.assert_allclose(fit.se[peer.params.index], errors, rtol=1e-7)


def test_late_levels_gaps_and_a_sorted_outcome_change_nothing(data, streamed):
    data = data.sort_values("y", ignore_index=True)  # so that most batches have one outcome
    data.loc[[ROWS - 1, 700], "plan"] = "A first"
    data.loc[:450, "age"] = np.nan  # a whole batch
    data.loc[5::50, "w"] = 0.0
    formula, options = "y ~ x + I(age**2) + plan + C(copies)", {"weights": "w"}
    fit = dc.fit("probit", formula, streamed(data), **options)
    whole = dc.fit("probit", formula, data, **options)
    assert_equal(fit, whole)
    assert fit.notes == whole.notes and len(fit.notes) == 2
    assert str(fit).splitlines()[:5] == str(whole).splitlines()[:5]


@pytest.mark.parametrize(
    "cov", ["expected", "opg", "robust", dc.cluster("id"), dc.cluster("firm", "id")], ids=str
)
def test_every_covariance(data, streamed, cov):
    options = {"weights": "copies", "weight_type": "frequency"}
    fit, whole = (
        dc.fit("probit", "y ~ x + age + plan", d, **options) for d in (streamed(data), data)
    )
    assert_equal(fit.with_cov(cov), whole.with_cov(cov))
    assert fit.with_cov(cov).clusters == whole.with_cov(cov).clusters
    assert fit.nobs == data.copies.sum()


def test_transforms_learn_from_all_rows(data, streamed):
    data = data.sort_values("age", ignore_index=True)
    formula = "I(wage > wage.median()) ~ scale(x) + bs(age, df=4) + I(income - income.mean())"
    assert_equal(dc.fit("probit", formula, streamed(data)), dc.fit("probit", formula, data))
    with pytest.raises(dc.SpecificationError, match="depends on other rows"):
        dc.fit("probit", "y ~ I(x.rank())", streamed(data))


def test_a_column_is_collinear_only_if_it_is_so_on_all_rows(data, streamed):
    data["twice"], data["nearly"] = 2 * data.age, 3.0 * data.x
    data.loc[[1_201, 1_303], "nearly"] += 5
    with pytest.warns(dc.IdentificationWarning, match="`twice` is collinear with `age`. It is"):
        fit, whole = (
            dc.fit("linear", "wage ~ x + age + twice + nearly", d) for d in (streamed(data), data)
        )
    assert "nearly" in fit.params
    assert_equal(fit, whole)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.partial_effects(),
        lambda fit: fit.partial_effects(at="means", by="female"),
        lambda fit: fit.partial_effects("x", by="year", at={"age": [30, 60]}),
        lambda fit: fit.scenario({"x": lambda x: x + 1}, total=True),
        lambda fit: fit.with_cov(dc.krinsky_robb(20)).margins(),
    ],
    ids=["average", "means", "by", "scenario", "draws"],
)
def test_effects(data, streamed, ask):
    data = data.sort_values(["plan", "year"], ignore_index=True)
    formula = "y ~ x + age + plan"
    fit, whole = (dc.fit("probit", formula, d, weights="w") for d in (streamed(data), data))
    found, expected = ask(fit), ask(whole)
    if found.draws is None:
        assert_equal(found, expected)
    else:  # the draws depend on the root of the covariance, so evaluate at this fit's own
        index = fit.with_cov(dc.krinsky_robb(20)).draws @ whole.design().T
        from scipy.special import ndtr

        np.testing.assert_allclose(found.draws.iloc[:, 0], np.average(ndtr(index), 1, data.w))


def test_tests_measures_and_saving(data, streamed, tmp_path):
    fit, whole = (dc.fit("probit", "y ~ x + age + plan", d) for d in (streamed(data), data))
    measures = fit.fit_measures()
    assert {"aic", "mcfadden", "lr_chi2"} < set(measures.index)
    np.testing.assert_allclose(measures, whole.fit_measures()[measures.index], rtol=1e-8)
    test = dc.lr_test(whole.refit(formula="y ~ x"), whole)
    assert dc.lr_test(fit.refit(formula="y ~ x"), fit).statistic == pytest.approx(test.statistic)
    fit.save(tmp_path / "fit.dcjax")
    assert_equal(dc.load(tmp_path / "fit.dcjax", data=data).margins(), whole.margins())


def test_an_ordered_outcome_keeps_levels_that_a_batch_lacks(data, streamed):
    data["grade"] = pd.qcut(data.wage, 4, labels=["poor", "fair", "good", "best"])
    data = data.sort_values("grade", ignore_index=True)
    fit, whole = (dc.fit("ordered_logit", "grade ~ x + age", d) for d in (streamed(data), data))
    assert_equal(fit, whole)


def by_person(params, rows, present):
    residuals = jnp.where(present, rows["wage"] - params["a"] - params["b"] * rows["x"], 0)
    return -(residuals.sum() ** 2) / present.sum() / 2


@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_that_straddle_batches_are_kept_whole(data, streamed, shuffled):
    data = data.sample(frac=1, random_state=0) if shuffled else data
    data["id"] = "person " + data.id.astype(str)
    fit, whole = (
        dc.mle(by_person, {"a": 0.0, "b": 0.0}, d, group="id", cov="robust")
        for d in (streamed(data), data)
    )
    assert_equal(fit, whole)


def test_groups_too_far_apart_are_refused(data, streamed, monkeypatch):
    monkeypatch.setattr("dcjax.data.stream.MOST_HELD", 500)
    with pytest.raises(dc.LimitError, match="Sort the data by `id`"):
        dc.mle(by_person, {"a": 0.0, "b": 0.0}, streamed(data.sort_values("x")), group="id")


def test_lags_and_group_means_reach_across_batches(data, streamed):
    data["wave"] = np.arange(ROWS) % 7
    formula, panel = "y ~ lag(y) + group_mean(x) + age + x", {"panel": "id", "time": "wave"}
    fit, whole = (dc.fit("probit", formula, d, **panel) for d in (streamed(data), data))
    assert_equal(fit, whole)
    assert fit.notes == whole.notes


def test_a_filtered_dataset_of_several_files(data, tmp_path):
    data.to_parquet(tmp_path / "people", partition_cols=["plan"], index=False)
    dataset = pyarrow.dataset.dataset(tmp_path / "people", partitioning="hive")
    older = dataset.filter(pyarrow.dataset.field("age") > 30)
    formula = "y ~ x + age + plan"
    assert_equal(dc.fit("probit", formula, older), dc.fit("probit", formula, data[data.age > 30]))


def test_separation_is_found_across_batches(data, streamed):
    data["rare"] = data.index.isin(data.index[data.y == 1][[3, -3]]).astype(int)
    with pytest.warns(dc.SeparationWarning, match=r"`rare` goes to \+infinity.* 2 rows"):
        dc.fit("probit", "y ~ x + age + rare + female", streamed(data))


def test_a_bad_row_in_a_late_batch_is_named(data, streamed):
    data.loc[1_444, "income"] = 0.0
    with pytest.raises(dc.DataError, match=r"log.income.` is infinite or undefined on row 1444"):
        dc.fit("probit", "y ~ log(income)", streamed(data))


@pytest.mark.parametrize(
    "call",
    [
        lambda data: dc.fit(dc.fixed_effects("logit", "id"), "y ~ x", data),
        lambda data: dc.fit("ols", "wage ~ x", data),
        lambda data: dc.fit("probit", "y ~ x", data, cov=dc.bootstrap(9)),
        lambda data: dc.fit("probit", "y ~ x", data, weights=dc.choice_based({1: 0.3})),
        lambda data: dc.fit("probit", "y ~ lag(x)", data, time="id"),
        lambda data: dc.mle(lambda p, rows: -((rows["x"] - p) ** 2), 0.0, data, whole_sample=True),
    ],
)
def test_models_that_cannot_stream_say_so(data, streamed, call):
    with pytest.raises(dc.SpecificationError, match="streamed from files"):
        call(streamed(data))


def test_nothing_comes_from_a_part_of_the_rows(data, streamed):
    fit = dc.fit("probit", "y ~ x + age + plan", streamed(data))
    for ask in (
        fit.predict,
        fit.residuals,
        fit.influence,
        fit.roc,
        fit.design,
        fit.simulate,
        lambda: fit.outcome,
        lambda: fit.chow_test("female"),
        lambda: fit.partial_effects(per_row=True),
        lambda: fit.partial_effects(unconditional=True),
        lambda: fit.margins(at={"x": lambda x: x + x.std()}),
    ):
        with pytest.raises(dc.DcjaxError, match="streamed from files"):
            ask()


def test_files_that_are_missing_not_parquet_or_changed(data, tmp_path):
    path = tmp_path / "people"
    with pytest.raises(dc.DataError, match="no file"):
        dc.fit("probit", "y ~ x", path)
    data.to_csv(path)
    with pytest.raises(dc.DataError, match="must lead to Parquet"):
        dc.fit("probit", "y ~ x", path)
    data.to_parquet(path)
    fit = dc.fit("probit", "y ~ x + age + plan", dc.stream(path, rows=400))
    data[:900].to_parquet(path)
    with pytest.raises(dc.DataError, match="have changed"):
        fit.margins()


def test_a_conditional_fit_counts_and_recognises_the_groups_that_it_leaves_out(
    data, streamed, tmp_path
):
    data.loc[data.id >= 170, "y"] = 0  # so that the last batch has nothing to say
    model = dc.model("conditional_fe_logit", group="id")
    fit = dc.fit(model, "y ~ x", streamed(data))
    constant = data.groupby("id").y.nunique() == 1
    assert fit.fit_measures()["groups_dropped"] == constant.sum()
    fit.save(tmp_path / "fit")
    assert_equal(dc.load(tmp_path / "fit", data=data), dc.fit(model, "y ~ x", data))
    mixed = dc.fit(dc.latent_class(model, 1), "y ~ x", streamed(data))
    assert mixed.fit_measures()["groups_dropped"] == constant.sum()
