"""The first pass over shares, which picks a pilot: few rows that make the same model as all do.

It has a random part of the sample, and a witness to each thing that shapes a model: every level
of a factor or an outcome, an outcome's extremes, a value that is not 0 or 1. The ordinary code
then learns the model from the pilot, and gives its usual errors.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcjax.data import choices, columns, pieces
from dcjax.data.derived import Derived
from dcjax.data.expression import Categories
from dcjax.data.factors import Factor, as_rows
from dcjax.data.sample import Sample, missing_note
from dcjax.data.shares import Shares, folded
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.definition.arguments import ChoiceSets
from dcjax.errors import DataError, Note, SpecificationError, counted
from dcjax.limits import MOST_PARAMETERS, require_memory

PILOT_ROWS, _PILOT_NUMBERS = 2**18, 2**23  # so large that three Newton steps usually finish
_COPIES = 6  # of a term's values, while formulaic learns its state


@dataclass
class Reading:
    """What a recipe reads. `kinds` asks for a factor's "extremes" or its "levels" too."""

    columns: list[Hashable]
    required: list[Hashable]
    factors: list[Factor]
    kinds: dict[str, str]
    weights: Hashable | None
    group: Hashable | None
    sets: ChoiceSets | None = None
    derived: Derived = field(default_factory=Derived)
    exact: bool = True  # whether `usable` gives just the rows that the fit uses

    def usable(self, table: Table) -> tuple[Sample, Counter[Any]]:
        """The rows to use, and counts of those that are not, by the column or the reason."""
        table, lost = self.derived.extend(table), Counter[Any]()
        if self.sets is None:
            offered, sample = np.ones(len(table), bool), Sample.complete(table, self.required, True)
        else:
            offered = choices.availability(table, self.sets)
            sample = choices.whole_sets(table, self.sets, self.required, True)
        for name in self.required if sample.size < len(table) else ():
            gaps = table.missing(name)
            lost["column", name] = 0 if gaps is None else int(gaps[offered].sum())
        lost["missing"] = int(offered.sum()) - sample.size
        if self.weights is not None and not (kept := sample.numbers(self.weights) != 0).all():
            lost["weight"], sample = int((~kept).sum()), sample.keeping(kept)
        return self.derived.settled(sample), lost

    def rows_of(self, table: Table, positions: np.ndarray) -> Table:
        """These rows, with the rest of their groups."""
        if self.group is None:
            return table.taking(np.unique(positions))
        keys = pieces.keys([table.column(self.group)])
        return table.taking(np.flatnonzero(pd.Series(keys).isin(keys[positions])))


class Findings(NamedTuple):
    pilot: list[Table]
    used: int
    lost: Counter[Any]
    stateful: dict[str, int]  # terms that learn from the data, with the columns that each makes

    def merged(self, other: Findings) -> Findings:
        sums = map(operator.add, self[:3], other[:3])
        return Findings(*sums, self.stateful | other.stateful)  # type: ignore[call-arg]


class _Survey:
    def __init__(self, reading: Reading, shares: Shares, learnt: bool) -> None:
        self.reading, self.shares, self.learnt = reading, shares, learnt
        self.rate = min(PILOT_ROWS, _PILOT_NUMBERS / len(reading.columns)) / shares.rows
        self.random = np.random.default_rng(0)
        self.seen: dict[Any, np.ndarray] = {}
        self.stateful: dict[str, int] = {}

    def look(self, table: Table) -> Findings:
        reading = self.reading
        sample, lost = reading.usable(table)
        picked = [np.zeros(0, int)]
        if sample.size:
            units = sample.positions
            if reading.group is not None:
                units = units[~sample.column(reading.group).duplicated().to_numpy()]
            count = min(int(np.ceil(self.rate * len(units))), len(units))
            picked += [self.random.choice(units, count, replace=False), *self._witnesses(sample, 0)]
        if not reading.exact:  # a witness that misses some other column may yet be dropped
            complete = Sample.complete(sample.table, reading.columns, True).positions
            picked += self._witnesses(sample.keeping(np.isin(sample.positions, complete)), 1)
        rows = self.shares.labelled(reading.rows_of(table, np.concatenate(picked)))
        return Findings([rows], sample.size, lost, self.stateful)

    def _witnesses(self, whole: Sample, round_: int) -> Iterator[np.ndarray]:
        sets = self.reading.sets and whole.size and Groups(whole, self.reading.sets.situation)
        for factor in self.reading.factors:
            gaps = [m for n in factor.required if (m := whole.table.missing(n)) is not None]
            sample = whole.keeping(~np.logical_or.reduce(gaps)[whole.positions]) if gaps else whole
            raw: Any = self._raw(factor, sample) if sample.size else None
            kind = "levels" if isinstance(raw, Categories) else self.reading.kinds.get(factor.name)
            raw = raw.values if isinstance(raw, Categories) else raw
            if np.shape(raw) != (sample.size,):
                continue
            series = columns.clean(pd.Series(getattr(raw, "__wrapped__", raw), copy=False))
            levelled = kind == "levels" or columns.is_categorical(series)
            rows = [self._levels(series, (factor.name, round_))] if levelled else []
            if columns.is_numeric(series):
                rows.append(_numbers(columns.numbers(series), thorough=kind is not None))
            if sets and factor.expression is None and sample.size == whole.size:
                rows.append(np.flatnonzero(sets.differs(pieces.keys([series])))[:1])
            yield from (
                sample.positions[each] if sample.rows is not None else each for each in rows
            )

    def _raw(self, factor: Factor, sample: Sample) -> Any:
        """None for a term whose state is not known yet."""
        expression = factor.expression
        if expression is None or self.learnt:
            return factor.raw(sample)
        try:
            raw = factor.raw(sample, learn=True)
        except SpecificationError:
            if not expression.state:  # one share may have too few values to place knots at
                raise
            raw = None
        if not expression.state:
            return raw
        expression.state = {}
        several = isinstance(raw, dict) or np.ndim(raw) == 2
        self.stateful.setdefault(factor.name, len(as_rows(raw)) if several else 1)
        return None

    def _levels(self, series: pd.Series, name: Any) -> np.ndarray:
        """The first row of each new level, until there are more than any model takes."""
        seen = self.seen.get(name, np.zeros(0, np.uint64))
        if len(seen) > MOST_PARAMETERS + 1:
            return np.zeros(0, int)
        rows = np.flatnonzero(~series.duplicated().to_numpy())[: MOST_PARAMETERS + 2]
        keys = pieces.keys([series.iloc[rows]])
        self.seen[name] = np.union1d(seen, keys)
        return rows[~np.isin(keys, seen)]


def _numbers(values: np.ndarray, thorough: bool) -> np.ndarray:
    # The first few rows settle it for most columns.
    other = (values[:64] != 0) & (values[:64] != 1)
    if other.any() and not thorough:
        return other.argmax(keepdims=True)
    tests = values != 0, (values != 0) & (values != 1), values != np.rint(values)
    return np.array([values.argmin(), values.argmax(), *(test.argmax() for test in tests)])


def _findings(reading: Reading, shares: Shares, learnt: bool) -> Findings:
    def own() -> Findings | None:
        look = _Survey(reading, shares, learnt).look
        return folded(map(look, shares.tables(reading.columns)), Findings.merged)

    each = shares.each_process(own, "survey")
    _require_different([found for found in each if found is not None and shares.together])
    return folded(each, Findings.merged)


def _require_different(each: list[Findings]) -> None:
    """Processes that pass the same rows would count them several times, and shrink the errors."""
    marks = []
    for found in each:
        table = pieces.joined(found.pilot)
        elements = [
            pd.Series(a.reshape(len(a), -1).sum(axis=1)) for a in table.arrays.values() if len(a)
        ]
        plain = [table.column(name) for name in table.names if name not in table.arrays]
        keys = pieces.keys([*plain, *elements])
        # Short columns of a few values may well be equal by chance.
        marks += [(found.used, keys.tobytes())] * int((keys[1:] != keys[:-1]).sum() > 32)
    if len(set(marks)) < len(marks):
        raise DataError(
            "Several processes passed the same rows, which would count more than once. Give each "
            "its own share of the data, or pass `together=False` to fit each alone."
        )


def _learn(reading: Reading, shares: Shares, factor: Factor, numbers: int) -> None:
    """A knot is a quantile, and a term may take any statistic, so its columns are read whole."""
    if not reading.exact:
        raise SpecificationError(
            f"`{factor.name}` learns from the data, which a model with selection cannot do when "
            f"they are {shares.where}. Compute it as a column."
        )
    require_memory(
        _COPIES * numbers,
        f"Learning `{factor.name}` from all rows",
        "Give it its centre, scale or knots as numbers, in a term such as I((x - 40) / 12).",
    )

    def variables(table: Table) -> list[Table]:
        sample = reading.usable(table)[0]
        taken = sample.table.taking(sample.positions, factor.variables)
        taken.index = pd.RangeIndex(len(taken))
        return [taken]

    whole = pieces.joined(shares.merged(variables, operator.add, reading.columns))
    factor.raw(Sample(whole), learn=True)


def survey(reading: Reading, shares: Shares) -> tuple[Table, int, list[Note]]:
    """The pilot, the number of usable rows, and notes on the others. Terms learn their state."""
    found = _findings(reading, shares, learnt=False)
    gaps = {key[1]: n for key, n in found.lost.items() if isinstance(key, tuple) and n}
    notes = [missing_note(found.lost["missing"], gaps)] if gaps else []
    if found.lost["weight"]:
        rows = counted(found.lost["weight"], "row")
        notes.append(Note(f"{rows} dropped for a zero weight in `{reading.weights}`."))
    if not found.used:
        raise DataError(" ".join(["No rows are left.", *(note.text for note in notes)]))
    for factor in reading.factors:
        if factor.name in found.stateful:
            width = found.stateful[factor.name] + len(factor.variables) - 1
            _learn(reading, shares, factor, found.used * width)
    if found.stateful:
        found = _findings(reading, shares, learnt=True)
    return pieces.joined(found.pilot), found.used, notes
