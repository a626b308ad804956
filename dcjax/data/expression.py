"""The Python expression inside a formula's term, such as `np.log(income)` or `bs(age, df=4)`."""

from __future__ import annotations

import ast
import copy
import numbers
import operator
import re
import types
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from dcjax.data import columns
from dcjax.data.table import Table
from dcjax.errors import DataError, SpecificationError, suggestion


@dataclass(frozen=True)
class Categories:
    """What `C(...)` gives: values marked as categorical, with formulaic's options."""

    values: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


_BUILTINS = {
    function.__name__: function
    for function in (abs, bool, float, int, len, list, max, min, range, round, str, sum)
}
NAMESPACE = {**_BUILTINS, **TRANSFORMS, "C": Categories, "pd": pd, "sqrt": np.sqrt}
del NAMESPACE["lag"]  # formulaic's takes the row above, whoever and whenever that is
NAMESPACE["exp10"] = lambda x: np.power(10.0, x)  # formulaic 1.2 computes x ** 10
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
_HANDLES_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
_BACKTICKS = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    # NumPy adds truth values by logical or, but (a > 0) + (b > 0) is meant as a count.
    def number(x: Any) -> Any:
        return x * 1.0 if getattr(x, "dtype", None) == np.bool_ else x

    return lambda *operands: function(*map(number, operands))


def _is_in(values: Any, among: Any) -> Any:
    # NumPy would take a whole set for one value, which nothing equals.
    return np.isin(values, list(among) if isinstance(among, Set | Mapping) else among)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _on_numbers(operator.add),
    ast.Sub: _on_numbers(operator.sub),
    ast.USub: _on_numbers(operator.neg),
    ast.UAdd: _on_numbers(operator.pos),
    ast.Mult: _on_numbers(operator.mul),
    ast.Div: _on_numbers(operator.truediv),
    ast.FloorDiv: _on_numbers(operator.floordiv),
    ast.Mod: _on_numbers(operator.mod),
    ast.Pow: _on_numbers(lambda x, power: (float(x) if type(x) is int else x) ** power),
    ast.MatMult: operator.matmul,
    # Columns are floats here, whether they came as 0/1 or as True/False.
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _is_in,
    ast.NotIn: lambda left, right: ~_is_in(left, right),
}


class Expression:
    """An expression in the data's columns, with what it learnt from the sample it was fitted on.

    `state` holds the knots and centres of formulaic's transforms, and statistics such as
    `x.mean()`, so that the expression means the same on other data.
    """

    def __init__(self, text: str, table: Table, context: Mapping[str, Any]) -> None:
        self.text = text
        self.tree = _parse(text)
        self.state: dict[str, Any] = {}
        self.names: dict[str, Any] = {}
        self._columns: set[ast.AST] = set()
        if text in context:  # the caller has given a function of its columns for the whole term
            used = sorted(
                (n for n in ast.walk(self.tree) if isinstance(n, ast.Name) and n.id in table),
                key=lambda node: node.col_offset,
            )
            arguments = {node.id: node for node in used}.values()
            self.tree = ast.Call(ast.Name(text, ast.Load()), list(arguments), [])
        nodes = list(ast.walk(self.tree))
        if any(isinstance(node, ast.BitXor) for node in nodes):
            raise SpecificationError(f"In `{text}`, write a power with ** and not with ^.")
        local = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            node.id
            for node in nodes
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        # A column may share its name with a function: `exp` for experience, say.
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id not in local:
                if node.id in table and node not in called:
                    self._columns.add(node)
                else:
                    self.names[node.id] = self._outside(node.id, table, context, node in called)
        self.variables = self.variables_in(self.tree)
        if not self.variables:
            raise SpecificationError(f"The term `{text}` uses no column of the data.")

    def _outside(self, name: str, table: Table, context: Mapping[str, Any], called: bool) -> Any:
        # A variable of the user's called `C` or `scale` does not hide the formula's function.
        if name in context and not (called and name in NAMESPACE and not callable(context[name])):
            value = context[name]
            # Python runs a `lazy import` when code uses its name, but not when it is looked up.
            value = value.resolve() if isinstance(value, _LAZY_IMPORT) else value
        elif name in NAMESPACE:
            value = NAMESPACE[name]
        elif called and name in ("lag", "initial", "group_mean"):
            raise SpecificationError(
                f"In `{self.text}`, `{name}` takes the name of a column, as in lag(y) or "
                f"lag(y, 2). Put any transform outside it, as in np.log({name}(x))."
            )
        elif called:
            raise SpecificationError(
                f"`{name}` in `{self.text}` is not defined. {suggestion(name, NAMESPACE)}"
            )
        else:
            raise table.no_column(name)
        if value is TRANSFORMS["C"]:
            return Categories
        shape = getattr(value, "shape", None)
        if isinstance(shape, tuple) and shape[:1] == (len(table),):
            raise DataError(
                f"`{name}` in `{self.text}` is not a column of the data. Add it to the data, so "
                "that its rows stay matched with the others."
            )
        return copy.copy(value) if isinstance(value, list | dict | set | np.ndarray) else value

    def variables_in(self, node: ast.AST) -> tuple[str, ...]:
        """The columns that a part of the expression uses, from left to right."""
        if isinstance(node, ast.Name):
            return (node.id,) if node in self._columns else ()
        parts = [self.variables_in(child) for child in ast.iter_child_nodes(node)]
        return tuple(dict.fromkeys(name for part in parts for name in part))

    def remembers(self, node: ast.AST) -> bool:
        """Whether a part of the expression is a statistic of the fitted sample."""
        return _statistic_key(node) in self.state

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The columns that must be present: all but those whose gaps the expression handles."""
        handlers = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _HANDLES_MISSING
        ]
        handled = {name for node in handlers for name in self.variables_in(node)}
        return tuple(name for name in self.variables if name not in handled)

    def contrasts(self) -> Any:
        """The contrasts, if the expression is `C(..., contrasts)`."""
        tree = self.tree
        if (
            not isinstance(tree, ast.Call)
            or self.names.get(getattr(tree.func, "id", "")) is not Categories
        ):
            return None
        given = [*tree.args[1:2], *(k.value for k in tree.keywords if k.arg == "contrasts")]
        no_columns: dict[str, Any] = {}
        return Evaluator(self, no_columns.__getitem__)(given[0]) if given else None

    @property
    def marked_column(self) -> str | None:
        """`x`, if the expression is `C(x, ...)`."""
        tree = self.tree
        if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "C" and tree.args:
            return self.variables[0] if tree.args[0] in self._columns else None
        return None


def _statistic_key(node: ast.AST) -> str:
    return f"={ast.unparse(node)}"


def _parse(text: str) -> ast.expr:
    def as_call(match: re.Match[str]) -> str:
        return match[1] or f"Q({match[2]!r})"

    class Quoted(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            quotes = getattr(node.func, "id", "") == "Q" and len(node.args) == 1
            if quotes and isinstance(node.args[0], ast.Constant):
                return ast.copy_location(ast.Name(str(node.args[0].value), ast.Load()), node)
            return self.generic_visit(node)

    try:
        return Quoted().visit(ast.parse(_BACKTICKS.sub(as_call, text).strip(), mode="eval").body)
    except SyntaxError as error:
        raise SpecificationError(f"The term `{text}` is not valid Python: {error.msg}.") from None


class Evaluator:
    """Evaluates an expression, given a function from column names to values.

    With `rows`, the number of rows, it is the first evaluation and statistics are remembered.
    `known` gives the values of some parts of the expression outright.
    """

    def __init__(
        self,
        expression: Expression,
        column: Callable[[str], Any],
        rows: int | None = None,
        known: Mapping[ast.AST, Any] | None = None,
    ) -> None:
        self.expression = expression
        self.column = column
        self.rows = rows
        self.known = {} if known is None else known

    def __call__(self, node: ast.AST) -> Any:
        if node in self.known:
            return self.known[node]
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                is_column = self.expression.variables_in(node)
                return self.column(node.id) if is_column else self.expression.names[node.id]
            case ast.BinOp():
                return _OPERATORS[type(node.op)](self(node.left), self(node.right))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](self(node.operand))
            case ast.BoolOp():
                result, *others = map(self, node.values)
                for other in others:
                    result = _OPERATORS[type(node.op)](result, other)
                return result
            case ast.Compare():
                return self._compare(node)
            case ast.Call() | ast.Attribute() | ast.Subscript():
                return self._remembering(node)
            case ast.Dict():
                pairs = [
                    (key and self(key), self(value))
                    for key, value in zip(node.keys, node.values, strict=True)
                ]
                return dict(pairs)
            case ast.List() | ast.Tuple():
                elements = [self(element) for element in node.elts]
                return elements if isinstance(node, ast.List) else tuple(elements)
        scope = {name: self.column(name) for name in self.expression.variables_in(node)}
        code = compile(ast.Expression(node), "<formula>", "eval")  # type: ignore[arg-type]
        return eval(code, {**self.expression.names, **scope})

    def _compare(self, node: ast.Compare) -> Any:
        values = [self(part) for part in (node.left, *node.comparators)]
        result: Any = True
        for comparison, left, right in zip(node.ops, values, values[1:], strict=False):
            for a, b in ((left, right), (right, left)):
                # Text never equals a number, and pandas would just answer False.
                if isinstance(a, pd.Series) and isinstance(b, numbers.Number) and _is_text(a):
                    raise TypeError("text is compared with a number")
            result = np.logical_and(result, _OPERATORS[type(comparison)](left, right))
        return result

    def _remembering(self, node: ast.Call | ast.Attribute | ast.Subscript) -> Any:
        state, key = self.expression.state, _statistic_key(node)
        if key in state:
            return state[key]
        if isinstance(node, ast.Call):
            value = self.call(node, [self(argument) for argument in node.args])
        elif isinstance(node, ast.Attribute):
            value = getattr(self(node.value), node.attr)
        else:
            value = self(node.value)[self(node.slice)]
        if self.rows is not None and self._is_statistic(node, value):
            state[key] = value
        return value

    def _is_statistic(self, node: ast.AST, value: Any) -> bool:
        if not self.expression.variables_in(node):
            return False
        if isinstance(value, numbers.Number | np.generic):
            return True
        # A selection such as x[x > 0] is shorter than the data too, but holds rows of it.
        array = type(value) in (np.ndarray, pd.Series) and not isinstance(node, ast.Subscript)
        return array and value.shape[:1] != (self.rows,)

    def call(self, node: ast.Call, arguments: list[Any]) -> Any:
        function = self(node.func)
        keywords = {str(keyword.arg): self(keyword.value) for keyword in node.keywords}
        if is_stateful(function):
            keywords["_state"] = self.state_of(node)
        return function(*arguments, **keywords)

    def state_of(self, node: ast.Call) -> dict[str, Any]:
        return self.expression.state.setdefault(ast.unparse(node), {})


def is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


def _is_text(column: pd.Series) -> bool:
    return columns.is_categorical(column) and all(isinstance(c, str) for c in column.cat.categories)
