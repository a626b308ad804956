"""The mean and the residual of a nonlinear regression, as functions of parameters and a row."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dcjax.data.expression import Evaluator, Expression
from dcjax.data.table import Table
from dcjax.data.tracer import Tracer
from dcjax.errors import SpecificationError, quoted

_FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "pi")},
    **{
        name: getattr(np, name)
        for name in ("log1p", "expm1", "sign", "minimum", "maximum", "where")
    },
    **{
        short + name: getattr(np, "arc" + name)
        for short in ("a", "arc")
        for name in ("sin", "cos", "tan")
    },
}


class Curve:
    """A formula such as "y ~ b1 * exp(-b2 * x)". A power may be written with ^ or **."""

    def __init__(
        self, text: str, names: Sequence[str], table: Table, context: Mapping[str, Any]
    ) -> None:
        left, tilde, right = text.replace("^", "**").partition("~")
        if not tilde or not left.strip():
            raise SpecificationError(f'Write the formula as in "y ~ a * exp(b * x)", not {text!r}.')
        if both := [name for name in names if name in table]:
            raise SpecificationError(
                f"{quoted(both)} is both a parameter and a column. Rename one."
            )
        self.names = list(names)
        scope = ChainMap(dict.fromkeys(names, 0.0), dict(context), _FUNCTIONS)
        self.left, self.right = (Expression(side.strip(), table, scope) for side in (left, right))
        if unused := [name for name in names if name not in self.right.names]:
            raise SpecificationError(f"The right of the formula does not use {quoted(unused)}.")

    def _value(self, side: Expression, params: Mapping[str, Any], row: Mapping[str, Any]) -> Any:
        nodes = [node for node in ast.walk(side.tree) if getattr(node, "id", None) in self.names]
        known = {node: Tracer(params[vars(node)["id"]]) for node in nodes}
        return jnp.asarray(
            Evaluator(side, lambda name: Tracer(row[name]), known=known)(side.tree).value, float
        )

    def mean(self, params: Mapping[str, Any], row: Mapping[str, Any]) -> Any:
        return self._value(self.right, params, row)

    def residual(self, params: Mapping[str, Any], row: Mapping[str, Any]) -> Any:
        return self._value(self.left, params, row) - self.mean(params, row)


def residual_of(mean: Callable[..., Any], outcome: str) -> Callable[..., Any]:
    def residual(params: Any, row: Mapping[str, Any]) -> Any:
        return row[outcome] - mean(params, row)

    return residual
