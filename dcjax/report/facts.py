"""What a summary says above its table."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from dcjax.errors import SpecificationError, counted, listing
from dcjax.estimation.problem import Problem
from dcjax.inference import measures, posterior
from dcjax.inference.effects import Effect
from dcjax.inference.estimated import Estimated
from dcjax.inference.points import Where, label_of
from dcjax.inference.quantities import Quantities
from dcjax.inference.scenario import Scenario

Facts = list[tuple[str, str]]


def title(problem: Problem) -> str:
    name = problem.title.replace("<lambda>", "likelihood")
    outcomes = listing([outcome.name for outcome in problem.outcomes])
    return f"{name}: {outcomes}" if outcomes else name


def _of_sample(estimated: Estimated) -> Facts:
    problem = estimated.problem
    census, weights = problem.census, problem.weights
    sets = problem.form and problem.form.model.sets
    left = "unavailable or dropped" if sets and sets.available else "dropped"
    facts = [("Rows", f"{census.used:,} used, {census.rows - census.used:,} {left}")]
    if problem.groups is not None:
        span = " to ".join(map(str, sorted(set(census.sizes))))
        facts.append(
            (
                f"{problem.unit.capitalize()}s",
                f"{census.units:,} by {problem.groups.name}, of {span} rows",
            )
        )
    if weights is not None:
        source = "population shares" if weights.column is None else weights.column
        total = f", standing for {problem.nobs:,} rows" if weights.kind == "frequency" else ""
        facts.append(("Weights", f"{weights.kind}, from {source}{total}"))
    return facts


def _of_slopes(estimated: Estimated) -> Facts:
    facts = []
    with contextlib.suppress(SpecificationError):
        test = measures.overall_test(estimated)
        name = "Wald" if test.name.startswith("Wald") else "LR"
        facts.append((f"{name} {test.symbol}", f"{test.statistic:.2f}, p = {test.p_value:.4f}"))
    if facts and measures.has_pseudo_r2(estimated) and (null := measures.null_model(estimated)):
        facts.append(("Pseudo R2", f"{1 - estimated.optimum.loglik / null.loglik:.4f}"))
    return facts


def of_fit(estimated: Estimated) -> Facts:
    problem, optimum = estimated.problem, estimated.optimum
    pseudo = problem.pseudo or problem.sampled
    found = [*estimated.remembered("sample", _of_sample)]
    if problem.maximises:
        name = "Log pseudo-likelihood" if pseudo else "Log-likelihood"
        found.append((name, f"{optimum.loglik:.10g}"))
    shown = {
        "r2": "R2",
        "sigma": "Root mean square error",
        "rss": "Residual sum of squares",
        "score": "Share predicted",
    }
    found += optimum.facts
    found += [(shown[k], f"{v:.6g}") for k, v in optimum.measures.items() if k in shown]
    found += [
        (name, f"{statistic:.2f}, p = {p:.4f}")
        for name, statistic, _, p, _ in optimum.tests.values()
    ]
    with contextlib.suppress(SpecificationError):
        test = posterior.pooled_test(estimated)
        found.append(("LR against pooled", f"{test.statistic:.2f}, p = {test.p_value:.4f}"))
    found += [*_of_slopes(estimated), ("Covariance", _covariance(estimated))]
    if not optimum.iterations:
        return found
    steps = Counter(iteration.method for iteration in optimum.iterations)
    taken = listing([counted(count, f"{method} iteration") for method, count in steps.items()])
    return [*found, ("Converged", f"g'H^-1 g = {optimum.decrement:.1e} after {taken}")]


def _covariance(estimated: Estimated) -> str:
    chosen = estimated.covariance
    return "none (see the note)" if chosen.root is None else chosen.description


def remarks(estimated: Estimated) -> dict[str, str]:
    """For each parameter that has no standard error, the reason."""
    problem, optimum = estimated.problem, estimated.optimum
    reasons = dict.fromkeys(optimum.reported, "diverges" if optimum.diverges else "unidentified")
    reasons.update(dict.fromkeys(np.flatnonzero(optimum.on_edge), "boundary"))
    reasons.update(dict.fromkeys(np.flatnonzero(problem.fixed), "fixed"))
    return {problem.layout.names[at]: reason for at, reason in reasons.items()}


def of_errors(estimated: Estimated, found: Quantities, method: str | None) -> Facts:
    route = "delta method, " if estimated.covariance.draws is None else ""
    regressors = "; regressors random" if found.unconditional else ""
    return [("Errors", route + _covariance(estimated) + regressors), *of_intervals(found, method)]


def of_intervals(found: Quantities, method: str | None) -> Facts:
    method = method or ("normal" if found.draws is None else "percentile")
    return [] if method == "normal" else [("Intervals", method)]


def of_column(
    estimated: Estimated, title: str | None, wanted: Sequence[str], digits: int
) -> dict[str, str]:
    """The foot of a column in a table. `title` is that of estimates other than the fit's own."""
    problem = estimated.problem
    lines = {"Model": problem.title, "Observations": f"{problem.nobs:,}"}
    for name, text in [*estimated.optimum.facts, *estimated.remembered("sample", _of_sample)]:
        if name in ("Choice sets", "Groups"):
            lines[name] = text.partition(" by ")[0]
    if title is not None:
        lines["Estimates"] = title
    elif problem.maximises:
        lines["Log-likelihood"] = f"{estimated.optimum.loglik:.2f}"
    found = measures.fit_measures(estimated) if wanted and title is None else {}
    lines.update({name: f"{found[name]:.{digits}f}" for name in wanted if name in found})
    return {**lines, "Covariance": _covariance(estimated).partition(" (")[0]}


def of_effects(observed: Scenario, where: Where, effects: Sequence[Effect]) -> Facts:
    weighted = "" if observed.weights is None else ", weighted"
    rows = observed.sample.size if observed.shared is None else observed.shared.split.census.used
    facts = [("Rows", f"{rows:,}{weighted}")]
    if isinstance(where.at, Mapping):
        single = [
            f"{name} = {label_of(value)}" for name, value in where.at.items() if not np.ndim(value)
        ]
        facts += [("At", listing(single))] if single else []
    if where.without is not None:
        facts.append(("Without", listing(np.atleast_1d(where.without))))
    if observed.held:
        facts.append(("Held", listing(sorted(observed.held))))
    if differences := [effect.name for effect in effects if effect.difference]:
        facts.append(("Discrete change", listing(differences, 6)))
    return facts
