"""Drawing on matplotlib axes. Each function takes a frame that is ready, and returns the axes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dcjax.errors import DcjaxError

_GUIDE = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def _axes(ax: Any, height: float = 4.0) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise DcjaxError("Plots need matplotlib: pip install matplotlib") from None
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]


def _plain(text: Any) -> str:
    """Matplotlib reads $...$ as mathematics."""
    return (f"{text:g}" if isinstance(text, float) else str(text)).replace("$", r"\$")


def _legend(ax: Any, lines: list[Any], labels: list[str]) -> None:
    # Given outright, because matplotlib hides a label that starts with an underscore.
    if len(lines) > 1:
        ax.legend(lines, labels, frameon=False)


def _name(keys: list[Any], values: Any) -> str:
    pairs = zip(keys, values, strict=True)
    return ", ".join(
        _plain(v) if k in ("term", "outcome") else f"{_plain(k)} = {_plain(v)}" for k, v in pairs
    )


def intervals(
    table: pd.DataFrame, keys: list[Any], title: str, reference: float | None, ax: Any
) -> Any:
    """A point and an interval for each line of a tidy table."""
    ax = _axes(ax, min(max(1.2 + 0.3 * len(table), 2.4), 30))
    keys = [key for key in keys if table[key].nunique() > 1] or keys[:1]
    rows = np.arange(len(table))
    (points,) = ax.plot(table.estimate, rows, "o")
    ax.hlines(rows, table.conf_low, table.conf_high, color=points.get_color())
    if reference is not None:
        ax.axvline(reference, **_GUIDE)
    ax.set_yticks(rows, [_name(keys, values) for values in table[keys].itertuples(index=False)])
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=_plain(title))
    return ax


def curves(
    table: pd.DataFrame, keys: list[Any], over: Any, title: str, reference: float | None, ax: Any
) -> Any:
    """A line with a band over a variable, for each combination of the other keys."""
    ax = _axes(ax)
    others = [key for key in keys if key != over and table[key].nunique() > 1]
    lines, labels = [], []
    for values, part in (
        table.groupby(others, sort=False, observed=True) if others else [((), table)]
    ):
        part = part.sort_values(over)
        lines += ax.plot(part[over], part.estimate, marker="o" if len(part) < 8 else None)
        ax.fill_between(
            part[over],
            part.conf_low,
            part.conf_high,
            color=lines[-1].get_color(),
            alpha=0.2,
            linewidth=0,
        )
        labels.append(_name(others, values))
    if reference is not None:
        ax.axhline(reference, **_GUIDE)
    _legend(ax, lines, labels)
    ax.set(xlabel=_plain(over), ylabel=_plain(title))
    return ax


def distribution(
    effects: pd.DataFrame, weights: np.ndarray | None, title: str, ax: Any, units: str = "rows"
) -> Any:
    ax, lines = _axes(ax), []
    weights = np.ones(len(effects)) if weights is None else weights
    known = effects.notna().all(axis=1).to_numpy()
    effects, weights = effects[known], weights[known] / weights[known].sum()
    low, high = effects.min(axis=None), effects.max(axis=None)
    margin = 0.0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
    for name in effects:
        bars = ax.hist(
            effects[name], np.linspace(low - margin, high + margin, 42), weights=weights, alpha=0.6
        )[2]
        ax.axvline(effects[name] @ weights, color=bars[0].get_facecolor(), alpha=1, linestyle="--")
        lines.append(bars[0])
    _legend(ax, lines, [", ".join(map(_plain, np.atleast_1d(name))) for name in effects])
    ax.set(xlabel=f"{_plain(title)} (dashed: the average)", ylabel=f"Share of {units}")
    return ax


def criteria(table: pd.DataFrame, ax: Any) -> Any:
    ax = _axes(ax)
    lines = [ax.plot(table.index, table[name], marker="o")[0] for name in table]
    _legend(ax, lines, [name.upper() for name in table])
    ax.set(xlabel="Number of classes", ylabel="Information criterion", xticks=list(table.index))
    return ax


def calibration(
    points: np.ndarray, means: np.ndarray, errors: np.ndarray, name: str, ax: Any
) -> Any:
    ax = _axes(ax)
    lines = ax.plot(points, means) + ax.plot(points, points, "--", color="0.4", linewidth=1)
    ax.fill_between(
        points,
        means - 1.96 * errors,
        means + 1.96 * errors,
        color=lines[0].get_color(),
        alpha=0.2,
        linewidth=0,
    )
    _legend(ax, lines, ["Kernel regression, with 95% band", "Perfect calibration"])
    ax.set(xlabel=f"Predicted {_plain(name)}", ylabel="Mean outcome")
    return ax


def roc(curve: pd.DataFrame, area: float, ax: Any) -> Any:
    ax = _axes(ax, 4.8)
    ax.plot(curve.false_positive_rate, curve.sensitivity, label=f"Area = {area:.3f}")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    ax.legend(loc="lower right", frameon=False)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    return ax


def profile(
    curve: pd.DataFrame,
    name: Any,
    estimate: float,
    error: float,
    depth: float,
    level: float,
    ax: Any,
) -> Any:
    ax, top = _axes(ax), curve.loglik.max()
    lines = ax.plot(curve.value, curve.loglik - top)
    grid = np.linspace(curve.value.min(), curve.value.max(), 200)
    limits = ax.get_ylim()
    lines += ax.plot(grid, -(((grid - estimate) / error) ** 2) / 2, "--", linewidth=1)
    lines.append(ax.axhline(-(depth**2) / 2, **_GUIDE))
    _legend(ax, lines, ["Profile", "Normal approximation", f"{100 * level:g}% interval"])
    ax.set(xlabel=_plain(name), ylabel="Log-likelihood, less its maximum", ylim=limits)
    return ax
