"""The three mixtures around the registered models.

Compiling all of them takes ten minutes, so by default a few with unusual definitions stand for the
rest. With DCJAX_EVERY_WRAPPER set, each wrapper gets them all.
"""

import os

import numpy as np
import pytest
from catalogue_samples import DATA, FORMULAS, SETTINGS, lookup, make_data

import dcjax as dc

pytestmark = pytest.mark.slow

PERSON = np.arange(900) // 9
PANEL = DATA.assign(person=PERSON)
TWO_SLOPES = make_data(slopes=np.where(PERSON % 2, 0.1, 1.1)).assign(person=PERSON)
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
    return model.maximises and not (
        model.group is not None and (kind == "effects" or model.sets is None)
    )


CASES = [
    (kind, name)
    for kind, names in SAMPLE.items()
    for name in (dc.list_models() if os.environ.get("DCJAX_EVERY_WRAPPER") else names)
    if makes_sense(kind, name)
]


def by_class(fit, pooled):
    """The plain model's effects at each class's parameters, weighted by the shares."""
    params, total = fit.params, 0
    for name in ("class1.", "class2."):
        own = {term: params.get(name + term, params.get(term)) for term in pooled.params.index}
        total += params[name + "share"] * pooled.refit(fixed=own).partial_effects("x").params
    return total


# Most of what is allowed to vary does not, so it may be at its boundary.
@pytest.mark.filterwarnings("ignore::dcjax.DcjaxWarning")
@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_mixture_improves_on_its_model_and_goes_through_every_step(kind, name, tmp_path):
    formula, data = lookup(FORMULAS, name), TWO_SLOPES if kind == "classes" else PANEL
    pooled = dc.fit(plain(name), formula, data)
    slope = next(term for term in pooled.params.index if term.rpartition(".")[2] in ("x", "z"))
    model = {
        "effects": lambda: dc.random_effects(plain(name), "person"),
        "parameters": lambda: dc.random_parameters(plain(name), [slope], "person", nodes=8),
        "classes": lambda: dc.latent_class(plain(name), 2, "person", varying=slope, starts=2),
    }[kind]()
    fit = dc.fit(model, formula, data)
    assert fit.loglik > pooled.loglik - 1e-6  # which is nested in it
    assert len(fit.posterior()) == data.person.nunique()
    ours = fit.partial_effects("x")
    if kind != "classes":
        theirs = pooled.partial_effects("x")
        assert ((ours.params - theirs.params).abs() <= 2 * theirs.se + 1e-12).all()
    elif fit.params.notna().all():
        np.testing.assert_allclose(ours.params, by_class(fit, pooled), rtol=1e-8, atol=1e-12)
    else:
        assert ours.params.isna().any() and "fewer classes" in " ".join(fit.notes)

    fit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.predict(data.head(6)), fit.predict(data.head(6)))


@pytest.mark.parametrize(
    ("name", "message"), [("ols", "likelihood"), ("conditional_logit", "cancels")]
)
def test_an_effect_that_makes_no_sense_is_refused(name, message):
    with pytest.raises(dc.SpecificationError, match=message):
        dc.fit(dc.random_effects(plain(name), "person"), lookup(FORMULAS, name), PANEL)
