"""The parameters of a model on given designs, and the functions that predict from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from dcjax.data.design import Design
from dcjax.definition.arguments import Column, Draws, Given, Index, Instruments, Present
from dcjax.definition.layout import Layout, Slot
from dcjax.definition.likelihood import Declared, Likelihood
from dcjax.definition.outcomes import MOST_LEVELS, Encoded
from dcjax.definition.parameters import Parameter, Real
from dcjax.diagnosis import authoring
from dcjax.engine.tracing import Bound, Traced
from dcjax.engine.unchanged import remembered
from dcjax.errors import LimitError, SpecificationError
from dcjax.estimation import signature as calls
from dcjax.estimation.problem import Predictor, UnitFunction
from dcjax.estimation.signature import OUTCOME, Signature, offset_of
from dcjax.limits import MOST_PARAMETERS

_ROLES = {Index: "index", Column: "column", Present: "present"}


class Parameterised:
    """A model with its designs and the levels of its outcomes. It needs no rows of data."""

    def __init__(
        self,
        model: Likelihood,
        designs: Mapping[str, Design],
        outcomes: tuple[Encoded, ...],
        fixed: Mapping[str, Any],
    ) -> None:
        self.model, self.designs, self.outcomes = model, designs, outcomes
        self.levels = outcomes[0].levels
        layout = self._layout()
        self.fixed = layout.select(fixed)
        self.layout = layout.fixing(*self.fixed)
        by_level = {name: index for name, index in model.indices.items() if index.by_level}
        self.signature = Signature(
            self.layout,
            tuple(
                (
                    name,
                    kind
                    if isinstance(kind, Draws | Given)
                    else _ROLES.get(type(kind), "parameter"),
                )
                for name, kind in model.kinds.items()
                if not isinstance(kind, Instruments)
            ),
            tuple(model.arguments),
            tuple(
                (name, index.base_position(self.levels or ())) for name, index in by_level.items()
            ),
            tuple(kind.integer for kind in model.outcomes),
            model.several_outcomes,
        )
        self._traces: dict[tuple[int, ...], Traced] = {}
        self.predictors = self._predictors()

    @functools.cached_property
    def inputs(self) -> dict[str, Design]:
        """The designs that the likelihood reads."""
        return self._designs_for(
            n
            for n in self.model.arguments
            if not isinstance(self.model.kinds[n], Instruments | Given)
        )

    @property
    def rows_each(self) -> int:
        """How many plain rows an observation costs as much as, which sets the size of a block."""
        return max([1, *(k.count // 8 for k in self.model.kinds.values() if isinstance(k, Draws))])

    def _entries(self, index: Index) -> list[Any] | None:
        """The labels of a vector index's free entries."""
        if not index.by_level:
            return None if index.labels is None else list(index.labels)
        if self.levels is None:
            raise SpecificationError("An index by level needs an outcome with levels.")
        base = index.base_position(self.levels)
        return [level for at, level in enumerate(self.levels) if at != base]

    def _layout(self) -> Layout:
        slots, indices = [], self.model.indices
        for name, kind in self.model.kinds.items():
            if isinstance(kind, Parameter):
                kind = kind.for_levels(len(self.levels) if self.levels else None)
                slots.append(Slot(name, kind, kind.names(name)))
            elif isinstance(kind, Index):
                entries, terms = self._entries(kind), self.designs[name].names
                prefix = f"{name}." if len(indices) > 1 else ""
                prefixes = [prefix] if entries is None else [f"{prefix}{each}." for each in entries]
                shape = (len(terms),) if entries is None else (len(entries), len(terms))
                names = [prefix + term for prefix in prefixes for term in terms]
                slots.append(Slot(name, Real(np.zeros(shape)), names))
        # Coefficients come first, as in every printed table.
        layout = Layout(tuple(sorted(slots, key=lambda slot: slot.argument not in indices)))
        if len(layout.names) > MOST_PARAMETERS:
            raise LimitError(
                f"The model has {len(layout.names):,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Merge levels of the outcome or of the largest factors."
            )
        if not layout.names:
            raise SpecificationError("The model has no parameters. Add a term or an intercept.")
        return layout

    def traced(self, length: tuple[int, ...] = ()) -> Traced:
        """The likelihood of an observation that has one row, or `length` rows."""
        model = self.model

        def trace() -> Traced:
            outcome, given = self.signature.examples(length)
            examples = outcome, {name: given[name] for name in model.arguments}
            function = authoring.trace(lambda y, rest: model(y, **rest), examples, model.name)
            summed = ", summed over its rows" if length else ""
            expected = f"one number: the log-likelihood of one observation{summed}"
            authoring.require_shape(function, (0,), model.name, expected)
            return function

        if length not in self._traces:
            self._traces[length] = remembered(model, (self.signature, length), trace)
        return self._traces[length]

    def loglik(self, length: tuple[int, ...] = ()) -> UnitFunction:
        if not self.model.maximises:
            return Bound(calls.nothing)
        return Bound(calls.loglik, self.signature, self.traced(length))

    def _freeze(
        self, part: Declared, *leading: Any, trace: Callable[..., Traced] = authoring.trace
    ) -> Traced:
        outcome, examples = self.signature.examples(())
        arguments = (*leading, {name: examples.get(name, outcome) for name in part.arguments})
        name = getattr(part.function, "__name__", "prediction")
        return trace(lambda *given: part.function(*given[:-1], **given[-1]), arguments, name)

    def _designs_for(self, names: Iterable[str]) -> dict[str, Design]:
        names = [OUTCOME if name == self.model.outcome_argument else name for name in names]
        given = {n: kind.index for n, kind in self.model.kinds.items() if isinstance(kind, Given)}
        wanted = [each for name in names for each in (name, offset_of(given.get(name, name)))]
        return {name: self.designs[name] for name in wanted if name in self.designs}

    def _labels(self, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
        if not shape:
            return None
        matching = self.levels and len(self.levels) == shape[0]
        return self.levels if matching else tuple(range(shape[0]))

    @functools.cached_property
    def support(self) -> calls.Support | None:
        """Every possible outcome of a row, where the likelihood alone gives their chances."""
        model = self.model
        by_row = model.maximises and model.group is None and not model.selected
        if not by_row or not all(outcome.levels for outcome in self.outcomes):
            return None
        if math.prod(len(outcome.levels or ()) for outcome in self.outcomes) > MOST_LEVELS:
            return None
        # An outcome that is also a regressor would have to change along with the outcome.
        designs = [design for name, design in self.designs.items() if name != OUTCOME]
        regressors = {
            v for d in designs for f in d.factors.values() for v in (f.name, *f.variables)
        }
        if regressors & {outcome.name for outcome in self.outcomes}:
            return None
        return calls.support_of(self.outcomes)[0]

    def _over_support(self, function: Callable[..., Any], skip: int = 0) -> Bound:
        assert self.support is not None
        return Bound(function, self.signature, self.traced(), self.support[skip:])

    def declared_predictor(self, name: str, part: Declared) -> Predictor:
        freeze = functools.partial(self._freeze, part)
        traced = remembered(part.function, (self.signature, "prediction"), freeze)
        authoring.require_shape(traced, (0, 1), name, "a number or a vector for one row")
        function = Bound(calls.prediction, self.signature, traced, part.arguments)
        labels = part.labels or self._labels(traced.result.shape)
        return Predictor(
            name,
            function,
            self._designs_for(part.arguments),
            labels,
            part.lower,
            part.upper,
            rows_each=self.rows_each,
        )

    def _predictors(self) -> dict[str, Predictor]:
        model, signature = self.model, self.signature
        predictors = {
            name: self.declared_predictor(name, part) for name, part in model.predictions.items()
        }
        # Of many outcomes, the joint probabilities are rarely what is wanted first.
        if self.support is not None and "probability" not in predictors:
            event_only = len(self.support) == 2 and not signature.integer[0]
            probability = Predictor(
                "probability",
                self._over_support(calls.probabilities, skip=event_only),
                self._designs_for(model.arguments),
                None if event_only else calls.support_of(self.outcomes)[1],
                lower=0.0,
                upper=1.0,
                rows_each=self.rows_each,
                total=self._over_support(calls.total_probability),
            )
            first = {"probability": probability} if len(self.outcomes) < 3 else {}
            predictors = {**first, **predictors, "probability": probability}
        examples = signature.examples(())[1]
        for name, index in model.indices.items():
            labels = tuple(index.labels) if index.labels else self._labels(examples[name].shape)
            key = f"{name}_index" if name in predictors else name
            function, designs = Bound(calls.index, signature, name), self._designs_for([name])
            predictors.setdefault(key, Predictor(key, function, designs, labels, default=False))
        return predictors

    # Few fits use the rest, so it is traced only on demand.

    def density(self) -> Callable[..., Any] | None:
        """A row's log-likelihood at several outcomes: a function of (outcomes, working, inputs)."""
        by_row = self.model.maximises and self.model.group is None
        return Bound(calls.logliks, self.signature, self.traced()) if by_row else None

    def quadrature(self) -> UnitFunction | None:
        """Outcomes of a row and weights that stand for their distribution."""
        nodes = self.model.nodes
        if nodes is not None and self.model.group is None:
            return Bound(calls.declared_rule, self.signature, self._freeze(nodes), nodes.arguments)
        return None if self.support is None else self._over_support(calls.support_rule)

    def expected(self) -> UnitFunction | None:
        """A function whose Hessian is that of the log-likelihood, averaged over outcomes."""
        rule = self.quadrature()
        return None if rule is None else Bound(calls.expected, self.signature, self.traced(), rule)

    def sampler(self) -> Predictor | None:
        draw = self.model.draw
        if draw is not None:
            # JAX's own samplers work partly in float32, which is harmless in a draw.
            traced = self._freeze(draw, jax.eval_shape(jax.random.key, 0), trace=authoring.attempt)
            function = Bound(calls.draw_as_declared, self.signature, traced, draw.arguments)
            return Predictor("draw", function, self._designs_for(draw.arguments))
        if self.support is None:
            return None
        function, total = map(
            self._over_support, (calls.draw_from_support, calls.total_probability)
        )
        return Predictor("draw", function, self._designs_for(self.model.arguments), total=total)
