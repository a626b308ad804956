"""Derivatives of a formula's expressions in the variables they use, by JAX."""

from __future__ import annotations

import ast
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from dcjax.data.expression import Evaluator, is_stateful
from dcjax.data.factors import Factor, as_rows
from dcjax.data.sample import Sample
from dcjax.data.tracer import Tracer
from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import each_unit
from dcjax.engine.tracing import Bound, Traced, spec
from dcjax.errors import DataError, SpecificationError, quoted


def factor_derivative(factor: Factor, sample: Sample, variables: tuple[str, ...]) -> np.ndarray:
    """The first derivative in one variable, or the cross derivative in two: (columns, rows)."""
    expression = factor.expression
    assert expression is not None
    evaluate = Evaluator(expression, factor.reader(sample))
    inputs = {name: sample.numbers(name)[None] for name in variables}
    constants, transforms = {}, {}

    def prepare(node: ast.AST) -> None:
        """Whatever does not move with the variables is worked out in NumPy, as an input."""
        used = expression.variables_in(node)
        if not used:
            return
        key = f"({len(inputs)})"
        if expression.remembers(node) or not set(used) & set(variables):
            inputs[key], constants[node] = as_rows(evaluate(node)), key
        elif isinstance(node, ast.Call) and _is_piecewise_polynomial(evaluate, node):
            inputs[key], transforms[node] = _taylor_terms(evaluate, node), key
            prepare(node.args[0])
        else:
            children = [
                c.value if isinstance(c, ast.keyword) else c for c in ast.iter_child_nodes(node)
            ]
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                children[0] = node.func.value  # a method is not a value
            for child in children:
                prepare(child)

    def function(row: dict[str, Any]) -> Any:
        known = {node: Tracer(row[key][0]) for node, key in constants.items()}
        inner = Evaluator(expression, lambda name: Tracer(row[name][0]), known=known)
        for node, key in reversed(transforms.items()):
            argument = inner(node.args[0]).value
            change, terms = argument - jax.lax.stop_gradient(argument), row[key]
            value = terms[0] + change * (terms[1] + change * terms[2] / 2)
            known[node] = Tracer(value[0] if len(value) == 1 else value)
        return jnp.atleast_1d(inner(expression.tree).value).astype(float)

    try:
        with np.errstate(all="ignore"):
            prepare(expression.tree)
        traced = Traced(
            function, {name: spec(values.shape[:-1]) for name, values in inputs.items()}
        )
    except Exception as error:
        raise SpecificationError(
            f"`{factor.name}` cannot be differentiated in {quoted(variables)} "
            f"({str(error).splitlines()[0]}). Write it with arithmetic and NumPy's functions, hold "
            f"it with `hold=`, or ask for a change: {{{variables[0]!r}: (before, after)}}."
        ) from None
    blocks = Blocks.empty(sample.size).adding({name: Source.of(v) for name, v in inputs.items()})
    (slopes,) = run.gathered(
        Bound(each_unit, Bound(_derivative, traced, variables)), (np.zeros(0),), blocks
    )
    if not np.isfinite(slopes).all():
        raise DataError(
            f"`{factor.name}` has no derivative in {quoted(variables)} on "
            f"{sample.where(~np.isfinite(slopes).all(axis=0))}. Ask for the effect at chosen "
            f"values with `at=`, or for a change: {{{variables[0]!r}: (before, after)}}."
        )
    return slopes


def _derivative(function: Any, variables: tuple[str, ...], unused: Any, row: dict[str, Any]) -> Any:
    if not variables:
        return function(row)

    def moved(value: Any) -> Any:
        return _derivative(function, variables[1:], unused, {**row, variables[0]: value})

    return jax.jvp(moved, (row[variables[0]],), (jnp.ones(1),))[1]


def _is_piecewise_polynomial(evaluate: Evaluator, node: ast.Call) -> bool:
    """Formulaic's splines, polynomials and scalings all are."""
    if evaluate.expression.variables_in(node.func):
        return False
    function = evaluate(node.func)
    module = getattr(getattr(function, "__wrapped__", None), "__module__", "") or ""
    return is_stateful(function) and module.startswith(("formulaic", "functools"))


def _taylor_terms(evaluate: Evaluator, node: ast.Call) -> np.ndarray:
    """A transform and its first two derivatives at its argument: (3, columns, rows).

    Between two knots it is a polynomial, so interpolating formulaic's own values recovers it
    exactly, with no second implementation of any spline.
    """
    x, *others = (evaluate(argument) for argument in node.args)
    x, state = as_rows(x)[0], evaluate.state_of(node)

    def transform(points: np.ndarray) -> np.ndarray:
        return as_rows(evaluate.call(node, [points, *others]))

    values = transform(x)
    knots = np.unique(state.get("knots", []))
    # A B-spline repeats its end knots once for each degree, and the other splines are cubic.
    degree = max(3, (len(state["knots"]) - len(knots)) // 2) if len(knots) else len(values)
    if state.get("cyclic"):
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    reach = np.ptp(knots) if len(knots) else np.ptp(x) or max(abs(x[0]) * 1e-2, 1.0)
    ends = np.concatenate(
        [[knots.min(initial=x.min()) - reach], knots, [knots.max(initial=x.max()) + reach]]
    )
    pieces = np.searchsorted(knots, x, side="right") - (x == ends[-2]) * bool(len(knots))
    terms = np.stack([values, np.zeros_like(values), np.zeros_like(values)])
    nodes = chebyshev.chebpts1(degree + 1)
    for piece in np.unique(pieces):
        middle, half = (ends[piece] + ends[piece + 1]) / 2, (ends[piece + 1] - ends[piece]) / 2
        coefficients = chebyshev.chebfit(nodes, transform(middle + half * nodes).T, degree)
        for order in (1, 2):
            derivative = chebyshev.chebder(coefficients, order, scl=1 / half)
            terms[order][:, pieces == piece] = chebyshev.chebval(
                (x[pieces == piece] - middle) / half, derivative
            )
    return terms
