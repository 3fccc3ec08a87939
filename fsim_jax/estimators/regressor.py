"""What the regressors share: one response or several, the mean and its score, and a smoother's intervals."""

import dataclasses
import sys
import traceback
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from fsim_jax import _checks
from fsim_jax.core import fitting
from fsim_jax.core.numerics.sharing import sharing
from fsim_jax.estimators import response
from fsim_jax.estimators.base import for_each_part
from fsim_jax.estimators.distribution import DistributionMethods, QuantileMethods
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.response import Response
from fsim_jax.functions import model as functions


def refuse_risk_scorers() -> None:
    """scikit-survival's scorers take any `predict` for a risk and ask nothing, so only the call stack tells."""
    scorers = sys.modules.get("sksurv.metrics")
    if scorers and any(
        frame.f_globals is vars(scorers) and frame.f_code.co_name != "predict"
        for frame, _ in traceback.walk_stack(None)
    ):
        raise ValueError(
            "This scorer takes predict for a risk score, but a regressor predicts a lifetime, so it would rank the "
            "rows backwards. Use SingleIndexSurvival."
        )


class MeanRegressor(RegressorMixin, QuantileMethods):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_response(self, y: Any, event: Any, weights: Any, rows: int) -> Response:
        _checks.one_of("missing", missing := getattr(self, "missing", "error"), ("error", "impute"))
        return response.read(y, event, weights, rows, type(self).__name__, missing == "impute")

    def _read_responses(self, y: Any, event: Any, weights: Any, rows: int) -> list[Response]:
        """One for each column of y. The weights may have a column for each too."""
        if len(shape := np.asarray(y).shape) != 2 or shape[1] < 2:
            return [self._read_response(y, event, weights, rows)]
        if event is not None:
            raise ValueError("event goes with one response. Fit each censored response alone.")
        if np.ndim(weights) == 2 and np.shape(weights) != shape:
            raise ValueError(f"weights must have one column, or the shape of y, {shape}; found {np.shape(weights)}.")
        shares = np.asarray(weights).T if np.ndim(weights) == 2 else [weights] * shape[1]
        return [
            self._read_response(column, None, own, rows) for column, own in zip(np.asarray(y).T, shares, strict=True)
        ]

    def _fit_responses(self, inputs: Inputs, y: Any, event: Any, weights: Any, groups: Any) -> Self:
        responses = self._read_responses(y, event, weights, len(inputs.curves))
        if len(responses) == 1:
            return self._fit(inputs, responses[0], groups)
        names = [str(name) for name in getattr(y, "columns", range(len(responses)))]
        if len(set(names)) < len(names):
            raise ValueError(f"The responses need different names; found {names}.")
        with sharing():
            self.estimators_ = [self._twin()._fit_part(inputs, own, groups) for own in responses]
        self.response_names_ = names
        self._response = responses[0]._replace(weights=np.max([own.weights for own in responses], axis=0))
        return self._screened(inputs, self._response.weights)

    @for_each_part
    def _means(self, X: Any, **where: Any) -> np.ndarray:
        refuse_risk_scorers()
        return self._call(functions.predict, self._arguments(X, **where))

    def predict(self, X: Any) -> np.ndarray:
        """The mean response E[Y ∣ X], or E[min(Y, τ) ∣ X] where the horizon τ is finite.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows. Labelled columns are matched by grid position and by name.

        Returns
        -------
        array of shape (m,), or (m, responses)
            The predictions.
        """
        return self._means(self._read_to_predict(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None) -> float:
        """R² = 1 − Σw(y − ŷ)² / Σw(y − ȳ)². Under censoring y is cut at the horizon, and w includes δ/Ḡ(T−).

        Parameters
        ----------
        X, y, event
            Test rows, in the form that `fit` takes.
        sample_weight : array of shape (m,), optional
            Their weights.

        Returns
        -------
        float
            R², or the mean of each response's.
        """
        _checks.same_order(X, y=y, sample_weight=sample_weight, event=event)
        return self._score(self._means(X), y, sample_weight, event)

    def _score(self, predictions: np.ndarray, y: Any, weights: Any, event: Any) -> float:
        observed, parts = self._read_responses(y, event, weights, len(predictions)), self._parts()
        if len(observed) != len(parts):
            raise ValueError(f"y has {len(observed)} response(s), but the model has {len(parts)}.")
        columns = zip(observed, predictions.reshape(len(predictions), -1).T, parts, strict=True)
        return float(
            np.mean(
                [response.score(own, p, getattr(part, "horizon_", np.inf), part._response) for own, p, part in columns]
            )
        )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CurveRegressor(MeanRegressor, DistributionMethods):
    """One whose mean is a kernel smoother's."""

    n_basis: int | None = None
    kernel: Any = "auto"
    bandwidth: Any = "auto"
    loss: Any = None
    censoring: str = "doubly_robust"
    horizon: Any = "auto"
    dtype: Any = "float64"

    def _bandwidths(self) -> np.ndarray:
        model, width = self.model_, self.model_.link.bandwidth
        return (
            width * fitting.link_units(model.index, model.scaling, model.smoother) if model.smoother.adaptive else width
        )

    @property
    def bandwidth_(self) -> Any:
        """In units of the score or the distance; one for each of several indices; None with neighbours."""
        widths = self._bandwidths()[: self.model_.smoother.n_indices].astype(float)
        return None if self.model_.smoother.neighbors else widths if len(widths) > 1 else widths.item()

    @property
    def neighbors_(self) -> int | None:
        """The number of neighbours, where they set the bandwidth."""
        return int(self.model_.link.bandwidth[0]) if self.model_.smoother.neighbors else None

    @property
    def cv_surface_(self) -> np.ndarray:
        """The criterion, with a row for each candidate. It is no test error, as the index saw the same rows."""
        return np.asarray(self.model_.choice.errors, float)

    @property
    def cv_bandwidths_(self) -> np.ndarray:
        """The bandwidth, or number of neighbours, of each entry of `cv_surface_`."""
        return np.asarray(self.model_.choice.ladder[..., 0], int if self.model_.smoother.neighbors else float)

    @for_each_part
    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: str = "mean",
        *,
        method: str = "default",
        n_bootstrap: int = 200,
        random_state: Any = 0,
        **where: Any,
    ) -> np.ndarray:
        """An interval for the mean or for a new observation. `fsim_jax.predict_interval` has the formula.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        level : float
            The chance of covering.
        kind : {"mean", "observation"}
            What is to be covered.
        method : {"default", "bootstrap", "asymptotic"}
            For the mean: bias-corrected, with the index's error; wild, with refits; or the papers' interval with
            its variance corrected, which is right only for a known index and a small bandwidth.
        n_bootstrap, random_state
            The number of refits, and their seed.
        **where
            `time`, for a model that drifts.

        Returns
        -------
        array of shape (m, 2)
            The lower and upper bounds. An observation's upper one is infinite if it is past the end of follow-up.
        """
        options = {"method": method, "n_bootstrap": n_bootstrap, "random_state": random_state}
        return self._call(functions.predict_interval, self._arguments(X, **where), level=level, kind=kind, **options)
