"""Maximum likelihood and discrete choice on JAX."""

from dcjax import special
from dcjax.api.checking import check
from dcjax.api.comparing import hausman_test, lm_test, lr_test, table, vuong_test
from dcjax.api.estimates import Estimates
from dcjax.api.fitting import fit, mle, nls, two_step
from dcjax.api.result import Fit, load
from dcjax.data.weights import choice_based
from dcjax.definition.arguments import Column, Draws, Given, Index, Instruments, Present
from dcjax.definition.estimator import Rows, Solution, estimator
from dcjax.definition.likelihood import Likelihood, likelihood
from dcjax.definition.outcomes import (
    binary,
    categorical,
    continuous,
    count,
    fraction,
    lower_limit,
    ordinal,
    upper_limit,
)
from dcjax.definition.parameters import Correlation, Interval, Ordered, Positive, Real, Simplex
from dcjax.definition.registry import list_models, model, register
from dcjax.errors import (
    BoundaryError,
    BoundaryWarning,
    ConvergenceError,
    DataError,
    DataWarning,
    DcjaxError,
    DcjaxWarning,
    DefinitionError,
    IdentificationWarning,
    LimitError,
    NotFiniteError,
    SeparationError,
    SeparationWarning,
    SpecificationError,
    StorageError,
)
from dcjax.inference.cov_kinds import bootstrap, cluster, krinsky_robb
from dcjax.inference.crosstab import independence_test
from dcjax.inference.smoothing import kernel_regression
from dcjax.inference.test_result import Test

__version__ = "0.1.0"

__all__ = [
    "BoundaryError",
    "BoundaryWarning",
    "Column",
    "ConvergenceError",
    "Correlation",
    "DataError",
    "DataWarning",
    "DcjaxError",
    "DcjaxWarning",
    "DefinitionError",
    "Draws",
    "Estimates",
    "Fit",
    "Given",
    "IdentificationWarning",
    "Index",
    "Instruments",
    "Interval",
    "Likelihood",
    "LimitError",
    "NotFiniteError",
    "Ordered",
    "Positive",
    "Present",
    "Real",
    "Rows",
    "SeparationError",
    "SeparationWarning",
    "Simplex",
    "Solution",
    "SpecificationError",
    "StorageError",
    "Test",
    "binary",
    "bootstrap",
    "categorical",
    "check",
    "choice_based",
    "cluster",
    "continuous",
    "count",
    "estimator",
    "fit",
    "fraction",
    "hausman_test",
    "independence_test",
    "kernel_regression",
    "krinsky_robb",
    "likelihood",
    "list_models",
    "lm_test",
    "load",
    "lower_limit",
    "lr_test",
    "mle",
    "model",
    "nls",
    "ordinal",
    "register",
    "special",
    "table",
    "two_step",
    "upper_limit",
    "vuong_test",
]
