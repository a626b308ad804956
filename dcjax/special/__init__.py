"""Distribution functions in log space, accurate with their derivatives in the far tails."""

from dcjax.special.bivariate import log_bvn_cdf
from dcjax.special.counts import log_negbin
from dcjax.special.elementary import log1mexp, log_factorial
from dcjax.special.extreme_value import log_inverse_cloglog
from dcjax.special.ghk import log_mvn_cdf, ndtri_exp
from dcjax.special.logistic import expit, log_expit, log_expit_diff
from dcjax.special.normal import inverse_mills, log_ndtr, log_ndtr_diff, log_normal_pdf, ndtr

__all__ = [
    "expit",
    "inverse_mills",
    "log1mexp",
    "log_bvn_cdf",
    "log_expit",
    "log_expit_diff",
    "log_factorial",
    "log_inverse_cloglog",
    "log_mvn_cdf",
    "log_ndtr",
    "log_ndtr_diff",
    "log_negbin",
    "log_normal_pdf",
    "ndtr",
    "ndtri_exp",
]
