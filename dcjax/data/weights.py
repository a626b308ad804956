"""Sampling and frequency weights."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from dcjax.data.sample import Sample
from dcjax.definition.outcomes import Encoded
from dcjax.errors import DataError, Note, SpecificationError, counted, listing, quoted


@dataclass(frozen=True)
class Weights:
    """A weight for each row of a sample. `kind` is "sampling" or "frequency"."""

    values: np.ndarray
    kind: str
    column: Hashable | None  # None: made from population shares

    def keeping(self, rows: np.ndarray) -> Weights:
        return Weights(self.values[rows], self.kind, self.column)


@dataclass(frozen=True)
class ChoiceBased:
    shares: Mapping[Hashable, float]

    def weights(self, outcome: Encoded) -> Weights:
        if outcome.levels is None:
            raise SpecificationError("Choice-based weights need an outcome with levels.")
        shares = dict(self.shares)
        absent = [level for level in outcome.levels if level not in shares]
        if len(absent) == 1:
            shares[absent[0]] = 1 - sum(shares.values())
        if set(shares) != set(outcome.levels):
            raise SpecificationError(
                f"Give a population share for each level of `{outcome.name}`, or all but one: "
                f"{quoted(outcome.levels)}. There are shares for {quoted(self.shares)}."
            )
        population = np.array([shares[level] for level in outcome.levels], dtype=float)
        if not population.min() > 0 or not math.isclose(population.sum(), 1, abs_tol=2e-3):
            raise SpecificationError(
                f"Shares must be positive and sum to 1, but they are {listing(population)}."
            )
        codes = outcome.values.astype(np.intp)
        counts = np.bincount(codes, minlength=len(population))
        if not counts.all():
            raise DataError(
                f"Nobody in the sample chose `{outcome.levels[counts.argmin()]}`, so no weight can "
                "give it its population share. Leave that alternative out."
            )
        ratios = population / population.sum() * len(codes) / counts
        return Weights(ratios[codes], "sampling", None)


def choice_based(shares: Mapping[Hashable, float]) -> ChoiceBased:
    """Weights for a sample drawn by outcome: its population share over its sample share.

    Pass it as `weights=`. One level may be left out, and gets the remainder. This is the
    estimator of Manski and Lerman (1977), and its errors are the sandwich.
    """
    return ChoiceBased(dict(shares))


def weights_in(sample: Sample, name: Hashable) -> np.ndarray:
    values = sample.numbers(name)
    if (values < 0).any():
        raise DataError(
            f"The weights `{name}` are negative on {sample.where(values < 0)}. If such values "
            "are codes for missing, replace them with NaN."
        )
    if len(values) and values.max() == 0:
        raise DataError(f"No rows are left: the weights `{name}` are all zero.")
    return values


def read_weights(sample: Sample, name: Hashable, kind: str) -> tuple[Sample, Weights]:
    """The weights in a column, and the sample without the rows that have none."""
    values = weights_in(sample, name)
    if kind == "frequency" and (fractional := values != np.rint(values)).any():
        raise DataError(
            f"Frequency weights count repeated rows, but `{name}` is not a whole number on "
            f'{sample.where(fractional)}. For survey weights use weight_type="sampling".'
        )
    if values.min() == 0:
        note = Note(f"{counted((values == 0).sum(), 'row')} dropped for a zero weight in `{name}`.")
        sample, values = sample.keeping(values > 0, note), values[values > 0]
    return sample, Weights(values, kind, name)
