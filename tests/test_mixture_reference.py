"""The reference folder's cases with random effects, random parameters and latent classes."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from conftest import needs_reference
from test_reference import CASES, Case, assert_meets

import dcjax as dc

pytestmark = pytest.mark.slow

KINDS = ("random_effects_", "random_parameters_", "latent_class_", "mixed_logit")
RULES = {
    "20_nodes": {"nodes": 20, "adaptive": False},
    "50_halton": {"draws": 50, "sequence": "halton", "skip": 11},
    "100_halton": {"draws": 100, "sequence": "halton"},
}


@pytest.fixture(autouse=True)
def optimised():
    """Here the passes take longer than compiling them."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def from_means(formula):
    return formula and formula.replace("agebar", "group_mean(age)")


class MixtureCase(Case):
    def refit(self):
        name, options = self.case["model"], self.options
        rule = next((r for key, r in RULES.items() if self.case["id"].endswith(key)), {})
        if name == "mixed_logit":
            plain = dc.model("conditional_logit", situation="chid", alternative="alt")
        else:
            plain = name.rpartition("_")[2]
        if "classes" in options:
            prior = from_means(options.get("prior"))
            model = dc.latent_class(plain, options["classes"], "id", membership=prior)
        elif "random" in options:
            rule |= {
                "correlated": options["correlated"],
                "means": from_means(options.get("mean_shifters")),
            }
            model = dc.random_parameters(plain, options["random"], "id", **rule)
        else:
            model = dc.random_effects(plain, "id", **rule)
        with warnings.catch_warnings():
            if name.startswith("random_parameters"):  # some spreads are barely identified
                warnings.simplefilter("ignore", dc.BoundaryWarning)
            return dc.fit(model, self.formula, self.data)

    @property
    def order(self):
        """The references' order of the classes: by their index at the means."""
        params, names = self.fit.params, list(self.fit.posterior())
        means = self.data.assign(Intercept=1)[
            ["Intercept", *self.formula.split(" ~ ")[1].split(" + ")]
        ].mean()
        return sorted(names, key=lambda name: -(params[f"{name}." + means.index] @ means.values))

    def relabelled(self, fit):
        order = self.order

        def values(p):
            found = {
                name.replace(old, f"class{at + 1}"): p[name]
                for at, old in enumerate(order)
                for name in p
                if name.startswith(old)
            }
            if "prior" in self.options:
                sign = 1 if order[0] == "class1" else -1
                return found | {name: sign * p[name] for name in p if name.startswith("prior")}
            shares = [p[f"{name}.share"] for name in order]
            logs = [jax.numpy.log(share / shares[-1]) for share in shares]
            return found | {f"prior{at + 1}.Intercept": log for at, log in enumerate(logs[:-1])}

        return fit.delta(values)

    def result(self, name, check):
        fit = self.under(check)
        if name.startswith("rho"):
            return (fit.se if "_se" in name else fit.params)["rho"]
        if name == "posterior":
            return fit.posterior().loc[check["ids"], self.order]
        if name == "modal_class_counts":
            return fit.posterior().idxmax(axis=1).value_counts()[self.order]
        if name == "class_share_at_means":
            prior = fit.params.filter(like="prior") @ [1, *self.data[["age", "female"]].mean()]
            return pd.Series(1 / (1 + np.exp([-prior, prior])), ["class1", "class2"])[self.order]
        if name.startswith("class_share"):
            return getattr(fit.class_shares(), "se" if name.endswith("se") else "params")[
                self.order
            ]
        if name in ("coef", "se", "se_opg"):
            found = self.relabelled(fit) if "classes" in self.options else fit
            found = found.params if name == "coef" else found.se
            return found.rename(lambda term: term.replace("group_mean(age)", "agebar"))
        return fit.params[name] if name == "sigma_u" else super().result(name, check)


@needs_reference
@pytest.mark.parametrize(
    "case", [case for case in CASES if case["model"].startswith(KINDS)], ids=lambda case: case["id"]
)
def test_reference_case(case):
    assert_meets(MixtureCase(case))
