"""Mundlak's (1978) terms: the group means of a design's columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dcjax.data.design import Design, Values
from dcjax.data.factors import Factor
from dcjax.data.sample import Sample
from dcjax.diagnosis.rank import independent, triangular_root
from dcjax.errors import SpecificationError, quoted

NAME = "(group means)"


class GroupMeans(Factor):
    """They describe the group, so they stay as they are when a variable is changed."""

    def __init__(self, group: str) -> None:
        super().__init__(NAME)
        self.group, self.variables, self.required = group, (), (group,)
        self.origins, self.fields, self.source = (NAME,), [], Design([])

    def of(self, source: Design) -> GroupMeans:
        self.source = source
        self.required = (self.group, *(n for f in source.factors.values() for n in f.required))
        return self

    def _means(self, values: Values, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        codes, matrix = (
            sample.codes(self.group)[0],
            self.source.matrix(values, np.arange(sample.size)),
        )
        sums = np.array([np.bincount(codes, column) for column in matrix]).reshape(len(matrix), -1)
        return matrix, (sums / np.bincount(codes))[:, codes]

    def choose(self, values: Values, sample: Sample, wanted: Any, excluded: set[str]) -> np.ndarray:
        """Keep the useful means: none of what is constant in groups, or of periods."""
        used = self.source.variables
        if (
            unknown := []
            if wanted is True
            else [n for n in wanted if not any(n in each for each in used)]
        ):
            raise SpecificationError(
                f"`mundlak` names {quoted(unknown)}, which the formula does not use."
            )
        asked = [
            excluded.isdisjoint(each) if wanted is True else not set(wanted).isdisjoint(each)
            for each in used
        ]
        matrix, means = self._means(values, sample)
        candidates = np.flatnonzero(asked)
        root = triangular_root([np.vstack([np.ones(sample.size), matrix, means[candidates]])])
        redundant = independent(root, noise=1e-11).relations
        kept = [at for n, at in enumerate(candidates, len(matrix) + 1) if n not in redundant]
        if not kept:
            raise SpecificationError(
                f"No column varies within `{self.group}`, so there are no group means to add."
            )
        self.fields = [self.source.names[at] for at in kept]
        return means[kept]

    def values(self, sample: Sample) -> np.ndarray:
        values = {name: factor.values(sample) for name, factor in self.source.factors.items()}
        return self._means(values, sample)[1][
            [self.source.names.index(str(n)) for n in self.fields or ()]
        ]

    def names(self, reduced: bool) -> list[str]:
        return [f"group_mean({field})" for field in self.fields or ()]

    def state(self) -> dict[str, Any]:
        return {"fields": self.fields}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.fields = state["fields"]
