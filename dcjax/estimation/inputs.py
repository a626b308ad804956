"""What `dc.fit` and `dc.mle` share: choosing the rows, and laying them out for the engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcjax.data.design import Design, Values
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased, Weights, read_weights
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.objective import Objective, Part, each_unit
from dcjax.engine.tracing import Bound, spec
from dcjax.errors import SpecificationError, require_choice
from dcjax.limits import require_memory

PRESENT = "(present)"


@dataclass(frozen=True)
class Options:
    """The options that shape a problem. `clusters` are columns that must not be missing."""

    weights: Hashable | ChoiceBased | None = None
    weight_type: str = "sampling"
    time: Hashable | None = None
    start: Any = None
    fixed: Mapping[str, Any] | None = None
    clusters: tuple[Hashable, ...] = ()
    seed: int | None = None
    rows: np.ndarray | None = None  # positions in the table to keep to


def select_rows(
    table: Table, names: Iterable[Hashable], options: Options
) -> tuple[Sample, Weights | None]:
    """The rows that are complete in every column that the fit uses, and their weights."""
    require_choice("weight_type", options.weight_type, ("sampling", "frequency"))
    column = None if isinstance(options.weights, ChoiceBased) else options.weights
    if options.weight_type == "frequency" and column is None:
        raise SpecificationError('weight_type="frequency" needs a column of `weights`.')
    extra = [name for name in (column, options.time, *options.clusters) if name is not None]
    for name in extra:
        table.require(name)
    sample = Sample.complete(table, dict.fromkeys([*names, *extra]))
    if options.rows is not None:
        sample = sample.keeping(np.isin(sample.positions, options.rows))
    return (sample, None) if column is None else read_weights(sample, column, options.weight_type)


def sources(designs: Mapping[str, Design], values: Values) -> dict[str, Source]:
    return {
        name: Source(design.shape, functools.partial(design.pieces, values))
        for name, design in designs.items()
    }


def specs(inputs: Mapping[str, Source], length: tuple[int, ...] = ()) -> dict[str, Any]:
    return {name: spec(length + source.shape) for name, source in inputs.items()}


def row_blocks(
    inputs: Mapping[str, Source],
    rows: int,
    weights: np.ndarray | None,
    parameters: int,
    rows_each: int = 1,
) -> Blocks:
    numbers = sum(int(np.prod(source.shape)) for source in inputs.values())
    require_memory(
        rows * numbers,
        f"{rows:,} rows of {numbers:,} columns",
        "Use fewer rows or columns, or merge identical rows and give frequency weights.",
    )
    weight = Source.of(np.ones(1) if weights is None else weights)
    return Blocks.empty(rows, rows_each, max(numbers, parameters)).adding(
        {**inputs, WEIGHT: weight}
    )


def gather(source: Source, rows: np.ndarray) -> np.ndarray:
    """An input on these rows, with its features first."""
    pieces = [np.broadcast_to(p, (len(p), rows.size)) for p in source.pieces(rows.ravel())]
    return np.concatenate([np.empty((0, rows.size)), *pieces]).reshape(*source.shape, *rows.shape)


def build_objective(
    unit_function: Callable[[tuple[int, ...]], Any],
    inputs: Mapping[str, Source],
    sample: Sample,
    weights: Weights | None,
    groups: Groups | None,
    padded: bool,
    parameters: int,
    rows_each: int = 1,
) -> Objective:
    """`unit_function` takes the leading shape of a unit's inputs: () for a row, or (rows,).

    `rows_each` is how many plain rows a unit costs as much as, if it is simulated.
    """
    values = None if weights is None else weights.values
    if groups is None:
        blocks = row_blocks(inputs, sample.size, values, parameters, rows_each)
        return Objective([Part(Bound(each_unit, unit_function(())), blocks)], values)
    parts = []
    for units, rows, present in groups.by_length(padded):
        length = rows.shape[1]
        grouped = {name: _grouped(source, rows) for name, source in inputs.items()}
        grouped[PRESENT] = Source.of(present.T)
        numbers = sum(int(np.prod(source.shape)) for source in grouped.values())
        blocks = Blocks.empty(len(units), max(length, rows_each), max(numbers, parameters)).adding(
            grouped
        )
        parts.append(Part(Bound(each_unit, unit_function((length,))), blocks, units))
    return Objective(parts, None).reweighted(
        None if values is None else groups.shared(values, "The weight")
    )


def _grouped(source: Source, rows: np.ndarray) -> Source:
    def pieces(units: Any) -> list[np.ndarray]:
        chosen = rows[units]
        return [np.moveaxis(gather(source, chosen), -1, 0).reshape(-1, len(chosen))]

    return Source((rows.shape[1], *source.shape), pieces)


def unit_inputs(objective: Objective, unit: int) -> dict[str, np.ndarray]:
    for part in objective.parts:
        found = [unit] if part.units is None else np.flatnonzero(part.units == unit)
        if len(found):
            block, at = divmod(int(found[0]), part.blocks.width)
            chunk = part.blocks.chunks[block // part.blocks.room]
            arrays = chunk.arrays.items()
            return {name: np.asarray(a)[block % part.blocks.room, ..., at] for name, a in arrays}
    raise IndexError(unit)
