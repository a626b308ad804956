"""Checkpoints and minibatches."""

import optax
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same
from mixture_samples import PANEL

import dcjax as dc
from dcjax.engine import run

FORMULA = "b ~ x + z"


class Killed(BaseException):
    pass


@pytest.fixture
def passes(monkeypatch):
    """Counts passes over the data, and raises at pass number `fatal`."""
    state = {"count": 0, "fatal": None}

    def counting(function):
        def counted(*arguments):
            state["count"] += 1
            if state["count"] == state["fatal"]:
                raise Killed
            return function(*arguments)

        return counted

    for name in ("total", "sweep", "call"):
        monkeypatch.setattr(run, name, counting(getattr(run, name)))
    return state


@pytest.mark.parametrize(
    ("model", "method"),
    [
        ("probit", None),
        ("probit", "lbfgs"),
        ("probit", dc.minibatch(optax.adam(0.05), epochs=4)),
        (dc.random_effects("logit", "id"), None),
    ],
    ids=["newton", "lbfgs", "minibatch", "mixture"],
)
def test_a_killed_fit_resumes_to_the_same_answer(model, method, passes, tmp_path):
    def fit(name, fatal=None):
        passes.update(count=0, fatal=fatal)
        return dc.fit(model, FORMULA, PANEL, method=method, checkpoint=tmp_path / name)

    whole, needed = fit("whole"), passes["count"]
    with pytest.raises(Killed):
        fit("cut", fatal=needed * 3 // 4)
    resumed = fit("cut")
    assert passes["count"] < needed
    assert resumed.params.equals(whole.params) and resumed.se.equals(whole.se)


def test_a_checkpoint_that_ends_in_half_an_entry_still_serves(tmp_path):
    path = tmp_path / "search"
    whole = dc.fit("probit", FORMULA, PANEL, checkpoint=path)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])
    assert dc.fit("probit", FORMULA, PANEL, checkpoint=path).params.equals(whole.params)


def test_another_fits_checkpoint_or_another_file_is_refused_and_kept(tmp_path):
    path = tmp_path / "search"
    dc.fit("probit", FORMULA, PANEL, checkpoint=path)
    content, edited = path.read_bytes(), PANEL.copy()
    edited.loc[5, "z"] += 0.01
    for model, data in ("logit", PANEL), ("probit", edited):
        with pytest.raises(dc.StorageError, match="other data, another model"):
            dc.fit(model, FORMULA, data, checkpoint=path)
    assert path.read_bytes() == content
    path.write_text("my thesis")
    with pytest.raises(dc.StorageError, match="not a checkpoint"):
        dc.fit("probit", FORMULA, PANEL, checkpoint=path)
    assert path.read_text() == "my thesis"


@pytest.mark.parametrize("streamed", [False, True])
def test_minibatches_then_lbfgs_reach_the_maximum_of_statsmodels(streamed, tmp_path):
    PANEL.to_parquet(tmp_path / "panel.parquet", index=False)
    data = dc.stream(tmp_path / "panel.parquet", rows=600) if streamed else PANEL
    fit = dc.fit("probit", FORMULA, data, method=dc.minibatch(optax.adam(0.05), epochs=8))
    peer = smf.probit(FORMULA, PANEL).fit(disp=False, tol=1e-13)
    assert_same(fit, peer)
    log = fit.iterations.groupby("method", sort=False).loglik
    assert list(log.groups) == ["minibatch", "L-BFGS", "Newton"]
    assert log.first()["L-BFGS"] > peer.llf - 2 > peer.llnull + 100


def test_minibatches_refuse_what_they_cannot_do():
    with pytest.raises(dc.SpecificationError, match="must come from optax"):
        dc.minibatch("adam")
    with pytest.raises(dc.SpecificationError, match="plain sum"):
        dc.fit(dc.fixed_effects("poisson", "id"), "count ~ x", PANEL, method=optax.adam(0.1))
    with pytest.raises(dc.SpecificationError, match="Lower the optimiser's learning rate"):
        dc.fit("poisson", "count ~ x", PANEL, method=optax.sgd(1e4))
