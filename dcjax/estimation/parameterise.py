"""The parameters of a model on given designs, and the functions that predict from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from dcjax.data.design import Design
from dcjax.definition.arguments import (
    Alternative,
    Column,
    Draws,
    Given,
    Index,
    Instruments,
    Present,
    Sized,
)
from dcjax.definition.layout import Layout, Slot
from dcjax.definition.likelihood import Declared, Likelihood
from dcjax.definition.outcomes import MOST_LEVELS, Encoded, chosen
from dcjax.definition.parameters import Parameter, Real
from dcjax.diagnosis import authoring
from dcjax.engine.tracing import Bound, Traced
from dcjax.engine.unchanged import remembered
from dcjax.errors import LimitError, SpecificationError
from dcjax.estimation import signature as calls
from dcjax.estimation.predictor import BySet, Predictor, UnitFunction
from dcjax.estimation.signature import OUTCOME, Signature, offset_of
from dcjax.limits import MOST_PARAMETERS

_ROLES = {Index: "index", Column: "column", Alternative: "integer", Present: "present"}


def _role(kind: Any) -> Any:
    if isinstance(kind, Draws | Given):
        return kind
    return next((role for base, role in _ROLES.items() if isinstance(kind, base)), "parameter")


class Implied(NamedTuple):
    """Functions of the working parameters that are reported beside them."""

    names: list[str]
    function: Callable[..., Any]
    lower: Sequence[float]
    upper: Sequence[float]


class Parameterised:
    """A model with its designs and the levels of its outcomes. It needs no rows of data."""

    absorbed: tuple[Hashable, ...] = ()  # the columns whose groups have fixed effects

    def __init__(
        self,
        model: Likelihood,
        designs: Mapping[str, Design],
        outcomes: tuple[Encoded, ...],
        fixed: Mapping[str, Any],
        alternatives: Sequence[Hashable] | None = None,
        varying: tuple[calls.Varying, ...] = (),
    ) -> None:
        self.model, self.designs, self.outcomes = model, designs, outcomes
        self.levels = outcomes[0].levels if model.sets is None else tuple(alternatives or ())
        layout = self._layout()
        self.fixed = layout.select(fixed)
        self.layout = layout.fixing(*self.fixed)
        by_level = {name: index for name, index in model.indices.items() if index.by_level}
        self.signature = Signature(
            self.layout,
            tuple(
                (name, _role(kind))
                for name, kind in model.kinds.items()
                if not isinstance(kind, Instruments)
            ),
            tuple(model.arguments),
            tuple(
                (name, index.base_position(self.levels or ())) for name, index in by_level.items()
            ),
            tuple(kind.integer for kind in model.outcomes),
            model.several_outcomes,
            model.sets is not None,
            varying,
        )
        self._traces: dict[tuple[int, ...], Traced] = {}
        self.predictors = self._of_sets() if model.sets else self._of_rows()
        self._add_indices()

    @functools.cached_property
    def inputs(self) -> dict[str, Design]:
        """The designs that the likelihood reads."""
        return self._designs_for(
            n
            for n in self.model.arguments
            if not isinstance(self.model.kinds[n], Instruments | Given)
        )

    @property
    def plain(self) -> Parameterised:
        """The model inside any wrappers."""
        return self

    def transformed(self, name: str, wrap: Callable[[UnitFunction], UnitFunction]) -> Predictor:
        """A function of one of the plain model's predictions."""
        return self.predictors[name].wrapped(wrap)

    def require_ratio(self, variable: str, working: Any) -> None:
        """Refuse if dividing by this variable's coefficient gives something with no mean."""

    def conditional(
        self, predictor: Predictor, given: Any, problem: Any, working: Any
    ) -> Predictor:
        raise SpecificationError(f"`{self.model.name}` has no heterogeneity to condition on.")

    @property
    def implied(self) -> Implied | None:
        return None

    @property
    def padded(self) -> bool:
        return self.model.takes(Present)

    @property
    def rows_each(self) -> int:
        """How many plain rows an observation costs as much as, which sets the size of a block."""
        return max([1, *(k.count // 8 for k in self.model.kinds.values() if isinstance(k, Draws))])

    def entries(self, index: Index) -> list[Any] | None:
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
            kind = kind.function(self.levels or ()) if isinstance(kind, Sized) else kind
            if isinstance(kind, Parameter):
                kind = kind.for_levels(len(self.levels) if self.levels else None)
                slots.append(Slot(name, kind, kind.names(name)))
            elif isinstance(kind, Index):
                entries, terms = self.entries(kind), self.designs[name].names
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
        self,
        part: Declared,
        *leading: Any,
        trace: Callable[..., Traced] = authoring.trace,
        length: tuple[int, ...] = (),
    ) -> Traced:
        outcome, examples = self.signature.examples(length)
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

    def _declared_for_sets(self, name: str, part: Declared) -> Predictor:
        @functools.cache
        def traced(length: tuple[int, ...]) -> Traced:
            freeze = functools.partial(self._freeze, part, length=length)
            frozen = remembered(part.function, (self.signature, "prediction", length), freeze)
            if getattr(frozen.result, "shape", None) not in ((), length):
                authoring.require_shape(
                    frozen, (), name, "a number for the set, or one for each row"
                )
            return frozen

        function = BySet(
            lambda length: Bound(calls.prediction, self.signature, traced(length), part.arguments),
            lambda length: not traced(length).result.shape,
        )
        designs = self._designs_for(part.arguments)
        return Predictor(
            name, function, designs, None, part.lower, part.upper, rows_each=self.rows_each
        )

    def _of_sets(self) -> dict[str, Predictor]:
        model = self.model
        predictors = {
            name: self._declared_for_sets(name, p) for name, p in model.predictions.items()
        }
        if "probability" in predictors or model.outcomes != (chosen,):
            return predictors
        function = BySet(
            lambda n: Bound(calls.choice_probabilities, self.signature, self.traced(n))
        )
        probability = Predictor(
            "probability",
            function,
            self._designs_for(model.arguments),
            lower=0.0,
            upper=1.0,
            rows_each=self.rows_each,
            total=function.then(functools.partial(Bound, calls.total_of)),
        )
        return {"probability": probability, **predictors}

    def _of_rows(self) -> dict[str, Predictor]:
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
                total=self._total(),
            )
            first = {"probability": probability} if len(self.outcomes) < 3 else {}
            predictors = {**first, **predictors, "probability": probability}
        return predictors

    def _total(self) -> Bound:
        return Bound(calls.total_of, self._over_support(calls.probabilities))

    def _add_indices(self) -> None:
        signature, predictors = self.signature, self.predictors
        examples = signature.examples(())[1]
        for name, index in self.model.indices.items():
            labels = tuple(index.labels) if index.labels else self._labels(examples[name].shape)
            key = f"{name}_index" if name in predictors else name
            function, designs = Bound(calls.index, signature, name), self._designs_for([name])
            predictors.setdefault(key, Predictor(key, function, designs, labels, default=False))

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
        model, draw = self.model, self.model.draw

        def declared(length: tuple[int, ...]) -> UnitFunction:
            assert draw is not None
            # JAX's own samplers work partly in float32, which is harmless in a draw.
            key = jax.eval_shape(jax.random.key, 0)
            traced = self._freeze(draw, key, trace=authoring.attempt, length=length)
            return Bound(calls.draw_as_declared, self.signature, traced, draw.arguments)

        if draw is not None:
            function = BySet(declared) if model.sets else declared(())
            return Predictor("draw", function, self._designs_for(draw.arguments))
        if model.outcomes == (chosen,):
            drawing = functools.partial(Bound, calls.draw_choice)
            return replace(self.predictors["probability"].wrapped(drawing), name="draw")
        if self.support is None:
            return None
        designs = self._designs_for(model.arguments)
        return Predictor(
            "draw", self._over_support(calls.draw_from_support), designs, total=self._total()
        )
