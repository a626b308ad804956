"""Maximum likelihood and discrete choice on JAX."""

from dcjax import special
from dcjax.api.checking import check
from dcjax.api.comparing import hausman_test, lm_test, lr_test, mundlak_test, table, vuong_test
from dcjax.api.estimates import Estimates
from dcjax.api.fitting import fit, mle, nls, two_step
from dcjax.api.result import Fit, load
from dcjax.data.reshape import to_long
from dcjax.data.stream import stream
from dcjax.data.weights import choice_based
from dcjax.definition.arguments import (
    Alternative,
    ChoiceSets,
    Column,
    Draws,
    Given,
    Index,
    Instruments,
    Present,
    Sized,
    Utility,
)
from dcjax.definition.estimator import Rows, Solution, estimator
from dcjax.definition.likelihood import Likelihood, likelihood
from dcjax.definition.outcomes import (
    binary,
    categorical,
    chosen,
    continuous,
    count,
    fraction,
    lower_limit,
    ordinal,
    rank,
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
from dcjax.heterogeneity.fixed.wrapper import fixed_effects
from dcjax.heterogeneity.wrappers import latent_class, random_effects, random_parameters
from dcjax.inference.cov_kinds import bootstrap, cluster, krinsky_robb
from dcjax.inference.crosstab import independence_test
from dcjax.inference.smoothing import kernel_regression
from dcjax.inference.test_result import Test
from dcjax.solvers.minibatch import minibatch

__version__ = "0.1.0"

__all__ = [
    "Alternative",
    "BoundaryError",
    "BoundaryWarning",
    "ChoiceSets",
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
    "Sized",
    "Solution",
    "SpecificationError",
    "StorageError",
    "Test",
    "Utility",
    "binary",
    "bootstrap",
    "categorical",
    "check",
    "choice_based",
    "chosen",
    "cluster",
    "continuous",
    "count",
    "estimator",
    "fit",
    "fixed_effects",
    "fraction",
    "hausman_test",
    "independence_test",
    "kernel_regression",
    "krinsky_robb",
    "latent_class",
    "likelihood",
    "list_models",
    "lm_test",
    "load",
    "lower_limit",
    "lr_test",
    "minibatch",
    "mle",
    "model",
    "mundlak_test",
    "nls",
    "ordinal",
    "random_effects",
    "random_parameters",
    "rank",
    "register",
    "special",
    "stream",
    "table",
    "to_long",
    "two_step",
    "upper_limit",
    "vuong_test",
]
