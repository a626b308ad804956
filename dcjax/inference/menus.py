"""The choice sets that predictions are made for: the fit's own, or others, altered on request."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data import choices
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.definition.arguments import ChoiceSets
from dcjax.errors import DataError, SpecificationError, suggestion

_OWN_LABEL = "(own label)"


@dataclass(frozen=True)
class Menus:
    """`listed` gives the alternatives to report, where they are more than the rows have."""

    sets: ChoiceSets
    sample: Sample
    padded: bool
    listed: tuple[Hashable, ...] | None = None

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.sample, self.sets.situation)

    @property
    def _column(self) -> str:
        if self.sets.alternative is None:
            raise SpecificationError(
                "Shares and effects are by alternative, so the model needs the setting "
                "`alternative`: the column that names them."
            )
        return _OWN_LABEL if _OWN_LABEL in self.sample.table else self.sets.alternative

    @cached_property
    def labels(self) -> tuple[Hashable, ...]:
        return self.listed or tuple(choices.labels_of(self.sample.column(self._column)))

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's position among the labels."""
        return choices.positions(self.sample, self._column, self.labels)

    def position(self, label: Hashable) -> int:
        if label not in self.labels:
            raise SpecificationError(
                f"There is no alternative `{label}`. {suggestion(label, self.labels)}"
            )
        return self.labels.index(label)

    def others(self, without: Any) -> np.ndarray:
        """The rows of all alternatives but these."""
        kept = ~np.isin(self.codes, [self.position(label) for label in as_labels(without)])
        if (emptied := ~self.groups.any(kept)).any():
            raise DataError(
                f"Nothing is left to choose in {self.groups.where(emptied, choices.SET)}. Leave "
                "those sets out of the data."
            )
        return kept

    def means(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """For each row, the mean over all rows of its alternative. Rows are on the last axis."""
        weights = np.ones(self.sample.size) if weights is None else weights
        sums = [np.bincount(self.codes, row * weights) for row in np.atleast_2d(values)]
        means = np.array(sums)[:, self.codes] / np.bincount(self.codes, weights)[self.codes]
        return means.reshape(values.shape)


def as_labels(given: Any) -> list[Hashable]:
    return list(given) if pd.api.types.is_list_like(given) else [given]


def borrowing(table: Table, sets: ChoiceSets, like: Mapping[Any, Any], known: Any) -> Table:
    """The table with each new alternative under the name of one that the model knows."""
    if sets.alternative is None:
        raise SpecificationError("`like` needs the model's setting `alternative`.")
    own = table.column(sets.alternative)
    present = choices.labels_of(own)
    for new, old in like.items():
        for label, among in ((new, present), (old, known)):
            if label not in among:
                raise SpecificationError(
                    f"`like` names `{label}`, which is no alternative. {suggestion(label, among)}"
                )
    renamed = own.astype(object).map(lambda label: like.get(label, label))
    return table.adding({_OWN_LABEL: own, sets.alternative: pd.Series(renamed, dtype="category")})


def menu_rows(table: Table, sets: ChoiceSets, names: list[Hashable]) -> Sample:
    sample = choices.whole_sets(table, sets, names, may_be_empty=True)
    if sample.size and _OWN_LABEL not in table:
        choices.require_distinct(sample, Groups(sample, sets.situation), sets)
    return sample
