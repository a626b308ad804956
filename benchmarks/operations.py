"""Seconds for every operation on every model and wrapper: `python benchmarks/operations.py [name]`.

"First" is on 500 rows, with compiling. The other columns are later calls on new samples. A size
that would take over `--most` seconds is shown as -, and an operation that is refused is left out.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dcjax as dc

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from catalogue_samples import FORMULAS, SETTINGS, lookup, make_data

SIZES = (501, 504, 50_001, 1_000_002)  # whole choice sets of three
SETS = dc.model("conditional_logit", **lookup(SETTINGS, "conditional_logit"))
WRAPPED = {
    "random_effects": (dc.random_effects("probit", "person"), "mixed ~ x + z"),
    "random_parameters": (dc.random_parameters("probit", "x", "person"), "mixed ~ x + z"),
    "mixed_logit": (dc.random_parameters(SETS, ["x", "z"], "person"), "picked ~ x + z"),
    "latent_class": (dc.latent_class("probit", 2, "person"), "mixed ~ x + z"),
    "fixed_effects": (dc.fixed_effects("probit", "person"), "mixed ~ x + z"),
}
MODELS = {
    name: (dc.model(name, **lookup(SETTINGS, name)), lookup(FORMULAS, name))
    for name in dc.list_models()
} | WRAPPED


def sample(rows, seed):
    data = make_data(rows, seed)
    person = data.id // 4
    effect = data.z.to_numpy()[12 * person[::-1]]  # another person's, so unrelated to these rows
    return data.assign(person=person, mixed=data.y + effect * (1 + data.x / 2) > 0)


def operations(model, formula, data, folder):
    fits = []
    return {
        "fit": lambda: fits.append(dc.fit(model, formula, data)),
        "predict": lambda: fits[0].predict(data),
        "effects": lambda: fits[0].partial_effects().se,
        "robust": lambda: fits[0].with_cov("robust").se,
        "cluster": lambda: fits[0].with_cov(dc.cluster("person")).se,
        "tests": lambda: fits[0].overall_test(),
        "table": lambda: (str(fits[0]), dc.table(fits).latex()),
        "save": lambda: fits[0].save(Path(folder) / "fit.dcjax"),
    }


def measure(name, samples, most, folder):
    seconds = {}
    for data in samples:
        for operation, call in operations(*MODELS[name], data, folder).items():
            earlier = seconds.setdefault(operation, [])
            if len(data) == SIZES[-1] and 20 * sum(earlier[2:]) > most:
                if operation == "fit":
                    break
                continue
            started = time.perf_counter()
            try:
                call()
            except dc.DcjaxError as error:
                if operation == "fit":
                    print(f"{name} on {len(data):,} rows: {error}", file=sys.stderr)
                    return
            else:
                earlier.append(time.perf_counter() - started)
    for operation, each in seconds.items():
        cells = [f"{value:.3g}" for value in each] + ["-"] * (len(SIZES) - len(each))
        if each:
            print(f"| {name} | {operation} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--most", type=float, default=20.0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", dc.DcjaxWarning)
    samples = [sample(rows, seed) for seed, rows in enumerate(SIZES)]
    print(
        "| Model | Operation | First | 500 rows | 50,000 | 1,000,000 |\n|---|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            measure(name, samples, options.most, folder)
