"""The single-index hazard model, with scikit-survival's conventions."""

import dataclasses
from typing import Any, Self

import numpy as np

from fsim_jax import _checks
from fsim_jax.core import conditional
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators import lifetime_scores, response
from fsim_jax.estimators.distribution import DistributionMethods
from fsim_jax.estimators.index_methods import IndexEstimator
from fsim_jax.estimators.layout import Inputs
from fsim_jax.functions import model as functions


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SingleIndexSurvival(IndexEstimator, DistributionMethods):
    """The hazard is λ₀(t)·exp(βᵀW + g(t, ⟨θ, X⟩)): Cox's model, unless a free g predicts held-out rows better.

    A free g may bend in the score and change over follow-up, so risks may be U-shaped and hazards may cross.

    Parameters
    ----------
    horizon : "auto", float or None
        The τ of `predict_restricted_mean`. None is as late as the data allow.
    grid, basis, n_basis, linear, preprocessor, dtype
        As in `SingleIndexRegressor`.

    Attributes
    ----------
    model_ : Model
        `link`, its bands and `coef_` are log hazard ratios.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 20)).cumsum(axis=1)
    >>> lifetime = rng.exponential(np.exp(-X[:, 10] / 3))
    >>> model = SingleIndexSurvival().fit(X, np.minimum(lifetime, 2), event=lifetime < 2)
    >>> model.predict_survival_function(X[:1], times=[0]).tolist()
    [[1.0]]
    """

    horizon: Any = "auto"

    def fit(self, X: Any, y: Any, *, event: Any = None, weights: Any = None, groups: Any = None) -> Self:
        """Estimate the index and the hazard by penalised likelihood.

        Parameters
        ----------
        X, y, event, weights, groups
            As in `SingleIndexRegressor.fit`. With no events given, every lifetime was seen.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs = self._read_training(X, y=y, event=event, weights=weights, groups=groups)
        return self._fit(inputs, self._read_response(y, event, weights, len(inputs.curves)), groups)

    def _read_response(self, y: Any, event: Any, weights: Any, rows: int) -> response.Response:
        return response.read(y, event, weights, rows, type(self).__name__)

    def _fit_rows(self, inputs: Inputs, groups: Any) -> None:
        if not np.ptp(self._response.y) and len(self._response.y) > 1:
            raise ValueError("All the times in y are the same, so there is no order of events to learn from.")
        self._fit_index(inputs, groups, family="cox")

    def predict(self, X: Any) -> np.ndarray:
        """A risk score, which is higher where the event comes sooner: the log hazard ratio, averaged over follow-up.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m,)
            The risk scores.
        """
        return self._call(functions.predict, self._arguments(self._read_to_predict(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None) -> float:
        """Harrell's concordance: among pairs whose order is known, the share that the risk scores put right.

        Parameters
        ----------
        X, y, event
            Test rows, in the form that `fit` takes.
        sample_weight : array of shape (m,), optional
            A pair counts as the product of its rows' weights.

        Returns
        -------
        float
            0.5 for a guess, and 1 at best.
        """
        _checks.same_order(X, y=y, sample_weight=sample_weight, event=event)
        risks = self.predict(self._read(X))
        observed = self._read_response(y, event, sample_weight, len(risks))
        response.check_events_given(observed, self._response)
        return lifetime_scores.concordance(observed, risks)

    def predict_cumulative_hazard_function(
        self, X: Any, times: Any = None, *, return_array: bool = False
    ) -> np.ndarray:
        """−log P(Y > t ∣ X) for each curve.

        Parameters
        ----------
        X, times, return_array
            As in `predict_survival_function`.

        Returns
        -------
        array
            Of shape (m, times), or a callable for each curve.
        """
        return self._over_time(X, times, return_array, {}, lambda hazard: hazard)

    def predict_median(self, X: Any) -> np.ndarray:
        """The first time at which the survival function is at most a half.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.

        Returns
        -------
        array of shape (m,)
            Infinite where follow-up ended before that.
        """
        return self.predict_quantiles(X, [0.5])[:, 0]

    @computing()
    def predict_restricted_mean(self, X: Any, horizon: float | None = None) -> np.ndarray:
        """E[min(Y, τ) ∣ X], the area under the survival function up to τ.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        horizon : float, optional
            τ, which must be within follow-up. By default `horizon_`.

        Returns
        -------
        array of shape (m,)
            The restricted means.
        """
        query, end = self._query(X), conditional.support(self.model_).known_until
        if horizon is not None and not horizon <= end:
            raise ValueError(f"horizon={horizon:g} is past the end of follow-up, {end:g}, where the data say nothing.")
        return np.asarray(
            conditional.restricted_mean(self.model_, query, self.horizon_ if horizon is None else horizon), float
        )

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "observation") -> np.ndarray:
        """An interval for a new lifetime, or for the risk score.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        level : float
            The chance of covering.
        kind : {"observation", "risk"}
            What is to be covered.

        Returns
        -------
        array of shape (m, 2)
            The lower and upper bounds. A lifetime's upper one is infinite if it is past the end of follow-up.
        """
        _checks.one_of("kind", kind, ("observation", "risk"))
        return self._call(
            functions.predict_interval, self._arguments(X), level=level, kind=kind.replace("risk", "mean")
        )
