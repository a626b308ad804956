"""How biased are fixed effects in a short panel, and how much of that does the correction remove?

A Monte Carlo study of the logit and the probit, with 1,000 groups of T rows. Every figure is an
estimate over its true value. For smooth curves, pass `--replications 200`.
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats

import dcjax as dc

GROUPS, PERIODS = 1_000, [2, 3, 5, 8, 10, 20]
ERRORS = {"logit": stats.logistic, "probit": stats.norm}
# Left to itself, dc.fixed_effects refuses to choose where T is 2 or 3. The plot shows why.
METHODS = {"plain": None, "corrected": "analytical"}


def simulate(errors, periods, random):
    """A panel whose slope is 1, and its true average partial effect."""
    ids = np.arange(GROUPS).repeat(periods)
    effects = random.normal(0, errors.std() / 2, GROUPS)[ids]
    x = effects / 2 + random.normal(0, errors.std() / 2, len(ids))
    y = effects + x + errors.rvs(size=len(ids), random_state=random) > 0
    return pd.DataFrame({"id": ids, "x": x, "y": y}), errors.pdf(effects + x).mean()


def study(replications):
    random = np.random.default_rng(0)
    for link, errors in ERRORS.items():
        for periods in np.repeat(PERIODS, replications):
            data, true_effect = simulate(errors, periods, random)
            for method, correction in METHODS.items():
                fit = dc.fit(
                    dc.fixed_effects(link, "id", bias_correction=correction), "y ~ x", data
                )
                effect = fit.partial_effects().params["x"]
                yield link, "coefficient", periods, method, fit.params["x"]
                yield link, "average effect", periods, method, effect / true_effect


def plot(table):
    figure, axes = pyplot.subplots(2, 2, sharex=True, sharey="row", layout="constrained")
    for row, quantity in zip(axes, ["coefficient", "average effect"], strict=True):
        row[0].set_ylabel("Estimate over truth")
        for ax, link in zip(row, ERRORS, strict=True):
            ax.axhline(1, color="0.6", linewidth=0.8)
            for method in METHODS:
                means, errors = table.loc[link, quantity][method].to_numpy().T
                ax.errorbar(PERIODS, means, 2 * errors, marker="o", markersize=3, label=method)
            ax.set(title=f"{link.capitalize()}: {quantity}", xticks=PERIODS)
    axes[0, 0].legend(frameon=False)
    figure.supxlabel("Rows in a group, T")
    figure.savefig("incidental_parameters.png", dpi=150)
    pyplot.close(figure)


parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--replications", type=int, default=2)
replications = max(parser.parse_known_args()[0].replications, 2)

keys = ["link", "quantity", "T", "method"]
ratios = pd.DataFrame(study(replications), columns=[*keys, "ratio"]).groupby(keys).ratio
table = pd.DataFrame({"Mean": ratios.mean(), "Std. err.": ratios.sem()})
table = table.unstack("method").swaplevel(axis=1)[list(METHODS)]
print(table.round(3).to_string())

for link in ERRORS:
    plain, corrected = table.xs("Mean", axis=1, level=1).loc[link, "coefficient", 8] - 1
    print(f"At T = 8 the correction removes {1 - abs(corrected / plain):.0%} of the {link}'s bias.")
plot(table)
print("The plot is in incidental_parameters.png.")
