"""What every estimator shares: reading its input, and calling the functions with it."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fsim_jax import _checks
from fsim_jax.core.model import Model, Query
from fsim_jax.core.numerics.compilation import full_precision
from fsim_jax.estimators import layout, summary
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.response import Response
from fsim_jax.functions import model as functions
from fsim_jax.functions.options import Options


def for_each_part(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Where an estimator is made of `estimators_`, their results stand side by side on the second axis."""

    @functools.wraps(method)
    def call(self: "CurveEstimator", X: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        if not hasattr(self, "estimators_"):
            return method(self, X, *args, **kwargs)
        inputs = self._read(X)
        return np.stack([method(part, inputs, *args, **kwargs) for part in self.estimators_], axis=1)

    return call


@dataclasses.dataclass(eq=False, repr=False)
class CurveEstimator(BaseEstimator):
    """An estimator holds the `Model`, and how its table was laid out. Its fitted attributes are read from those."""

    grid: Any = None
    _: dataclasses.KW_ONLY
    preprocessor: Any = None
    dtype: Any = "float64"

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _read_training(self, X: Any, **others: Any) -> Inputs:
        """Forget any earlier fit, then read and check the training table."""
        self._forget()
        _checks.same_order(X, **others)
        linear, time_column = [getattr(self, name, None) for name in ("linear", "time_column")]
        self._layout, inputs = layout.describe(
            X, self.grid, linear, time_column, self.preprocessor, type(self).__name__
        )
        if self._layout.labels and all(isinstance(label, str) for label in getattr(X, "columns", [0])):
            self.feature_names_in_ = np.array(self._layout.labels, dtype=object)
        self.n_features_in_ = self._layout.width
        return inputs

    def _fit(self, inputs: Inputs, response: Response, groups: Any) -> Self:
        self._response = response
        self._fit_rows(inputs, groups)
        return self

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        raise NotImplementedError

    def _twin(self) -> Self:
        """One with the same settings and layout, for other rows or another response."""
        twin = copy.copy(self)
        twin._forget()
        twin.n_features_in_ = self.n_features_in_
        return twin

    def _parts(self) -> list[Any]:
        check_is_fitted(self)
        return getattr(self, "estimators_", [self])

    def _settings(self) -> dict[str, Any]:
        """The parameters that `fit` takes, with the grid as X was read."""
        grid = self._layout.model_grids if self._layout.has_grid else None
        return {name: getattr(self, name) for name in vars(Options()) if hasattr(self, name)} | {"grid": grid}

    def _fit_model(self, curves: np.ndarray, **arguments: Any) -> None:
        y, event, weights, _ = self._response
        self.model_: Model = functions.fit(curves, y, event=event, weights=weights, **self._settings() | arguments)

    def _read(self, X: Any) -> Inputs:
        check_is_fitted(self)
        return X if isinstance(X, Inputs) else layout.read(self._layout, X, type(self).__name__)

    def _arguments(self, X: Any) -> dict[str, Any]:
        """What the functions take for new rows. A model that drifts also reads `time`."""
        inputs = self._read(X)
        return {"X": inputs.curves, "linear": inputs.linear}

    def _query(self, X: Any, **where: Any) -> Query:
        arguments = self._arguments(X, **where)
        return functions.query_of(self.model_, **arguments)

    def _call(self, function: Any, arguments: dict[str, Any], **options: Any) -> np.ndarray:
        """Without the public function's last step, which would copy its NumPy result to the device."""
        with full_precision():
            return np.asarray(function.__wrapped__(self.model_, **arguments, **options), float)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self) or "estimators_" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if "estimators_" in vars(self) and name.endswith("_") and hasattr(vars(self)["estimators_"][0], name):
            raise AttributeError(f"This estimator has a model for each class or response. Use estimators_[k].{name}.")
        return object.__getattribute__(self, name)

    @property
    def grid_(self) -> Any:
        """The curves' positions after preprocessing, or a list of them for several curves."""
        check_is_fitted(self)
        return grids[0] if len(grids := self._layout.model_grids) == 1 else grids

    def facts(self) -> dict[str, Any]:
        """What `summary` says, as plain values.

        Returns
        -------
        dict
            Ready for JSON.
        """
        check_is_fitted(self)
        return summary.facts_of(self)

    def summary(self) -> str:
        """A few lines on what was fitted, and on which mean it estimates.

        Returns
        -------
        str
            A heading and its text on each line.
        """
        return summary.aligned(summary.lines(self.facts()))
