"""Call a model's functions, given working parameters and the inputs of one unit."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dcjax.definition.arguments import Draws, Given
from dcjax.definition.layout import Layout
from dcjax.definition.outcomes import Encoded
from dcjax.engine.tracing import Traced, spec
from dcjax.estimation.draws import uniforms
from dcjax.estimation.inputs import PRESENT

OUTCOME = "(outcome)"
KEY, GROUP_KEY = "(key)", "(group key)"
# What varies over groups, and an amount added to it, through which to differentiate by it.
VARYING, NUDGE = "(varying)", "(nudge)"
Unit = dict[str, Array]


def offset_of(index: str) -> str:
    return f"({index} offset)"


def shift_of(index: str) -> str:
    """An input that is added to an index, through which to differentiate by the index."""
    return f"({index} shift)"


class Varying(NamedTuple):
    """Where an entry of the input `VARYING` is added: to a working value or an index."""

    argument: str
    entry: int | None = None  # of a vector
    column: int | None = None  # of the design that it multiplies, if any
    design: str | None = None  # if that is not the index's own


@dataclass(frozen=True)
class Signature:
    """How each argument of a likelihood is made. It holds no data, and keys compiled code."""

    layout: Layout
    # Each argument's role: "index", "column", "integer", "present", "parameter", or its own kind.
    roles: tuple[tuple[str, str | Draws | Given], ...]
    taken: tuple[str, ...]  # those that the likelihood itself takes
    bases: tuple[tuple[str, int], ...]  # where a vector index has its entry of 0
    integer: tuple[bool, ...]  # for each outcome
    several: bool  # whether the likelihood takes its outcomes as a tuple
    choice: bool = False  # whether its observations are choice sets
    varying: tuple[Varying, ...] = ()

    def arguments(self, names: Iterable[str], working: Array, unit: Unit) -> dict[str, Array]:
        parameters, roles, bases = self.layout.unpack(working), dict(self.roles), dict(self.bases)
        varying = {v.argument for v in self.varying} if VARYING in unit else ()

        def index(name: str, design: str) -> Array:
            value = unit[design] @ parameters[name].T
            if name in varying:
                value += self._varied(name, unit[design], value.shape, unit)
            if offset_of(name) in unit:
                offset = unit[offset_of(name)].sum(axis=-1)
                value += offset if parameters[name].ndim == 1 else offset[..., None]
            if name in bases:
                parts = value[..., : bases[name]], value[..., bases[name] :]
                value = jnp.concatenate([parts[0], jnp.zeros_like(value[..., :1]), parts[1]], -1)
            return value + unit[shift_of(name)] if shift_of(name) in unit else value

        def argument(name: str) -> Any:
            match roles.get(name):
                case "index":
                    return index(name, name)
                case "parameter" if name in varying:
                    slot, span = next(each for each in self.layout if each[0].argument == name)
                    values = working[span] + self._varied(name, working, (len(slot.names),), unit)
                    return slot.kind.assemble(slot.kind.constrain(values, slot.pattern))
                case "parameter":
                    return parameters[name]
                case "column":
                    return unit[name]
                case "integer":
                    return unit[name].astype(int)
                case "present":
                    return unit[PRESENT] > 0
                case Given(index=of):
                    return index(of, name)
                case Draws(count=count, dimension=dimension):
                    # Predictions have no shift, and the rows of a group share theirs.
                    shift = unit[name].reshape(-1, dimension)[0] if name in unit else 0.0
                    return uniforms(count, dimension, shift)
            return self.observed(unit)

        return {name: argument(name) for name in names}

    def _varied(self, name: str, design: Array, shape: tuple[int, ...], unit: Unit) -> Array:
        def loading(each: Varying) -> Array:
            if each.argument != name:
                return jnp.zeros(shape)
            columns = design if each.design is None else unit[each.design]
            x = jnp.ones(()) if each.column is None else columns[..., each.column]
            x = x if each.entry is None else x[..., None] * np.eye(shape[-1])[each.entry]
            return jnp.broadcast_to(x, shape)

        loadings = jnp.stack([loading(each) for each in self.varying])
        parts = [
            jnp.tensordot(unit[part], loadings, 1) for part in (VARYING, NUDGE) if part in unit
        ]
        return sum(parts[1:], parts[0])

    def observed(self, unit: Unit) -> Any:
        # Padding repeats a row, but is never chosen.
        return self.outcome(
            unit[OUTCOME] * unit[PRESENT][:, None] if self.choice else unit[OUTCOME]
        )

    def outcome(self, values: Array) -> Any:
        """The outcome as the likelihood takes it, from numbers with outcomes on the last axis."""
        parts = [values[..., at] for at in range(len(self.integer))]
        parts = [
            y.astype(int) if integer else y for y, integer in zip(parts, self.integer, strict=True)
        ]
        return tuple(parts) if self.several else parts[0]

    def examples(self, length: tuple[int, ...]) -> tuple[Any, dict[str, Any]]:
        """The shapes of the outcome and the arguments, found without the cost of tracing."""
        kinds, bases = {slot.argument: slot.kind for slot in self.layout.slots}, dict(self.bases)
        arguments = {}
        for name, role in self.roles:
            if isinstance(role, Draws):
                arguments[name] = spec((role.count, role.dimension))
            elif isinstance(role, Given):
                arguments[name] = spec(length)
            elif role == "index":
                entries = tuple(size + (name in bases) for size in kinds[name].shape[:-1])
                arguments[name] = spec(length + entries)
            elif role == "parameter":
                arguments[name] = spec(kinds[name].argument_shape)
            else:
                arguments[name] = spec(
                    length, {"present": bool, "integer": np.int64}.get(role, float)
                )
        outcomes = [spec(length, np.int64 if integer else np.float64) for integer in self.integer]
        return tuple(outcomes) if self.several else outcomes[0], arguments

    def call(self, working: Array, unit: Unit) -> tuple[Any, dict[str, Array]]:
        return self.observed(unit), self.arguments(self.taken, working, unit)


def loglik(signature: Signature, traced: Traced, working: Array, unit: Unit) -> Array:
    return traced(*signature.call(working, unit))


def nothing(working: Array, unit: Unit) -> Array:
    """Stands in for the log-likelihood of an estimator that has none."""
    return jnp.zeros(())


def declared(
    signature: Signature, traced: Traced, names: tuple[str, ...], working: Array, unit: Unit
) -> Any:
    return traced(signature.arguments(names, working, unit))


def prediction(
    signature: Signature, traced: Traced, names: tuple[str, ...], working: Array, unit: Unit
) -> Array:
    return jnp.atleast_1d(declared(signature, traced, names, working, unit)).astype(float)


def index(signature: Signature, name: str, working: Array, unit: Unit) -> Array:
    return jnp.atleast_1d(signature.arguments([name], working, unit)[name])


Support = tuple[tuple[float, ...], ...]


def support_of(outcomes: Iterable[Encoded]) -> tuple[Support, tuple[Hashable, ...]]:
    """Every combination of the outcomes' levels, coded and by label."""
    levels = [outcome.levels or () for outcome in outcomes]
    codes = itertools.product(*(map(float, range(len(each))) for each in levels))
    return tuple(codes), tuple(itertools.product(*levels)) if len(levels) > 1 else levels[0]


def logliks(
    signature: Signature, traced: Traced, outcomes: Any, working: Array, unit: Unit
) -> Array:
    arguments = signature.arguments(signature.taken, working, unit)
    return jax.vmap(lambda y: traced(signature.outcome(y), arguments))(jnp.asarray(outcomes))


def probabilities(
    signature: Signature, traced: Traced, support: Support, working: Array, unit: Unit
) -> Array:
    return jnp.exp(logliks(signature, traced, support, working, unit))


def choice_probabilities(signature: Signature, traced: Traced, working: Array, unit: Unit) -> Array:
    present = unit[PRESENT] > 0
    each = np.eye(len(present))
    choices = jnp.where(present[:, None], each, each[0])[..., None]
    return present * jnp.exp(logliks(signature, traced, choices, working, unit))


def total_of(probability: Any, working: Array, unit: Unit) -> Array:
    return probability(working, unit).sum(keepdims=True)


def support_rule(
    signature: Signature, traced: Traced, support: Support, working: Array, unit: Unit
) -> tuple[Array, Array]:
    chances = probabilities(signature, traced, support, working, unit)
    # An impossible outcome adds nothing, but its log-likelihood need not be finite.
    return jnp.where(chances[:, None] > 0, np.array(support), unit[OUTCOME]), chances


def declared_rule(
    signature: Signature, traced: Traced, names: tuple[str, ...], working: Array, unit: Unit
) -> tuple[Array, Array]:
    nodes, weights = map(jnp.asarray, declared(signature, traced, names, working, unit))
    return nodes.astype(float).reshape(-1, len(signature.integer)), weights.ravel()


def expected(signature: Signature, traced: Traced, rule: Any, working: Array, unit: Unit) -> Array:
    outcomes, weights = jax.lax.stop_gradient(rule(working, unit))
    return weights @ logliks(signature, traced, outcomes, working, unit)


def key_of(unit: Mapping[str, Array], name: str = KEY) -> Array:
    first, second = unit[name].ravel()[:2].astype(np.uint32)
    return jax.random.fold_in(jax.random.key(first), second)


def draw_from_support(
    signature: Signature, traced: Traced, support: Support, working: Array, unit: Unit
) -> Array:
    chosen = jax.random.categorical(
        key_of(unit), logliks(signature, traced, support, working, unit)
    )
    return jnp.asarray(support)[chosen]


def draw_choice(probability: Any, working: Array, unit: Unit) -> Array:
    chances = jnp.where(unit[PRESENT] > 0, probability(working, unit), 0)
    return 1.0 * (
        jnp.arange(len(chances)) == jax.random.categorical(key_of(unit), jnp.log(chances))
    )


def draw_as_declared(
    signature: Signature, traced: Traced, names: tuple[str, ...], working: Array, unit: Unit
) -> Array:
    drawn = traced(key_of(unit), signature.arguments(names, working, unit))
    return jnp.ravel(jnp.asarray(drawn, dtype=float))
