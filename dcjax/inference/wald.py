"""Wald tests of linear restrictions written as text, and of functions of the estimates."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

import numpy as np

from dcjax.errors import SpecificationError, suggestion
from dcjax.inference.quantities import Quantities
from dcjax.inference.sandwich import quadratic_form
from dcjax.inference.test_result import Test


def _without_names(text: str, names: Sequence[str]) -> str:
    """Replace each estimate by `b[position]`. Names hold any symbols, so the longest match wins."""
    positions = {"".join(name.split()): at for at, name in enumerate(names)}
    patterns = [r"\s*".join(map(re.escape, name)) for name in sorted(positions, key=len)[::-1]]
    # A factor's name stands for all of its columns.
    factors = {
        name[: name.rindex("[")] for name in positions if name.endswith("]") and ":" not in name
    }
    patterns += [r"\s*".join(map(re.escape, name)) for name in sorted(factors, key=len)[::-1]]

    def replace(match: re.Match[str]) -> str:
        name = "".join(match[1].split())
        if name in positions:
            return f"b[{positions[name]}]"
        columns = [k for k in positions if k.startswith(f"{name}[") and ":" not in k]
        return f"b[{[positions[column] for column in columns]}]"

    return re.sub(rf"(?<![\w.])`?({'|'.join(patterns)})`?(?![\w.\[(])", replace, text)


def _linear(node: ast.AST, names: Sequence[str]) -> np.ndarray:
    """Rows of coefficients on the estimates, with a constant last."""
    size = len(names) + 1
    match node:
        case ast.Constant(value=int() | float() as value):
            return value * np.eye(1, size, size - 1)
        case ast.Subscript(value=ast.Name(id="b")):
            return np.array(
                [np.eye(1, size, at)[0] for at in np.atleast_1d(ast.literal_eval(node.slice))]
            )
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return (-1 if isinstance(node.op, ast.USub) else 1) * _linear(node.operand, names)
        case ast.BinOp():
            left, right = _linear(node.left, names), _linear(node.right, names)
            if isinstance(node.op, ast.Add | ast.Sub):
                return left + right if isinstance(node.op, ast.Add) else left - right
            if isinstance(node.op, ast.Mult | ast.Div) and not right[:, :-1].any() and right.any():
                return left * right[0, -1] ** (1 if isinstance(node.op, ast.Mult) else -1)
            if isinstance(node.op, ast.Mult) and not left[:, :-1].any():
                return right * left[0, -1]
        case ast.Name() | ast.Attribute() | ast.Subscript():
            name = ast.unparse(node)
            raise SpecificationError(f"There is no estimate `{name}`. {suggestion(name, names)}")
    raise SpecificationError(
        "Restrictions in text must be linear. Pass a function that is zero under the null, as in "
        'fit.wald(lambda p: p["a"] * p["b"] - 1).'
    )


def parse_restrictions(text: str | Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Rows (R, c), for the restrictions R b + c = 0."""
    text = text if isinstance(text, str) else ", ".join(text)
    code = re.sub("=+", "==", _without_names(text, names))
    try:
        parsed = ast.parse(f"[{code.replace(';', ',')}]", mode="eval").body
    except SyntaxError:
        parsed = None
    if not isinstance(parsed, ast.List) or not parsed.elts:
        raise SpecificationError(f'{text!r} could not be read. Write it as in "a = 0, b = 2 * c".')
    rows = []
    for restriction in parsed.elts:
        if not isinstance(restriction, ast.Compare):
            rows.append(_linear(restriction, names))
            continue
        if not all(isinstance(comparison, ast.Eq) for comparison in restriction.ops):
            raise SpecificationError("A Wald test takes equalities only.")
        *sides, last = (
            _linear(side, names) for side in (restriction.left, *restriction.comparators)
        )
        rows += [side - last for side in sides]
    return np.vstack(rows)


def linear_test(found: Quantities, text: str | Sequence[str], df: float | None) -> Test:
    index = found.target.index
    names = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in index]
    rows = parse_restrictions(text, names)
    used = rows[:, :-1].any(axis=0)
    rows = _independent(rows[:, np.append(used, True)])
    matrix, constants = rows[:, :-1], rows[:, -1]
    # A restriction on a single estimate may put it on the edge of its range.
    single = np.count_nonzero(matrix, axis=1) == 1
    which, nulls = (
        np.abs(matrix).argmax(axis=1)[single],
        -constants[single] / matrix[single].sum(axis=1),
    )
    lower, upper = (
        np.broadcast_to(b, used.shape)[used][which]
        for b in (found.target.lower, found.target.upper)
    )
    if np.any((nulls < lower) | (nulls > upper)):
        raise SpecificationError("The null puts an estimate outside its range.")
    edges = int(np.sum((nulls == lower) | (nulls == upper)))
    with np.errstate(invalid="ignore"):
        gaps = matrix @ found.values[used] + constants
    return zero_test(gaps, matrix @ found.root[used], df, edges)


def zero_test(gaps: np.ndarray, root: np.ndarray, df: float | None, edges: int = 0) -> Test:
    """An F test if the error variance was estimated on `df` degrees of freedom."""
    statistic = quadratic_form(gaps, root, "The Wald test")
    if df is not None and not edges:
        return Test.f("Wald test", statistic / len(gaps), len(gaps), df)
    return edge_aware("Wald test", statistic, len(gaps), edges)


def edge_aware(name: str, statistic: float, df: int, edges: int, *notes: str) -> Test:
    """A chi-squared test whose null puts `edges` parameters on the boundary."""
    if edges > 1:
        notes += ("The null puts several parameters on a boundary, so the p-value is too large.",)
    return Test.chi_squared(name, statistic, df, *notes, boundary=edges == 1)


def _independent(rows: np.ndarray) -> np.ndarray:
    kept: list[np.ndarray] = []
    for row in rows:
        trial = np.array([*kept, row])
        if trial.shape[1] > 1 and np.linalg.matrix_rank(trial[:, :-1]) > len(kept):
            kept.append(row)
        elif np.linalg.matrix_rank(trial) > len(kept):
            raise SpecificationError("The restrictions contradict each other.")
    if not kept:
        raise SpecificationError("The restrictions say nothing about the estimates.")
    return np.array(kept)
