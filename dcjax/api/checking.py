"""`check`: test a model's definition before trusting it."""

from __future__ import annotations

__lazy_modules__ = ["scipy.special"]

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import chdtrc

from dcjax.api.result import callers_names
from dcjax.data.table import Table
from dcjax.definition import outcomes
from dcjax.definition.arguments import Column
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.wrapper import as_model
from dcjax.engine import run
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound
from dcjax.errors import ConvergenceError, DefinitionError, SpecificationError, listing
from dcjax.estimation import failures
from dcjax.estimation.equations import Formulas
from dcjax.estimation.from_formulas import FormulaRecipe
from dcjax.estimation.inputs import Options
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver, estimate
from dcjax.inference.batches import plain_batch
from dcjax.inference.scenario import Scenario
from dcjax.inference.simulation import draw

_LEVELS = 4
_GRID = 4096


@dataclass(frozen=True)
class CheckReport:
    """What `dc.check` found. A definition that fails raises instead."""

    model: str
    findings: dict[str, str]
    passed: bool = True

    def __repr__(self) -> str:
        lines = [f"  {name}: {finding}" for name, finding in self.findings.items()]
        return "\n".join([f"`{self.model}` passed its checks.", *lines])


def check(
    model: str | Likelihood,
    formula: str | Mapping[str, str] | None = None,
    data: Any = None,
    *,
    params: Mapping[str, Any] | None = None,
    rows: int = 4_000,
    seed: int = 0,
) -> CheckReport:
    """Test that probabilities sum to one, derivatives are finite and parameters are recovered.

    Raises `dc.DefinitionError`, or `dc.NotFiniteError`, at the first check that fails.

    Args:
        formula: With `data`, the regressors to use. By default `rows` rows are made up.
        params: The true parameters. By default they are drawn around the starting values.
    """
    model, random = as_model(model), np.random.default_rng(seed)
    if not model.maximises:
        raise SpecificationError(f"`{model.name}` is not a likelihood, so it has none to check.")
    if (formula is None) != (data is None):
        raise SpecificationError("Give dc.check both a formula and data, or neither.")
    if formula is None:
        formula, data = _made_up(model, rows, random)
    written = Formulas(formula, None, None, callers_names())
    problem = FormulaRecipe(model, written, Options(start=params)).bind(Table(data))
    basis, truth = problem.basis(problem.held), problem.starts[0]
    if params is None:
        sizes = random.uniform(0.3, 0.8, basis.shape[1]) / np.sqrt(basis.shape[1])
        truth = truth + basis @ (sizes * random.choice([-1, 1], len(sizes)))

    _require_finite(problem, truth)
    simulated = _simulate(problem, truth, random)
    grid = _grid(problem, model, simulated)
    findings = {"probabilities": "not checked for this kind of outcome"}
    if problem.sets is not None and problem.groups and "probability" in problem.predictors:
        chances = plain_batch(Scenario.of(problem, problem.predictors["probability"])).by_row(truth)
        sets = problem.sample.codes(problem.sets.situation)[0]
        totals = np.bincount(sets, chances[0, 0])[sets][problem.groups.first]
        findings["probabilities"] = _require_total(problem, truth, totals)
    if grid is not None:
        masses = _masses(problem, truth, *grid).clip(max=1e100)
        findings["probabilities"] = _require_total(problem, truth, masses.sum(axis=0))
        if simulated is None:
            chosen = (masses.cumsum(axis=0) < random.random(masses.shape[1])).sum(axis=0)
            simulated = grid[0][np.minimum(chosen, len(masses) - 1)].T
    if simulated is not None:
        problem = problem.with_outcomes(simulated)
        _require_finite(problem, truth)
    findings["derivatives"] = "finite" + _tails(problem, truth)
    findings["recovery"] = (
        "not checked: declare a sampler" if simulated is None else _require_recovery(problem, truth)
    )
    return CheckReport(model.name, findings)


def _made_up(
    model: Likelihood, rows: int, random: np.random.Generator
) -> tuple[dict[str, str], pd.DataFrame]:
    if (
        model.group is not None
        or model.wrapper
        or any(isinstance(kind, Column) for kind in model.kinds.values())
    ):
        raise SpecificationError(
            f"`{model.name}` reads columns, so give dc.check a formula and data."
        )
    data, formulas = {}, {}
    for at, kind in enumerate(model.outcomes):
        levels = 2 if kind is outcomes.binary else _LEVELS
        continuous = kind in (outcomes.continuous, outcomes.fraction)
        data[f"y{at}"] = (
            random.uniform(0.1, 0.9, rows)
            if continuous
            else np.arange(rows) % levels + (kind is outcomes.count)
        )
    # Under selection each equation has an outcome of its own.
    lefts = list(data) if model.selected else [" + ".join(data)]
    for at, name in enumerate(model.indices):
        data[f"x{at}"], data[f"d{at}"] = random.normal(size=rows), random.integers(2, size=rows)
        formulas[name] = f"{''.join(lefts[at : at + 1])} ~ x{at} + d{at}"
    return formulas, pd.DataFrame(data)


def _simulate(
    problem: Problem, truth: np.ndarray, random: np.random.Generator
) -> np.ndarray | None:
    sampler = problem.formulas().sampler()
    if sampler is None:
        return None
    return draw(Scenario.of(problem, sampler), truth, problem.formulas().model, random)


def _grid(
    problem: Problem, model: Likelihood, simulated: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Outcomes that cover the support, and the width that each stands for."""
    if model.group is not None or model.wrapper:
        return None
    if problem.form is not None and problem.form.support is not None:
        support = np.array(problem.form.support)
        return support, np.ones(len(support))
    if model.outcomes == (outcomes.count,):
        return np.arange(float(_GRID))[:, None], np.ones(_GRID)
    y = problem.outcomes[0].values if simulated is None else simulated[0]
    # Censoring puts mass on single points, which no integral of a density can see.
    flagged = any(isinstance(kind, Column) for kind in model.kinds.values())
    if model.outcomes != (outcomes.continuous,) or (
        flagged if simulated is None else len(np.unique(y)) < len(y)
    ):
        return None
    # Cells that widen away from 0, or from the data, with an edge exactly where a support may end.
    centre = 0.0 if abs(y.mean()) < 20 * y.std() else y.mean()
    edges = centre + y.std() / 100 * np.sinh(np.linspace(-14, 14, _GRID + 1))
    return (edges[1:, None] + edges[:-1, None]) / 2, np.diff(edges)


def _on_grid(density: Any, grid: Any, working: Any, block: Any) -> Any:
    return jnp.exp(each_unit(functools.partial(density, grid), working, block))


def _masses(
    problem: Problem, truth: np.ndarray, grid: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    assert problem.form is not None and problem.row_blocks is not None
    (values,) = run.gathered(
        Bound(_on_grid, problem.form.density()), (grid, truth), problem.row_blocks
    )
    # A likelihood need not be defined outside the support.
    return np.where(np.isnan(values), 0, values) * widths[:, None]


def _require_total(problem: Problem, truth: np.ndarray, totals: np.ndarray) -> str:
    worst = int(np.abs(totals - 1).argmax())
    exact = problem.discrete
    if abs(totals[worst] - 1) > (1e-8 if exact else 5e-3):
        hint = (
            ""
            if exact
            else (
                " If the outcome is censored or its range is limited, declare a sampler, or return "
                "-inf outside the range."
            )
        )
        raise DefinitionError(
            f"The probabilities of `{problem.title}` do not sum to one: they come to "
            f"{totals[worst]:.6g} on {problem.describe(np.arange(len(totals)) == worst)}, at "
            f"{failures.values_at(problem, truth)}. Look for a wrong sign or a missing "
            f"normalising term.{hint}"
        )
    return f"sum to one, within {abs(totals[worst] - 1):.0e}"


def _is_finite(problem: Problem, working: np.ndarray) -> bool:
    return problem.objective.derivatives(working, problem.basis(problem.held)).finite


def _require_finite(problem: Problem, truth: np.ndarray) -> None:
    if not _is_finite(problem, truth):
        raise failures.not_finite(problem, truth, "at the values checked")


def _tails(problem: Problem, truth: np.ndarray) -> str:
    far = truth.copy()
    for span, _ in problem.roots[:1]:
        far[span] += 30 * (truth - problem.starts[0])[span]
    if _is_finite(problem, far):
        return ""
    return ", but not far in the tails, where an outlier may lie: stay in log space with dc.special"


def _require_recovery(problem: Problem, truth: np.ndarray) -> str:
    failed = f"`{problem.title}` does not recover its parameters from data simulated from it."
    try:
        optimum = estimate(
            problem.starting_at(truth) if problem.search else problem, Solver(progress=False)
        )
    except ConvergenceError as error:
        raise DefinitionError(f"{failed} {error}") from None
    if optimum.weak is not None or optimum.root is None:
        raise DefinitionError(f"{failed} {optimum.notes[-1].text}")
    # The likelihood ratio does not depend on how the parameters are scaled or labelled.
    statistic = 2 * (optimum.loglik - problem.objective.value(truth))
    p_value = chdtrc(optimum.root.shape[1], max(statistic, 0))
    if p_value < 1e-5:
        errors = np.linalg.norm(optimum.root, axis=1)
        gaps = np.abs(optimum.working - truth) / np.where(errors > 0, errors, np.inf)
        true, found = problem.natural(truth), problem.natural(optimum.working)
        worst = [
            f"`{problem.layout.names[at]}` is {found[at]:.4g} and not {true[at]:.4g}"
            for at in np.argsort(-gaps)[:3]
            if gaps[at] >= min(3, gaps.max())
        ]
        raise DefinitionError(
            f"{failed} {listing(worst)}, so the sampler and the likelihood disagree."
        )
    return f"true values not rejected on {problem.sample.size:,} simulated rows (p = {p_value:.2f})"
