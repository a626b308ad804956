"""Formulas, read by formulaic into terms, and the coding that keeps those terms of full rank."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from dcjax.errors import SpecificationError

_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")


@dataclass(frozen=True)
class ParsedFormula:
    """Outcomes and factors are pairs: the text, and whether it is code rather than a column."""

    outcomes: tuple[tuple[str, bool], ...]
    factors: tuple[tuple[str, bool], ...]
    terms: tuple[Term, ...]

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.terms)

    @property
    def main_effects(self) -> list[str]:
        return [term.factors[0].expr for term in self.terms if len(term.factors) == 1]

    def edited(self, leading: Sequence[str], without: Collection[str]) -> ParsedFormula:
        """With an intercept and some columns first, and without others as terms of their own."""
        first = [Term([Factor(name, eval_method="lookup")]) for name in leading]
        rest = [
            term
            for term in self.terms
            if term.degree and (term.degree > 1 or term.factors[0].expr not in (*leading, *without))
        ]
        terms = (Term([Factor("1", eval_method="literal")]), *first, *rest)
        return ParsedFormula(self.outcomes, _factors(terms), terms)


def parse_formula(text: str, columns: list) -> ParsedFormula:
    if not isinstance(text, str):
        raise SpecificationError(f'A formula is text such as "y ~ x", not {type(text).__name__}.')
    return _parse(text, tuple(map(str, columns)) if _DOT.search(text) else ())


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...]) -> ParsedFormula:
    try:
        formula = Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).split("\n")[0]
        raise SpecificationError(
            f"The formula {text!r} could not be read: {reason} A column whose name has spaces or "
            "symbols goes in backticks, and arithmetic goes inside I(...)."
        ) from None
    left, right = getattr(formula, "lhs", SimpleFormula([])), getattr(formula, "rhs", formula)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise SpecificationError(
            f"The formula {text!r} has several parts. Give a dict with a formula for each index."
        )
    if any(len(term.factors) > 1 for term in left):
        raise SpecificationError(f"In {text!r}, put arithmetic on the outcome inside I(...).")
    return ParsedFormula(_factors(left), _factors(right), tuple(right))


def _factors(terms: Iterable[Term]) -> tuple[tuple[str, bool], ...]:
    found = [
        (factor.expr, factor.eval_method is Factor.EvalMethod.PYTHON)
        for term in terms
        for factor in term.factors
        if factor.eval_method is not Factor.EvalMethod.LITERAL
    ]
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=256)
def full_rank_products(
    terms: tuple[Term, ...], spanning: frozenset[str]
) -> tuple[tuple[float, tuple[tuple[str, bool], ...]], ...]:
    """Each term as scaled products of factors, saying of each whether it loses a column.

    That depends only on which factors span the intercept, so formulaic works it out on two
    stand-in rows rather than on the data.
    """
    stand_ins = {}

    def lookup(factor: Factor) -> Factor:
        if factor.eval_method is Factor.EvalMethod.LITERAL:
            return factor
        stand_ins[factor.expr] = pd.Categorical([0, 1]) if factor.expr in spanning else [0.0, 1.0]
        return Factor(factor.expr, eval_method="lookup")

    formula = SimpleFormula([Term(map(lookup, term.factors)) for term in terms], _ordering="none")
    matrix = formula.get_model_matrix(pd.DataFrame(stand_ins, index=[0, 1]), output="pandas")
    return tuple(
        (product.scale, tuple((part.factor.expr, part.reduced) for part in product.factors))
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
    )
