"""A likelihood bound to a sample: all that estimating it, or estimating it again, needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from dcjax.data.design import Design
from dcjax.data.sample import Sample
from dcjax.data.units import Groups
from dcjax.data.weights import Weights
from dcjax.definition.layout import Layout
from dcjax.definition.outcomes import Encoded
from dcjax.diagnosis.rank import independent
from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Bound, Traced
from dcjax.errors import DataError, Note, SpecificationError, counted, listing
from dcjax.estimation.signature import OUTCOME

if TYPE_CHECKING:
    from dcjax.estimation.parameterise import Parameterised

# From working parameters and the inputs of one unit to a result. Hashable.
UnitFunction = Callable[[Array, dict[str, Array]], Any]


@dataclass(frozen=True)
class Predictor:
    """A prediction for one row, as a vector with an entry for each label (or just one)."""

    name: str
    function: UnitFunction
    designs: Mapping[str, Design]
    labels: tuple[Hashable, ...] | None = None
    lower: float = -math.inf
    upper: float = math.inf
    # For probabilities derived from the likelihood: their sum, which must be one.
    total: UnitFunction | None = None
    # Columns that the function needs as integers, so that they have no derivative.
    whole_numbers: frozenset[str] = frozenset()
    default: bool = True  # whether it may be used without being asked for by name


@dataclass
class Problem:
    title: str
    recipe: Any  # what it was made from: a FormulaRecipe or a FunctionRecipe
    sample: Sample
    layout: Layout
    objective: Objective
    # The user's function for a unit, with its arguments at some working parameters.
    call_on: Callable[[Objective, int, np.ndarray], tuple[Traced, tuple]]
    # The same likelihood, with the same columns, on some of the rows: a mask of the sample.
    on_rows: Callable[[np.ndarray], Problem]
    starts: list[np.ndarray]  # working values: the first at which the likelihood is finite is used
    fixed: np.ndarray
    omitted: np.ndarray  # collinear, and so held at 0
    weights: Weights | None = None
    groups: Groups | None = None
    outcomes: tuple[Encoded, ...] = ()
    cov: str = "observed"
    pseudo: bool = False  # whether the likelihood is not meant as the true distribution
    notes: list[Note] = field(default_factory=list)
    # For coefficients on a design: where they lie, and a root of the design's second moments.
    roots: list[tuple[slice, np.ndarray]] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)  # what makes each index 1
    relations: dict[int, np.ndarray] = field(default_factory=dict)  # behind each omitted one
    sources: dict[int, tuple[str, ...]] = field(default_factory=dict)  # their variables
    predictors: Mapping[str, Predictor] = field(default_factory=dict)
    values: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the factors
    row_blocks: Blocks | None = None  # the designs row by row, if the objective has them so
    sums_to_one: bool = False  # whether exp(loglik) has been found to be a probability
    form: Parameterised | None = None  # for a model with formulas
    columns: tuple[Hashable, ...] = ()  # that the likelihood reads

    @property
    def held(self) -> np.ndarray:
        return self.fixed | self.omitted

    @property
    def discrete(self) -> bool:
        """Whether each contribution is a log probability over finitely many outcomes."""
        return bool(self.outcomes) and all(outcome.levels for outcome in self.outcomes)

    @property
    def nobs(self) -> int:
        if self.weights is not None and self.weights.kind == "frequency":
            return int(self.weights.values.sum())
        return self.sample.size

    def basis(self, held: np.ndarray) -> np.ndarray:
        """Directions for the free parameters, in which each design's columns are orthonormal."""
        free = self.layout.free(held)
        basis = np.eye(len(held))
        for span, root in self.roots:
            columns = span.start + np.flatnonzero(free[span])
            basis[np.ix_(columns, columns)] = independent(root[:, free[span]], noise=0.0).basis
        return basis[:, free]

    def formulas(self) -> Parameterised:
        if self.form is None:
            raise SpecificationError("This needs a model with formulas, fitted by dc.fit.")
        return self.form

    def altered(self, model: Any = None, formula: Any = None, **options: Any) -> Problem:
        """The problem with another model, formula or options, on exactly the same rows."""
        recipe, sample = self.recipe, self.sample
        recipe = replace(recipe, options=replace(recipe.options, rows=sample.rows, **options))
        if model is not None or formula is not None:
            recipe = recipe.respecified(model or (self.form and self.form.model), formula)
        other = recipe.bind(sample.table)
        if other.sample.size < sample.size:
            raise DataError(
                f"The other model cannot use all of these rows. {other.sample.notes[0].text} "
                "Drop those rows from the data, and fit again."
            )
        return other

    def matrix(self, index: str) -> np.ndarray:
        """An index's design, of shape (columns, rows)."""
        return self.formulas().designs[index].matrix(self.values, np.arange(self.sample.size))

    def aliases(self, omitted: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Directions that leave every fitted row as it is, and all directions on the same scale.

        What changes along the first depends on which collinear column happened to be omitted.
        """
        norms = np.ones(len(self.fixed))
        for span, root in self.roots:
            norms[span] = np.where(root.any(axis=0), np.linalg.norm(root, axis=0), 1)
        relations = np.array([self.relations[at] for at in omitted])
        return relations.T / np.linalg.norm(relations * norms, axis=1), np.diag(1 / norms)

    def with_outcomes(self, values: np.ndarray) -> Problem:
        """The same problem with other outcomes, given as coded values of shape (outcomes, rows)."""
        (part,) = self.objective.parts
        blocks = part.blocks.adding({OUTCOME: Source.of(values)})
        objective = Objective([part._replace(blocks=blocks)], self.objective.weights)
        outcomes = tuple(
            replace(y, values=new) for y, new in zip(self.outcomes, values, strict=True)
        )
        return replace(self, objective=objective, outcomes=outcomes, row_blocks=blocks)

    def natural(self, working: np.ndarray) -> np.ndarray:
        if not self.layout.constrained:
            return working.copy()
        return run.call(Bound(Layout.constrain, self.layout), working)

    def jacobian(self, working: np.ndarray) -> np.ndarray:
        """Of the natural parameters in the working ones."""
        if not self.layout.constrained:
            return np.eye(len(working))
        return run.call(Bound(_jacobian, self.layout), working)

    def describe(self, units: np.ndarray) -> str:
        """Units, given by a mask, in the user's own labels."""
        if self.groups is not None:
            labels = listing(self.groups.labels[units], 5)
            return f"{counted(units.sum(), 'group')} (`{self.groups.name}` = {labels})"
        if len(units) != self.sample.size:
            return f"{counted(units.sum(), 'contribution')} ({listing(np.flatnonzero(units), 5)})"
        return self.sample.where(units)


def _jacobian(layout: Layout, working: Array) -> Array:
    return jax.jacfwd(layout.constrain)(working)


def working_start(
    layout: Layout, default: np.ndarray, start: Any, fixed: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Working values from default natural ones, overridden by `start` and then by `fixed`.

    `start` is a dict of values, or the `params` of a fit, of which only usable values are taken.
    """
    natural = default
    if start is not None and not isinstance(start, Mapping):
        start = getattr(start, "params", start)
        if not hasattr(start, "items"):
            raise SpecificationError("`start` is a dict of values by parameter name, or a fit.")
        start = _matching(layout, dict(start.items()))
    if start:
        given, values = layout.select(start)
        natural = np.where(given, values, default)
        for slot, span in layout:
            kind, chosen = slot.kind, values[span][given[span]]
            inside = np.all((chosen > kind.lower) & (chosen < kind.upper))
            if not inside or not kind.can_fix(chosen, len(chosen) == len(slot.names)):
                raise SpecificationError(f"The start of `{slot.argument}` must be {kind.range()}.")
    working = layout.unconstrain(np.where(*fixed, natural))
    # Every working value is in range, so 0 will do where starts conflict with what is fixed.
    return np.where(np.isfinite(working), working, 0.0)


def _matching(layout: Layout, params: dict[str, float]) -> dict[str, float]:
    """The estimates of another fit under this model's names: `age` may be `mean.age` here."""
    prefix = f"{layout.slots[0].argument}."
    renamed = {name if name in layout.positions else prefix + name: v for name, v in params.items()}
    for name, value in params.items():
        if name.partition(".")[0] == next(iter(params)).partition(".")[0]:
            renamed.setdefault(name.partition(".")[2], value)
    shared = {name: value for name, value in renamed.items() if name in layout.positions}
    if not shared:
        raise SpecificationError("The fit given as `start` shares no parameter with this model.")
    lower, upper = layout.each("lower"), layout.each("upper")
    return {
        name: value
        for name, value in shared.items()
        if lower[layout.positions[name]] < value < upper[layout.positions[name]]
    }
