"""Several sets of estimates side by side, as text, Markdown, HTML or LaTeX."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

STARS = (0.1, 0.05, 0.01)
_PART = re.compile(r"class\d+\b|.* = ")
_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After the end of a row, LaTeX would take these for options of it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


class Column(NamedTuple):
    """`tidy` has a row for each key, a pair of an equation (or "") and a term."""

    title: str
    keys: Sequence[tuple[str, str]]
    tidy: pd.DataFrame
    facts: Mapping[str, str]


class Row(NamedTuple):
    label: str
    cells: Sequence[str] = ()  # none for the heading of an equation
    stars: Sequence[str] = ()


def _number(value: float, digits: int) -> str:
    if math.isnan(value):
        return "."
    # A coefficient on income in dollars must not be shown as 0.000.
    plain = value == 0 or 10 ** (1 - digits) <= abs(value) < 1e9 or math.isinf(value)
    return f"{value:.{digits}f}" if plain else f"{value:#.{max(digits - 1, 2)}g}"


@dataclass(frozen=True)
class Table:
    """Printing it gives text, and a notebook shows it as HTML."""

    header: Row
    body: Sequence[Row]
    footer: Sequence[Row]
    note: str

    @classmethod
    def of(
        cls,
        columns: Sequence[Column],
        labels: Mapping[str, str],
        digits: int,
        stars: Sequence[float],
        below: str,
    ) -> Table:
        # A model of one equation lines up with the first equation of the others.
        first = next((column.keys[0][0] for column in columns if column.keys[0][0]), "")
        # One class, or one outcome, is not the counterpart of a model that has none.
        apart = bool(_PART.match(first))
        lines = []
        for column in columns:
            alone = not any(equation for equation, _ in column.keys)
            others = {
                key
                for other in columns
                if other is not column
                for key in other.keys
                if not key[0] and other.keys[0][0]
            }
            joins = alone and not apart
            keys = [(first, key[1]) if joins and key not in others else key for key in column.keys]
            lines.append(dict(zip(keys, column.tidy.itertuples(), strict=True)))
        everything = list(dict.fromkeys(key for line in lines for key in line))
        equations = sorted(dict.fromkeys(key[0] for key in everything), key=lambda name: name == "")
        if apart and not columns[0].keys[0][0]:
            equations.insert(0, equations.pop())
        body = []
        for equation in equations:
            if len(equations) > 1 and (equation or equation != equations[0]):
                body.append(Row(labels.get(equation, equation or "Other")))
            for key in (key for key in everything if key[0] == equation):
                found = [line.get(key) for line in lines]
                marks = [
                    "*" * sum(each.p_value < level for level in stars) if each else ""
                    for each in found
                ]
                label = labels.get(".".join(key), labels.get(key[1], key[1]))
                body.append(
                    Row(
                        label,
                        [_number(each.estimate, digits) if each else "" for each in found],
                        marks,
                    )
                )
                body.append(
                    Row("", [_below(each, below, digits) if each else "" for each in found])
                )
        names = list(dict.fromkeys(name for column in columns for name in column.facts))
        names = sorted(names, key=lambda name: name == "Covariance")
        foot = {name: [column.facts.get(name, "") for column in columns] for name in names}
        # A long description would widen every column, so one that they share goes in the note.
        shared = f"{foot.pop('Estimates')[0]}. " if len({*foot.get("Estimates", ())}) == 1 else ""
        footer = [Row(labels.get(name, name), cells) for name, cells in foot.items()]
        meaning = {
            "std_error": "Standard errors",
            "statistic": "z statistics",
            "p_value": "p-values",
            "interval": "95% intervals",
        }
        legend = ", ".join(
            f"{'*' * (at + 1)} p < {level:g}" for at, level in enumerate(sorted(stars)[::-1])
        )
        marks_around = "brackets" if below == "interval" else "parentheses"
        note = f"{shared}{meaning[below]} in {marks_around}. {legend}".strip()
        return cls(Row("", [column.title for column in columns]), body, footer, note)

    def _grid(
        self, rows: Sequence[Row], escape: Callable[[str], str], star: Callable[[str], str]
    ) -> list[list[str]]:
        width = len(self.header.cells)

        def clean(text: str) -> str:
            return escape(re.sub(r"[\x00-\x1f\x7f\u2028\u2029]+", " ", str(text)))

        return [
            [
                clean(row.label),
                *(
                    clean(c) + (star(s) if s else "")
                    for c, s in zip(
                        row.cells or [""] * width, row.stars or [""] * width, strict=True
                    )
                ),
            ]
            for row in rows
        ]

    def text(self) -> str:
        parts = [self._grid(rows, str, str) for rows in ([self.header], self.body, self.footer)]
        # Numbers line up whatever stars follow them.
        for cells, row in zip(parts[1], self.body, strict=True):
            marks = row.stars or [""] * len(row.cells)
            for at, mark in enumerate(marks, 1):
                cells[at] += " " * (3 - len(mark) - cells[at].endswith((")", "]")))
        widths = [
            max(map(len, column))
            for column in zip(*(row for part in parts for row in part), strict=True)
        ]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        lines = [rule]
        for part in filter(None, parts):
            padded = [
                [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in part
            ]
            lines += [*("  ".join(row).rstrip() for row in padded), rule]
        return "\n".join([*lines, self.note])

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return html.escape(re.sub(r"([\\`*_\[\]|$~@:])", r"\\\1", text), quote=False)

        rows = [self.header, *self.body, *self.footer]
        grid = self._grid(rows, escape, escape)
        for cells, row in zip(grid, rows, strict=True):
            cells[0] = cells[0] if row.cells else f"**{cells[0].strip()}**"
        grid.insert(1, [":--", *["--:"] * len(self.header.cells)])
        return "\n".join([*(f"| {' | '.join(cells)} |" for cells in grid), "", escape(self.note)])

    def html(self) -> str:
        def section(tag: str, rows: Sequence[Row]) -> str:
            lines = []
            for (label, *cells), row in zip(
                self._grid(rows, html.escape, "<sup>{}</sup>".format), rows, strict=True
            ):
                cell, first = ("th" if tag == "thead" else "td"), ("td" if row.cells else "th")
                rest = "".join(
                    f'<{cell} style="text-align:right">{text}</{cell}>' for text in cells
                )
                lines.append(f'<tr><{first} style="text-align:left">{label}</{first}>{rest}</tr>\n')
            return f"<{tag}>\n{''.join(lines)}</{tag}>\n"

        parts = (
            section("thead", [self.header])
            + section("tbody", self.body)
            + section("tfoot", self.footer)
        )
        caption = f'<caption style="caption-side:bottom">{html.escape(self.note)}</caption>\n'
        return f'<table class="dcjax tex2jax_ignore mathjax_ignore">\n{caption}{parts}</table>'

    def latex(self) -> str:
        """A `tabular` that needs no package."""

        def escape(text: str) -> str:
            escaped = "".join(_LATEX.get(symbol, symbol) for symbol in text)
            return re.sub(r"^(\(?)-(?=\d)", r"\1$-$", escaped)

        width = len(self.header.cells)
        lines = [rf"\begin{{tabular}}{{l{'c' * width}}}", r"\hline"]
        for rows in filter(None, ([self.header], self.body, self.footer)):
            for (label, *cells), row in zip(
                self._grid(rows, escape, "$^{{{}}}$".format), rows, strict=True
            ):
                lines.append(
                    " & ".join([label if row.cells else rf"\textit{{{label}}}", *cells]) + r" \\"
                )
            lines.append(r"\hline")
        note = rf"\multicolumn{{{width + 1}}}{{l}}{{\footnotesize {escape(self.note)}}}"
        return "\n".join([*lines, note, r"\end{tabular}"])

    __str__ = __repr__ = text
    _repr_html_ = html


def _below(line: NamedTuple, what: str, digits: int) -> str:
    values = line._asdict()
    if values["std_error"] == 0:
        return "(fixed)"
    if what == "interval":
        return f"[{_number(values['conf_low'], digits)}, {_number(values['conf_high'], digits)}]"
    return f"({_number(values[what], digits)})"
