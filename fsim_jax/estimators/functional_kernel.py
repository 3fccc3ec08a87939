"""Kernel regression on a distance between whole curves, with no index."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from fsim_jax import _checks
from fsim_jax.core.index import bases, features
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.regressor import CurveRegressor

_SMOOTHING_BASIS = 20


class Embedding(NamedTuple):
    """To coordinates in which the semi-metric is the Euclidean distance."""

    centre: np.ndarray
    derivative: tuple[int, int] | None
    """Its order, and the number of B-splines."""
    factors: np.ndarray
    """One for each grid point, or a matrix."""

    def apply(self, curves: np.ndarray, grids: list[np.ndarray]) -> np.ndarray:
        centred = curves - self.centre
        centred = centred if self.derivative is None else features.derivatives(centred, grids, *self.derivative)
        return centred * self.factors if self.factors.ndim == 1 else centred @ self.factors


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class FunctionalKernelRegressor(CurveRegressor):
    """r̂(x) = ΣK(d(x, Xᵢ)/h)·yᵢ / ΣK(d(x, Xᵢ)/h), for a semi-metric d between curves.

    Parameters
    ----------
    metric : {"l2", "derivative", "pca"}
        The L2 distance between the curves or between their derivatives, or the distance between their leading scores.
    derivative, n_basis : int
        The derivative's order, and the number of B-splines that it is taken from: 20 by default.
    n_components : int
        The number of principal component scores.
    bandwidth : str, float or list
        "cv", a number, or a list to cross-validate.
    grid, kernel, neighbors, loss, censoring, horizon, time_series, preprocessor, dtype
        As in `SingleIndexRegressor`.

    Attributes
    ----------
    model_ : Model
        Fitted to coordinates in which d is the Euclidean distance.

    Examples
    --------
    >>> from fsim_jax.datasets import load_tecator
    >>> data = load_tecator()
    >>> model = FunctionalKernelRegressor(data.grid, metric="derivative", neighbors="cv")
    >>> model.fit(data.X[:160], data.y[:160]).score(data.X[160:], data.y[160:]) > 0.9
    True
    """

    metric: str = "l2"
    derivative: int = 2
    n_components: int = 4
    kernel: Any = "epanechnikov"
    bandwidth: Any = "cv"
    neighbors: Any = None
    time_series: bool = False

    def fit(self, X: Any, y: Any, *, event: Any = None, weights: Any = None) -> Self:
        """Choose the bandwidth, or the number of neighbours, by leave-one-out cross-validation.

        Parameters
        ----------
        X, y, event, weights
            As in `SingleIndexRegressor.fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs = self._read_training(X, y=y, event=event, weights=weights)
        return self._fit_responses(inputs, y, event, weights, None)

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        curves, derivative = inputs.curves, None
        grids, share = self._layout.model_grids, self._response.weights
        _checks.one_of("metric", self.metric, ("l2", "derivative", "pca"))
        if self.n_basis is not None and self.metric != "derivative":
            raise ValueError("n_basis smooths the derivatives, so it needs metric='derivative'.")
        factors = np.sqrt(quadrature := features.quadrature_of(grids, curves.shape[1] == 1))
        if self.metric == "pca":
            size = _checks.whole_number("n_components", self.n_components)
            factors = quadrature[:, None] * bases.principal_components(curves, quadrature, size, share).functions
        elif self.metric == "derivative":
            size = _checks.whole_number("n_basis", _SMOOTHING_BASIS if self.n_basis is None else self.n_basis, 2)
            derivative = (_checks.whole_number("derivative", self.derivative), size)
        self._embedding = Embedding(share @ curves / share.sum(), derivative, factors)
        self._fit_model(self._embedding.apply(curves, grids), index=None, n_basis=None, grid=None)

    def _arguments(self, X: Any) -> dict[str, Any]:
        curves = self._read(X).curves
        return {"X": self._embedding.apply(curves, self._layout.model_grids)}
