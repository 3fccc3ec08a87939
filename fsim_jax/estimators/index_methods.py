"""The parameters and methods of the estimators that have an index."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fsim_jax import _checks
from fsim_jax.core import bands, conditional
from fsim_jax.core.inference import variance
from fsim_jax.core.model import Query, regression, scores_of
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators.base import CurveEstimator, for_each_part
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.regressor import CurveRegressor


def _level(level: float) -> float:
    return _checks.probabilities("level", level).item()


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IndexEstimator(TransformerMixin, CurveEstimator):
    basis: str = "bspline"
    n_basis: int | None = None
    linear: Any = None
    dtype: Any = "float64"

    def _fit_index(self, inputs: Inputs, groups: Any, **arguments: Any) -> None:
        names = inputs.linear_names
        linear = pd.DataFrame(inputs.linear, columns=names, copy=False) if names else None
        self._fit_model(inputs.curves, linear=linear, groups=groups, **arguments)
        if names:
            self.coef_, self.coef_names_ = bands.linear_coefficients(self.model_), names

    @property
    def index_(self) -> np.ndarray:
        """θ on `grid_`, with unit L2 norm and its largest value positive. A row for each of several."""
        theta = self._theta()
        return theta[:, 0] if theta.shape[1] == 1 else theta.T

    def _theta(self) -> np.ndarray:
        return np.hstack([part.model_.index.theta for part in self._parts()])

    @property
    def n_indices_(self) -> int:
        """The number of indices."""
        return self.model_.smoother.n_indices

    @property
    def coef_standard_errors_(self) -> np.ndarray:
        """Of `coef_`, allowing for the estimated index and link. 0 for a column that `sparsity` dropped."""
        if not hasattr(self, "coef_"):
            raise AttributeError("coef_standard_errors_ exists only after a fit with linear=.")
        with computing():
            return bands.linear_standard_errors(self.model_)

    def transform(self, X: Any) -> np.ndarray:
        """The scores ⟨θ, X⟩ = ∫θ(t)X(t)dt.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m, indices)
            A column for each index.
        """
        curves = self._read(X).curves
        return np.hstack([scores_of(part.model_, curves) for part in self._parts()])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of `transform`.

        Parameters
        ----------
        input_features
            Not used.

        Returns
        -------
        array of str
            "score0", "score1", ….
        """
        return np.array([f"score{number}" for number in range(self._theta().shape[1])], dtype=object)

    def _link_time(self, rows: int) -> Any:
        """The rescaled time at which a link is read. A model that drifts overrides this."""
        return None

    def _at_scores(self, scores: Any, where: dict[str, Any]) -> Query:
        check_is_fitted(self)
        values = np.asarray(scores, float)
        values = values.reshape(-1, 1) if values.ndim < 2 else values
        if values.shape[1:] != (self.n_indices_,) or not values.size:
            raise ValueError(
                f"scores must have a column for each of the {self.n_indices_} indices; found shape {np.shape(scores)}."
            )
        _checks.finite("scores", values)
        return Query(values, self._link_time(len(values), **where))

    @computing()
    def link(self, scores: Any, **where: Any) -> np.ndarray:
        """r̂(z), or m̂(u, z), with any linear covariates at their means.

        Parameters
        ----------
        scores : array of shape (m,) or (m, indices)
            z, such as `transform` gives.
        **where
            `time`, for a model that drifts.

        Returns
        -------
        array of shape (m,)
            The link's values.
        """
        query = self._at_scores(scores, where)
        return regression(self.model_, query)

    @computing()
    def link_derivative(self, scores: Any, **where: Any) -> np.ndarray:
        """∂r/∂z. Slopes are noisy, so they come from a local quadratic over a wider window.

        Parameters
        ----------
        scores, **where
            As in `link`.

        Returns
        -------
        array of shape (m,), or (m, indices)
            The slopes.
        """
        query = self._at_scores(scores, where)
        return bands.link_derivative(self.model_, query)[:, 0 if self.n_indices_ == 1 else slice(None)]

    @computing()
    def link_band(self, scores: Any, level: float = 0.95, **where: Any) -> np.ndarray:
        """A band Σlᵢyᵢ ± c·√(Σlᵢ²eᵢ²) that holds E[Y ∣ score] over the whole training range at once.

        c is a quantile of the simulated largest standardised error.

        Parameters
        ----------
        level : float
            The chance of holding the whole link.
        scores, **where
            As in `link`.

        Returns
        -------
        array of shape (m, 2)
            The lower and upper bounds.
        """
        query = self._at_scores(scores, where)
        return bands.link_band(self.model_, query, _level(level))

    @computing()
    def index_band(self, level: float = 0.95) -> np.ndarray:
        """A pointwise band θ̂(t) ± q·se(t), from the sandwich covariance of the coefficients.

        With several indices only their span is identified, and the band is for each index's error out of it.

        Parameters
        ----------
        level : float
            The chance of covering at each point.

        Returns
        -------
        array
            With the shape of `index_`, and a last axis of 2.
        """
        check_is_fitted(self)
        return bands.index_band(self.model_, _level(level)).reshape(*self.index_.shape, 2)

    def coef_interval(self, level: float = 0.95) -> np.ndarray:
        """β̂ ± q·se for each linear coefficient, with q the normal quantile.

        Parameters
        ----------
        level : float
            The chance of covering each.

        Returns
        -------
        array of shape (q, 2)
            The lower and upper bounds.
        """
        check_is_fitted(self)
        if not hasattr(self, "coef_"):
            raise ValueError("This model has no linear coefficients: it was fitted without linear=.")
        return variance.bounds(self.coef_, variance.normal(_level(level)) * self.coef_standard_errors_, self.coef_)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IndexRegressor(IndexEstimator, CurveRegressor):
    index: Any = "auto"
    n_indices: int | str = 1
    candidates: Any = None
    optimizer: Any = None
    degree: int | None = None
    sparsity: Any = None
    missing: str = "error"

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        if self.index is None:
            raise ValueError("index must be a method's name, or θ on the grid. FunctionalKernelRegressor needs none.")
        self._fit_index(inputs, groups, time=inputs.time)
        if self.missing == "impute":
            (y, _, weights, missing), model = self._response, self.model_
            query = Query(
                scores_of(model, inputs.curves), model.clock and model.clock.rescale(inputs.time), inputs.linear
            )
            with computing():
                self.imputed_response_ = np.where(missing, regression(model, query), y)
                self.response_mean_ = bands.response_mean(model, query, weights, ~missing)

    @property
    def candidates_(self) -> np.ndarray:
        """θ on the grid for each row of `cv_surface_`, after a search."""
        if self.model_.candidates is None:
            raise AttributeError("candidates_ exists only after a fit with index='grid' or 'refine'.")
        return self.model_.candidates @ self.model_.features.functions.T

    @for_each_part
    @computing()
    def predict_variance(self, X: Any, **where: Any) -> np.ndarray:
        """The variance of the noise: σ²(z), or σ²(u, z), a local mean of the squared left-out residuals.

        Parameters
        ----------
        X, **where
            As in `predict_interval`.

        Returns
        -------
        array of shape (m,)
            The variances.
        """
        query = self._query(X, **where)
        return conditional.noise_variance(self.model_, query)
