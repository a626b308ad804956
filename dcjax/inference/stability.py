"""Are the parameters the same in each subsample? A test of the Chow type."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from dcjax.errors import ConvergenceError, DataError, LimitError
from dcjax.estimation.search import Solver, estimate
from dcjax.inference import sandwich
from dcjax.inference.covariance import covariance
from dcjax.inference.estimated import Estimated
from dcjax.inference.test_result import Test

_MOST_SUBSAMPLES = 200


def chow(pooled: Estimated, by: Hashable) -> Test:
    pooled.require_no_effects("The Chow test", "Test interactions with fit.wald.")
    problem, root = pooled.problem, pooled.require_regular("The Chow test")
    codes, labels = problem.sample.codes(by)
    units = codes if problem.groups is None else problem.groups.shared(codes, f"`{by}`")
    if len(labels) < 2:
        raise DataError(f"`{by}` has one value in the rows used, so there is nothing to compare.")
    if len(labels) > _MOST_SUBSAMPLES:
        raise LimitError(
            f"`{by}` makes {len(labels):,} subsamples, and the limit is {_MOST_SUBSAMPLES}."
        )
    parts = [
        _subsample(pooled, codes == at, f"`{by}` = {label}") for at, label in enumerate(labels)
    ]
    df = sum(part.size for part in parts) - pooled.size
    if df < 1:
        raise DataError(f"The model already has separate parameters for each value of `{by}`.")
    logliks = {
        label: part.optimum.loglik for label, part in zip(labels.tolist(), parts, strict=True)
    }
    if not pooled.misspecified:
        statistic = 2 * (sum(logliks.values()) - pooled.optimum.loglik)
        return Test.chi_squared("Chow test (likelihood ratio)", statistic, df, logliks=logliks)

    # Each subsample's estimates, in its own standard errors, against what common ones would give.
    gaps, common, terms = [], [], []
    for at, part in enumerate(parts):
        own = part.require_regular(f"The robust Chow test, in `{by}` = {labels[at]},")
        reduce = np.eye(len(root))
        for omitted, relation in part.problem.relations.items():
            reduce[:, omitted] -= relation
        scale = np.linalg.norm(own, axis=1)
        whiten = np.linalg.pinv(own[scale > 0] / scale[scale > 0, None], rcond=0) @ (
            reduce[scale > 0] / scale[scale > 0, None]
        )
        gaps.append(whiten @ (part.optimum.working - pooled.optimum.working))
        common.append(whiten @ root)
        terms.append((units == at, part.influence(whiten)))
    stacked = np.vstack(common)
    contrasts = np.linalg.qr(stacked, mode="complete")[0][:, stacked.shape[1] :].T
    influence = np.zeros((len(contrasts), len(units)))
    ends = np.cumsum([len(gap) for gap in gaps])
    for block, (mask, term) in zip(np.split(contrasts, ends[:-1], axis=1), terms, strict=True):
        influence[:, mask] = block @ term
    variance = sandwich.meat(problem, pooled.clustering, sandwich.in_memory(influence))
    statistic = sandwich.quadratic_form(
        contrasts @ np.concatenate(gaps), sandwich.square_root(variance)[0], "The Chow test"
    )
    return Test.chi_squared("Chow test (robust Wald)", statistic, len(contrasts), logliks=logliks)


def _subsample(pooled: Estimated, rows: np.ndarray, name: str) -> Estimated:
    problem = pooled.problem.on_rows(rows)
    start = pooled.optimum.working
    for at, relation in problem.relations.items():
        start = start - start[at] * relation
    problem = problem.starting_at(start)  # and the search leaves its objective in this copy
    try:
        optimum = estimate(problem, Solver())
    except ConvergenceError as error:
        raise type(error)(f"In the subsample {name}: {error}", error.params, error.loglik) from None
    return Estimated(problem, optimum, covariance(problem, optimum, problem.cov))
