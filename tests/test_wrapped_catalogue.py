"""The three mixtures around the registered models.

Compiling all of them takes ten minutes, so by default a few with unusual definitions stand for the
rest. With DCJAX_EVERY_WRAPPER set, each wrapper gets them all.
"""

import os
import warnings

import numpy as np
import pytest
from catalogue_samples import DATA, FORMULAS, SETTINGS, lookup

import dcjax as dc

pytestmark = pytest.mark.slow

PANEL = DATA.assign(person=DATA.id // 3)
SAMPLE = {
    "effects": ["ordered_probit", "heckman"],
    "parameters": ["multinomial_logit"],
    "classes": ["zero_inflated_poisson"],
}


def plain(name):
    return dc.model(name, **lookup(SETTINGS, name))


def makes_sense(kind, name):
    """An effect that all of a set or group share cancels from a conditional likelihood."""
    model = plain(name)
    return isinstance(model, dc.Likelihood) and not (
        model.group is not None and (kind == "effects" or model.sets is None)
    )


CASES = [
    (kind, name)
    for kind, names in SAMPLE.items()
    for name in (dc.list_models() if os.environ.get("DCJAX_EVERY_WRAPPER") else names)
    if makes_sense(kind, name)
]


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_mixture_improves_on_its_model_and_goes_through_every_step(kind, name, tmp_path):
    formula = lookup(FORMULAS, name)
    pooled = dc.fit(plain(name), formula, PANEL)
    slope = next(term for term in pooled.params.index if term.rpartition(".")[2] in ("x", "z"))
    model = {
        "effects": lambda: dc.random_effects(plain(name), "person"),
        "parameters": lambda: dc.random_parameters(plain(name), [slope], "person", nodes=8),
        "classes": lambda: dc.latent_class(plain(name), 2, "person", varying=slope, starts=2),
    }[kind]()
    with warnings.catch_warnings():  # the data have no heterogeneity, so it may be at its boundary
        warnings.simplefilter("ignore", dc.DcjaxWarning)
        fit = dc.fit(model, formula, PANEL)
    assert fit.loglik > pooled.loglik - 1e-6  # which is nested in it
    assert len(fit.posterior()) == PANEL.person.nunique()
    ours, theirs = fit.partial_effects("x"), pooled.partial_effects("x")
    near = (ours.params - theirs.params).abs() <= 2 * theirs.se + 1e-12
    assert near.all() or (ours.params.isna().all() and "not identified" in " ".join(fit.notes))

    fit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.predict(PANEL.head(6)), fit.predict(PANEL.head(6)))


@pytest.mark.parametrize(
    ("name", "message"), [("ols", "likelihood"), ("conditional_logit", "cancels")]
)
def test_an_effect_that_makes_no_sense_is_refused(name, message):
    with pytest.raises(dc.SpecificationError, match=message):
        dc.fit(dc.random_effects(plain(name), "person"), lookup(FORMULAS, name), PANEL)
