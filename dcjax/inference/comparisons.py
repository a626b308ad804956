"""Tests that compare two fits: likelihood ratio, Vuong and Hausman."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcjax.data.fingerprint import row_hashes
from dcjax.definition.parameters import Simplex
from dcjax.diagnosis.rank import upper_factor
from dcjax.errors import DataError, DcjaxWarning, SpecificationError, quoted, require_choice
from dcjax.estimation.problem import Problem
from dcjax.estimation.starts import translate
from dcjax.heterogeneity.form import Mixed
from dcjax.inference import sandwich
from dcjax.inference.estimated import Estimated
from dcjax.inference.nesting import embed, spans
from dcjax.inference.test_result import Test
from dcjax.inference.wald import edge_aware


def require_same_sample(first: Problem, second: Problem) -> None:
    if difference := first.fingerprint.difference(second.fingerprint):
        raise DataError(
            f"The fits are on different samples: {difference}. Missing values often cause this. "
            "Fit both on the same rows, for example with `fit.refit(formula=...)`."
        )


def _require_same_order(first: Problem, second: Problem) -> None:
    shared = [name for name in first.columns if name in second.columns]
    same = first.objective.units == second.objective.units and all(
        np.array_equal(row_hashes(first.sample, name), row_hashes(second.sample, name))
        for name in shared
    )
    if not same:
        raise DataError("This test pairs the fits row by row. Fit both on one frame, in one order.")


def _classes(problem: Problem) -> int:
    if isinstance(problem.form, Mixed):
        return len(problem.form.classes)
    if problem.sets is not None:  # where shares allocate alternatives to nests
        return 1
    return max(
        [len(s.names) for s in problem.layout.slots if isinstance(s.kind, Simplex)], default=1
    )


def likelihood_ratio(first: Estimated, second: Estimated, boundary: bool | None) -> Test:
    for estimated in (first, second):
        estimated.require_likelihood("The likelihood ratio test", "Use fit.wald.")
    require_same_sample(first.problem, second.problem)
    small, big = sorted((first, second), key=lambda estimated: estimated.size)
    if first.problem.absorbed != second.problem.absorbed:
        (first if first.problem.absorbed else second).require_no_effects(
            "A likelihood ratio test of the effects", "Use dc.hausman_test or dc.mundlak_test."
        )
    if _classes(small.problem) != _classes(big.problem):
        raise SpecificationError(
            "The likelihood ratio for the number of classes is not chi-squared: under the null a "
            "share is zero and its class's parameters are not identified. Compare the `bic` of "
            "fit.fit_measures()."
        )
    df, statistic = big.size - small.size, 2 * (big.optimum.loglik - small.optimum.loglik)
    found = embed(small, big.problem) if df else None
    nested = found is not None or (df > 0 and spans(small.problem, big.problem))
    if nested is False or statistic < -1e-4:
        raise SpecificationError(
            "Neither fit is a restriction of the other, or the wider one stopped at a lower "
            "maximum. For models that are not nested use dc.vuong_test."
        )
    edges = 0 if found is None else int(np.count_nonzero(found.sides)) + bool(found.vanishes)
    if found is not None and found.vanishes and df > 1:
        raise SpecificationError(
            f"The restricted model sends `{found.vanishes}` to infinity, where its coefficients "
            "are not identified, so the likelihood ratio is not chi-squared. Test with a constant "
            f"alone in `{found.vanishes}`, or compare the `bic` of fit.fit_measures()."
        )
    notes = []
    if nested is None and boundary is None and (small.problem.form or big.problem.form):
        notes.append(
            "dcjax could not confirm that these models are nested, and the test assumes so. Pass "
            "boundary=True if the null puts a parameter on the edge of its range, or else False."
        )
        warnings.warn(notes[0], DcjaxWarning, stacklevel=3)
    edges = edges if boundary is None else int(boundary)
    return edge_aware("Likelihood ratio test", statistic, df, edges, *notes)


def mean_statistic(estimated: Estimated, values: np.ndarray, shift: float = 0.0) -> float:
    """z for the weighted sum of a value for each unit, less `shift`, under the fit's clustering."""
    problem, weights = estimated.problem, estimated.problem.objective.weights
    mean = np.average(values, weights=weights)
    variance = sandwich.meat(problem, estimated.clustering, sandwich.in_memory(values[None] - mean))
    return float((mean * problem.objective.total_weight - shift) / np.sqrt(variance.item()))


def vuong(first: Estimated, second: Estimated, correction: str | None) -> Test:
    require_choice("correction", correction, (None, "aic", "bic"))
    require_same_sample(first.problem, second.problem)
    if not (first.problem.maximises and second.problem.maximises):
        raise SpecificationError("Vuong's test compares two likelihoods.")
    for estimated in (first, second):
        estimated.require_no_effects("Vuong's test", "Compare conditional likelihoods.")
    _require_same_order(first.problem, second.problem)
    ours, theirs = (
        each.problem.objective.contributions(each.optimum.working) for each in (first, second)
    )
    small, big = sorted((first, second), key=lambda estimated: estimated.size)
    if (
        np.ptp(ours - theirs) < 1e-6
        or embed(small, big.problem)
        or spans(small.problem, big.problem)
    ):
        raise SpecificationError(
            "Vuong's test is not valid for nested models, which include a count model and its "
            "zero-inflated form: under the null its statistic is not normal. Use dc.lr_test."
        )
    # Penalties are in units of one observation, whatever the scale of sampling weights.
    problem = first.problem
    penalty = {None: 0.0, "aic": 1.0, "bic": np.log(problem.observations) / 2}[correction]
    penalty *= (first.size - second.size) * problem.mean_weight
    statistic = mean_statistic(second if second.clustering else first, ours - theirs, penalty)
    return Test.normal("Vuong test", statistic, "A positive statistic favours the first fit.")


def _variance_of_difference(
    first: Estimated, ours: np.ndarray, second: Estimated, theirs: np.ndarray
) -> np.ndarray:
    clustering, pair = first.clustering or second.clustering, (first.problem, second.problem)
    if not any(problem.whole for problem in pair):
        _require_same_order(*pair)
        return sandwich.meat(first.problem, clustering, sandwich.in_memory(ours - theirs))
    # The fits use different rows or units, so they are paired by the labels of their clusters.
    columns = clustering.columns if clustering else [next(p.derived.group for p in pair if p.whole)]
    if len(columns) > 1:
        raise SpecificationError("With fixed effects, this test takes one column of clusters.")
    sums = [
        pd.DataFrame(
            sandwich.cluster_sums(
                p, sandwich.in_memory(terms), sandwich.cluster_codes(p, columns[0])
            ).T,
            p.sample.codes(columns[0])[1].tolist(),
        )
        for p, terms in zip(pair, (ours, theirs), strict=True)
    ]
    gaps = sums[0].sub(sums[1], fill_value=0).to_numpy()
    return gaps.T @ gaps * len(gaps) / (len(gaps) - 1)


def hausman(
    consistent: Estimated, efficient: Estimated, params: Sequence[str] | None, robust: bool
) -> Test:
    if not robust:
        for estimated in (consistent, efficient):
            if estimated.covariance.robust or estimated.problem.pseudo:
                estimated.require_likelihood("The classical Hausman test", "Pass robust=True.")
    require_same_sample(consistent.problem, efficient.problem)
    first, second = consistent.parameters(), efficient.parameters()
    names, layout = consistent.problem.layout.names, efficient.problem.layout
    pairs = {names[mine]: layout.names[other] for mine, other in translate(names, layout).items()}
    usable = [
        name
        for name, other in pairs.items()
        if name in first.target.index
        and other in second.target.index
        and all(
            np.linalg.norm(f.root[f.target.index.get_loc(n)]) > 0
            for f, n in ((first, name), (second, other))
        )
    ]
    slopes = [name for name in usable if consistent.problem.sources.get(names.index(name))]
    chosen = [params] if isinstance(params, str) else list(params or slopes or usable)
    if not chosen or not set(chosen) <= set(usable):
        raise SpecificationError(
            f"The fits have these estimates in common: {quoted(usable) or 'none'}."
        )
    a, b = (
        first.target.index.get_indexer(chosen),
        second.target.index.get_indexer([pairs[n] for n in chosen]),
    )
    # In units in which the consistent estimates have the identity as their covariance.
    whiten = np.linalg.pinv(upper_factor(first.root[a].T).T, rcond=0)
    gaps = whiten @ (first.values[a] - second.values[b])
    if robust:
        ours = whiten @ consistent.influence(first.gradients[a])
        theirs = whiten @ efficient.influence(second.gradients[b])
        variance = _variance_of_difference(consistent, ours, efficient, theirs)
    else:
        other = whiten @ second.root[b]
        variance = np.eye(len(gaps)) - other @ other.T
    sizes, axes = np.linalg.eigh(variance)
    kept = np.abs(sizes) > 1e-8
    statistic = np.sum((gaps @ axes[:, kept]) ** 2 / sizes[kept])
    if not kept.any():
        raise SpecificationError(
            "The two fits have the same estimates, so there is nothing to test."
        )
    if statistic < 0:
        raise SpecificationError(
            "The Hausman statistic is negative: the second fit is not the more efficient here. "
            "Put the consistent fit first, or pass robust=True, which does not assume efficiency."
        )
    notes = ["The difference of the covariances is not positive definite; robust=True avoids that."]
    name = "Robust Hausman test" if robust else "Hausman test"
    return Test.chi_squared(
        name, statistic, int(kept.sum()), *notes * bool((sizes[kept] < 0).any())
    )
