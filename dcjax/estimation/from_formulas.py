"""Bind a model to data through formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from dcjax.data.design import Design, Values
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased
from dcjax.definition.arguments import Column, Index, Present
from dcjax.definition.layout import Layout, Slot
from dcjax.definition.likelihood import Declared, Likelihood
from dcjax.definition.outcomes import Encoded
from dcjax.definition.parameters import Parameter, Real
from dcjax.diagnosis import authoring
from dcjax.diagnosis.rank import Rank
from dcjax.engine.blocks import Source
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Bound, Traced
from dcjax.errors import IdentificationWarning, LimitError, Note, SpecificationError
from dcjax.estimation import signature as calls
from dcjax.estimation.equations import Equations, Formulas
from dcjax.estimation.inputs import (
    PRESENT,
    Options,
    build_objective,
    select_rows,
    sources,
    unit_inputs,
)
from dcjax.estimation.problem import Predictor, Problem, UnitFunction, working_start
from dcjax.estimation.signature import OUTCOME, Signature, offset_of
from dcjax.limits import MOST_PARAMETERS

_ROLES = {Index: "index", Column: "column", Present: "present"}


def bind_formulas(model: Likelihood, written: Formulas, table: Table, options: Options) -> Problem:
    equations = Equations(model, written, table)
    grouping = [] if model.group is None else [model.group]
    sample, weights = select_rows(table, [*equations.required, *grouping], options)
    outcomes = equations.encode_outcomes(sample)
    if isinstance(options.weights, ChoiceBased):
        weights = options.weights.weights(outcomes[0])
    designs, values = equations.learn(sample)
    groups = None if model.group is None else Groups(sample, model.group, options.time)

    layout = _layout(model, designs, outcomes[0])
    fixed = layout.select(options.fixed or {})
    layout = layout.fixing(*fixed)
    signature = _signature(model, layout, outcomes[0])

    @functools.cache
    def traced(length: tuple[int, ...]) -> Traced:
        function = authoring.trace(
            lambda y, rest: model(y, **rest), signature.examples(length), model.name
        )
        summed = ", summed over its rows" if length else ""
        expected = f"one number: the log-likelihood of one observation{summed}"
        authoring.require_shape(function, (0,), model.name, expected)
        return function

    inputs = sources(designs, values)
    inputs[OUTCOME] = Source(
        (len(outcomes),), lambda rows: [y.values[None, rows] for y in outcomes]
    )
    objective = build_objective(
        lambda length: Bound(calls.loglik, signature, traced(length)),
        inputs,
        sample,
        weights,
        groups,
        padded=any(isinstance(kind, Present) for kind in model.kinds.values()),
        parameters=len(layout.names),
    )

    def call_on(objective: Objective, unit: int, working: np.ndarray) -> tuple[Traced, tuple]:
        given: dict[str, Any] = unit_inputs(objective, unit)
        with jax.enable_x64(True):
            arguments = signature.call(jax.numpy.asarray(working), given)
        return traced(given[PRESENT].shape if groups else ()), arguments

    pseudo = any(outcome.pseudo for outcome in outcomes)
    problem = Problem(
        model.name,
        sample,
        layout,
        objective,
        call_on,
        starts=[],
        fixed=fixed[0],
        omitted=np.zeros(len(layout.names), dtype=bool),
        weights=weights,
        groups=groups,
        outcomes=outcomes,
        cov="robust" if pseudo else model.cov or "observed",
        pseudo=pseudo or model.cov == "robust",
        notes=[*sample.notes, *(note for y in outcomes for note in y.notes), *equations.notes],
        values=values,
        row_blocks=None if groups else objective.parts[0].blocks,
    )
    constants = _examine_designs(problem, designs, values)
    problem.starts = [
        working_start(layout, default, options.start, (problem.held, fixed[1]))
        for default in _default_starts(problem, model, constants, inputs)
    ]
    _attach_predictions(problem, model, signature, designs, None if groups else traced(()))
    return problem


def _entries(index: Index, outcome: Encoded) -> list[Any] | None:
    """The labels of a vector index's free entries."""
    if not index.by_level:
        return None if index.labels is None else list(index.labels)
    if outcome.levels is None:
        raise SpecificationError("An index by level needs an outcome with levels.")
    base = index.base_position(outcome.levels)
    return [level for at, level in enumerate(outcome.levels) if at != base]


def _layout(model: Likelihood, designs: Mapping[str, Design], outcome: Encoded) -> Layout:
    slots = []
    for name, kind in model.kinds.items():
        if isinstance(kind, Parameter):
            kind = kind.for_levels(len(outcome.levels) if outcome.levels else None)
            slots.append(Slot(name, kind, kind.names(name)))
        elif isinstance(kind, Index):
            entries, terms = _entries(kind, outcome), designs[name].names
            prefix = f"{name}." if len(model.indices) > 1 else ""
            prefixes = [prefix] if entries is None else [f"{prefix}{entry}." for entry in entries]
            shape = (len(terms),) if entries is None else (len(entries), len(terms))
            slots.append(
                Slot(name, Real(np.zeros(shape)), [p + t for p in prefixes for t in terms])
            )
    # Coefficients come first, as in every printed table.
    layout = Layout(tuple(sorted(slots, key=lambda slot: slot.argument not in model.indices)))
    if len(layout.names) > MOST_PARAMETERS:
        raise LimitError(
            f"The model has {len(layout.names):,} parameters, and the limit is "
            f"{MOST_PARAMETERS:,}. Merge levels of the outcome or of the largest factors."
        )
    if not layout.names:
        raise SpecificationError("The model has no parameters. Add a term or an intercept.")
    return layout


def _signature(model: Likelihood, layout: Layout, outcome: Encoded) -> Signature:
    by_level = {name: index for name, index in model.indices.items() if index.by_level}
    return Signature(
        layout,
        tuple((name, _ROLES.get(type(kind), "parameter")) for name, kind in model.kinds.items()),
        tuple(
            (name, index.base_position(outcome.levels or ())) for name, index in by_level.items()
        ),
        tuple(kind.integer for kind in model.outcomes),
        model.several_outcomes,
    )


def _examine_designs(
    problem: Problem, designs: Mapping[str, Design], values: Values
) -> dict[str, np.ndarray]:
    """Omit collinear columns, and find for each index the coefficients that make it 1."""
    constants = {}
    for slot, span in problem.layout:
        design = designs.get(slot.argument)
        if design is None or not design.width:
            continue
        variables = [p.variables for p in design.products for _ in range(p.width)]
        ranks: dict[bytes, Rank] = {}
        constant = np.zeros(len(problem.fixed))
        for start in range(span.start, span.stop, design.width):  # each entry of a vector index
            entry = slice(start, start + design.width)
            free = ~problem.fixed[entry]
            if free.tobytes() not in ranks:
                ranks[free.tobytes()] = rank = Rank(design, values, problem.sample, free)
                if rank.relations:
                    problem.notes.append(_collinear_note(rank, slot.argument, problem))
            rank = ranks[free.tobytes()]
            problem.omitted[start + rank.redundant] = True
            for at, relation in zip(rank.redundant, rank.relations.values(), strict=True):
                problem.relations[start + at] = np.zeros(len(constant))
                problem.relations[start + at][start + rank.free] = relation
            problem.roots.append((entry, rank.root))
            constant[start + rank.free] = rank.basis @ (rank.means[rank.free] @ rank.basis)
            problem.sources.update(enumerate(variables, start))
        constants[slot.argument] = constant
    return constants


def _collinear_note(rank: Rank, index: str, problem: Problem) -> Note:
    place = f"In `{index}`, " if problem.layout.names[0] != rank.design.names[0] else ""
    one = len(rank.relations) == 1
    reasons = rank.explanations()
    text = "; ".join(reasons[:10]) + (
        f"; and {len(reasons) - 10} more" if len(reasons) > 10 else ""
    )
    return Note(f"{place}{text}. {'It is' if one else 'They are'} omitted.", IdentificationWarning)


def _default_starts(
    problem: Problem,
    model: Likelihood,
    constants: Mapping[str, np.ndarray],
    inputs: Mapping[str, Source],
) -> list[np.ndarray]:
    """Natural starting values, then others for a likelihood that is undefined at an index of 0."""
    layout, y = problem.layout, [outcome.values for outcome in problem.outcomes]
    declared: dict[str, Any] = {}
    if model.starting_values is not None:
        weights = problem.weights.values if problem.weights else None
        declared = dict(
            model.starting_values(tuple(y) if model.several_outcomes else y[0], weights)
        )
    given, values = layout.select({k: v for k, v in declared.items() if k not in model.indices})
    start = np.where(given, values, layout.each("start"))
    some = slice(None, None, max(problem.sample.size // 2048, 1))
    for name, constant in constants.items():
        offsets = inputs[offset_of(name)].pieces(some) if offset_of(name) in inputs else []
        start = start + constant * (declared.get(name, 0.0) - sum(o.mean() for o in offsets))
    ones = sum(constants.values(), np.zeros(len(start)))
    return [start, start + ones / 2] if not declared else [start]


def _attach_predictions(
    problem: Problem,
    model: Likelihood,
    signature: Signature,
    designs: Mapping[str, Design],
    loglik: Traced | None,
) -> None:
    examples = signature.examples(())[1]
    levels = problem.outcomes[0].levels

    def designs_for(names: Any) -> dict[str, Design]:
        wanted = [each for name in names for each in (name, offset_of(name))]
        return {name: designs[name] for name in wanted if name in designs}

    def freeze(
        part: Declared, *leading: Any, trace: Callable[..., Traced] = authoring.trace
    ) -> Traced:
        arguments = (*leading, {name: examples[name] for name in part.arguments})
        name = getattr(part.function, "__name__", "prediction")
        return trace(lambda *given: part.function(*given[:-1], **given[-1]), arguments, name)

    def labels_for(shape: tuple[int, ...]) -> tuple[Any, ...] | None:
        if not shape:
            return None
        return levels if levels and len(levels) == shape[0] else tuple(range(shape[0]))

    predictors = {}
    for name, part in model.predictions.items():
        traced = freeze(part)
        authoring.require_shape(traced, (0, 1), name, "a number or a vector for one row")
        function = Bound(calls.prediction, signature, traced, part.arguments)
        labels = labels_for(traced.result.shape)
        predictors[name] = Predictor(
            name, function, designs_for(part.arguments), labels, part.lower, part.upper
        )

    # An outcome that is also a regressor would have to change along with the outcome.
    regressors = {
        name for design in designs.values() for f in design.factors.values() for name in f.variables
    }
    if (
        loglik is not None
        and problem.discrete
        and not regressors & {y.name for y in problem.outcomes}
    ):
        support, labels = calls.support_of(problem.outcomes)
        event_only = len(support) == 2 and not signature.integer[0]
        predictors.setdefault(
            "probability",
            Predictor(
                "probability",
                Bound(calls.probabilities, signature, loglik, support[event_only:]),
                designs_for(model.kinds),
                None if event_only else labels,
                lower=0.0,
                upper=1.0,
                total=Bound(calls.total_probability, signature, loglik, support),
            ),
        )
        problem.expected = lambda: Bound(calls.expected_over_support, signature, loglik, support)
        problem.sampler = lambda: Bound(calls.draw_from_support, signature, loglik, support)
    for name, index in model.indices.items():
        labels = tuple(index.labels) if index.labels else labels_for(examples[name].shape)
        key = name if name not in predictors else "index"
        predictors.setdefault(
            key,
            Predictor(
                key, Bound(calls.index, signature, name), designs_for([name]), labels, default=False
            ),
        )
    problem.predictors = predictors

    if loglik is not None:
        problem.density = Bound(calls.logliks, signature, loglik)
    # Few fits use these two, so they are traced only on demand.
    if loglik is not None and (nodes := model.nodes) is not None:

        def expected() -> UnitFunction:
            rule = Bound(calls.declared, signature, freeze(nodes), nodes.arguments)
            return Bound(calls.expected_by_quadrature, signature, loglik, rule)

        problem.expected = expected
    if loglik is not None and (draw := model.draw) is not None:

        def sampler() -> UnitFunction:
            # JAX's own samplers work partly in float32, which is harmless in a draw.
            traced = freeze(draw, jax.eval_shape(jax.random.key, 0), trace=authoring.attempt)
            return Bound(calls.draw_as_declared, signature, traced, draw.arguments)

        problem.sampler = sampler
