"""What every estimator shares: reading its input, and calling the functions with it."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fsim_jax import _checks
from fsim_jax.core.model import Model, Query, is_in_range, scores_of
from fsim_jax.core.numerics.compilation import computing, full_precision
from fsim_jax.estimators import layout, novelty, summary
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.response import Response
from fsim_jax.functions import model as functions
from fsim_jax.functions.basis_options import FEWEST_POINTS_OF_A_CURVE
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
        self._fit_part(inputs, response, groups)
        return self._screened(inputs, response.weights)

    def _fit_part(self, inputs: Inputs, response: Response, groups: Any) -> Self:
        self._response = response
        self._fit_rows(inputs, groups)
        return self

    @computing()
    def _screened(self, inputs: Inputs, weights: np.ndarray) -> Self:
        is_plain = getattr(self, "basis", None) == "identity" or (
            not self._layout.has_grid and inputs.curves.shape[1] < FEWEST_POINTS_OF_A_CURVE
        )
        sizes = [1] * inputs.curves.shape[1] if is_plain else [len(grid) for grid in self._layout.model_grids]
        screen = novelty.describe(inputs.curves, np.flatnonzero(weights), self.groups_, sizes)
        for estimator in (self, *self._parts()):
            estimator._screen = screen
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

    def _leading_model(self) -> Model:
        return functions.leading(self._parts()[0].model_)

    def _settings(self) -> dict[str, Any]:
        """The parameters that `fit` takes, with the grid as X was read."""
        grid = self._layout.model_grids if self._layout.has_grid else None
        return {name: getattr(self, name) for name in vars(Options()) if hasattr(self, name)} | {"grid": grid}

    def _fit_model(self, curves: np.ndarray, **arguments: Any) -> None:
        y, event, weights, _ = self._response
        self.model_: Any = functions.fit(curves, y, event=event, weights=weights, **self._settings() | arguments)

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

    @property
    def groups_(self) -> np.ndarray:
        """A number for each training row, shared by the rows that were held out together."""
        model, rows = self._leading_model(), len(self._response.y)
        if model.grouping not in ("given", "recognised"):
            return np.arange(rows)
        labels = model.sample.groups[:rows][slice(None) if model.order is None else np.argsort(model.order)]
        return np.unique(labels, return_inverse=True)[1]

    @computing()
    def _diagnosis(self, curves: np.ndarray) -> dict[str, Any]:
        screen, in_range = getattr(self, "_screen", None), np.ones(len(curves), bool)
        for model in (functions.leading(part.model_) for part in self._parts()):
            in_range &= model.index is None or is_in_range(model, scores_of(model, curves))
        values, limits = (
            (screen.statistics(curves), screen.limits) if screen else (np.full((len(curves), 3), np.nan),) * 2
        )
        columns: dict[str, Any] = {}
        for name, value, limit in zip(novelty.STATISTICS, values.T, limits.T, strict=True):
            columns |= {name: value, f"{name}_limit": limit}
        return columns | {"in_range": in_range, "outside": (values > limits).any(axis=1) | ~in_range}

    def diagnose(self, X: Any) -> pd.DataFrame:
        """Whether each curve is like the training ones, after any preprocessing. Limits come from held-out curves.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        DataFrame
            A row for each curve. `T2` is its leverage, Hotelling's T² in the training curves' principal components.
            `Q` is its squared distance from them, and `peak` its largest residual in units of that point's noise.
            Each has its limit beside it. `in_range` says whether its score is among the training scores, and
            `outside` whether it fails any of the four.
        """
        return pd.DataFrame(self._diagnosis(self._read(X).curves), X.index if isinstance(X, pd.DataFrame) else None)

    def _read_to_predict(self, X: Any) -> Inputs:
        """The user is told of unusual curves when a table is read, and so once for all of an estimator's parts."""
        inputs = self._read(X)
        if inputs is not X and (count := self._diagnosis(inputs.curves)["outside"].sum()):
            message = f"{count:,} of {len(inputs.curves):,} curves are unlike the training ones. diagnose says which."
            warnings.warn(message, functions.ExtrapolationWarning, stacklevel=3)
        return inputs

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
