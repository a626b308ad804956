"""Saved fits: the same answers in a new process, no rows, and no code run from the file."""

import copy
import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from choice_samples import NESTS, TRIP, trips
from conftest import assert_same, make_people
from panel_samples import make_panel
from user_models import my_probit

import dcjax as dc
from dcjax.report.container import VERSION

DATA = make_people()
NEW = make_people(30, seed=1).assign(income=lambda d: d.income.clip(0.5, 2))
CUTOFF = 40
RICH = (
    "y ~ bs(income, df=4) + poly(x, 2) + C(plan, contr.sum) * female + np.log(age)"
    " + I(age > CUTOFF) + I((w - w.mean()) ** 2) + pd.cut(year, [1999, 2010, 2030])"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.dcjax"


def report(fit, data):
    parts = [
        fit,
        fit.wald("female"),
        fit.fit_measures(),
        fit.predict(data, intervals=True),
        fit.odds_ratios(),
        fit.partial_effects(data=data),
        fit.simulate(data, seed=0),
    ]
    return "\n".join(map(str, parts))


def test_a_new_process_gives_the_same_answers(path, tmp_path):
    fit = dc.fit("logit", RICH, DATA, cov=dc.bootstrap(20, "firm"), weights="w")
    fit.save(path)
    NEW.to_parquet(tmp_path / "new.parquet")
    script = (
        "import sys, pandas, dcjax, test_storage; "
        "print(test_storage.report(dcjax.load(sys.argv[1]), pandas.read_parquet(sys.argv[2])))"
    )
    command = [sys.executable, "-c", script, path, tmp_path / "new.parquet"]
    printed = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == report(fit, NEW).strip()


def test_it_holds_no_rows_and_asks_for_them(path):
    dc.fit("logit", "y ~ x + plan", make_people(50_000), weights="w", cov=dc.cluster("firm")).save(
        path
    )
    assert path.stat().st_size < 4_000
    loaded = dc.load(path)
    for needs_rows in (
        loaded.predict,
        loaded.partial_effects,
        loaded.residuals,
        loaded.influence,
        loaded.prediction_table,
        lambda: loaded.with_cov("robust"),
        lambda: loaded.chow_test("female"),
    ):
        with pytest.raises(dc.DataError, match="holds no rows"):
            needs_rows()


def test_the_sample_can_be_given_again_and_is_checked(path):
    fit, narrow = dc.fit("logit", RICH, DATA), dc.fit("logit", "y ~ female", DATA)
    fit.save(path)
    again = dc.load(path, data=DATA.sample(frac=1, random_state=0))
    pd.testing.assert_series_equal(
        again.with_cov("robust").partial_effects().se, fit.with_cov("robust").partial_effects().se
    )
    assert dc.lr_test(narrow, dc.load(path)) == dc.lr_test(narrow, fit)
    with pytest.raises(dc.DataError, match="differ in `x`"):
        dc.load(path, data=DATA.assign(x=DATA.x.mask(DATA.index == 9, 0.0)))


def test_a_fit_with_warnings_keeps_them(path):
    data = DATA.assign(flag=(DATA.y == 1) & (DATA.age < 24), twin=DATA.x)
    with pytest.warns(dc.DcjaxWarning):
        fit = dc.fit("logit", "y ~ x + twin + flag + age", data, fixed={"age": 0.01})
    fit.save(path)
    assert str(dc.load(path)) == str(fit)
    assert str(dc.load(path).partial_effects(data=data)) == str(fit.partial_effects())


def test_a_custom_likelihood_is_given_again(path):
    fit = dc.fit(my_probit, {"mean": "y ~ x", "scale": "~ female"}, DATA)
    fit.save(path)
    assert dc.load(path, my_probit).predict(NEW).equals(fit.predict(NEW))
    with pytest.raises(dc.StorageError, match="Give it again"):
        dc.load(path)

    @dc.likelihood(outcome=dc.binary, scale=dc.Index(intercept=False))
    def another(y, mean, scale):
        return dc.special.log_expit((2 * y - 1) * mean / jnp.exp(scale))

    with pytest.raises(dc.StorageError, match="not the one"):
        dc.load(path, another)


def test_a_fit_by_mle(path):
    def mean(p, row):
        return p["b"][0] + p["b"][1] * row["x"]

    def loglik(p, row):
        return dc.special.log_normal_pdf((row["wage"] - mean(p, row)) / p["sigma"]) - jnp.log(
            p["sigma"]
        )

    fit = dc.mle(loglik, {"sigma": dc.Interval(0, 9), "b": [0.0, 0.0]}, DATA, predict=mean)
    fit.save(path)
    assert str(dc.load(path)) == str(fit)
    assert dc.load(path, predict=mean).predict(NEW).equals(fit.predict(NEW))
    assert dc.load(path, loglik, data=DATA).with_cov("opg").se.equals(fit.with_cov("opg").se)


def log(values):
    return np.log(values + 1)


def test_functions_in_a_formula_must_be_supplied(path):
    fit = dc.fit("logit", "y ~ log(age) + {x.apply(lambda v: v * v)}", DATA)
    fit.save(path)
    with pytest.raises(dc.StorageError, match=r"functions=\{'log'"):
        dc.load(path)
    with pytest.raises(dc.StorageError, match="which takes `x`"):
        dc.load(path, functions={"log": log})
    loaded = dc.load(path, functions={"log": log, "x.apply(lambda v: v * v)": np.square})
    np.testing.assert_allclose(loaded.predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    "term",
    [
        "x.to_csv('{}')",
        "x.agg('to_csv', 0, '{}')",
        "np.save('{}', x)",
        "I(x + len(open('{}', 'w').name))",
        "C(x, [open('{}', 'w') for _ in x])",
        "I(x.__class__)",
    ],
)
def test_a_formula_in_a_file_is_not_run(path, tmp_path, term):
    dc.fit("logit", "y ~ x", DATA).save(path)
    text = gzip.decompress(path.read_bytes()).decode()
    path.write_bytes(
        gzip.compress(
            text.replace('"y ~ x"', json.dumps("y ~ " + term.format(tmp_path / "made"))).encode()
        )
    )
    with pytest.raises(dc.DcjaxError):
        dc.load(path, data=DATA)
    assert list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files(path):
    dc.fit("logit", "y ~ x", DATA).save(path)
    whole = path.read_bytes()
    text = gzip.decompress(whole)
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (
        b"",
        b"y,x\n",
        whole[:-9],
        flipped,
        gzip.compress(b"[]"),
        gzip.compress(text.replace(b"optimum", b"x")),
    ):
        path.write_bytes(content)
        with pytest.raises(dc.StorageError, match="damaged"):
            dc.load(path)
    path.write_bytes(gzip.compress(text.replace(b'"version": %d' % VERSION, b'"version": 99')))
    with pytest.raises(dc.StorageError, match="newer dcjax"):
        dc.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    path.write_bytes(b"old")

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        dc.fit("logit", "y ~ x", DATA).save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_format_version_opens_whole(version):
    """The files hold this logit, fitted to the frame beside them with clusters by firm."""
    folder, formula = Path(__file__).parent / "saved", "y ~ center(age) + I(x ** 2) + plan"
    data = pd.read_csv(folder / "people.csv")
    peer = smf.logit(formula, data).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": data.firm, "use_correction": False}
    )
    loaded = dc.load(folder / f"version{version}.dcjax")
    np.testing.assert_allclose(loaded.se[peer.bse.index], peer.bse * np.sqrt(10 / 9), rtol=1e-6)
    np.testing.assert_allclose(loaded.predict(data.head(9)), peer.predict()[:9], rtol=1e-7)
    assert loaded.fit_measures()["mcfadden"] == pytest.approx(peer.prsquared)
    assert "80 used" in str(loaded)
    whole = dc.load(folder / f"version{version}.dcjax", data=data)
    np.testing.assert_allclose(whole.residuals(), peer.resid_response, atol=1e-8)


def test_a_fit_can_be_copied_and_pickling_points_to_save(people):
    fit = dc.fit("probit", "y ~ x", people)
    assert copy.deepcopy({"fit": fit})["fit"].params.equals(fit.params)
    with pytest.raises(dc.StorageError, match=r"fit\.save"):
        pickle.dumps(fit)


def test_a_built_in_model_that_is_given_again_must_be_the_same(path):
    fit = dc.fit(dc.model("tobit", lower=0.5), "wage ~ x", DATA)
    fit.save(path)
    again = dc.load(path, dc.model("tobit", lower=0.5, upper=None))
    pd.testing.assert_series_equal(again.predict(NEW), fit.predict(NEW))
    for other in ("linear", "tobit", dc.model("truncated_regression", lower=0.5)):
        with pytest.raises(dc.StorageError, match="not the one"):
            dc.load(path, other)
    dc.fit(my_probit, {"mean": "y ~ x", "scale": "~ female"}, DATA).save(path)
    with pytest.raises(dc.StorageError, match="not the one"):
        dc.load(path, "heteroscedastic_probit")


def test_nests_may_be_sets_whose_order_differs_in_each_process(path):
    nests = {name: set(modes) for name, modes in NESTS.items()}
    model = dc.model("nested_logit", nests=nests, **TRIP)
    assert model.sets.alternatives == ["bike", "car", "taxi", "bus", "rail"]
    fit = dc.fit(model, "chosen ~ cost", data := trips())
    fit.save(path)
    pd.testing.assert_series_equal(dc.load(path).predict(data), fit.predict(data))
    with pytest.raises(dc.StorageError, match="not the one"):
        dc.load(path, dc.model("nested_logit", nests=NESTS, **TRIP))


PANEL = make_panel().sample(frac=0.9, random_state=0)
YEARS = pd.to_datetime((PANEL.t + 2000).astype(str))
PERIODS = {
    "waves": 2 * PANEL.t + 1990,
    "quarters": pd.PeriodIndex.from_ordinals(PANEL.t, freq="Q"),
    "dates": YEARS,
    "zoned": (pd.Timestamp("2020-03-27") + pd.to_timedelta(PANEL.t, "D")).dt.tz_localize("CET"),
}


@pytest.mark.parametrize("kind", PERIODS)
def test_a_fit_with_lags_predicts_after_saving_its_rows_or_refitting(kind, path):
    earlier = PANEL[["id", "t", "x"]].assign(t=PANEL.t + 1).rename(columns={"x": "before"})
    rows = PANEL.merge(earlier, how="left")
    expected = smf.logit("y ~ before", rows).fit(disp=0).predict(rows)
    data = PANEL.assign(t=PERIODS[kind])
    fit = dc.fit("logit", "y ~ lag(x)", data, panel="id", time="t")
    fit.save(path, data=True)
    for other in (fit, fit.refit(), dc.load(path)):
        np.testing.assert_allclose(other.predict(data), expected, rtol=1e-7)


def test_rows_are_saved_with_each_kind_of_label(path):
    data = DATA.assign(
        declared=pd.Categorical(DATA.plan, ["c", "a", "b"]),
        words=np.where(DATA.female, "true", "false"),
        wait=pd.to_timedelta(DATA.copies, "D"),
    )
    formula = "y ~ declared + words + C(wait)"
    dc.fit("logit", formula, data).save(path, data=True)
    expected = smf.logit("y ~ declared + female + C(copies)", data).fit(disp=0, cov_type="HC0")
    found = dc.load(path).with_cov("robust")
    np.testing.assert_allclose(sorted(found.se), sorted(expected.bse), rtol=1e-6)
    assert "words" in found.params


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        ("logit", "y ~ x + group_mean(x)"),
        ("heckman", {"outcome": "wage ~ age", "selection": "y ~ x + female"}),
    ],
)
def test_the_fits_own_rows_are_recognised_in_any_order(model, formula, path):
    fit = dc.fit(model, formula, DATA, panel="firm")
    fit.save(path)
    assert_same(dc.load(path, data=DATA[::-1]).with_cov("robust"), fit.with_cov("robust"))


def test_a_curve_is_made_again_from_its_formula(path):
    dc.nls("wage ~ a + b * x", DATA, start={"a": 0.0, "b": 1.0}).save(path, data=True)
    expected = smf.ols("wage ~ x", DATA).fit()
    np.testing.assert_allclose(dc.load(path).predict(NEW), expected.predict(NEW), rtol=1e-7)
    np.testing.assert_allclose(dc.load(path).residuals(), expected.resid, atol=1e-8)
