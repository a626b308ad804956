"""Choice data in long form: which rows make valid sets, and the factor of their alternatives."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.factors import Coding, Factor
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.definition.arguments import ChoiceSets
from dcjax.definition.outcomes import Binary, Encoded
from dcjax.errors import DataError, Note, SpecificationError, listing, quoted, suggestion

SET = "choice set"
CODES = "(alternative)"


def labels_of(column: pd.Series) -> list[Hashable]:
    """The distinct values in order. Whole numbers are integers even if they are held as floats."""
    labels = pd.factorize(column, sort=True)[1].tolist()
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels]


def constant_name(label: Hashable) -> str:
    return f"asc_{label}"


class Alternatives(Factor):
    """The alternatives as a categorical factor, with the base first. Alone it is the constants."""

    def __init__(self, sets: ChoiceSets, name: str | None = None) -> None:
        super().__init__(name or str(sets.alternative))
        self.sets, self.spans_intercept = sets, True
        self.variables, self.required = (), (str(sets.alternative),)

    def _labels(self, sample: Sample) -> list[Hashable]:
        labels, base = labels_of(sample.column(self.sets.alternative)), self.sets.base
        if base is None:
            return labels
        if base not in labels:
            raise SpecificationError(
                f"The base `{base}` is not an alternative. {suggestion(base, labels)}"
            )
        return sorted(labels, key=lambda label: label != base)

    def learn(self, sample: Sample) -> np.ndarray:
        self.coding = Coding(self._labels(sample), None)
        return self.values(sample)

    def values(self, sample: Sample) -> np.ndarray:
        assert self.coding is not None
        return positions(sample, self.required[0], self.coding.levels)

    def names_alone(self, reduced: bool) -> list[str]:
        assert self.coding is not None
        return [constant_name(label) for label in self.coding.levels[reduced:]]


class Codes(Alternatives):
    """The alternatives' positions as one numeric column."""

    def __init__(self, sets: ChoiceSets) -> None:
        super().__init__(sets, CODES)
        self.levels: list[Hashable] = []

    def learn(self, sample: Sample) -> np.ndarray:
        self.levels, listed = self._labels(sample), self.sets.alternatives
        if listed is not None:
            if unknown := [label for label in self.levels if label not in listed]:
                raise SpecificationError(
                    f"`{self.sets.alternative}` has {quoted(unknown)}, which the model's settings "
                    f"do not name. They name {quoted(listed)}."
                )
            if absent := [label for label in listed if label not in self.levels]:
                raise SpecificationError(
                    f"The model's settings name {quoted(absent)}, which no row used has as its "
                    f"`{self.sets.alternative}`. The rows have {quoted(self.levels)}."
                )
            self.levels = list(listed)
        return self.values(sample)

    def values(self, sample: Sample) -> np.ndarray:
        return positions(sample, self.required[0], self.levels)[None].astype(float)

    def state(self) -> dict[str, Any]:
        return {"levels": self.levels}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.levels = state["levels"]


def positions(sample: Sample, column: str, labels: Sequence[Hashable]) -> np.ndarray:
    codes, found = pd.factorize(sample.column(column))
    known = {label: at for at, label in enumerate(labels)}
    places = np.array([known.get(label, -1) for label in found.tolist()])
    if places.min() < 0:
        new = found[places < 0].tolist()
        raise DataError(
            f"`{column}` is {listing([repr(label) for label in new])} on "
            f"{sample.where(places[codes] < 0)}, and the model has no such alternative. Say whose "
            f"constant and nest a new one takes, as in like={{{new[0]!r}: {labels[0]!r}}}."
        )
    return places[codes]


def constants_in(texts: Iterable[str], table: Table, sets: ChoiceSets) -> dict[str, Hashable]:
    """The constants that formulas name, each with its alternative."""
    written = " ".join(texts)
    if sets.alternative is None or "asc_" not in written:
        return {}
    labels = labels_of(table.column(sets.alternative))
    return {constant_name(label): label for label in labels if constant_name(label) in written}


def with_constants(table: Table, column: str | None, constants: Mapping[str, Hashable]) -> Table:
    """A column that the data already have under such a name is used as it is."""
    missing = {name: label for name, label in constants.items() if name not in table}
    return table.adding(
        {
            name: table.column(column).isin([label]).to_numpy(float)
            for name, label in missing.items()
        }
    )


def availability(table: Table, sets: ChoiceSets) -> np.ndarray:
    """Which rows are on offer. Those where that is not known count as on offer."""
    offered = np.ones(len(table), dtype=bool)
    if sets.available is not None:
        known = Sample.complete(table, [sets.available], may_be_empty=True)
        offered[known.positions] = indicator(known, sets.available, "Availability")
    return offered


def indicator(sample: Sample, name: str, what: str) -> np.ndarray:
    try:
        return Binary().read(sample.column(name), name, sample.where).values == 1
    except DataError:
        found = listing([repr(label) for label in labels_of(sample.column(name))])
        raise DataError(
            f"{what} must be 0/1, true/false or yes/no, but `{name}` holds {found}. Recode it."
        ) from None


def whole_sets(
    table: Table, sets: ChoiceSets, names: Iterable[Hashable], may_be_empty: bool = False
) -> Sample:
    """The available rows of the sets in which none of them misses a value in these columns."""
    offered = availability(table, sets)
    homeless = table.missing(sets.situation)
    if homeless is not None and (homeless := homeless & offered).any():
        raise DataError(
            f"`{sets.situation}` is missing on {table.describe(np.flatnonzero(homeless))}, so some "
            "choice set lacks an alternative. Fill it in, or remove those sets."
        )
    masks = {name: table.missing(name) for name in [*names, *sets.columns]}
    gaps = {name: m[offered] for name, m in masks.items() if m is not None and m[offered].any()}
    sample = Sample(table, None if offered.all() else np.flatnonzero(offered))
    if not sample.size and not may_be_empty:
        raise DataError("The data have no available rows. Check the filter that selected them.")
    if not gaps:
        return sample
    groups = Groups(sample, sets.situation)
    spoilt = groups.any(np.logical_or.reduce(list(gaps.values())))
    causes = listing([f"`{name}` ({mask.sum():,})" for name, mask in gaps.items()], 12)
    remedy = "If a blank means that the alternative is not on offer, say so with `available=`."
    if spoilt.all() and not may_be_empty:
        raise DataError(f"No choice set is left: each has a missing value, in {causes}. {remedy}")
    text = f"{groups.where(spoilt, SET)} dropped for missing values in {causes}. {remedy}"
    return sample.keeping(~spoilt[groups.codes], Note(text))


def require_distinct(sample: Sample, groups: Groups, sets: ChoiceSets) -> None:
    if sets.alternative is None:
        return
    codes, labels = sample.codes(sets.alternative)
    cells = np.sort(groups.codes * len(labels) + codes, kind="stable")
    repeated = cells[1:][np.diff(cells) == 0] // len(labels)
    if len(repeated):
        which = groups.where(np.bincount(repeated, minlength=len(groups)) > 0, SET)
        raise DataError(
            f"A value of `{sets.alternative}` appears twice in {which}. Remove duplicate rows. If "
            f"`{sets.situation}` names a person, or starts again for each, number the sets with "
            "data.groupby([person, task]).ngroup()."
        )


def require_one_chosen(groups: Groups, outcome: Encoded) -> None:
    counts = np.bincount(groups.codes, outcome.values)
    faults = [
        f"{groups.where(mask, SET)} {'has' if mask.sum() == 1 else 'have'} {fault}"
        for mask, fault in ((counts == 0, "none"), (counts > 1, "more than one"))
        if mask.any()
    ]
    if faults:
        raise DataError(
            f"Each choice set needs exactly one row with `{outcome.name}` = 1, but "
            f"{listing(faults)}. Correct or remove those sets."
        )


def require_some_offered(table: Table, sets: ChoiceSets) -> None:
    if sets.available is None:
        return
    sample = Sample.complete(table, [sets.situation])
    (codes, labels), offered = sample.codes(sets.situation), availability(table, sets)
    empty = np.bincount(codes[offered[sample.positions]], minlength=len(labels)) == 0
    if empty.any():
        raise DataError(
            f"`{sets.available}` is 0 on every row of "
            f"{Groups(sample, sets.situation).where(empty, SET)}, so nothing was chosen there. "
            "Correct or remove those sets."
        )


def require_available(unavailable: Sample, sets: ChoiceSets, picked: np.ndarray) -> None:
    if picked.any():
        groups = Groups(unavailable.keeping(picked), sets.situation)
        raise DataError(
            f"An alternative with `{sets.available}` = 0 is chosen in "
            f"{groups.where(groups.sizes > 0, SET)}. Correct one of the two, or remove those sets."
        )


def checked_ranks(groups: Groups, outcome: Encoded) -> Encoded:
    """Ranks from 1 in each set, and 0 where unranked. Rows tied for last place are unranked."""
    codes, ranks = groups.codes[groups.order], outcome.values[groups.order]
    last = np.cumsum(groups.sizes) - 1
    tied = np.append((np.diff(codes) == 0) & (ranks[1:] == ranks[:-1]), False)
    bottom = ranks == ranks[last][codes]
    unranked = np.isinf(ranks) | (bottom & tied[last - 1][codes] & (groups.sizes > 1)[codes])
    faults = {
        "has a tie above last place": np.bincount(codes, tied & ~bottom) > 0,
        "ranks no alternative above another": np.bincount(codes, ~unranked) == 0,
    }
    for fault, mask in faults.items():
        if mask.any():
            raise DataError(
                f"`{outcome.name}` {fault} in {groups.where(mask, SET)}. The best has the lowest "
                "rank, and those that were not ranked are blank or share the last."
            )
    places = np.empty(len(ranks))
    places[groups.order] = ~unranked * (np.arange(len(ranks)) - (last - groups.sizes)[codes])
    return replace(outcome, values=places)


def chosen_alternatives(sample: Sample, groups: Groups, sets: ChoiceSets, y: np.ndarray) -> Encoded:
    """The choice, or the first of a ranking, as a categorical outcome with a value for each set."""
    if sets.alternative is None:
        raise SpecificationError("This needs the model's setting `alternative`.")
    labels, picked = labels_of(sample.column(sets.alternative)), np.empty(len(groups))
    picked[groups.codes[y == 1]] = positions(sample, sets.alternative, labels)[y == 1]
    return Encoded(sets.alternative, picked, tuple(labels))
