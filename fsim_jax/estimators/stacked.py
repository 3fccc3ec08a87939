"""The stacked regressor."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from fsim_jax.core import selection
from fsim_jax.core.numerics import constants
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators.base import for_each_part
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.regressor import MeanRegressor
from fsim_jax.functions import model as functions
from fsim_jax.functions.stack import fit_stack


@dataclasses.dataclass(eq=False, repr=False)
class StackedRegressor(MeanRegressor):
    """ŷ = Σwₖ·fₖ(X), for the least error with no tuning. The weights are those that do best on held-out groups.

    The members are the fits with one and two indices, ridge regressions on the raw and the SNV curves, and kernel
    ridges on those and on their derivatives. It has no single θ to read, and takes no censoring or covariates.

    Parameters
    ----------
    grid, preprocessor
        As in `SingleIndexRegressor`.

    Attributes
    ----------
    model_ : Stack
        What `fsim_jax.fit_stack` returned.
    estimators_ : list
        With several responses, a regressor for each.

    Examples
    --------
    >>> StackedRegressor().get_params()
    {'grid': None, 'preprocessor': None}
    """

    def fit(self, X: Any, y: Any, *, weights: Any = None, groups: Any = None) -> Self:
        """Fit the members, and weigh them.

        Parameters
        ----------
        X, y, weights, groups
            As in `SingleIndexRegressor.fit`, with no censoring.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_responses(
            self._read_training(X, y=y, weights=weights, groups=groups), y, None, weights, groups
        )

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        if self._response.is_censored:
            raise ValueError(
                "StackedRegressor takes no censored times. Use SingleIndexRegressor or SingleIndexSurvival."
            )
        y, _, weights, _ = self._response
        self.model_: Any = fit_stack(inputs.curves, y, weights=weights, groups=groups, **self._settings())

    @property
    def members_(self) -> pd.DataFrame:
        """Each member's `weight` and held-out `error`, a mean square, with the heaviest first."""
        table = pd.DataFrame({"weight": self.model_.shares, "error": self.model_.errors}, list(self.model_.names))
        return table.sort_values(["weight", "error"], ascending=[False, True])

    @for_each_part
    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "observation") -> np.ndarray:
        """An interval for a new observation, between two of `predict_quantiles`.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        level : float
            The chance of covering.
        kind : {"observation"}
            A stack has none for the mean.

        Returns
        -------
        array of shape (m, 2)
            The lower and upper bounds.
        """
        return self._call(functions.predict_interval, self._arguments(X), level=level, kind=kind)

    @computing()
    def _clear_gain_over(self, single: Any) -> float | None:
        """Its held-out error as a share of a default fit's to the same rows, if it is smaller beyond doubt."""
        stack, model = self.model_, single.model_
        own = stack.residuals * stack.models[0].scaling.y_scale
        other = model.evidence.residuals[stack.rows] * model.scaling.y_scale
        labels: Any = np.unique(stack.models[0].sample.groups[stack.rows], return_inverse=True)[1]
        ratio = float(stack.weights @ own**2 / max(stack.weights @ other**2, 1e-300))
        return (
            ratio
            if selection.gain(own, other, stack.weights, labels) > constants.CLEAR_GAIN
            and ratio < constants.CLEAR_RATIO
            else None
        )
