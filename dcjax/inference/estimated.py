"""A problem with its optimum and a covariance, and how that uncertainty reaches any target."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcjax.definition.layout import Layout
from dcjax.diagnosis.rank import triangular_root
from dcjax.engine.tracing import Bound
from dcjax.errors import Note, SpecificationError
from dcjax.estimation.optimum import Optimum
from dcjax.estimation.problem import Problem
from dcjax.inference import sandwich
from dcjax.inference.bootstrap import Resampler
from dcjax.inference.cov_kinds import Bootstrap, Cluster, analytic
from dcjax.inference.covariance import Covariance
from dcjax.inference.quantities import Quantities, Target, named


@dataclass(frozen=True)
class Estimated:
    problem: Problem
    optimum: Optimum
    covariance: Covariance
    # Facts that need the data and do not depend on the covariance. A saved fit keeps them.
    memo: dict[str, Any] = field(default_factory=dict)

    def remembered[Result](self, name: str, compute: Callable[[Estimated], Result]) -> Result:
        if name not in self.memo:
            self.memo[name] = compute(self)
        return self.memo[name]

    @property
    def notes(self) -> list[Note]:
        return [*self.problem.notes, *self.optimum.notes, *self.covariance.notes]

    @property
    def size(self) -> int:
        """The number of parameters that were estimated."""
        free = int(self.problem.layout.free(self.problem.held).sum())
        weak, free = self.optimum.weak, free + self.optimum.absorbed
        return free if weak is None or self.optimum.diverges else free - weak[0].shape[1]

    @property
    def clustering(self) -> Cluster | None:
        kind = analytic(self.covariance.kind)
        return kind if isinstance(kind, Cluster) else None

    @property
    def misspecified(self) -> str | None:
        """Why the likelihood is not taken at its word, if it is not."""
        if not self.problem.maximises:
            return "an estimator that is not a likelihood"
        if self.problem.sampled:
            return "sampling weights"
        if self.problem.pseudo:
            return "a pseudo-likelihood"
        if self.optimum.corrected:
            return "a bias correction"
        return "robust or clustered errors" if self.covariance.robust else None

    def require_likelihood(self, what: str, instead: str) -> None:
        if reason := self.misspecified:
            raise SpecificationError(f"{what} is not valid with {reason}. {instead}")

    def require_no_effects(self, what: str, instead: str = "") -> None:
        if self.problem.absorbed:
            message = f"{what} is not valid with fixed effects, whose number grows with the sample."
            raise SpecificationError(f"{message} {instead}".strip())

    def require_regular(self, what: str) -> np.ndarray:
        """A root of the inverse information, for what needs an interior and unique maximum."""
        if self.optimum.root is None or self.optimum.weak is not None:
            raise SpecificationError(
                f"{what} needs every parameter to be finite and identified. See the fit's notes."
            )
        return self.optimum.root

    def estimate(self, target: Target, unconditional: bool = False) -> Quantities:
        """By the delta method or over the draws, with NaN for what is not determined."""
        values, gradients = target.at(self.optimum.working)
        gradients = np.where(self.problem.held, 0, gradients)
        undetermined = self.optimum.undetermined(gradients) | np.isnan(values)
        found = Quantities(
            target,
            np.where(undetermined, np.nan, values),
            np.full((len(values), 1), np.nan),
            gradients,
            unconditional=unconditional,
        )
        if not target.has_errors:
            return replace(
                found, notes=["The prediction rests on the outcomes too, so no errors are given."]
            )
        if self.covariance.root is None:
            return found
        carried = (self.problem.generated or self.problem.absorbed) and target.deviations
        extra = self._deviations(target, unconditional) if unconditional or carried else None
        if extra is not None and self.problem.absorbed:
            found = self._with_effects(found, extra)
        elif self.covariance.draws is not None:
            found = self._resampled(found, extra)
        elif extra is not None and self.covariance.robust:
            found = replace(found, root=self._root_of_sum(self.influence(gradients) + extra))
        else:
            parts = [gradients @ self.covariance.root, np.zeros(len(values))]
            parts += [] if extra is None else [self._root_of_sum(extra)]
            found = replace(found, root=np.column_stack(parts))
        edge = self.optimum.on_edge
        # What depends only on parameters at an edge would otherwise seem to be known exactly.
        found.root[gradients[:, edge].any(axis=1) & ~gradients[:, ~edge].any(axis=1)] = np.nan
        found.root[undetermined] = np.nan
        return found

    def _with_effects(self, found: Quantities, extra: np.ndarray) -> Quantities:
        """`extra` is what fixed effects add: see `fixed_averages.shares`."""
        problem, kind = self.problem, self.covariance.kind
        if found.unconditional:
            extra[:, problem.places] += np.nan_to_num(self.influence(found.gradients))
            assert problem.whole is not None
            clusters = self.clustering or Cluster(problem.absorbed[:1])
            return replace(found, root=self._root_of_sum(extra, problem.whole, clusters))
        root = triangular_root([extra]).T
        if self.covariance.draws is None:
            assert self.covariance.root is not None
            return replace(found, root=np.hstack([found.gradients @ self.covariance.root, root]))
        found = self._resampled(found, None)
        assert found.draws is not None and not isinstance(kind, str | Cluster)
        noise = root @ np.random.default_rng([kind.seed or 0, 1]).normal(size=found.draws.shape)
        return replace(found, root=np.hstack([found.root, root]), draws=found.draws + noise)

    def _deviations(self, target: Target, own: bool) -> np.ndarray:
        if target.deviations is None:
            raise SpecificationError(
                "`unconditional` is for averages over the fit's own rows, so it cannot go with "
                "`data`, with the means, or with observations of several rows."
            )
        return np.nan_to_num(target.deviations(self.optimum.working, own))

    def _root_of_sum(
        self, terms: np.ndarray, problem: Problem | None = None, clusters: Cluster | None = None
    ) -> np.ndarray:
        terms = np.nan_to_num(terms)
        scale = np.linalg.norm(terms, axis=1, keepdims=True)
        scaled = sandwich.in_memory(terms / np.where(scale > 0, scale, 1))
        meat = sandwich.meat(problem or self.problem, clusters or self.clustering, scaled)
        return scale * sandwich.square_root(meat)[0]

    def _resampled(self, found: Quantities, extra: np.ndarray | None) -> Quantities:
        kind, draws = self.covariance.kind, self.covariance.draws
        assert draws is not None and not isinstance(kind, str | Cluster)
        kept = ~np.isnan(draws[:, 0])
        values = found.target.at_many(draws[kept])
        if extra is not None and isinstance(kind, Bootstrap):
            resampler = Resampler(self.problem, kind)
            sums = sandwich.cluster_sums(self.problem, sandwich.in_memory(extra), resampler.codes)
            values += np.array([sums @ factor for factor in resampler.multipliers()])[kept].T
        elif extra is not None:
            root = self._root_of_sum(extra)
            random = np.random.default_rng([kind.seed or 0, 1])
            values += root @ random.normal(size=(root.shape[1], len(draws)))
        with np.errstate(invalid="ignore"):
            centred = values - values[:, :1]  # so that a constant has an error of exactly 0
            centred -= centred.mean(axis=1, keepdims=True)
        undefined = ~np.isfinite(centred).all(axis=1) & ~np.isnan(found.values)
        notes = ["Errors are blank for what is not defined at every draw."] * bool(undefined.any())
        return replace(found, root=centred / np.sqrt(kept.sum() - 1), draws=values, notes=notes)

    def influence(self, gradients: np.ndarray) -> np.ndarray:
        """Each unit's share, per unit of weight, in the error of what has these gradients."""
        optimum = self.optimum
        if optimum.root is None:
            raise SpecificationError("Influence needs standard errors, and this fit has none.")
        loadings = gradients @ optimum.root
        scores = sandwich.scores_along(self.problem, optimum.working, optimum.score_basis)
        return sandwich.collected(self.problem, lambda: ((at, loadings @ s) for at, s in scores()))

    def parameters(self) -> Quantities:
        problem, layout = self.problem, self.problem.layout
        shown = np.flatnonzero(~problem.omitted)

        def at(working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return problem.natural(working)[shown], problem.jacobian(working)[shown]

        def at_many(draws: np.ndarray) -> np.ndarray:
            constrain = Target.of(index, Bound(Layout.constrain, layout))
            return (constrain.at_many(draws) if layout.constrained else draws.T)[shown]

        index = named(itertools.compress(layout.names, ~problem.omitted))
        target = Target(
            index, at, at_many, layout.each("lower")[shown], layout.each("upper")[shown]
        )
        if self.covariance.root is None:
            # There may be too many parameters for a square Jacobian.
            values = problem.natural(self.optimum.working)[shown]
            found = Quantities(target, values, np.full((len(shown), 1), np.nan), np.zeros((0, 0)))
        else:
            found = self.estimate(target)
        found.root[self.optimum.on_edge[shown]] = np.nan
        for position, value in self.optimum.reported.items():
            found.values[np.searchsorted(shown, position)] = value
        return replace(self._with_implied(found), notes=[note.text for note in self.notes])

    def _with_implied(self, found: Quantities) -> Quantities:
        implied = self.problem.form and self.problem.form.implied
        if not implied:
            return found
        bounds = {"lower": np.array(implied.lower), "upper": np.array(implied.upper)}
        more = self.estimate(Target.of(named(implied.names), implied.function, **bounds))
        more.root[(more.values <= bounds["lower"]) | (more.values >= bounds["upper"] - 1e-12)] = (
            np.nan
        )
        return found.joined(more)
