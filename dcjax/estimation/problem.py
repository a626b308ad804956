"""A likelihood bound to a sample: all that estimating it, or estimating it again, needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from dcjax.data.design import Design
from dcjax.data.fingerprint import Fingerprint, Variable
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
    rows_each: int = 1  # how many plain rows one costs as much as
    has_errors: bool = True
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
    # How to estimate it, if that is not by maximising the objective.
    solve: Callable[[Problem, Any], Any] | None = None
    # For regressors that an earlier fit made: given a sum's derivatives in them by row, each row's
    # share in the error that the earlier fit brings to that sum.
    generated: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    # For coefficients on a design: where they lie, and a root of the design's second moments.
    roots: list[tuple[slice, np.ndarray]] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)  # what makes each index 1
    relations: dict[int, np.ndarray] = field(default_factory=dict)  # behind each omitted one
    sources: dict[int, tuple[str, ...]] = field(default_factory=dict)  # their variables
    predictors: Mapping[str, Predictor] = field(default_factory=dict)
    values: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the factors
    filled: frozenset[str] = frozenset()  # factors whose values hold filler on some rows
    row_blocks: Blocks | None = None  # the designs row by row, if the objective has them so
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
    def fixed_values(self) -> np.ndarray:
        return self.layout.select(self.recipe.options.fixed or {})[1]

    @property
    def maximises(self) -> bool:
        return self.solve is None

    @property
    def seed(self) -> int | None:
        return self.recipe.options.seed

    @property
    def sampled(self) -> bool:
        return self.weights is not None and self.weights.kind == "sampling"

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.sample, self.columns, self.outcomes, self.weights)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """What each variable of the predictions was like in the sample."""
        designs = [d for predictor in self.predictors.values() for d in predictor.designs.values()]
        names = {v for design in designs for f in design.factors.values() for v in f.variables}
        whole = {name for each in self.predictors.values() for name in each.whole_numbers}
        return {name: Variable.of(self.sample, name, name in whole) for name in names}

    @cached_property
    def observations(self) -> float:
        """Independent units, counting the copies that frequency weights stand for."""
        weights = self.objective.weights
        return self.objective.units if weights is None or self.sampled else float(weights.sum())

    def reweighted(self, weights: np.ndarray) -> Problem:
        """The problem with other weights for its units, and without those that get none."""
        kept = weights > 0
        part = self.on_rows(kept if self.groups is None else kept[self.groups.codes])
        rows = weights[kept] if part.groups is None else weights[kept][part.groups.codes]
        objective = part.objective.reweighted(weights[kept])
        return replace(part, objective=objective, weights=Weights(rows, "frequency", None))

    @cached_property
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

    def altered(
        self,
        model: Any = None,
        formula: Any = None,
        names: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Problem:
        """The problem with another model, formula or options, on exactly the same rows."""
        recipe, sample = self.recipe, self.sample
        if self.generated:
            raise SpecificationError("A second step is changed by calling dc.two_step again.")
        recipe = replace(recipe, options=replace(recipe.options, rows=sample.rows, **options))
        if model is not None or formula is not None:
            recipe = recipe.respecified(
                model or (self.form and self.form.model), formula, names or {}
            )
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


def translate(names: Sequence[str], layout: Layout) -> dict[int, int]:
    """Where another model's parameters lie in this layout: its `age` may be `mean.age` here."""
    ours, theirs = f"{layout.slots[0].argument}.", names[0].partition(".")[0] + "."
    pairs: dict[int, int] = {}
    for rename in (
        str,
        lambda name: ours + name,
        lambda name: name.removeprefix(theirs),
        lambda name: name.replace(theirs, ours, 1),
    ):
        taken = set(pairs.values())
        for at, name in enumerate(names):
            position = layout.positions.get(rename(name))
            if position is not None and position not in taken:
                pairs.setdefault(at, position)
    return pairs


def _matching(layout: Layout, params: dict[str, float]) -> dict[str, float]:
    """The estimates of another fit that can serve as starts, under this model's names."""
    values, pairs = list(params.values()), translate(list(params), layout)
    if not pairs:
        raise SpecificationError("The fit given as `start` shares no parameter with this model.")
    lower, upper = layout.each("lower"), layout.each("upper")
    return {
        layout.names[to]: values[at]
        for at, to in pairs.items()
        if lower[to] < values[at] < upper[to]
    }
