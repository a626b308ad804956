"""Which expressions may be evaluated when they come from a file rather than from the user."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from dcjax.data.expression import NAMESPACE, Expression

_STATISTICS = {"mean", "median", "std", "var", "min", "max", "sum", "quantile"}
_FUNCTIONS: dict[ModuleType, set[str]] = {
    np: {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | _STATISTICS
    | {"where", "clip", "round", "isin", "digitize", "percentile", "nan_to_num", "nanmean"}
    | {"pi", "e", "inf", "nan"},
    pd: {"cut", "isna", "notna"},
    math: {"pi", "e", "inf", "log", "exp", "sqrt"},
}
# None of these can reach a file, a module or a method by its name.
_METHODS = _STATISTICS | {
    *("abs", "astype", "between", "clip", "fillna", "isin", "isna", "isnull", "notna", "notnull"),
    *("map", "pow", "round", "str", "lower", "upper", "startswith", "endswith"),
    *("dt", "year", "quarter", "month", "day", "dayofweek", "hour", "days"),
}
_CONTRASTS = {"treatment", "SAS", "sum", "helmert", "diff", "poly", "custom"}
_UNBOUNDED = {"list", "range", "hashed"}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call),
    *(ast.Attribute, ast.List, ast.Tuple, ast.Dict, ast.keyword, ast.Load),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


def known_name(value: Any) -> str | None:
    """A name under which a module, or one of its harmless functions, can be saved."""
    for module, names in _FUNCTIONS.items():
        if value is module:
            return module.__name__
        if name := next((name for name in sorted(names) if getattr(module, name) is value), None):
            return f"{module.__name__}.{name}"
    return None


def known_value(name: str) -> Any:
    package, _, function = name.partition(".")
    module = {module.__name__: module for module in _FUNCTIONS}[package]
    return (
        {each: getattr(module, each) for each in _FUNCTIONS[module]}[function]
        if function
        else module
    )


def is_trusted(expression: Expression, supplied: Collection[str]) -> bool:
    """Whether it holds only arithmetic, known transforms and what the caller has supplied."""

    def allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.keyword):
            return node.arg is not None and not node.arg.startswith("_")
        if isinstance(node, ast.Name):
            return (
                node.id in supplied or node.id not in _UNBOUNDED or node.id in expression.variables
            )
        if not isinstance(node, ast.Attribute):
            return isinstance(node, _SYNTAX)
        name = getattr(node.value, "id", None)
        owner = expression.names.get(name) if name else None
        if name in supplied:
            return not node.attr.startswith("_")
        if isinstance(owner, ModuleType):
            return node.attr in _FUNCTIONS.get(owner, ())
        return node.attr in (_CONTRASTS if owner is NAMESPACE["contr"] else _METHODS)

    return all(map(allowed, ast.walk(expression.tree)))
