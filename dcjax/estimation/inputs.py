"""What `dc.fit` and `dc.mle` share: choosing the rows, and laying them out for the engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dcjax.data.design import Design, Values
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import ChoiceBased, Weights, read_weights
from dcjax.definition.snapshot import snapshot_fields
from dcjax.engine.blocks import WEIGHT, Blocks, Source
from dcjax.engine.devices import Devices
from dcjax.engine.objective import Objective, Part, each_unit
from dcjax.engine.tracing import Bound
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
    panel: Hashable | None = None
    rows: np.ndarray | None = None  # positions in the table to keep to
    devices: Devices | None = None

    def __post_init__(self) -> None:
        snapshot_fields(self, "start", "fixed")


def select_rows(
    table: Table, names: Iterable[Hashable], options: Options
) -> tuple[Sample, Weights | None]:
    """The rows that are complete in every column that the fit uses, and their weights."""
    names = dict.fromkeys([*names, *named_columns(table, options)])
    return weighted_rows(Sample.complete(table, names), options)


def _weight_column(options: Options) -> Hashable | None:
    return None if isinstance(options.weights, ChoiceBased) else options.weights


def named_columns(table: Table, options: Options) -> list[Hashable]:
    require_choice("weight_type", options.weight_type, ("sampling", "frequency"))
    column = _weight_column(options)
    if options.weight_type == "frequency" and column is None:
        raise SpecificationError('weight_type="frequency" needs a column of `weights`.')
    names = [name for name in (column, options.time, *options.clusters) if name is not None]
    for name in names:
        table.require(name)
    return names


def weighted_rows(sample: Sample, options: Options) -> tuple[Sample, Weights | None]:
    if options.rows is not None:
        sample = sample.keeping(np.isin(sample.positions, options.rows))
    column = _weight_column(options)
    return (sample, None) if column is None else read_weights(sample, column, options.weight_type)


def sources(designs: Mapping[str, Design], values: Values) -> dict[str, Source]:
    return {
        name: Source(design.shape, functools.partial(design.pieces, values))
        for name, design in designs.items()
    }


def _numbers(inputs: Mapping[str, Source]) -> int:
    return sum(int(np.prod(source.shape)) for source in inputs.values())


def _require_room(inputs: Mapping[str, Source], rows: int) -> None:
    require_memory(
        rows * _numbers(inputs),
        f"{rows:,} rows of {_numbers(inputs):,} columns",
        "Use fewer rows or columns, or merge identical rows and give frequency weights.",
    )


def row_blocks(
    inputs: Mapping[str, Source],
    rows: int,
    weights: np.ndarray | None,
    parameters: int,
    rows_each: int = 1,
) -> Blocks:
    _require_room(inputs, rows)
    weight = Source.of(np.ones(1) if weights is None else weights)
    return Blocks.empty(rows, rows_each, max(_numbers(inputs), parameters)).adding(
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
    parts = [
        Part(Bound(each_unit, unit_function(each.length)), each.blocks, each.units)
        for each in group_blocks(inputs, groups, padded, parameters, rows_each)
    ]
    return Objective(parts, None).reweighted(
        None if values is None else groups.shared(values, "The weight")
    )


class Laid(NamedTuple):
    """The groups of one length: their numbers, their rows, which of those are real, and blocks."""

    units: np.ndarray
    rows: np.ndarray
    present: np.ndarray
    blocks: Blocks

    @property
    def length(self) -> tuple[int]:
        return (self.rows.shape[1],)


def group_blocks(
    inputs: Mapping[str, Source], groups: Groups, padded: bool, parameters: int, rows_each: int = 1
) -> Iterator[Laid]:
    _require_room(inputs, len(groups.codes))
    for units, rows, present in groups.by_length(padded):
        grouped = {name: by_group(source, rows) for name, source in inputs.items()}
        grouped[PRESENT] = Source.of(present.T)
        each = max(rows.shape[1], rows_each)
        blocks = Blocks.empty(len(units), each, max(_numbers(grouped), parameters))
        yield Laid(units, rows, present, blocks.adding(grouped))


def by_group(source: Source, rows: np.ndarray) -> Source:
    def pieces(units: Any) -> list[np.ndarray]:
        chosen = rows[units]
        return [np.moveaxis(gather(source, chosen), -1, 0).reshape(-1, len(chosen))]

    return Source((rows.shape[1], *source.shape), pieces)


def unit_inputs(objective: Objective, unit: int) -> dict[str, np.ndarray]:
    for part in objective.parts:
        found = [unit] if part.units is None else np.flatnonzero(part.units == unit)
        if len(found):
            return {name: a[0] for name, a in part.blocks.take(np.array(found[:1])).items()}
    raise IndexError(unit)
