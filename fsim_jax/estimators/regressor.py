"""What the kernel regressors share: the mean, its intervals, its score and its bandwidth."""

import dataclasses
import sys
import traceback
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fsim_jax import _checks
from fsim_jax.core import fitting
from fsim_jax.estimators import response
from fsim_jax.estimators.distribution import DistributionMethods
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


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CurveRegressor(RegressorMixin, DistributionMethods):
    n_basis: int | None = None
    kernel: Any = "auto"
    bandwidth: Any = "auto"
    loss: Any = None
    censoring: str = "doubly_robust"
    horizon: Any = "auto"

    def _read_response(self, y: Any, event: Any, weights: Any, rows: int) -> Response:
        _checks.one_of("missing", missing := getattr(self, "missing", "error"), ("error", "impute"))
        return response.read(y, event, weights, rows, type(self).__name__, missing == "impute")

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

    def predict(self, X: Any) -> np.ndarray:
        """The mean response E[Y ∣ X], or E[min(Y, τ) ∣ X] where the horizon τ is finite.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows. Labelled columns are matched by grid position and by name.

        Returns
        -------
        array of shape (m,)
            The predictions.
        """
        refuse_risk_scorers()
        return self._call(functions.predict, self._arguments(X))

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
            R².
        """
        _checks.same_order(X, y=y, sample_weight=sample_weight, event=event)
        return self._score(self.predict(X), y, sample_weight, event)

    def _score(self, predictions: np.ndarray, y: Any, weights: Any, event: Any) -> float:
        observed = self._read_response(y, event, weights, len(predictions))
        return response.score(observed, predictions, self.horizon_, self._response)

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
