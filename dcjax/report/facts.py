"""What a summary says above its table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from dcjax.errors import counted, listing
from dcjax.estimation.problem import Problem
from dcjax.inference.effects import Effect, Where
from dcjax.inference.estimated import Estimated
from dcjax.inference.scenario import Scenario

Facts = list[tuple[str, str]]


def title(problem: Problem) -> str:
    name = problem.title.replace("<lambda>", "likelihood")
    outcomes = listing([outcome.name for outcome in problem.outcomes])
    return f"{name}: {outcomes}" if outcomes else name


def of_fit(estimated: Estimated) -> Facts:
    problem, optimum = estimated.problem, estimated.optimum
    sample, weights = problem.sample, problem.weights
    facts = [("Rows", f"{sample.size:,} used, {len(sample.table) - sample.size:,} dropped")]
    if problem.groups is not None:
        sizes = problem.groups.sizes
        facts.append(
            (
                "Groups",
                f"{len(sizes):,} by {problem.groups.name}, of {sizes.min()} to {sizes.max()} rows",
            )
        )
    if weights is not None:
        source = "population shares" if weights.column is None else weights.column
        total = f", standing for {problem.nobs:,} rows" if weights.kind == "frequency" else ""
        facts.append(("Weights", f"{weights.kind}, from {source}{total}"))
    pseudo = problem.pseudo or (weights is not None and weights.kind == "sampling")
    steps = Counter(iteration.method for iteration in optimum.iterations)
    taken = listing([counted(count, f"{method} iteration") for method, count in steps.items()])
    return [
        *facts,
        ("Log pseudo-likelihood" if pseudo else "Log-likelihood", f"{optimum.loglik:.10g}"),
        ("Covariance", _covariance(estimated)),
        ("Converged", f"g'H^-1 g = {optimum.decrement:.1e} after {taken}"),
    ]


def _covariance(estimated: Estimated) -> str:
    chosen = estimated.covariance
    return "none (see the note)" if chosen.root is None else chosen.description


def remarks(estimated: Estimated) -> dict[str, str]:
    """For each parameter that has no standard error, the reason."""
    problem, optimum = estimated.problem, estimated.optimum
    reasons = dict.fromkeys(optimum.reported, "separation" if optimum.diverges else "unidentified")
    if optimum.on_edge is not None:
        reasons.update(dict.fromkeys(np.flatnonzero(optimum.on_edge), "boundary"))
    reasons.update(dict.fromkeys(np.flatnonzero(problem.fixed), "fixed"))
    return {problem.layout.names[at]: reason for at, reason in reasons.items()}


def of_errors(estimated: Estimated) -> Facts:
    return [("Errors", f"delta method, {_covariance(estimated)}")]


def of_effects(
    estimated: Estimated, observed: Scenario, where: Where, effects: Sequence[Effect]
) -> Facts:
    weighted = "" if observed.weights is None else ", weighted"
    facts = [("Rows", f"{observed.sample.size:,}{weighted}")]
    if isinstance(where.at, Mapping):
        single = [f"{name} = {value}" for name, value in where.at.items() if not np.ndim(value)]
        facts += [("At", listing(single))] if single else []
    if observed.held:
        facts.append(("Held", listing(sorted(observed.held))))
    if differences := [effect.name for effect in effects if effect.difference]:
        facts.append(("Discrete change", listing(differences, 6)))
    return [*facts, *of_errors(estimated)]
