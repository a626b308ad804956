"""Check that a GPU gives the CPU's results, and time it: `python benchmarks/gpu.py`.

It needs the `cuda` extra and about 20 GB of memory. `--device cpu --scale 0.01` tries the script
itself on a machine with no GPU.
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from choice import ATTRIBUTES
from fixed_effects import FORMULA, one_way
from mixtures import shoppers

import dcjax as dc

EQUAL = 1e-9
SETS = dc.model("conditional_logit", situation="set", alternative="alt")
CHOICE = "y ~ 0 + " + " + ".join(ATTRIBUTES)
MIXED = dc.random_parameters(SETS, ATTRIBUTES, "id", draws=1000, sequence="halton")


def own_likelihood(params, row):
    z = (row["x1"] - params["a"] - params["b"] * row["x2"]) / params["sigma"]
    return dc.special.log_normal_pdf(z) - jnp.log(params["sigma"])


def fits(scale):
    """By title, functions from a device to a fit."""
    panel, choices = one_way(0, int(2**15 * scale)), shoppers(0, max(int(500 * scale), 50))
    start = {"a": 0.0, "b": 0.0, "sigma": dc.Positive(1.0)}

    def fit(model, formula=FORMULA, data=panel, **options):
        return lambda device: dc.fit(model, formula, data, device=device, **options)

    return {
        "Probit with clusters": fit("probit", cov=dc.cluster("id")),
        "A user's likelihood": lambda device: dc.mle(own_likelihood, start, panel, device=device),
        "Conditional logit": fit(SETS, CHOICE, choices),
        "Mixed logit": fit(MIXED, CHOICE, choices),
        "Random effects probit": fit(dc.random_effects("probit", "id")),
        "Fixed effects logit": fit(dc.fixed_effects("logit", "id")),
    }


def gap(fit, other):
    """The largest difference: of estimates in standard errors, and of the rest in proportion."""
    moved = ((fit.params - other.params) / other.se).abs().max()
    return max(moved, (fit.se / other.se - 1).abs().max(), abs(fit.loglik / other.loglik - 1))


def timed(work, repeats):
    """The first call's seconds, and the median of later ones."""
    seconds = []
    for run in range(repeats + 1):
        started = time.perf_counter()
        work(run)
        seconds.append(time.perf_counter() - started)
    return seconds[0], statistics.median(seconds[1:])


def newton_pass(device, rows, columns=50):
    """Value, gradient and Hessian on data that are already on the device."""
    random = np.random.default_rng(0)
    x = random.standard_normal((columns - 1, rows))
    y = np.linspace(-0.3, 0.3, len(x)) @ x + random.logistic(size=rows) > 0
    data = pd.DataFrame({"y": y, **{f"x{at}": each for at, each in enumerate(x)}}, copy=False)
    estimated = dc.fit("logit", "y ~ .", data, device=device)._estimated
    objective, working = estimated.problem.objective, estimated.optimum.working
    return timed(lambda _: objective.derivatives(working, np.eye(columns)), 20)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of the samples' sizes")
    options = parser.parse_args()
    device, scale = jax.local_devices(backend=options.device)[0], options.scale
    print(f"JAX {jax.__version__} on {device.device_kind}\n")

    gaps = {}
    for title, fit in fits(scale).items():
        gaps[title] = gap(fit(device), fit("cpu"))
        print(f"{title}: differs from the CPU by {gaps[title]:.1g}", flush=True)

    rows, people = int(10**7 * scale), int(10_000 * scale)
    seconds = newton_pass(device, rows)
    print(f"\nA Newton pass of a {rows:,} x 50 logit: {1000 * seconds:.3g} ms (the target is 10)")
    samples = [shoppers(seed, people) for seed in range(3)]
    first, repeat = timed(lambda run: dc.fit(MIXED, CHOICE, samples[run], device=device).se, 2)
    print(f"The mixed logit of {people:,}: first {first:.3g} s, repeat {repeat:.3g} s (target 2)")
    if unequal := [title for title, size in gaps.items() if not size <= EQUAL]:
        raise SystemExit(f"Not equal to {EQUAL:g}: {', '.join(unequal)}")


if __name__ == "__main__":
    main()
