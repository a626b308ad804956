"""A model with estimated effects: its predictions look up each row's group."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.sample import Sample
from dcjax.engine.tracing import Bound
from dcjax.estimation import signature as calls
from dcjax.estimation.parameterise import Parameterised
from dcjax.estimation.predictor import Predictor, UnitFunction
from dcjax.heterogeneity.fixed.sweep import ANCHOR, EFFECT, PINNED, SLOPES, with_effect
from dcjax.heterogeneity.fixed.ways import Ways

PLACES, BIAS, VARIANCE = "(places)", "(effect bias)", "(effect variance)"


def storable(labels: pd.Index) -> Any:
    values = np.asarray(labels)
    return values if values.dtype.kind in "iufb" else labels.tolist()


class FixedForm(Parameterised):
    """`state` is plain data, which the search fills and a saved fit keeps.

    By way it has the `labels`. By group it has `effects` (infinite or NaN for those left out, with
    the `rounds` in which they were), their `slopes` in the parameters at `anchor`, and with a
    correction their `bias` and `variance`. For each later way it has the connected `sets` that it
    forms with the first. `apart` are pairs of groups whose effects are infinite as a sum.
    """

    def __init__(
        self,
        plain: Parameterised,
        fixed: Mapping[str, Any],
        ways: tuple[Hashable, ...],
        index: str,
        state: dict[str, Any],
    ) -> None:
        super().__init__(plain.model, plain.designs, plain.outcomes, fixed)
        self._plain, self.absorbed, self.index, self.state = plain, ways, index, state
        self.lagged: tuple[Sample, np.ndarray] | None = None  # more bias, for the fit's own rows
        self.predictors = {name: self._looking_up(each) for name, each in self.predictors.items()}

    @property
    def plain(self) -> Parameterised:
        return self._plain

    def with_effect(self, function: Any) -> UnitFunction:
        return Bound(
            with_effect, function, self.index, Bound(calls.index, self.signature, self.index)
        )

    def loglik(self, length: tuple[int, ...] = ()) -> UnitFunction:
        return self.with_effect(super().loglik(length))

    def sampler(self) -> Predictor | None:
        sampler = super().sampler()
        return sampler and self._looking_up(sampler)

    def _looking_up(self, predictor: Predictor) -> Predictor:
        if self.index not in predictor.designs:
            return predictor
        lookup = functools.partial(self._lookup, predictor.default)
        return replace(predictor.wrapped(self.with_effect), lookup=lookup)

    def ways_at(self, places: np.ndarray) -> Ways:
        return Ways(list(places.astype(np.intp)), [len(each) for each in self.state["labels"]])

    def _lookup(self, limits: bool, sample: Sample) -> dict[str, np.ndarray]:
        """NaN for a group that the fit has not seen. An index has no `limits`, and is infinite."""
        state, places = self.state, []
        for name, labels in zip(self.absorbed, state["labels"], strict=True):
            sample.table.require(name)
            codes, found = pd.factorize(sample.column(name))
            known = pd.Index(labels).get_indexer(pd.Index(storable(found)))
            places.append(np.append(known, -1)[codes])
        ways = self.ways_at(np.maximum(places, 0))
        each, rounds = np.array(ways.each(state["effects"])), np.array(ways.each(state["rounds"]))
        # Of two infinite effects, the one that was found first prevails.
        first = np.where(np.isinf(each), rounds, np.inf).argmin(axis=0)
        extreme = each[first, np.arange(sample.size)]
        effect = np.where(np.isfinite(each), each, np.nan).sum(axis=0)
        for way, sets in enumerate(state["sets"], 1):
            effect[sets[ways.codes[0]] != sets[ways.sizes[0] + ways.codes[way]]] = np.nan
        pairs, sides = state["apart"]
        if len(pairs):
            found = pd.Index(pairs).get_indexer(ways.cells)
            extreme = np.where(found < 0, extreme, sides[found] * np.inf)
        infinite = np.isinf(extreme)
        effect[infinite] = 0 if limits else extreme[infinite]
        unseen = np.min(places, axis=0) < 0
        effect[unseen], infinite[unseen] = np.nan, False
        inputs = {
            EFFECT: effect,
            SLOPES: ways.spread(state["slopes"]),
            ANCHOR: state["anchor"][:, None],
            PINNED: np.where(extreme > 0, state["far"][1], state["far"][0]) * infinite * limits,
            PLACES: np.maximum(places, 0).astype(float),
        }
        if "bias" in state:
            bias, trust = ways.spread(state["bias"]), np.min(ways.each(state["trust"]), axis=0)
            if self.lagged is not None and self.lagged[0].table is sample.table:
                by_row = np.zeros(len(sample.table))
                by_row[self.lagged[0].positions] = self.lagged[1]
                bias = bias + by_row[sample.positions]
            inputs |= {BIAS: trust * bias, VARIANCE: trust * ways.spread(state["variance"])}
        return inputs
