"""Information criteria over the number of latent classes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dcjax.definition.wrapper import WRAPPERS
from dcjax.errors import ConvergenceError, SpecificationError, whole_number
from dcjax.estimation.search import Solver, estimate
from dcjax.inference.estimated import Estimated
from dcjax.inference.posterior import mixed

_MEASURES = ("entropy", "smallest_share", "starts_at_best")


def _line(estimated: Estimated, count: int) -> dict[str, Any]:
    form, problem, optimum = mixed(estimated), estimated.problem, estimated.optimum
    if count != len(form.classes):
        model = form.model.plain
        for name, settings in form.model.wrappings:
            model = WRAPPERS[name](
                model, **settings | ({"classes": count} if "classes" in settings else {})
            )
        problem = problem.altered(model, start=None)
        try:
            optimum = estimate(problem, Solver())
        except ConvergenceError as error:
            return {"note": str(error).partition(":")[0]}
    size, log_n = int(problem.layout.free(problem.held).sum()), math.log(problem.observations)
    penalties = {"aic": 2, "bic": log_n, "caic": log_n + 1}
    return {
        "loglik": optimum.loglik,
        "parameters": size,
        **{name: -2 * optimum.loglik + size * each for name, each in penalties.items()},
        **{name: optimum.measures.get(name, math.nan) for name in _MEASURES},
        "note": next(
            (
                note.text.partition(", so")[0].partition(". ")[0]
                for note in optimum.notes
                if note.category
            ),
            "",
        ),
    }


def table(estimated: Estimated, classes: int | Sequence[int] | None) -> pd.DataFrame:
    form, problem = mixed(estimated, latent=True), estimated.problem
    if problem.sampled or problem.pseudo:
        estimated.require_likelihood("An information criterion", "Compare the fits without it.")
    if problem.fixed.any():
        raise SpecificationError("A table of classes needs a fit in which nothing is `fixed`.")
    most = len(form.classes) + 1 if classes is None else classes
    counts = (
        [*most] if isinstance(most, Iterable) else [*range(1, whole_number("classes", most) + 1)]
    )
    lines = pd.DataFrame(
        [_line(estimated, count) for count in counts], pd.Index(counts, name="classes")
    )
    return lines.reindex(columns=["loglik", "parameters", "aic", "bic", "caic", *_MEASURES, "note"])
