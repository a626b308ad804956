"""The problem of a mixture, built on that of the plain model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dcjax.data.fingerprint import mix, row_hashes
from dcjax.data.units import Groups
from dcjax.definition.wrapper import Wrapper
from dcjax.diagnosis.rank import triangular_root, upper_factor, whitening
from dcjax.engine.blocks import Source
from dcjax.errors import DataError, LimitError, SpecificationError, quoted
from dcjax.estimation.inputs import sources
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.parameterise import Parameterised
from dcjax.estimation.problem import Problem
from dcjax.estimation.split import SplitProblem
from dcjax.estimation.starts import working_start
from dcjax.heterogeneity import in_shares, panels, refinement
from dcjax.heterogeneity.form import Mixed
from dcjax.heterogeneity.integral import Integral
from dcjax.heterogeneity.kernel import Plan
from dcjax.heterogeneity.search import Search
from dcjax.heterogeneity.settings import Settings
from dcjax.heterogeneity.variation import DISTRIBUTIONS


class Mixture(Wrapper):
    in_shares = True

    def __init__(self, settings: Settings) -> None:
        self.settings, self.group, self.mundlak = settings, settings.group, settings.mundlak
        self.columns = () if self.group is None else (self.group,)
        self.formulas = settings.covariates | settings.components

    def restore(self, plain: Parameterised, fixed: Mapping[str, Any], state: Any) -> Mixed:
        return Mixed(plain, self.settings, fixed)

    def attach(self, problem: Problem, optimum: Optimum) -> Problem:
        problem.objective, problem.explore = refinement.restored(problem.objective, optimum), None
        return problem

    def wrap(self, plain: Problem, recipe: Any) -> Problem:
        plain.roots = _exact_roots(plain)
        problem = (
            self._split(plain, recipe)
            if isinstance(plain, SplitProblem)
            else self._whole(plain, recipe)
        )
        # Information criteria count the plain model's observations, and not groups.
        vars(problem).update(observations=plain.observations, mean_weight=plain.mean_weight)
        return problem

    def _groups(self, plain: Problem) -> Groups | None:
        return plain.groups if self.group is None else Groups(plain.sample, self.group)

    def _split(self, plain: SplitProblem, recipe: Any) -> Problem:
        pilot = self._whole(replace(plain.split.pilot, roots=plain.roots), recipe)
        form: Any = pilot.form
        search = Search(plain, form)
        return in_shares.wrapped(
            plain,
            pilot,
            lambda share: _objective(share, form, self._groups(share)),
            explore=search.explore,
            search=search.run,
        )

    def _whole(self, plain: Problem, recipe: Any) -> Problem:
        form = Mixed(plain.formulas(), self.settings, recipe.options.fixed or {})
        groups = self._groups(plain)
        _require_many(self.settings, plain.sample.size if groups is None else len(groups))
        positions, size = np.array(form.classes.positions), len(form.layout.names)
        omitted = np.zeros(size, dtype=bool)
        omitted[positions[:, : len(plain.omitted)]] = plain.omitted
        if absent := [
            r.label for r in form.terms.random if r.mean is not None and plain.omitted[r.mean]
        ]:
            raise SpecificationError(f"{quoted(absent)} cannot be random. {plain.notes[-1].text}")

        def call_on(objective: Any, unit: int, working: np.ndarray) -> Any:
            base = np.asarray(form.classes.parameters(working))[0, : len(plain.omitted)]
            return plain.call_on_failing(np.flatnonzero(objective.owners(plain) == unit), base)

        def again(method: Any, argument: np.ndarray) -> Problem:
            return self.wrap(method(argument), recipe)

        layout, search = form.layout, Search(plain, form)
        default = layout.each("start")
        default[positions[:, : len(plain.omitted)]] = plain.natural(plain.starts[0])
        return replace(
            plain,
            title=form.model.name,
            recipe=recipe,
            layout=layout,
            objective=_objective(plain, form, groups),
            call_on=call_on,
            on_rows=functools.partial(again, plain.on_rows),
            on_outcomes=functools.partial(again, plain.with_outcomes),
            starts=[working_start(layout, default, None, (form.fixed[0] | omitted, form.fixed[1]))],
            fixed=form.fixed[0],
            omitted=omitted,
            groups=groups,
            explore=search.explore,
            search=search.run,
            predictors=form.predictors,
            row_blocks=None,
            form=form,
            **_designs(plain, form),
        )


def _require_many(settings: Settings, groups: int) -> None:
    if groups < 2:
        raise DataError(
            f"`{settings.group}` has one value in the rows used, and a mixture needs many."
        )
    if settings.classes > groups:
        raise LimitError(f"There are {settings.classes} classes for only {groups} groups.")


def _exact_roots(plain: Problem) -> list[tuple[slice, np.ndarray]]:
    """From all rows, so that the search, and with it the nodes' places, ignores their order."""

    def of(share: Problem, name: str) -> np.ndarray:
        matrix, index = share.matrix(name), share.formulas().model.indices.get(name)
        if (groups := share.groups) and index and index.within:
            means = np.array([np.bincount(groups.codes, row) for row in matrix]) / groups.sizes
            matrix = matrix - means[:, groups.codes]
        return triangular_root([matrix])

    roots = []
    for slot, span in plain.layout:
        entries = [entry for entry, _ in plain.roots if span.start <= entry.start < span.stop]
        if not entries:
            continue
        root = plain.merged(
            functools.partial(of, name=slot.argument), lambda a, b: triangular_root([a.T, b.T])
        )
        # The signs of its rows depend on the order of the data.
        root = root * np.where(root.diagonal() < 0, -1, 1)[:, None] / np.sqrt(plain.census.used)
        roots += [(entry, root) for entry in entries]
    return roots


def _designs(plain: Problem, form: Mixed) -> dict[str, Any]:
    """What is known of the plain model's designs, for each class's copy of their coefficients."""
    size, nonlinear = len(form.layout.names), _nonlinear(form)
    found: dict[str, Any] = {"roots": [], "constants": {}, "relations": {}, "sources": {}}
    spans = set()
    for number, row in enumerate(np.array(form.classes.positions)[:, : len(plain.omitted)]):

        def placed(vector: np.ndarray, row: np.ndarray = row) -> np.ndarray:
            return np.bincount(row, vector, size)

        found["sources"] |= {int(row[at]): names for at, names in plain.sources.items()}
        found["relations"] |= {int(row[at]): placed(r) for at, r in plain.relations.items()}
        prefix = f"class{number + 1}." * bool(form.settings.latent)
        found["constants"] |= {prefix + name: placed(c) for name, c in plain.constants.items()}
        for span, root in plain.roots:
            # A class's own coefficients lie together, and so do those that it shares.
            own = row[span] < np.max(row[span], where=_differs(form)[span], initial=-1) + 1
            for part in (own, ~own):
                if part.any() and (first := int(row[span][part][0])) not in spans:
                    spans.add(first)
                    apart = nonlinear[span][part]
                    columns = np.vstack([root[:, part] * ~apart, np.diag(1.0 * apart)])
                    found["roots"].append(
                        (slice(first, first + int(part.sum())), upper_factor(columns))
                    )
    return found


def _differs(form: Mixed) -> np.ndarray:
    return np.ptp(form.classes.positions, axis=0) > 0


def _nonlinear(form: Mixed) -> np.ndarray:
    """The class parameters that are means, but do not simply add to their coefficient."""
    mask = np.zeros(form.terms.variation.size, dtype=bool)
    for term in form.terms.terms:
        if term.mean is not None and DISTRIBUTIONS[term.distribution].link:
            mask[term.mean] = True
    return mask


def _frame(plain: Problem, form: Mixed) -> np.ndarray:
    """Directions for the common parameters, in which designs are orthonormal, then the others."""
    variation, nonlinear = form.terms.variation, _nonlinear(form)
    frame = np.eye(variation.size)
    for span, root in plain.roots:
        common = [at for at in variation.common if span.start <= at < span.stop]
        order = [
            at for at in variation.means if span.start <= at < span.stop and not nonlinear[at]
        ] + common
        if common:
            basis = whitening(root[:, np.array(order) - span.start])
            frame[np.ix_(order, common)] = basis[:, -len(common) :]
    return frame[:, variation.common + variation.own]


def _numbers(plain: Problem, groups: Groups | None) -> np.ndarray:
    """Each group's place in the sequence of draws: by id or, for rows with none, by content."""
    if groups is not None:
        return np.arange(len(groups))
    hashes = mix(np.zeros(plain.sample.size))
    for name in sorted(plain.columns, key=str):
        hashes = row_hashes(plain.sample, name, hashes)
    return np.argsort(np.argsort(hashes, kind="stable"))


def _objective(plain: Problem, form: Mixed, groups: Groups | None) -> Integral:
    settings, observations = form.settings, plain.groups
    owners = np.arange(plain.sample.size) if groups is None else groups.codes
    if observations is not None and groups is not None:
        owners = observations.shared(owners, f"`{groups.name}`, which observations nest in,")
    numbers = _numbers(plain, groups)

    def by_group(values: np.ndarray, what: str) -> np.ndarray:
        return values if groups is None else groups.shared(values, what)

    rule = refinement.first_rule(settings.integration, form.dimensions, plain.seed or 0)
    batch = 1 if not form.dimensions else 16 if rule.simulated or form.dimensions > 1 else 4
    rows = 1 if observations is None else int(np.median(observations.sizes))
    each = max(rows * form.plain.rows_each, form.dimensions) * len(plain.omitted)
    batch, lanes = panels.step_shape(each, batch, len(numbers))
    components = sources({name: form.designs[name] for name in settings.components}, plain.values)
    laid = panels.lay_out(
        {**plain.inputs, **components}, owners, numbers, observations, form.padded, lanes
    )
    traits = {
        name: Source.of(by_group(plain.matrix(name), f"What is in `{formula}`")[:, laid.order])
        for name, formula in settings.covariates.items()
    }
    plan = Plan(
        tuple(form.plain.loglik(length) for length in laid.lengths),
        form.terms.variation,
        form.classes,
        tuple(traits),
        rule.kind,
        rule.adaptive,
        batch,
        rule.capacity,
    )
    laid = laid._replace(blocks=laid.blocks.adding(traits))
    objective = Integral(plan, laid, numbers, _frame(plain, form), rule)
    objective.sampled = plain.sampled
    return (
        objective
        if plain.weights is None
        else objective.reweighted(by_group(plain.weights.values, "The weight"))
    )
