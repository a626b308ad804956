"""A design: columns built from factors, for any rows, with their derivatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from dcjax.data.factors import Factor
from dcjax.data.formula import ParsedFormula, full_rank_products

Rows = slice | np.ndarray
Values = Mapping[str, np.ndarray]
_ONE = np.ones((1, 1))


@dataclass(frozen=True)
class Product:
    """Adjacent columns of a design: every product of one column from each factor."""

    factors: tuple[tuple[Factor, bool], ...]  # each with whether it loses a column
    scale: float = 1.0

    @cached_property
    def width(self) -> int:
        return math.prod(factor.width(reduced) for factor, reduced in self.factors)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(v for factor, _ in self.factors for v in factor.variables))

    def names(self) -> list[str]:
        if len(self.factors) == 1:
            return self.factors[0][0].names_alone(self.factors[0][1])
        names = [factor.names(reduced) for factor, reduced in reversed(self.factors)]
        return [":".join(parts[::-1]) or "Intercept" for parts in itertools.product(*names)]

    def columns(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Shape (columns, rows) from each factor's values, the first factor varying fastest."""
        coded = [f.encode(v, reduced) for (f, reduced), v in zip(self.factors, values, strict=True)]
        product = reduce(_row_products, coded) if coded else _ONE
        return product if self.scale == 1 else self.scale * product

    def derivative(
        self,
        variables: tuple[str, ...],
        value: Callable[[Factor, tuple[str, ...]], np.ndarray | None],
    ) -> np.ndarray | None:
        """The product rule. `value` gives a factor's derivative, or None where that is zero."""
        total = None
        for takers in itertools.product(range(len(self.factors)), repeat=len(variables)):
            parts = [
                value(factor, tuple(v for v, by in zip(variables, takers, strict=True) if by == at))
                for at, (factor, _) in enumerate(self.factors)
            ]
            present = [part for part in parts if part is not None]
            if len(present) == len(parts):
                total = self.columns(present) if total is None else total + self.columns(present)
        return total


def _row_products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    product = slow[:, None] * fast[None]
    return product.reshape(-1, product.shape[-1])


def take(values: np.ndarray, rows: Rows) -> np.ndarray:
    """Select rows, unless one value stands for all of them."""
    return values if values.shape[-1] == 1 else values[..., rows]


class Design:
    """The columns of one input of a likelihood. `shape` is that of one row."""

    def __init__(self, products: Iterable[Product], shape: tuple[int, ...] | None = None) -> None:
        self.products = [product for product in products if product.width]
        self.width = sum(product.width for product in self.products)
        self.shape = (self.width,) if shape is None else shape
        self.factors = {f.name: f for product in self.products for f, _ in product.factors}

    @classmethod
    def from_formula(
        cls, formula: ParsedFormula, factors: Mapping[str, Factor], intercept: bool
    ) -> Design:
        spanning = frozenset(name for name, _ in formula.factors if factors[name].spans_intercept)
        return cls(
            Product(tuple((factors[name], reduced) for name, reduced in parts), scale)
            for scale, parts in full_rank_products(formula.terms, spanning)
            if parts or intercept
        )

    @classmethod
    def from_factors(
        cls, factors: Iterable[Factor], shape: tuple[int, ...] | None = None
    ) -> Design:
        return cls([Product(((factor, False),)) for factor in factors], shape)

    @cached_property
    def names(self) -> list[str]:
        return [name for product in self.products for name in product.names()]

    @property
    def variables(self) -> list[tuple[str, ...]]:
        """The variables behind each column."""
        behind = (
            p.factors[0][0].origins or p.variables if p.factors else () for p in self.products
        )
        return [
            names for p, names in zip(self.products, behind, strict=True) for _ in range(p.width)
        ]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each product's columns lie."""
        ends = itertools.accumulate((product.width for product in self.products), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    def pieces(self, values: Values, rows: Rows) -> list[np.ndarray]:
        """The columns on some rows, a product at a time. Plain columns are not copied."""
        return [
            product.columns([take(values[factor.name], rows) for factor, _ in product.factors])
            for product in self.products
        ]

    def matrix(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """Shape (columns, rows)."""
        matrix = np.empty((self.width, len(rows)))
        for span, piece in zip(self.spans, self.pieces(values, rows), strict=True):
            matrix[span] = piece
        return matrix
