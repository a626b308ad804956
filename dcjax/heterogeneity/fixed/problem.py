"""A plain problem, made into one with fixed effects."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dcjax.data.weights import Weights
from dcjax.engine.blocks import Source
from dcjax.errors import Note, SpecificationError, listing, quoted
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.estimation.search import Solver
from dcjax.estimation.starts import working_start
from dcjax.heterogeneity.fixed import correction, findings, search
from dcjax.heterogeneity.fixed.absorbed import Within, absorbed_note, examine, other_constant
from dcjax.heterogeneity.fixed.form import FixedForm, storable
from dcjax.heterogeneity.fixed.limits import Limits, find_limits
from dcjax.heterogeneity.fixed.objective import Concentrated
from dcjax.heterogeneity.fixed.starts import offsetting, pooled_start
from dcjax.heterogeneity.fixed.sweep import PINNED
from dcjax.heterogeneity.fixed.ways import Ways


@dataclass(frozen=True)
class Settings:
    ways: tuple[Hashable, ...]
    index: str
    bias_correction: str | None
    lags: int | None


@dataclass(kw_only=True)
class FixedProblem(Problem):
    objective: Concentrated
    form: FixedForm
    settings: Settings
    plain: Problem  # on all rows, with those of the groups that are left out
    all_ways: Ways
    limits: Limits
    means: np.ndarray | None = None  # what the objective's design has lost, by group and parameter

    def on_whole_rows(self, rows: np.ndarray) -> FixedProblem:
        return build(self.plain.on_rows(rows), self.recipe, self.settings, self.form.state["held"])

    def reweighted(self, weights: np.ndarray) -> Problem:
        """A group that is drawn twice counts as two, so the bias for each row is kept as it is."""
        rows = self.limits.kept.copy()
        rows[self.limits.kept] = weights > 0
        part = self.on_whole_rows(rows)
        weights = weights[weights > 0][part.limits.kept]
        objective = part.objective.reweighted(weights)
        objective.tilt = self.objective.tilt
        given = Weights(weights, "frequency", None)
        return replace(part, objective=objective, weights=given, search=search.maximise)

    def with_outcomes(self, values: np.ndarray) -> Problem:
        raise SpecificationError("This cannot be done with fixed effects. Use the plain model.")

    def adopt(self, optimum: Optimum) -> None:
        self.row_blocks = self.objective.by_row(optimum.working, following=False)


class _Columns(NamedTuple):
    omitted: np.ndarray
    relations: dict[int, np.ndarray]
    aliases: list[int]  # omitted, but not for being the constant
    notes: list[Note]
    within: Within


def _columns(
    plain: Problem, used: Problem, form: FixedForm, span: slice, ways: Ways, live: np.ndarray
) -> _Columns:
    """What is collinear, what the effects absorb, and what was lost with the rows left out."""
    fixed, design = form.fixed[0], form.designs[form.index]
    relations = {at: each for at, each in plain.relations.items() if not fixed[at]}
    omitted = plain.omitted & ~fixed
    omitted[span] |= np.array([not each for each in design.variables], dtype=bool) & ~fixed[span]
    within, notes = examine(used, form.index, ways, live, ~(omitted | fixed)[span]), []
    for at, relation in within.relations.items():
        relations[span.start + at] = np.pad(relation, (span.start, len(fixed) - span.stop))
    if within.relations:
        notes.append(absorbed_note(within.relations, design.names, quoted(form.absorbed)))
    aliases = list(relations)
    lost = {
        at: relation
        for at, relation in used.relations.items()
        if not (omitted[at] or fixed[at] or span.start <= at < span.stop)
    }
    omitted[[*relations, *lost]] = True
    return _Columns(omitted, relations | lost, aliases, notes + used.notes * bool(lost), within)


def build(plain: Problem, recipe: Any, settings: Settings, held: Any = None) -> FixedProblem:
    """`held` is the normalisation of a constant outside the index, if that is already known."""
    name, names, options = settings.index, settings.ways, recipe.options
    codes, labels = zip(*(plain.sample.codes(way) for way in names), strict=True)
    all_ways = Ways(codes, [len(each) for each in labels])
    limits = find_limits(plain, name, all_ways)
    notes = [*plain.notes, *findings.left_out(names, all_ways, limits)]
    used, ways = plain, all_ways
    if not limits.kept.all():
        rows = np.flatnonzero(limits.kept)
        used, ways = plain.on_rows(rows), all_ways.keeping(rows)

    natural, level = pooled_start(plain), 0.0
    if held is None:
        held = {}
        if found := other_constant(plain, name, plain.layout.select(options.fixed or {})[0]):
            at, change = found
            held, level = {plain.layout.names[at]: 0.0}, -natural[at] / change[at]
            natural = natural + level * change
    notes += [Note(f"`{each}` is held at 0, since the effects hold the constant.") for each in held]
    state = {"held": held, "labels": [storable(each) for each in labels]}
    form = FixedForm(plain.formulas(), {**held, **(options.fixed or {})}, names, name, state)
    span = next(span for slot, span in plain.layout if slot.argument == name)
    columns = _columns(plain, used, form, span, ways, limits.live[limits.kept])
    (fixed, values), (root, _, means) = form.fixed, columns.within

    changes: dict[str, Any] = {
        "title": f"{plain.title} with fixed effects of {listing(names)}",
        "recipe": recipe,
        "layout": form.layout,
        "form": form,
        "predictors": form.predictors,
        "starts": [
            working_start(form.layout, natural, options.start, (columns.omitted | fixed, values))
        ],
        "explore": None,
        "fixed": fixed,
        "omitted": columns.omitted,
        "relations": columns.relations,
        "notes": notes + columns.notes,
        "constants": {key: ones for key, ones in used.constants.items() if key != name},
        "roots": [(at, root if at == span else other) for at, other in used.roots],
        "whole": replace(plain, form=form, recipe=recipe, predictors=form.predictors),
        "on_rows": lambda mask: build(used.on_rows(mask), recipe, settings, held),
        "search": lambda asked, solver: _search(problem, asked, solver),
    }
    shared = {field.name: getattr(used, field.name) for field in fields(Problem)} | changes
    problem: FixedProblem = FixedProblem(
        **shared, settings=settings, plain=plain, all_ways=all_ways, limits=limits
    )

    def start(working: np.ndarray) -> np.ndarray:
        effects = offsetting(used, name, ways, (working - natural)[span])
        effects[ways.spans[0]] += level
        return effects if means is None else effects + means @ working[span]

    blocks = used.objective.parts[0].blocks
    if limits.pinned is not None:
        blocks = blocks.adding({PINNED: Source.of(limits.pinned[limits.kept])})
    if means is not None:
        # Columns that vary mostly between groups would cancel in the concentrated Hessian.
        blocks = blocks.adding({name: Source.of(used.matrix(name) - ways.spread(means))})
        problem.means = np.pad(means, ((0, 0), (span.start, len(fixed) - span.stop)))
    # Effects must also follow what they absorb, which shows what the fit cannot predict.
    moving, aliases = form.layout.free(problem.held), columns.aliases
    moving[aliases] = True
    tangents = np.column_stack(
        [problem.basis(problem.held), *(problem.relations[at] for at in aliases)]
    )
    problem.objective = Concentrated(
        form.loglik(), blocks, used.objective.weights, ways, tangents, moving, start
    )
    return problem


def _search(problem: FixedProblem, asked: Problem, solver: Solver) -> Optimum:
    optimum, method = correction.corrected(problem, search.maximise(asked, solver), solver)
    problem.adopt(optimum)
    return findings.with_effects(problem, optimum, method)
