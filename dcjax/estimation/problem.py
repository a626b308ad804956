"""A likelihood bound to a sample: all that estimating it, or estimating it again, needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from dcjax.data.derived import Derived
from dcjax.data.fingerprint import Fingerprint, Variable
from dcjax.data.sample import Sample
from dcjax.data.table import Table
from dcjax.data.units import Groups
from dcjax.data.weights import Weights
from dcjax.definition.arguments import ChoiceSets
from dcjax.definition.layout import Layout
from dcjax.definition.outcomes import Encoded
from dcjax.diagnosis.rank import independent
from dcjax.engine import run
from dcjax.engine.blocks import Blocks, Source
from dcjax.engine.devices import Devices, using
from dcjax.engine.objective import Objective
from dcjax.engine.tracing import Bound, Traced
from dcjax.errors import DataError, Note, SpecificationError, counted, listing
from dcjax.estimation.predictor import Predictor
from dcjax.estimation.signature import OUTCOME

if TYPE_CHECKING:
    from dcjax.estimation.parameterise import Parameterised

_FEW = 200  # parameters, whose Jacobian costs next to nothing


class Census(NamedTuple):
    """Counts of a sample, which merge over its shares."""

    rows: int  # in the data
    whole: int  # with the groups that say nothing of the parameters
    used: int
    nobs: int
    units: int
    whole_units: int
    observations: float
    weight: float
    sizes: tuple[int, int]  # of the smallest unit and the largest

    def merged(self, other: Census) -> Census:
        sizes = min(self.sizes[0], other.sizes[0]), max(self.sizes[1], other.sizes[1])
        return Census._make([*(a + b for a, b in zip(self[:-1], other[:-1], strict=True)), sizes])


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
    # Maximises in place of the usual search, for an objective that must be tuned as it goes.
    search: Callable[[Problem, Any], Any] | None = None
    # Finds better `starts` by fitting something simpler, just before the search.
    explore: Callable[[Problem, Any], list[np.ndarray]] | None = None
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
    inputs: Mapping[str, Source] = field(default_factory=dict)  # by row, for a wrapper to lay out
    derived: Derived = field(default_factory=Derived)
    shared: frozenset[str] = frozenset()  # variables that are the same throughout a choice set
    # The same problem with other outcomes, given as coded values of shape (outcomes, rows).
    on_outcomes: Callable[[np.ndarray], Problem] | None = None
    # For each index that is seen only on selected rows, its outcome and the one that selects.
    selectors: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # The same likelihood on the first so many rows of another table. None if it uses none of them.
    on_table: Callable[[Table, int], Problem | None] | None = None
    # The problem before groups that say nothing of the parameters were left out.
    whole: Problem | None = None

    @property
    def absorbed(self) -> tuple[Hashable, ...]:
        return self.form.absorbed if self.form else ()

    @property
    def together(self) -> bool:
        """Whether other processes hold parts of the sample."""
        return False

    def merged(self, function: Callable[[Problem], Any], merge: Any = None) -> Any:
        """A function of each share of the sample, merged or else added. Here there is one."""
        return function(self)

    @cached_property
    def census(self) -> Census:
        whole, objective = self.whole or self, self.objective
        sizes = np.ones(1, int) if self.groups is None else self.groups.sizes
        return Census(
            len(self.sample.table),
            whole.sample.size,
            self.sample.size,
            self.nobs,
            objective.units if self.groups is None else len(self.groups),
            objective.units if whole.groups is None else len(whole.groups),
            self.observations,
            objective.units if objective.weights is None else float(objective.weights.sum()),
            (int(sizes.min()), int(sizes.max())),
        )

    @property
    def devices(self) -> Devices | None:
        return self.recipe.options.devices

    @property
    def places(self) -> np.ndarray:
        """Where these rows lie among those of the whole sample."""
        return np.searchsorted((self.whole or self).sample.positions, self.sample.positions)

    @property
    def held(self) -> np.ndarray:
        return self.fixed | self.omitted

    @property
    def discrete(self) -> bool:
        """Whether each contribution is a log probability over finitely many outcomes."""
        levelled = bool(self.outcomes) and all(outcome.levels for outcome in self.outcomes)
        return levelled or self.sets is not None

    @property
    def sets(self) -> ChoiceSets | None:
        return self.form.model.sets if self.form else None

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
        whole = self.whole or self
        outcomes = list(whole.outcomes)
        for own, by in self.selectors.values():  # filler depends on the order of the rows
            outcomes[own] = replace(
                outcomes[own], values=outcomes[own].values * outcomes[by].values
            )
        return Fingerprint.of(whole.sample, whole.columns, outcomes, whole.weights)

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

    @cached_property
    def mean_weight(self) -> float:
        """Of an observation. It is 1 unless there are sampling weights."""
        return self.objective.total_weight / self.observations

    def starting_at(self, working: np.ndarray) -> Problem:
        return replace(self, starts=[working], explore=None)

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
        sample = (self.whole or self).sample
        if self.generated:
            raise SpecificationError("A second step is changed by calling dc.two_step again.")
        recipe = self._respecified(model, formula, names, rows=sample.rows, **options)
        with using(self.devices):
            other = recipe.bind(sample.table)
        if (other.whole or other).sample.size < sample.size:
            raise DataError(
                f"The other model cannot use all of these rows. {other.sample.notes[0].text} "
                "Drop those rows from the data, and fit again."
            )
        return other

    def _respecified(self, model: Any, formula: Any, names: Any, **options: Any) -> Any:
        recipe = replace(self.recipe, options=replace(self.recipe.options, **options))
        if model is None and formula is None:
            return recipe
        return recipe.respecified(model or (self.form and self.form.model), formula, names or {})

    def matrix(self, index: str) -> np.ndarray:
        """An index's design, of shape (columns, rows)."""
        return self.formulas().designs[index].matrix(self.values, np.arange(self.sample.size))

    def unit_matrix(self, index: str) -> np.ndarray:
        """A design that is the same throughout each unit, of shape (columns, units)."""
        return self.matrix(index)[:, slice(None) if self.groups is None else self.groups.first]

    def objective_of(self, function: Callable[[Problem], Objective]) -> Objective:
        """The sum of the objectives that a function makes from each share."""
        return function(self)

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
        if self.selectors:  # what is not seen is drawn as NaN, and must be finite here
            values = np.nan_to_num(values)
        if self.row_blocks is None and self.on_outcomes is not None:
            return self.on_outcomes(values)
        (part,) = self.objective.parts
        blocks = part.blocks.adding({OUTCOME: Source.of(values)})
        objective = self.objective.on([part._replace(blocks=blocks)], self.objective.weights)
        outcomes = tuple(
            replace(y, values=new) for y, new in zip(self.outcomes, values, strict=True)
        )
        return replace(self, objective=objective, outcomes=outcomes, row_blocks=blocks)

    def natural(self, working: np.ndarray) -> np.ndarray:
        if not self.layout.constrained:
            return working.copy()
        if len(working) > _FEW:
            return run.call(Bound(Layout.constrain, self.layout), working)
        return run.call(Bound(_linearised, self.layout), working)[0]  # one compiling for both

    def jacobian(self, working: np.ndarray) -> np.ndarray:
        """Of the natural parameters in the working ones."""
        if not self.layout.constrained:
            return np.eye(len(working))
        return run.call(Bound(_linearised, self.layout), working)[1]

    @property
    def unit(self) -> str:
        """What an independent unit is called."""
        if self.groups is None:
            return "row"
        return "choice set" if self.sets and self.sets.situation == self.groups.name else "group"

    def unit_codes(self, cluster: Hashable) -> np.ndarray:
        """For each unit, the position of its value among the distinct ones in a column."""
        codes = self.sample.codes(cluster)[0]
        groups = self.groups
        return codes if groups is None else groups.shared(codes, f"The cluster `{cluster}`")

    def call_on_failing(self, units: np.ndarray, working: np.ndarray) -> tuple[Traced, tuple]:
        """`call_on` for the first of these units that is not finite, or else for the first."""
        finite = np.isfinite(self.objective.contributions(working)[units])
        return self.call_on(self.objective, int(units[finite.argmin()]), working)

    def where(self, chosen: Callable[[Problem], np.ndarray]) -> str:
        """The units that a function marks in each share."""
        return self.describe(chosen(self))

    def describe(self, units: np.ndarray) -> str:
        """Units, given by a mask, in the user's own labels."""
        if self.groups is not None:
            return self.groups.where(units, self.unit)
        if len(units) != self.sample.size:
            return f"{counted(units.sum(), 'contribution')} ({listing(np.flatnonzero(units), 5)})"
        return self.sample.where(units)


def _linearised(layout: Layout, working: Array) -> tuple[Array, Array]:
    return layout.constrain(working), jax.jacfwd(layout.constrain)(working)
