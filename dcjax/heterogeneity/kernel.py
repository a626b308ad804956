"""The one mixture computation, for a block of groups.

A group's likelihood is a sum over classes and nodes of a weight times the product over its
observations. A first sweep gives each node's posterior weight. A second gives the exact Hessian by
Louis's (1982) identity: the posterior mean of the nodes' Hessians, plus the posterior covariance
of their scores. Nodes are taken a few at a time, and arrays end in (nodes, groups).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dcjax.engine import run
from dcjax.engine.blocks import WEIGHT
from dcjax.engine.lanes import across, unrolled
from dcjax.estimation.predictor import UnitFunction
from dcjax.estimation.signature import NUDGE, VARYING
from dcjax.heterogeneity import rules
from dcjax.heterogeneity.panels import LIVE, SLABS
from dcjax.heterogeneity.variation import Classes, Variation

CENTRE, ROOT, INVERSE = "(centre)", "(root)", "(inverse root)"


@dataclass(frozen=True)
class Plan:
    """All that the compiled code depends on."""

    logliks: tuple[UnitFunction, ...]  # of an observation in each stream
    variation: Variation
    classes: Classes
    covariates: tuple[str, ...]
    kind: str
    adaptive: bool
    batch: int  # nodes at a time
    capacity: int


class Shared(NamedTuple):
    streams: Any
    tables: Any
    count: Any  # of nodes
    parameters: Any  # a row for each class
    prior: Any  # the working parameters of the classes' probabilities


def _added(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def _outer(left: Array, right: Array) -> Array:
    """The sums of products over all axes but the first."""
    size = int(np.prod(left.shape[1:]))
    return left.reshape(len(left), size) @ right.reshape(len(right), size).T


def _paired(moves: Array, curvature: Array) -> Array:
    """The sum of `moves[a, k] * curvature[k, l] * moves[b, l]`, on the axes (a, k, b, l)."""
    # Summing over nodes first keeps the groups in the vector lanes.
    pushed = (moves[:, :, None] * curvature)[:, :, None]
    parts = (pushed[..., at, :] * moves[..., at, :] for at in range(moves.shape[-2]))
    return lax.optimization_barrier(functools.reduce(jnp.add, parts)).sum(axis=-1)


class _Class:
    """One class on one block."""

    def __init__(self, plan: Plan, shared: Shared, block: Any, which: Array) -> None:
        self.plan, self.shared, self.block, self.which = plan, shared, block, which
        self.parameters = run.take(shared.parameters, which)
        self.base = plan.variation.base(self.parameters)
        self.shape = plan.batch, len(block[WEIGHT])
        self.batches = (shared.count + plan.batch - 1) // plan.batch

    def nodes(self, batch: Array) -> tuple[Array, Array, Array]:
        """The rule's own nodes, the same moved to each group's posterior, and their log weights."""
        plan, shared = self.plan, self.shared
        t, logs = rules.nodes(
            plan.kind, shared.tables, shared.count, batch * plan.batch, plan.batch, self.block
        )
        z = t = lax.optimization_barrier(t)  # or each use would make them again
        if plan.adaptive:
            z = run.take(self.block[CENTRE], self.which)[:, None] + self._times(ROOT, t)
            if plan.kind == "hermite":
                logs += self._log_ratio(t, z)
            else:
                t, z, ratio = self._defended(t, z, batch)
                logs += ratio
        spread = (len(t), *self.shape)
        return jnp.broadcast_to(t, spread), jnp.broadcast_to(z, spread), logs

    def _times(self, name: str, vectors: Array) -> Any:
        matrix = run.take(self.block[name], self.which)
        return lax.optimization_barrier(sum(matrix[:, k, None] * v for k, v in enumerate(vectors)))

    def _log_ratio(self, t: Array, z: Array) -> Any:
        """Of the population's density to that of the moved nodes."""
        root = run.take(self.block[ROOT], self.which)
        return sum(jnp.log(abs(root[k, k])) + (t[k] ** 2 - z[k] ** 2) / 2 for k in range(len(t)))

    def _defended(self, t: Array, z: Array, batch: Array) -> tuple[Array, Array, Array]:
        """A quarter of the draws are not moved, which bounds the weights (Hesterberg 1995)."""
        count, at = self.shared.count, batch * self.plan.batch + jnp.arange(self.plan.batch)
        z = lax.optimization_barrier(jnp.where((at < count - count // 4)[:, None], z, t))
        t = self._times(INVERSE, z - run.take(self.block[CENTRE], self.which)[:, None])
        share = count // 4 / count
        return t, z, -jnp.logaddexp(jnp.log(share), jnp.log1p(-share) - self._log_ratio(t, z))

    def values(self, parameters: Array, z: Array) -> Array:
        covariates = {name: self.block[name] for name in self.plan.covariates}
        return self.plan.variation.values(parameters, z, covariates)

    def over_observations(self, term: Callable[[Any], Any], total: Any) -> Any:
        """Adds up `term(logliks)`, where that gives an observation's from (base, varying)."""
        spans = self.block[SLABS][..., 0].astype(int)
        for loglik, stream, (first, last) in zip(
            self.plan.logliks, self.shared.streams, spans, strict=True
        ):

            def add(at: Array, total: Any, loglik: Any = loglik, stream: Any = stream) -> Any:
                slab = run.block(stream, at)
                return _added(
                    total, unrolled(lambda: term(functools.partial(_logliks, loglik, slab)))
                )

            total = lax.fori_loop(first, last, add, total)
        return total

    def joint(self, batch: Array) -> tuple[Array, Array, Array]:
        """The nodes, and at each the log of its weight times the group's likelihood."""
        t, z, logs = self.nodes(batch)
        values = self.values(self.parameters, z)
        total = self.over_observations(
            lambda logliks: logliks(self.base, values), jnp.zeros(self.shape)
        )
        return t, z, jnp.where(logs == -jnp.inf, logs, total + logs)

    def first_sweep(self) -> tuple[Array, Array, Array]:
        """Each group's log-likelihood, its log posterior over the nodes, and moments of that."""
        size, lanes = len(self.plan.variation.terms) * self.plan.adaptive, self.shape[1]

        def add(batch: Array, state: Any) -> Any:
            top, sums, squares, stored = state
            t, _, joint = self.joint(batch)
            higher = jnp.maximum(top, joint.max(axis=0))
            weights, old = jnp.exp(joint - higher), jnp.exp(top - higher)
            t = jnp.concatenate([jnp.ones((1, *self.shape)), t[:size]])
            sums = old * sums + (weights * t * t[:, None]).sum(axis=2)
            squares = old**2 * squares + (weights**2).sum(axis=0)
            return higher, sums, squares, lax.dynamic_update_index_in_dim(stored, joint, batch, 0)

        stored = jnp.zeros((self.plan.capacity // self.plan.batch, *self.shape))
        start = (
            jnp.full(lanes, -1e300),
            jnp.zeros((size + 1, size + 1, lanes)),
            jnp.zeros(lanes),
            stored,
        )
        top, sums, squares, stored = lax.fori_loop(0, self.batches, add, start)
        # The corner of the moments would be 1, and holds the effective number of nodes.
        moments = (sums / sums[0, 0]).at[0, 0].set(sums[0, 0] ** 2 / squares)
        return top + jnp.log(sums[0, 0]), stored, moments

    def second_sweep(
        self, loglik: Array, stored: Array, weights: Array, tangents: Array, wanted: Array
    ) -> tuple[Array, Array]:
        """Each group's score and the weighted Hessian: along `tangents`, then by the table."""
        plan = self.plan
        size = len(tangents) + plan.variation.table.size
        centre = run.take(self.block[CENTRE], self.which)[:, None] if plan.adaptive else 0

        def add(batch: Array, total: Any) -> Any:
            posterior = jnp.nan_to_num(jnp.exp(run.take(stored, batch) - loglik))
            # The likelihood may overflow at a node that has no weight.
            z = jnp.where(posterior > 0, self.nodes(batch)[1], centre)
            posterior, z = lax.optimization_barrier((posterior, z))
            found = self._of_observations(
                self.values(self.parameters, z), posterior * weights, tangents
            )
            return _added(total, self._of_group(found, z, posterior, weights))

        start = jnp.zeros((size, self.shape[1])), jnp.zeros((size, size))
        scores, hessian = lax.fori_loop(0, self.batches * wanted, add, start)
        if plan.variation.terms:
            hessian -= _outer(scores * weights, scores)
        return scores, hessian

    def _of_observations(self, values: Array, weights: Array, tangents: Array) -> Any:
        """Scores and weighted Hessians at each node, by common parameters and by what varies."""
        count, dimensions = len(tangents), len(values)
        zeros = (
            (
                (jnp.zeros(tangents.shape), jnp.zeros((count, *values.shape))),
                jnp.zeros((count, *self.shape)),
            ),
            (jnp.zeros((dimensions, *values.shape)), jnp.zeros(values.shape)),
        )

        def term(logliks: Any) -> Any:
            def total(base: Array, values: Array, *nudge: Array) -> tuple[Array, Array]:
                each = logliks(base, values, *nudge)
                return (weights * each).sum(), each

            def by_common(tangent: Array) -> Any:
                gradient = jax.grad(total, (0, 1), has_aux=True)
                return jax.jvp(lambda base: gradient(base, values, zero), (self.base,), (tangent,))[
                    1
                ]

            def by_varying(unit: Array) -> Any:
                gradient = jax.grad(total, 1, has_aux=True)
                return jax.jvp(lambda nudge: gradient(self.base, values, nudge), (zero,), (unit,))[
                    1
                ]

            zero = jnp.zeros(dimensions)
            return (
                jax.vmap(by_common)(tangents) if count else zeros[0],
                jax.vmap(by_varying)(jnp.eye(dimensions)) if dimensions else zeros[1],
            )

        ((common, cross), scores), (curvature, slopes) = self.over_observations(term, zeros)
        return common @ tangents.T, cross, curvature, scores, slopes

    def _of_group(self, found: Any, z: Array, posterior: Array, weights: Array) -> Any:
        """The chain rule to the distribution's parameters, plus the scores' second moments."""
        (common, cross, curvature, scores, slopes), table = found, self.plan.variation.table
        if not len(z):
            return jnp.where(posterior > 0, scores, 0)[:, 0], common
        weights, size = posterior * weights, table.size

        def along(tangent: Array) -> tuple[Array, Array]:
            def both(parameters: Array) -> tuple[Array, Array]:
                values, pullback = jax.vjp(lambda p: self.values(p, z), parameters)
                return values, pullback(weights * slopes)[0]

            return jax.jvp(both, (self.parameters,), (tangent,))[1]

        # A parameter moves only its own term, so one direction serves a parameter of each.
        units = np.eye(len(self.parameters) + 1, len(self.parameters))[table]
        moves, bend = lax.optimization_barrier(jax.vmap(along)(units.sum(axis=1)))
        bend = jnp.einsum("ap,bkp,kl->akbl", bend, units, np.eye(len(z))).reshape(size, size)
        curvature += weights * slopes * slopes[:, None]
        cross += weights * slopes * scores[:, None]
        curvature, cross = lax.optimization_barrier((curvature, cross))
        own = _paired(moves, curvature).reshape(size, size) + bend
        cross = (cross[:, None] * moves).sum(axis=(-2, -1)).reshape(len(cross), size)
        hessian = jnp.block([[common + _outer(scores * weights, scores), cross], [cross.T, own]])
        means = (
            (posterior * scores).sum(axis=1),
            (posterior * slopes * moves).sum(axis=2).reshape(size, -1),
        )
        return jnp.concatenate(means), hessian


def _logliks(loglik: UnitFunction, slab: Any, base: Array, values: Array, *nudge: Array) -> Array:
    def at_nodes(base: Array, unit: Any) -> Array:
        unit = unit | dict(zip([NUDGE], nudge, strict=False))
        return across(lambda base, v: loglik(base, unit | {VARYING: v}), base, unit[VARYING])

    return jnp.where(slab[LIVE] > 0, across(at_nodes, base, slab | {VARYING: values}), 0)


def _each_class(plan: Plan, function: Callable[..., Any], *arrays: Any) -> Any:
    if len(plan.classes) > 1:
        return lax.map(lambda each: function(*each), (jnp.arange(len(plan.classes)), *arrays))
    return jax.tree.map(lambda a: a[None], function(0, *(array[0] for array in arrays)))


def sweep(
    plan: Plan, shared: Shared, tangents: Array, directions: Any, wanted: Array, block: Any
) -> tuple[Any, Any]:
    """Sums over the groups, and results for each. Derivatives are zero unless `wanted` is 1.

    `directions` are those of the result, in the terms of each class's derivatives and the prior's.
    """
    covariates = {name: block[name] for name in plan.covariates}

    def log_priors(prior: Array) -> Array:
        return plan.classes.log_priors(prior, covariates).reshape(len(plan.classes), -1)

    within, stored, moments = _each_class(
        plan, lambda c: _Class(plan, shared, block, c).first_sweep()
    )
    joint = within + log_priors(shared.prior)
    loglik = jax.nn.logsumexp(joint, axis=0) if len(joint) > 1 else joint[0]
    posterior = jnp.exp(joint - loglik)
    weights = posterior * block[WEIGHT]

    def second(which: Array, loglik: Array, stored: Array, weights: Array) -> Any:
        one = _Class(plan, shared, block, which)
        return one.second_sweep(loglik, stored, weights, tangents, wanted)

    scores, hessians = _each_class(plan, second, within, stored, weights)
    by_class, of_prior = directions
    scores, between = jnp.einsum("cip,ciw->pcw", by_class, scores), jnp.zeros(())
    if len(plan.classes) > 1:

        def along(tangent: Array) -> Any:
            def total(prior: Array) -> Any:
                return (weights * log_priors(prior)).sum(), log_priors(prior)

            return jax.jvp(jax.grad(total, has_aux=True), (shared.prior,), (tangent,))[1]

        bend, slopes = jax.vmap(along)(of_prior.T)
        scores += slopes
        centred = scores - (posterior * scores).sum(axis=1, keepdims=True)
        between = bend @ of_prior + _outer(centred * weights, centred)
    return (hessians, between), (
        loglik,
        (posterior * scores).sum(axis=1),
        within,
        posterior,
        moments,
    )


def at_nodes(plan: Plan, shared: Shared, which: Array, batch: Array, block: Any) -> Any:
    """Some nodes of one class: what varies, and the log of weight times likelihood."""
    one = _Class(plan, shared, block, which)
    _, z, joint = one.joint(batch)
    return z, one.values(one.parameters, z), joint
