"""Precision, reuse of compiled code, threads and interruption."""

import gc
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import make_people

import dcjax as dc
from dcjax.engine import run

DATA = {"y": np.array([1.0, 2.0, 6.0])}
SHIFT = 0.0
TABLE = np.zeros(5_000)


def mean_plus(shift):
    """The maximum is at the mean of y, which is 3, plus the shift."""
    return dc.mle(lambda m, row: -((row["y"] + shift(row["y"]) - m) ** 2), 0.0, DATA).params.item()


@jax.jit
def jitted(y):
    return SHIFT + 0 * y


def body(total, _):
    return total + SHIFT, None


@pytest.mark.parametrize(
    "shift",
    [
        lambda y: SHIFT,
        lambda y: jnp.asarray(TABLE)[2_500],
        lambda y: jax.jit(lambda i: jnp.asarray(TABLE)[i])(2_500),
        jitted,
        lambda y: jax.lax.scan(body, 0 * y, length=1)[0],
    ],
    ids=["global", "array", "nested array", "jitted helper", "loop body"],
)
def test_an_edit_is_never_answered_by_stale_code(shift, monkeypatch):
    for value in (1.0, 2.0):
        monkeypatch.setattr(sys.modules[__name__], "SHIFT", value)
        TABLE[2_500] = value
        assert mean_plus(shift) == pytest.approx(3 + value)


def test_an_edited_derivative_rule_is_noticed():
    def fit(slope):
        @jax.custom_jvp
        def square(x):
            return x**2

        square.defjvps(lambda tangent, _, x: slope * x * tangent)
        return dc.mle(lambda m, row: -square(row["y"] - m), 3.0, DATA).se.item()

    assert [fit(2.0), fit(8.0)] == pytest.approx([6**-0.5, 24**-0.5])


def test_a_fit_keeps_the_function_that_it_was_made_with(people):
    scale = np.array(1.0)

    @dc.likelihood(outcome=dc.binary)
    def scaled(y, index):
        return dc.special.log_expit((2 * y - 1) * index * scale)

    fit = dc.fit(scaled, "y ~ x", people)
    scale[...] = 5
    # A logit's fitted probabilities average to the share of events.
    assert fit.predict().mean() == pytest.approx(people.y.mean())


def test_new_sample_sizes_reuse_compiled_code_and_hold_no_memory():
    dc.fit("probit", "y ~ x + age", make_people(100)).partial_effects()
    compilations = run._compile.cache_info().misses
    for rows in (60, 1_024, 1_025, 40_000):
        fit = dc.fit("probit", "y ~ x + age", make_people(rows))
        fit.partial_effects()
        sample = weakref.ref(fit._estimated.problem.sample)
        del fit
        gc.collect()
        assert sample() is None
    assert run._compile.cache_info().misses == compilations


def test_jax_settings_are_left_alone(people):
    before = dict(jax.config.values)
    fit = dc.fit("probit", "y ~ x", people)
    assert fit.partial_effects().params.dtype == fit.predict().dtype == np.float64
    assert jax.config.values == before
    assert jnp.ones(1).dtype == np.float32


def test_fits_in_threads_equal_fits_in_turn():
    def fit(seed):
        model = ["probit", "logit", "cloglog"][seed % 3]
        result = dc.fit(model, "y ~ x + plan", make_people(12_000, seed), cov=dc.cluster("firm"))
        return result.tidy()

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(fit, range(12)))
    assert all(table.equals(fit(seed)) for seed, table in enumerate(together))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_fit():
    script = """
import signal, numpy as np, jax.numpy as jnp, dcjax as dc
signal.signal(signal.SIGINT, signal.default_int_handler)
slow = lambda m, row: m - jnp.sin(m + row["y"] * np.arange(200)).mean() / 10  # rises for ever
dc.mle(slow, 0.0, {"y": np.linspace(0, 1, 150_000)}, verbose=True, max_iterations=10**6)
"""
    child = subprocess.Popen(
        [sys.executable, "-uc", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        assert child.stdout.readline().startswith(b"Iteration")
        time.sleep(0.2)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
    finally:
        child.kill()


def helper():
    return SHIFT


def shifted(m, row):
    return -((row["y"] + helper() - m) ** 2)


def test_an_unchanged_function_is_not_traced_again_but_an_edited_helper_is(monkeypatch):
    module = sys.modules[__name__]
    assert dc.mle(shifted, 0.0, DATA).params.item() == pytest.approx(3)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "make_jaxpr", None)
        assert dc.mle(shifted, 1.0, DATA).params.item() == pytest.approx(3)
    monkeypatch.setattr(module, "SHIFT", 1.0)
    assert dc.mle(shifted, 0.0, DATA).params.item() == pytest.approx(4)
    monkeypatch.setattr(module, "helper", lambda: 2 * SHIFT)
    assert dc.mle(shifted, 0.0, DATA).params.item() == pytest.approx(5)
