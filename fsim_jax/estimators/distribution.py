"""What an estimator says of a new response's whole law: quantiles and survival functions."""

from typing import Any, NamedTuple

import numpy as np

from fsim_jax import _checks
from fsim_jax.core import conditional
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators.base import CurveEstimator, for_each_part
from fsim_jax.functions import model as functions

_MOST_SURVIVAL_TIMES = 512


class StepFunction(NamedTuple):
    """It has the value `y` from each time `x` until the next, and `start` before the first."""

    x: np.ndarray
    y: np.ndarray
    start: float

    @property
    def domain(self) -> tuple[float, float]:
        return min(0.0, float(self.x[0])), float(self.x[-1])

    def __call__(self, times: Any) -> np.ndarray:
        return np.append(self.start, self.y)[np.searchsorted(self.x, times, "right")]


class QuantileMethods(CurveEstimator):
    @for_each_part
    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9), **where: Any) -> np.ndarray:
        """Quantiles of a new response. `fsim_jax.predict_quantiles` has the formula.

        Parameters
        ----------
        quantiles : sequence of float
            The levels.
        X, **where
            As in `predict_interval`.

        Returns
        -------
        array of shape (m, len(quantiles))
            They never cross. One that lies past the end of follow-up is infinite.
        """
        return self._call(functions.predict_quantiles, self._arguments(X, **where), quantiles=quantiles)


class DistributionMethods(QuantileMethods):
    @property
    def horizon_(self) -> float:
        """The τ of the restricted mean, or infinity where the whole mean is estimated."""
        return float(self.model_.target.horizon)

    @property
    def censored_share_(self) -> float:
        """The share of the training rows that were censored."""
        _, _, weights, event, *_ = self.model_.sample
        return 0.0 if event is None else float(1 - event[weights > 0].mean())

    @property
    def unique_times_(self) -> np.ndarray:
        """The times at which survival functions are tabulated: the distinct responses, or 512 of them."""
        times = np.unique(self._response.y)
        return times[np.linspace(0, len(times) - 1, min(len(times), _MOST_SURVIVAL_TIMES)).round().astype(int)]

    @computing()
    def _over_time(self, X: Any, times: Any, as_array: bool, where: Any, of_hazard: Any) -> np.ndarray:
        query, at = self._query(X, **where), self.unique_times_ if times is None else np.asarray(times, float).ravel()
        _checks.finite("times", at)
        table = of_hazard(np.asarray(conditional.cumulative_hazard(self.model_, query, at), float))
        if times is not None or as_array:
            return table
        return np.fromiter((StepFunction(at, row, of_hazard(0.0)) for row in table), dtype=object, count=len(table))

    @for_each_part
    def predict_survival_function(
        self, X: Any, times: Any = None, *, return_array: bool = False, **where: Any
    ) -> np.ndarray:
        """P(Y > t ∣ X) for each curve: the inverse of `predict_quantiles`.

        Parameters
        ----------
        times : sequence of float, optional
            The times t. By default `unique_times_`.
        return_array : bool
            Return the table even with no `times`.
        X, **where
            As in `predict_interval`.

        Returns
        -------
        array
            With `times` or `return_array`, of shape (m, times), as scikit-survival's metrics take it. Otherwise a
            callable for each curve.
        """
        return self._over_time(X, times, return_array, where, lambda hazard: np.exp(-hazard))
