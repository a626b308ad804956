"""Any model as a scikit-learn estimator. `import dcjax` does not import this."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd

from dcjax.api import fitting
from dcjax.api.result import load
from dcjax.data.formula import parse_formula
from dcjax.data.table import Table
from dcjax.definition.arguments import Column
from dcjax.definition.likelihood import Likelihood
from dcjax.definition.outcomes import Categorical
from dcjax.definition.wrapper import as_model
from dcjax.errors import DataError, SpecificationError, quoted

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("dcjax.sklearn needs scikit-learn: pip install scikit-learn.") from error

__all__ = ["Classifier", "Regressor"]

_WEIGHT = "(sample weight)"


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: str | Likelihood,
        formula: str | Mapping[str, str] | None,
        prediction: str | None,
        options: Mapping[str, Any] | None,
    ) -> None:
        self.model = model
        self.formula = formula
        self.prediction = prediction
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """The columns of a frame by name, or those of an array as x0, x1, ..."""
        if not nw.dependencies.is_into_dataframe(X):
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            X = pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None)).infer_objects()
        elif reset:  # later frames need only the columns that the formulas use
            validate_data(self, X, skip_check_array=True)
        table = Table(X)
        return {
            name if isinstance(name, str) else f"x{name}": table.column(name).set_axis(table.index)
            for name in table.names
        }

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        data, options = self._columns(X, reset=True), dict(self.options or {})
        formula = _on_all(as_model(self.model), data) if self.formula is None else self.formula
        self.target_ = _target(formula)
        data[self.target_] = y
        if sample_weight is not None:
            if "weights" in options:
                raise SpecificationError("Give `sample_weight` or the option `weights`, not both.")
            data[_WEIGHT], options["weights"] = np.asarray(sample_weight, dtype=float), _WEIGHT
        self.fit_ = fitting.fit(self.model, formula, data, **options)
        return self

    def _predicted(self, X: Any) -> pd.Series | pd.DataFrame:
        check_is_fitted(self)
        found = self.fit_.predict(self._columns(X, reset=False), self.prediction)
        # With several outcomes, a prediction may have a column for each one's equation.
        equation = next(iter(self.fit_.formulas))
        several = found.ndim == 2 and as_model(self.model).several_outcomes
        return found.get(equation, found) if several else found

    def __getstate__(self) -> dict[str, Any]:
        # A fit holds compiled code, which cannot be pickled. Its saved form can.
        state = dict(super().__getstate__())
        if "fit_" in state:
            with TemporaryDirectory() as folder:
                self.fit_.save(path := Path(folder, "fit"))
                state["fit_"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fit_" in state:
            with TemporaryDirectory() as folder:
                (path := Path(folder, "fit")).write_bytes(state["fit_"])
                self.fit_ = load(path, self.model)


class Classifier(ClassifierMixin, _Estimator):
    """A model of a binary, ordered or categorical outcome, or of a choice, for scikit-learn.

    Args:
        model: A registered name, or a likelihood.
        formula: As for `dc.fit`. `y` becomes the column that is named first on the left. By
            default the first index has every column of `X`.
        prediction: The name of a probability. By default the model's first prediction.
        options: Further arguments of `dc.fit`, such as {"cov": "robust"}.

    Attributes:
        fit_: The `dc.Fit`.
        classes_: The values of `y`, sorted, as the columns of `predict_proba` are.
    """

    def __init__(
        self,
        model: str | Likelihood = "logit",
        formula: str | Mapping[str, str] | None = None,
        *,
        prediction: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, formula, prediction, options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Of two classes, the later is the event."""
        values = column_or_1d(y, warn=True)
        check_classification_targets(values)
        self.classes_, codes = np.unique(values, return_inverse=True)
        if isinstance(as_model(self.model).outcomes[0], Categorical):
            # An ordered model needs the order that the categories were given.
            ordered = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
            return self._fit(X, pd.Categorical(y) if ordered else values, sample_weight)
        if len(self.classes_) > 2:
            raise DataError(
                f"`y` has {len(self.classes_)} classes, and this model is for two. Use an ordered "
                "or a multinomial model, or a Regressor."
            )
        return self._fit(X, codes, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, with NaN where a regressor is missing."""
        found = self._predicted(X)
        if found.ndim == 2 and set(found.columns) == set(self.classes_):
            return found[list(self.classes_)].to_numpy(copy=True)
        event = _one_column(found)
        if ((event < 0) | (event > 1)).any():
            raise SpecificationError(
                f"The prediction `{found.name}` leaves the range 0 to 1, so it is not a "
                "probability. Choose another with `prediction=`, or use a Regressor."
            )
        return np.column_stack([1 - event, event])

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class. In a choice model, the event is the likeliest row of each set."""
        chances = self.predict_proba(X)
        if (unknown := np.isnan(chances).any(axis=1)).any():
            rows = Table(self._columns(X, reset=False)).describe(np.flatnonzero(unknown))
            raise DataError(
                f"There is no prediction for {rows}, and a class cannot be missing. Drop or impute "
                "what is missing there."
            )
        if (sets := as_model(self.model).sets) is None:
            return self.classes_[chances.argmax(axis=1)]
        situations = self._columns(X, reset=False)[sets.situation].to_numpy()
        places = pd.Series(chances[:, 1]).groupby(situations).rank("first", ascending=False)
        return self.classes_[(places == 1).to_numpy(dtype=int)]


class Regressor(RegressorMixin, _Estimator):
    """A model of a count or a continuous outcome, for scikit-learn.

    Its arguments are those of `Classifier`, and `prediction` names any prediction or index.

    Attributes:
        fit_: The `dc.Fit`.
    """

    def __init__(
        self,
        model: str | Likelihood = "linear",
        formula: str | Mapping[str, str] | None = None,
        *,
        prediction: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(model, formula, prediction, options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model."""
        return self._fit(X, column_or_1d(y, warn=True), sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The prediction, with NaN where a regressor is missing."""
        return _one_column(self._predicted(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared on the rows where `y` is seen, which under selection are not all."""
        y = column_or_1d(y, dtype=float)
        seen = ~np.isnan(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[seen]
        return float(r2_score(y[seen], self.predict(X)[seen], sample_weight=weights))


def _on_all(model: Likelihood, names: Collection[str]) -> str:
    """A formula on every column but those that group and order the model's rows."""
    own = {model.group, model.time, *model.structure}
    own |= {kind.name or name for name, kind in model.kinds.items() if isinstance(kind, Column)}
    own |= {model.wrapper.group, *model.wrapper.columns} if model.wrapper else set()
    target = "y"
    while target in names:
        target += "_"
    return " + ".join([f"{target} ~ 1", *(f"`{name}`" for name in names if name not in own)])


def _target(formula: str | Mapping[str, str]) -> str:
    for text in formula.values() if isinstance(formula, Mapping) else [formula]:
        left = text.partition("~")[0] if isinstance(text, str) and "~" in text else ""
        for name, is_code in parse_formula(f"{left} ~ 1", []).outcomes:
            if is_code:
                raise SpecificationError(
                    f"Predictions of `{name}` would be scored against `y` as it is. Transform `y` "
                    'yourself, and put a plain name on the left, as in "y ~ age".'
                )
            return name
    raise SpecificationError('Name `y` on the left of the formula, as in "y ~ age".')


def _one_column(found: pd.Series | pd.DataFrame) -> np.ndarray:
    if found.ndim == 2:
        raise SpecificationError(
            f"This prediction has the columns {quoted(found.columns)}, and `y` has one value for "
            "each row. Choose another with `prediction=`, or use a Classifier if they are classes."
        )
    return found.to_numpy(copy=True)
