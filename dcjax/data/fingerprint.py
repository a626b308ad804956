"""What is remembered about a sample without keeping any of its rows."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcjax.data import columns
from dcjax.data.sample import Sample
from dcjax.data.weights import Weights
from dcjax.definition.outcomes import Encoded
from dcjax.errors import quoted


class Variable(NamedTuple):
    """`kind` is "number", "indicator" (0/1), "truth" (true/false text), "levels" or "date"."""

    kind: str
    levels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, sample: Sample, name: str, whole: bool) -> Variable:
        column = sample.column(name)
        if columns.is_categorical(column):
            kind = "truth" if columns.is_truth_text(column) else "levels"
            return cls(kind, tuple(column.cat.categories.tolist()))
        if not columns.is_numeric(column):
            return cls("date")
        values = sample.numbers(name)
        if is_indicator(values):
            return cls("indicator")
        if whole:
            return cls("levels", tuple(np.unique(values[~np.isnan(values)]).astype(int).tolist()))
        return cls("number")


def is_indicator(values: np.ndarray) -> bool:
    # The first few rows settle it for most columns.
    return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in (values[:64], values))


class Fingerprint(NamedTuple):
    """Sums of hashes over rows, so that neither their order nor their labels matter."""

    rows: int
    outcomes: int  # with the weights
    columns: dict[str, int]  # each together with the outcomes and weights

    @classmethod
    def of(
        cls,
        sample: Sample,
        names: Iterable[Hashable],
        outcomes: Iterable[Encoded],
        weights: Weights | None,
    ) -> Fingerprint:
        # Weights are rounded, because those made from shares can differ in their last bit.
        hashes = mix(
            np.zeros(sample.size) if weights is None else weights.values.astype(np.float32)
        )
        for outcome in outcomes:
            hashes = mix(outcome.values, hashes)
        sums = {str(name): int(row_hashes(sample, name, hashes).sum()) for name in names}
        return cls(sample.size, int(hashes.sum()), sums)

    def merged(self, other: Fingerprint) -> Fingerprint:
        """That of both samples together."""
        sums = {name: (value + other.columns[name]) % 2**64 for name, value in self.columns.items()}
        return Fingerprint(self.rows + other.rows, (self.outcomes + other.outcomes) % 2**64, sums)

    def difference(self, other: Fingerprint) -> str | None:
        """How two samples differ, as far as the columns that both fits used can show."""
        if self.rows != other.rows:
            return f"one has {self.rows:,} rows and the other {other.rows:,}"
        if self.outcomes != other.outcomes:
            return "their outcomes or weights differ"
        changed = [k for k, value in self.columns.items() if other.columns.get(k, value) != value]
        return f"they differ in {quoted(changed)}" if changed else None


def row_hashes(sample: Sample, name: Hashable, hashes: Any = 0) -> np.ndarray:
    if name in sample.table.arrays:
        for column in sample.numbers(name).reshape(sample.size, -1).T:
            hashes = mix(column, hashes)
        return hashes
    column = sample.column(name)
    if columns.is_numeric(column):
        return mix(columns.numbers(column), hashes)
    codes, labels = pd.factorize(column)
    return mix(np.array([*map(_as_number, labels), np.nan])[codes], hashes)


def _as_number(label: Any) -> float:
    if isinstance(label, int | float | np.number):
        return float(label)
    return int.from_bytes(hashlib.blake2b(str(label).encode(), digest_size=6).digest())


def mix(values: np.ndarray, hashes: Any = 0) -> np.ndarray:
    """SplitMix64's finaliser. Saved fits depend on it, so it must never change."""
    plain = np.where(np.isnan(values), np.nan, values.astype(float) + 0.0)  # one NaN and one zero
    bits = plain.view(np.uint64) + np.uint64(3) * hashes + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
