"""The fits that must come out the same everywhere, and the programs of the tests' subprocesses.

python tests/scale_cases.py devices FOLDER
python tests/scale_cases.py host FOLDER PROCESS PORT
"""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from mixture_samples import SETS, shoppers

import dcjax as dc


def people():
    """Clusters lie all over the rows, and only the last rows have plan `a`."""
    random = np.random.default_rng(0)
    x, error = random.normal(size=(2, 4_200))
    plan = np.r_[random.choice(["b", "c"], 4_100), ["a"] * 100]
    columns = {"x": x, "age": np.linspace(20, 70, len(x)), "plan": plan}
    columns |= {"id": np.arange(len(x)) // 6, "firm": random.integers(0, 40, len(x))}
    return pd.DataFrame(columns | {"y": 1 * (0.5 * x + 0.3 * (plan == "b") + error > 0)})


PROBIT = "y ~ x + scale(age) + plan"


def probit(data, **options):
    return dc.fit("probit", PROBIT, data, cov=dc.cluster("firm"), **options)


def mixed_logit(data, **options):
    tastes = {"price": "-lognormal", "quality": "normal"}
    model = dc.random_parameters(dc.model("conditional_logit", **SETS), tastes, "id", draws=64)
    return dc.fit(model, "chosen ~ 0 + price + quality", data, cov="robust", **options)


def _of_person(params, rows):
    """Normal, with a variance of its own for the person's mean."""
    residuals = rows["y"] - params["a"] - params["b"] * rows["x"]
    within = dc.special.log_normal_pdf(residuals - residuals.mean()).sum()
    return within + dc.special.log_normal_pdf(residuals.mean() / params["s"]) - jnp.log(params["s"])


def own_likelihood(data, **options):
    start = {"a": 0.0, "b": 0.0, "s": dc.Positive(1.0)}
    return dc.mle(_of_person, start, data, group="id", cov="robust", **options)


def fixed_effects(data):
    return dc.fit(dc.fixed_effects("logit", "id"), "y ~ x", data)


CASES = {probit: people, mixed_logit: functools.partial(shoppers, 100), own_likelihood: people}


def figures(case, data, **options):
    fit = case(data, **options)
    found = {"params": fit.params, "se": fit.se, "totals": pd.Series([fit.loglik, fit.nobs])}
    if case is probit:
        found["effects"] = fit.partial_effects(["x"]).tidy().set_index("term").std_error
    if case is mixed_logit:
        found["posterior"] = fit.posterior().stack()
    return found


@functools.cache
def in_memory(case):
    """On one device, which the rest of the tests check against other programs."""
    return figures(case, CASES[case]())


def assert_as_in_memory(case, found):
    for name, expected in in_memory(case).items():
        assert list(found[name].index) == list(expected.index)
        np.testing.assert_allclose(found[name], expected, rtol=1e-9, err_msg=name)


def launch(*arguments):
    # Nothing of the machine's own cluster, proxy or accelerator may be picked up.
    kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment = kept | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def _refusal(call):
    try:
        call()
    except dc.DcjaxError as error:
        return str(error)
    return "There was no error."


def _on_devices(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    found = {case.__name__: figures(case, data()) for case, data in CASES.items()}

    def holders(fit):
        arrays = fit._estimated.problem.objective.parts[0].blocks.chunks[0].arrays
        return {
            (s.device.id, s.data.shape[-1]) for a in arrays.values() for s in a.addressable_shards
        }

    third = own_likelihood(people(), device=jax.devices()[2])
    found |= {"third": third.params, "holders": [holders(probit(people())), holders(third)]}
    found["effects"] = fixed_effects(people()).se
    found["lanes"] = holders(mixed_logit(shoppers(100)))
    (folder / "found").write_bytes(pickle.dumps(found))


def _as_host(folder, process, port):
    process, address = int(process), f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=120,
    )

    def share(data):
        """Uneven, and the second process has the first groups."""
        return data[(data.id % 400 < 60) == bool(process)]

    found = {case.__name__: figures(case, share(data())) for case, data in CASES.items()}
    data = people()
    mine, path = share(data), folder / f"{process}.parquet"
    mine.to_parquet(path)
    # The first process reads files in batches, and the second has a frame.
    found["streamed"] = figures(probit, mine if process else dc.stream(path, rows=1_000))
    found["empty"] = figures(probit, data[:0] if process else data)
    found["alone"] = probit(data[process:], together=False).nobs
    for _ in range(2):
        found["resumed"] = figures(own_likelihood, mine, checkpoint=folder / f"search{process}")
    for name, call in {
        "split": lambda: own_likelihood(data[:1_203] if process else data[1_203:]),
        "same": lambda: probit(data),
        "bad": lambda: probit(mine.assign(x=mine.x.mask(mine.index == 7, np.inf))),
        "call": lambda: dc.fit("logit" if process else "probit", "y ~ x", mine),
        "rows": lambda: probit(mine).predict(),
    }.items():
        found[name] = _refusal(call)
    fit = probit(mine)
    if process:  # one process alone, which must not wait for the other
        found["summary"] = str(fit)
        fit.save(folder / "fit.dcjax")
    fit.margins()
    (folder / f"found{process}").write_bytes(pickle.dumps(found))
    if process:
        os._exit(9)
    (folder / "death").write_text(_refusal(fit.margins))
    os._exit(0)  # JAX's own shutdown would wait for the other process


if __name__ == "__main__":
    program, folder, *rest = sys.argv[1:]
    {"devices": _on_devices, "host": _as_host}[program](Path(folder), *rest)
