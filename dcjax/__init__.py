"""Maximum likelihood and discrete choice on JAX."""

from dcjax import special
from dcjax.api.checking import check
from dcjax.api.comparing import hausman_test, lm_test, lr_test, table, vuong_test
from dcjax.api.estimates import Estimates
from dcjax.api.fitting import fit, mle
from dcjax.api.result import Fit, load
from dcjax.data.weights import choice_based
from dcjax.definition.arguments import Column, Index, Present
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
    "Estimates",
    "Fit",
    "IdentificationWarning",
    "Index",
    "Interval",
    "Likelihood",
    "LimitError",
    "NotFiniteError",
    "Ordered",
    "Positive",
    "Present",
    "Real",
    "SeparationError",
    "SeparationWarning",
    "Simplex",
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
    "fit",
    "fraction",
    "hausman_test",
    "independence_test",
    "krinsky_robb",
    "likelihood",
    "list_models",
    "lm_test",
    "load",
    "lower_limit",
    "lr_test",
    "mle",
    "model",
    "ordinal",
    "register",
    "special",
    "table",
    "upper_limit",
    "vuong_test",
]
