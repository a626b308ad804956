"""The published and independently computed values in the reference folder.

Every case whose model is registered is run, and every check in it must be known here.
"""

import functools
import tomllib

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, needs_reference

import dcjax as dc

pytestmark = pytest.mark.slow

FILES = sorted((REFERENCE / "reference").glob("*.toml")) if REFERENCE else []
CASES = [case for file in FILES for case in tomllib.loads(file.read_text())["case"]]
NAMES = {"heckman_ml": "heckman"}
MODELS = [*dc.list_models(), *NAMES, "contingency_table", "nonlinear_least_squares"]
RUNNABLE = [case for case in CASES if case["model"] in MODELS]
COVARIANCES = {"sandwich": "robust", "least_squares": "classical", "heckman": "classical"}
SETTINGS = ("lower", "upper", "endogenous", "instruments")
SETTINGS += ("situation", "alternative", "base", "nests")
# A second equation's option, and the name of the first equation then.
FIRST = {
    "scale": "mean",
    "zero": "count",
    "positive": "count",
    "selection": "outcome",
    "second": "first",
}


@functools.cache
def read(name):
    return pd.read_csv(REFERENCE / "data" / name)


class Case:
    def __init__(self, case):
        self.case, self.options = case, case.get("options", {})
        data = read(case["data"])
        self.data = data.query(case["filter"]) if "filter" in case else data
        assert len(self.data) == case["nobs"]
        self.formula, self.settings = case["formula"], {}
        for name in FIRST.keys() & self.options:
            self.formula = {FIRST[name]: self.formula, name: self.options[name]}
        if "frequency_weights" in self.options:
            self.settings = {
                "weights": self.options["frequency_weights"],
                "weight_type": "frequency",
            }
        if "population_share_1" in self.options:
            self.settings = {"weights": dc.choice_based({1: self.options["population_share_1"]})}
        elif "weights" in self.options:
            self.data = self.data.assign(w=np.where(self.data.choice == 1, 1.1882, 0.5068))
            self.settings = {"weights": "w"}
        if case["model"] == "heckman_ml":
            with pytest.warns(dc.DcjaxWarning, match="A higher one, -1479.65"):
                self.fit = self.refit()
            if case["id"].endswith("higher_maximum"):
                self.fit = self.refit(start=self.fit.higher_maximum("rho"))
        elif case["model"] == "nonlinear_least_squares":
            self.fit = self.curve()
        else:
            self.fit = None if case["model"] == "contingency_table" else self.refit()

    def refit(self, **settings):
        name = NAMES.get(self.case["model"], self.case["model"])
        model = dc.model(
            name, **{key: self.options[key] for key in SETTINGS if key in self.options}
        )
        return dc.fit(model, self.formula, self.data, **self.settings, **settings)

    def curve(self):
        names = self.case["check"]["coef"]["terms"]
        if "start1" in self.options:
            start = dict(zip(names, self.options["start1"], strict=True))
            return dc.nls(self.formula, self.data, start=start)

        def mean(b, row):
            return jnp.exp(b["Intercept"] + sum(b[name] * row[name] for name in names[1:]))

        return dc.nls(mean, self.data, outcome="docvis", start=dict.fromkeys(names, 0.0))

    def under(self, check):
        kind = check.get("information")
        kind = dc.cluster(check["cluster"]) if kind == "cluster" else COVARIANCES.get(kind, kind)
        return self.fit.with_cov(kind)

    def estimates(self, stem, check):
        """The Estimates object that a check is about, if it is about one."""
        fit, discrete = self.under(check), check.get("discrete", True)
        if stem in ("coef", "se", "conf_int_95"):
            return fit
        if stem.startswith("mem"):
            return fit.partial_effects(at="means", discrete=discrete)
        if stem == "ape_hhninc_by_age":
            return fit.partial_effects("hhninc", at=check["at"])
        if stem.startswith(("ape", "effect_at")):
            return fit.partial_effects(at=check.get("at"), discrete=discrete)
        if stem.startswith("odds_ratio"):
            return fit.odds_ratios(per_sd=stem.endswith("per_sd"))
        if stem == "elasticity":
            return fit.partial_effects(at="means", kind="eyex", discrete=discrete)
        if stem.startswith("probability_at"):
            return fit.margins(at=check.get("at", "means"))
        return None

    def crosstab(self, name):
        statistic = "g2" if name == "g2" else "pearson"
        test = dc.independence_test(
            self.data, *self.formula.split(" ~ "), statistic=statistic, **self.settings
        )
        tables = {
            "counts": test.counts,
            "expected_proportions": test.expected / test.counts.sum(axis=None),
        }
        return tables.get(name, test.statistic)

    def test(self, name, check):
        if "split" in self.options:
            test = self.fit.chow_test(self.options["split"])
            assert test.df == self.options["df"]
            return {
                "lr": test.statistic,
                "loglik_female": test.logliks[1],
                "loglik_male": test.logliks[0],
            }[name]
        restricted = self.refit(fixed=dict.fromkeys(self.options["null"], 0))
        if name == "loglik_restricted":
            return restricted.loglik
        if name.startswith("lm"):
            test = dc.lm_test(restricted, information=check["information"])
        else:
            test = (
                dc.lr_test(restricted, self.fit)
                if name == "lr"
                else self.fit.wald(self.options["null"])
            )
        assert test.df == self.options["df"]
        return test.statistic

    def diagnostic(self, name):
        fit = self.fit
        if name == "probability_row_13":
            return fit.predict().iloc[12]
        if name == "loglik_null" and "ordered" in self.case["model"]:
            return fit.refit(formula="hsat ~ 1").loglik
        if name == "outcome_counts":
            return fit.outcome.value_counts().sort_index()
        if name.endswith("intercept_form"):
            return getattr(fit.intercept_form(), "se" if name.startswith("se") else "params")
        if name == "lr_rho_zero":
            return dc.lr_test(self.refit(fixed={"rho": 0}), fit).statistic
        if name in ("sigma", "rho"):
            return fit.params[name]
        if name == "prediction_table":
            return fit.prediction_table().table
        if name == "classification_percent":
            return 100 * pd.Series(vars(fit.prediction_table())).drop("table")
        if name == "rows_with_delta_deviance_above_4":
            return np.flatnonzero(fit.diagnostics().delta_deviance > 4) + 1
        if name in ("leverage", "deviance_residual", "delta_deviance"):
            return fit.diagnostics()[name]
        return None

    def result(self, name, check):
        if name in ("loglik", "loglik_exact"):
            return self.fit.loglik
        if self.fit is None:
            return self.crosstab(name)
        if "null" in self.options or "split" in self.options:
            return self.test(name, check)
        if (found := self.diagnostic(name)) is not None:
            return found
        name = "se" if name.startswith("se_") else name.removesuffix("_printed")
        stem = name.removesuffix("_se").removesuffix("_conf_int_95").removesuffix("_z")
        estimates = self.estimates(stem, check)
        if estimates is None:
            return self.fit.fit_measures()[name]
        if name.endswith("conf_int_95"):
            return estimates.conf_int().T
        if name.endswith("_z"):
            return estimates.params / estimates.se
        values = estimates.se if name == "se" or name.endswith("_se") else estimates.params
        if "ordered" in self.case["model"] and stem.startswith(("mem", "ape")):
            values = values.unstack("term")
        return values.loc[[0, 1, 10]] if name.endswith("outcomes_0_1_10") else values


def by_term(result, terms):
    labels = result.columns if isinstance(result, pd.DataFrame) else result.index
    names = {label.replace(" ", "").removeprefix("mean."): label for label in labels}
    terms = [term.replace("doctor.", "first.").replace("hospital.", "second.") for term in terms]
    return result[[names[term.replace(" ", "")] for term in terms]]


def assert_meets(run):
    for name, check in run.case["check"].items():
        if check.get("optional"):
            continue
        result = run.result(name, check)
        result = by_term(result, check["terms"]) if "terms" in check else result
        expected = np.array(check["value"], dtype=float)
        gap = np.abs(np.asarray(result, dtype=float).reshape(expected.shape) - expected)
        allowed = np.array(check["atol"]) + check["rtol"] * np.abs(expected)
        assert np.all(gap <= allowed), f"{name}: {np.asarray(result)} against {expected}"


@needs_reference
@pytest.mark.parametrize("case", RUNNABLE, ids=lambda case: case["id"])
def test_reference_case(case):
    assert_meets(Case(case))


@needs_reference
def test_linear_model_against_least_squares():
    # The case's note: maximum likelihood errors are smaller by sqrt((n - k) / n).
    (case,) = (case for case in CASES if case["id"] == "wage_ols")
    checks, fit = case["check"], dc.fit("linear", case["formula"], read(case["data"]))
    terms, n = checks["coef"]["terms"], case["nobs"]
    assert fit.loglik == pytest.approx(checks["loglik"]["value"], abs=1e-4)
    np.testing.assert_allclose(by_term(fit.params, terms), checks["coef"]["value"], rtol=1e-6)
    errors = by_term(fit.se, terms) * np.sqrt(n / (n - len(terms)))
    np.testing.assert_allclose(errors, checks["se"]["value"], rtol=5e-5)
    clustered = by_term(fit.with_cov(dc.cluster("id")).se, terms)
    np.testing.assert_allclose(clustered, checks["se_cluster"]["value"], rtol=5e-5)
