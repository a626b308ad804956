"""Every registered model goes through every step, or refuses it with the statistical reason."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from catalogue_samples import DATA, FORMULAS, SETTINGS, lookup

import dcjax as dc

pytestmark = pytest.mark.slow

CONDITIONAL = ["conditional_fe", "fe_"]
NO_DISTRIBUTION = [
    *CONDITIONAL,
    "2sls",
    "binomial_logit_wls",
    "heckman_two",
    "klein",
    "linear_p",
    "maximum",
    "ols",
]


def refused(name, models, reason):
    if name.startswith(tuple(models)):
        return pytest.raises(dc.SpecificationError, match=reason)
    return contextlib.nullcontext()


@pytest.mark.parametrize("name", dc.list_models())
def test_every_step_works_or_is_refused(name, tmp_path):
    model = dc.model(name, **lookup(SETTINGS, name))
    fit = dc.fit(model, lookup(FORMULAS, name), DATA)
    assert np.isfinite(fit.params).all() and name in str(fit)

    with refused(name, ["maximum"], "no standard errors"):
        clustered = fit.with_cov(dc.cluster("id"))
        # The models are right and the rows independent, so all estimates of the errors are near.
        ratio = (clustered.se / fit.se).dropna()
        assert len(ratio) >= len(fit.params) - 1 and ratio.between(0.55, 1.8).all(), ratio
    with refused(name, ["maximum", *CONDITIONAL], "predict"):
        effects = fit.partial_effects("x")
        assert np.isfinite(effects.params).all() and effects.params.abs().max() > 0.01
        assert (effects.se > 0).any() != (name == "klein_spady")
    with refused(name, [*NO_DISTRIBUTION, "interval"], "distribution|sampler"):
        # Fitted again on its own simulation, the model must recover the first estimates.
        drawn = pd.DataFrame(fit.simulate(seed=1))
        again = dc.fit(model, lookup(FORMULAS, name), DATA.assign(**drawn))
        assert ((again.params - fit.params).abs() < 4.5 * again.se).all()

    fit.save(tmp_path / "fit.dcjax")
    loaded = dc.load(tmp_path / "fit.dcjax")
    assert str(loaded) == str(fit)
    with refused(name, ["maximum", "klein", *CONDITIONAL], "predict|data"):
        np.testing.assert_allclose(loaded.predict(DATA.head(6)), fit.predict(DATA.head(6)))


@pytest.mark.parametrize(
    "name",
    ["cloglog", "gompertz", "negbin1", "hurdle_poisson", "ordered_logit", "bivariate_probit"],
)
def test_probabilities_sum_to_one(name):
    assert dc.check(name, rows=600).findings["probabilities"].startswith("sum to one")
