"""Inputs on which other software misleads, with the answers in the reference folder."""

import re
import tomllib
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE, needs_reference

import dcjax as dc

FOLDER = REFERENCE / "hard-cases" if REFERENCE else None
CASES = tomllib.loads((FOLDER / "cases.toml").read_text())["case"] if FOLDER else []
SETTINGS = {
    "base": "base",
    "lower": "lower",
    "choice_set": "situation",
    "alternative": "alternative",
    "available": "available",
    "panel": "group",
}
# What a message must contain to count as giving, or falsely giving, each diagnosis.
PHRASES = {
    "complete-separation": r"\(complete separation\)",
    "quasi-separation": "Quasi-complete separation",
    "collinear": "collinear",
    "rows-dropped": "dropped for missing",
    "groups-dropped": "left out, because the outcome never changes",
    "boundary": "boundary",
    "unordered-outcome": "order of the labels",
    "unseen-level": "no such level",
    "not-identified": "not identified",
    "no-within-variation": "not identified|does not vary",
    "invalid-choice-set": "exactly one row",
}


def model_for(case):
    name, options = case["model"], case["options"]
    if name.startswith("re_"):
        return dc.random_effects(name.removeprefix("re_"), options["panel"])
    if name.startswith("latent_class_"):
        return dc.latent_class(name.removeprefix("latent_class_"), options["classes"])
    if name == "mixed_logit":
        sets = {"situation": options["choice_set"], "alternative": options["alternative"]}
        plain = dc.model("conditional_logit", **sets)
        return dc.random_parameters(plain, options["random"], options["panel"])
    if name == "nls":
        return dc.nls
    settings = {SETTINGS[key]: options[key] for key in options if key in SETTINGS}
    return dc.model("conditional_fe_logit" if name == "fe_logit" else name, **settings)


def fit_case(case, model):
    load, options = case.get("load", {}), case["options"]
    data = pd.read_csv(FOLDER / case["file"], index_col=load.get("index")).astype(
        load.get("dtypes", {})
    )
    formula = case["formula"]
    if "choice_set" in options:
        formula = formula.replace("~", "~ 0 +")  # these cases have no constants
    if "selection" in options:
        formula = {"outcome": formula, "selection": options["selection"]}

    if model is dc.nls:
        return dc.nls(formula, data, start=options["start"]), None
    settings = {key: options[key] for key in ("cov", "weights", "weight_type") if key in options}
    if "cluster" in options:
        settings["cov"] = dc.cluster(options["cluster"])
    fit = dc.fit(model, formula, data, **settings)
    return fit, fit.predict(pd.read_csv(FOLDER / case["new_data"])) if "new_data" in case else None


def compare(estimates, values, errors, tolerance, error_tolerance, factor=1.0):
    for name, value in values.items():
        ours = name if name in estimates.params else name.replace(":", ".")
        assert estimates.params[ours] == pytest.approx(value, abs=tolerance * errors.get(name, 1))
        if name in errors:
            assert estimates.se[ours] / factor == pytest.approx(errors[name], rel=error_tolerance)


@needs_reference
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hard_case(case):
    model = model_for(case)
    fit = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dc.DcjaxWarning)
        try:
            fit, predictions = fit_case(case, model)
            told = {
                "warning": " ".join(str(w.message) for w in caught),
                "note": " ".join(fit.notes),
            }
        except dc.DcjaxError as error:
            told = {"error": str(error)}

    diagnosis = case.get("diagnosis", {})
    levels = diagnosis.get("level", "").split("-or-")
    assert all(level in levels for level in ("error", "warning") if told.get(level)), told
    message = " ".join(told.get(level, "") for level in levels)
    if diagnosis:
        assert re.search(PHRASES[diagnosis["code"]], message), told
        for word in diagnosis["must_name"]:
            assert re.search(rf"\b{word}\b", message), told
        if "rows_affected" in diagnosis:
            assert f"{diagnosis['rows_affected']} rows" in message
        if "groups_affected" in diagnosis:
            assert f"{diagnosis['groups_affected']} groups of `id`" in message
    for code in case.get("must_not_report", []):
        assert not re.search(PHRASES[code], " ".join(told.values()))
    if fit is None:
        return

    expected, tolerance = case.get("expected", {}), case.get("tolerance", {})
    factor = np.sqrt(fit.clusters[0] / (fit.clusters[0] - 1)) if fit.clusters else 1.0
    if "coef" in expected:
        compare(fit, expected["coef"], expected["se"], tolerance["coef"], tolerance["se"], factor)
    if "effects" in expected:
        effects = expected["effects"], expected["effects_se"]
        compare(fit.partial_effects(), *effects, tolerance["effects"], tolerance["effects_se"])
    if "loglik" in expected:
        assert fit.loglik == pytest.approx(expected["loglik"], abs=tolerance["loglik"])
    if "predictions" in expected:
        np.testing.assert_allclose(
            predictions, expected["predictions"], rtol=0, atol=tolerance["predictions"]
        )
    if "loglik_at_least" in expected:
        assert fit.loglik >= expected["loglik_at_least"]
    assert fit.nobs == expected.get("nobs", fit.nobs)
    if "groups_used" in expected:
        assert fit.fit_measures()["groups_used"] == expected["groups_used"]
    if "choice_sets" in expected:
        assert fit.fit_measures()["nobs"] == expected["choice_sets"]
    assert fit.clusters == ((expected["clusters"],) if "clusters" in expected else ())
    if diagnosis.get("code") in ("quasi-separation", "not-identified"):
        # Whatever has no expected value diverges, and must show nothing finite.
        finite = {name.replace(":", ".") for name in expected.get("coef", {})}
        diverging = fit.tidy().set_index("term").drop(finite)
        diverging = diverging.loc[diagnosis["must_name"]] if model is dc.nls else diverging
        assert len(diverging) and not np.isfinite(diverging).any(axis=None)
