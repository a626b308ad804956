"""Bind a function of a pytree of parameters and of named columns to data."""

from __future__ import annotations

import contextlib
import functools
import inspect
import numbers
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from dcjax.data.design import Design
from dcjax.data.factors import Factor
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups, time_order
from dcjax.data.weights import ChoiceBased, Weights
from dcjax.definition.layout import Layout, Slot
from dcjax.definition.parameters import Parameter, Real
from dcjax.diagnosis import authoring
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import Objective, Part
from dcjax.engine.tracing import Bound, Traced, spec
from dcjax.engine.unchanged import remembered
from dcjax.errors import DataError, DefinitionError, SpecificationError
from dcjax.estimation import least_squares
from dcjax.estimation.inputs import PRESENT, Options, build_objective, select_rows, unit_inputs
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.problem import Problem
from dcjax.estimation.starts import working_start


@dataclass(frozen=True)
class Start:
    """The shape of the user's parameters, and their kinds."""

    layout: Layout
    structure: Any

    @classmethod
    def read(cls, start: Any) -> Start:
        leaves, structure = jax.tree_util.tree_flatten_with_path(in_order(start), _is_leaf)
        slots = []
        for path, leaf in leaves:
            name = jax.tree_util.keystr(path, simple=True, separator=".") or "params"
            try:
                kind = leaf if isinstance(leaf, Parameter) else Real(leaf)
            except (TypeError, ValueError) as error:
                raise DefinitionError(f"The start of `{name}` is not usable. {error}") from None
            kind = kind.for_levels(None)
            labelled = isinstance(leaf, pd.Series)
            slots.append(
                Slot(
                    name,
                    kind,
                    [f"{name}[{k}]" for k in leaf.index] if labelled else kind.names(name),
                )
            )
        if not any(slot.names for slot in slots):
            raise SpecificationError("`start` has no parameters.")
        return cls(Layout(tuple(slots)), structure)

    def tree(self, values: Mapping[str, Any]) -> Any:
        return jax.tree.unflatten(self.structure, [values[s.argument] for s in self.layout.slots])

    @property
    def examples(self) -> Any:
        return self.tree({s.argument: spec(s.kind.argument_shape) for s in self.layout.slots})


def _is_leaf(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(x, numbers.Real) for x in node)


def _is_dict(node: Any) -> bool:
    """A dict or a frozendict, and not a class of the user's."""
    return isinstance(node, Mapping) and type(node).__module__ == "builtins"


def in_order(tree: Any) -> Any:
    """JAX sorts the keys of a dict, but results should list parameters as they were written."""
    if _is_dict(tree):
        return OrderedDict((key, in_order(value)) for key, value in tree.items())
    return jax.tree.map(
        lambda node: in_order(node) if _is_dict(node) else node,
        tree,
        is_leaf=lambda node: _is_dict(node) or _is_leaf(node),
    )


class _Row(Mapping[str, Any]):
    """What the function sees as its data. Asking for a column is what brings it into the fit."""

    def __init__(self, table: Table, fetch: Callable[[str], Any]) -> None:
        self._table, self._fetch = table, fetch

    def __getitem__(self, name: str) -> Any:
        self._table.require(name)
        return self._fetch(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._table:
            raise AttributeError(f"the data have no column `{name}`")
        return self[name]

    def __contains__(self, name: Any) -> bool:
        return name in self._table

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.names)

    def __len__(self) -> int:
        return len(self._table.names)


class _Function:
    """A user's function, the columns that it reads, and those it needs as integers or Booleans.

    Columns are float64 wherever that works, because integer arithmetic can overflow unseen.
    """

    def __init__(
        self,
        function: Any,
        start: Start,
        table: Table,
        length: tuple[int, ...],
        masked: bool = False,
    ) -> None:
        self.function, self.start, self.table, self.masked = function, start, table, masked
        self.name = getattr(function, "__name__", "the function")
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.casts: dict[str, Any] = {}
        # Tracing depends on the names and shapes of the columns, but not on what they hold.
        shapes = tuple((name, array.shape[1:]) for name, array in table.arrays.items())
        self._context = start, tuple(table.names), shapes, masked
        try:
            as_floats = functools.partial(self._discover, length, lambda name: None)
            self.shapes = remembered(function, (self._context, length), as_floats)
        except DefinitionError:
            self._discover(length, functools.cache(self._whole_type))
            for name in list(self.casts):
                fewer = {other: kind for other, kind in self.casts.items() if other != name}
                with contextlib.suppress(DefinitionError):
                    self._discover(length, fewer.get)

    def _whole_type(self, name: str) -> Any:
        if name not in self.table.arrays and self.table.column(name).dtype.kind == "b":
            return np.bool_
        values = Sample(self.table).numbers(name)
        return np.int64 if not np.nansum(values % 1) else None

    def _discover(
        self, length: tuple[int, ...], cast: Callable[[str], Any]
    ) -> dict[str, tuple[int, ...]]:
        shapes, casts = {}, {}

        def fetch(name: str) -> Array:
            shapes[name] = self.table.arrays[name].shape[1:] if name in self.table.arrays else ()
            if cast(name):
                casts[name] = cast(name)
            return jax.lax.full(length + shapes[name], 0, cast(name) or np.float64)

        def call(params: Any) -> None:
            mask = [jnp.ones(length, bool)] if self.masked else []
            self.function(params, _Row(self.table, fetch), *mask)

        authoring.explaining(self.name, lambda: jax.eval_shape(call, self.start.examples))
        self.shapes, self.casts = shapes, casts
        return shapes

    def traced(self, length: tuple[int, ...]) -> Traced:
        def call(params: Any, given: list[Array], *mask: Array) -> Any:
            values = dict(zip(self.shapes, given, strict=True))
            values.update({name: values[name].astype(kind) for name, kind in self.casts.items()})
            return self.function(params, _Row(self.table, values.__getitem__), *mask)

        given = [spec(length + shape) for shape in self.shapes.values()]
        mask = [spec(length, bool)] if self.masked else []
        trace = functools.partial(
            authoring.trace, call, (self.start.examples, given, *mask), self.name
        )
        return remembered(self.function, (self._context, length, tuple(self.casts.items())), trace)

    @property
    def keys(self) -> tuple[str, ...]:
        return (*map(str, self.shapes), *([PRESENT] if self.masked else []))


def _arguments(
    start: Start, keys: tuple[str, ...], working: Array, unit: Mapping[str, Any]
) -> tuple:
    given = [unit[key] for key in keys if key != PRESENT]
    mask = [unit[PRESENT] > 0] if PRESENT in keys else []
    return start.tree(start.layout.unpack(working)), given, *mask


def _call(start: Start, traced: Traced, keys: tuple[str, ...], working: Array, unit: Any) -> Array:
    return traced(*_arguments(start, keys, working, unit)).astype(float)


def _prediction(function: Any, working: Array, unit: Any) -> Array:
    return jnp.atleast_1d(function(working, unit))


def _rows_first(block: Mapping[str, Any]) -> dict[str, Any]:
    return {name: jnp.moveaxis(array, -1, 0) for name, array in block.items()}


def _whole_sample(function: Any, working: Array, block: Any) -> Array:
    return function(working, _rows_first(block))


@dataclass(frozen=True)
class FunctionRecipe:
    """What the user asked for."""

    loglik: Callable[..., Any]
    start: Start
    options: Options
    group: str | None
    whole_sample: bool
    predict: Callable[..., Any] | None
    # For least squares, in which `loglik` gives the residual: the formula, or (outcome column,).
    least_squares: str | tuple[str] | None = None

    def respecified(self, model: Any, formula: Any, names: Any) -> FunctionRecipe:
        raise SpecificationError("A fit by dc.mle has no model or formula to change.")

    @property
    def masked(self) -> bool:
        return self.group is not None and "present" in inspect.signature(self.loglik).parameters

    def columns(self, table: Table, length: tuple[int, ...]) -> tuple[list[str], ...]:
        """Those that the likelihood reads, those of the prediction, and those it needs whole."""
        read = [_Function(self.loglik, self.start, table, length, self.masked)]
        read += [_Function(self.predict, self.start, table, ())] if self.predict else []
        predicted = [name for each in read[1:] for name in each.shapes]
        return list(read[0].shapes), predicted, [name for each in read for name in each.casts]

    def bind(self, table: Table) -> Problem:
        problem = _bind(self, table)
        if self.least_squares is not None:
            problem.solve = least_squares.solve
            problem.title = "nls" + (
                f": {self.least_squares}" if isinstance(self.least_squares, str) else ""
            )
        return problem


def _bind(recipe: FunctionRecipe, table: Table) -> Problem:
    loglik, start, options = recipe.loglik, recipe.start, recipe.options
    group, whole_sample = recipe.group, recipe.whole_sample
    if isinstance(options.weights, ChoiceBased):
        raise SpecificationError("Choice-based weights need an outcome, so they work with dc.fit.")
    if whole_sample and (group is not None or options.weights is not None):
        raise SpecificationError("A likelihood of the whole sample takes no `group` or `weights`.")
    fixed = start.layout.select(options.fixed or {})
    start = replace(start, layout=start.layout.fixing(*fixed))
    length: tuple[int, ...] = (len(table),) if whole_sample else ()
    if group is not None:
        length = (int(Groups(Sample.complete(table, [group]), group, None).sizes.max()),)
    function = _Function(loglik, start, table, length, recipe.masked)
    sample, weights = select_rows(
        table, [*function.shapes, *([] if group is None else [group])], options
    )
    if whole_sample and options.rows is not None:
        raise SpecificationError("A likelihood of the whole sample cannot be split or resampled.")
    if whole_sample and sample.rows is not None:
        gaps = np.setdiff1d(np.arange(len(table)), sample.rows)
        raise DataError(
            f"Rows cannot leave a likelihood of the whole sample, which would close up the gaps: "
            f"{table.describe(gaps)}. {sample.notes[0].text.replace('dropped for', 'with')} Fill "
            "them in, or trim the data."
        )

    @functools.cache
    def traced(length: tuple[int, ...]) -> Traced:
        frozen = function.traced(length)
        if whole_sample:
            expected = "a vector with each row's contribution, from which robust errors are made"
        else:
            expected = "one number: the log-likelihood of one " + (
                "group, summed over its rows"
                if group is not None
                else "row (or pass `group=` or `whole_sample=True`)"
            )
        authoring.require_shape(frozen, (int(whole_sample),), function.name, expected)
        return frozen

    problem = _laid_out(recipe, function, traced, sample, weights)
    problem.starts = [working_start(start.layout, start.layout.each("start"), options.start, fixed)]
    if recipe.predict is not None:
        problem.predictors = {"prediction": predictor_of(recipe.predict, start, table)}
    return problem


def _laid_out(
    recipe: FunctionRecipe,
    function: _Function,
    traced: Callable[[tuple[int, ...]], Traced],
    sample: Sample,
    weights: Weights | None,
) -> Problem:
    start, layout, options = function.start, function.start.layout, recipe.options
    group, whole_sample, table = recipe.group, recipe.whole_sample, sample.table
    columns = (*function.shapes, *([] if group is None else [group]))
    length: tuple[int, ...] = (len(table),) if whole_sample else ()
    groups = None if group is None else Groups(sample, group, options.time)
    data = {str(name): np.moveaxis(sample.numbers(name), 0, -1) for name in function.shapes}

    def unit_function(length: tuple[int, ...]) -> Bound:
        return Bound(_call, start, traced(length), function.keys)

    if whole_sample:
        order = time_order(sample, options.time, None)
        data = {name: values[..., order] for name, values in data.items()}
        count = traced(length).result.shape[0]
        # Contributions are matched with rows only when there is one for each.
        part = Part(
            Bound(_whole_sample, unit_function(length)),
            Blocks.whole(data, count),
            order if count == sample.size else None,
            separable=False,
        )
        objective = Objective([part], None)
    else:
        inputs = {name: Source.of(values) for name, values in data.items()}
        objective = build_objective(
            unit_function, inputs, sample, weights, groups, recipe.masked, len(layout.names)
        )

    def call_on(objective: Objective, unit: int, working: np.ndarray) -> tuple[Traced, tuple]:
        with jax.enable_x64(True):
            given = _rows_first(data) if whole_sample else unit_inputs(objective, unit)
            arguments = _arguments(start, function.keys, jnp.asarray(working), given)
        return traced(given[PRESENT].shape if groups else length), arguments

    def on_rows(rows: np.ndarray) -> Problem:
        return replace(recipe, options=replace(options, rows=sample.positions[rows])).bind(table)

    def on_table(other: Table, count: int) -> Problem | None:
        rows, weights = select_rows(other, columns, options)
        if count < len(other):
            kept = rows.positions < count
            rows, weights = rows.keeping(kept), weights and weights.keeping(kept)
        return _laid_out(recipe, function, traced, rows, weights) if rows.size else None

    return Problem(
        function.name,
        recipe,
        sample,
        layout,
        objective,
        call_on,
        on_rows,
        starts=[],
        fixed=layout.select(options.fixed or {})[0],
        omitted=np.zeros(len(layout.names), dtype=bool),
        weights=weights,
        groups=groups,
        notes=list(sample.notes),
        columns=columns,
        on_table=on_table,
    )


def predictor_of(predict: Callable[..., Any], start: Start, table: Table) -> Predictor:
    function = _Function(predict, start, table, ())
    traced = function.traced(())
    authoring.require_shape(traced, (0, 1), function.name, "a number or a vector for one row")
    table.copy_arrays(function.shapes)
    designs = {}
    for name, shape in function.shapes.items():
        elements = [f"{name}[{at}]" for at in range(int(np.prod(shape)))] if shape else [name]
        designs[str(name)] = Design.from_factors(map(Factor, elements), shape)
    labels = tuple(range(traced.result.shape[0])) if traced.result.shape else None
    row = Bound(_prediction, Bound(_call, start, traced, function.keys))
    return Predictor("prediction", row, designs, labels, whole_numbers=frozenset(function.casts))
