"""The single-index regressor whose link drifts over time."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fsim_jax import _checks
from fsim_jax.core import bands
from fsim_jax.core.bands import DriftTest
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators import dates
from fsim_jax.estimators.index_methods import IndexRegressor
from fsim_jax.functions import model as functions
from fsim_jax.functions.arguments import random_keys


def _read_times(column: Any, time: Any, rows: int) -> tuple[Any, str | None]:
    """The times as numbers, and whether they were "dates" or "numbers". Both are None where there are none."""
    if time is not None and column is not None:
        raise ValueError("The times are given twice: by time_column and as time=.")
    given = column if time is None else time
    if given is None:
        return None, None
    values, dated = dates.read_times(given)
    return np.repeat(values, rows) if np.ndim(given) == 0 else values, "dates" if dated else "numbers"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TimeVaryingSingleIndexRegressor(IndexRegressor):
    """Y = βᵀW + m(u, ⟨θ, X⟩) + σ(u, ⟨θ, X⟩)·ε, where u is time rescaled to (0, 1].

    The default has a bandwidth for each direction, is locally linear, and leaves out blocks of rows. The
    paper's estimator is `degree=0, time_bandwidth="shared", time_kernel="uniform", cv="global"`.

    Parameters
    ----------
    time_column : str or int, optional
        The name or position of the time within X, which lets it pass through `cross_val_score`.
    kernel, time_kernel : str or callable
        The kernels in the score and in time.
    bandwidth : str, float or list
        "auto", "cv", a number or a list, in units of the score.
    time_bandwidth : str, float or list
        The same in units of u, or "shared" for one h in both directions (0.01 to 0.99 by default).
    cv : {"block", "global", "local"}
        Leave out blocks; single rows; or single rows, with a bandwidth chosen for each curve.
    grid, index, n_indices, basis, n_basis, candidates, loss, optimizer, degree
        As in `SingleIndexRegressor`, with two indices at most.
    linear, sparsity, censoring, horizon, missing, preprocessor, dtype
        As in `SingleIndexRegressor`.

    Examples
    --------
    >>> from fsim_jax.datasets import load_tecator
    >>> data = load_tecator()
    >>> model = TimeVaryingSingleIndexRegressor().fit(data.X[:, ::5], data.y, time=np.arange(215))
    >>> model.predict(data.X[:3, ::5], time=214).shape
    (3,)
    """

    time_column: Any = None
    kernel: Any = "gaussian"
    time_kernel: Any = "gaussian"
    time_bandwidth: Any = "auto"
    cv: str = "block"

    def fit(
        self, X: Any, y: Any, *, time: Any = None, event: Any = None, weights: Any = None, groups: Any = None
    ) -> Self:
        """Estimate the index and the drifting link.

        Parameters
        ----------
        time : array of shape (n,), optional
            Numbers or dates, in any order. Without it or `time_column`, the rows are evenly spaced.
        X, y, event, weights, groups
            As in `SingleIndexRegressor.fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        inputs = self._read_training(X, y=y, event=event, weights=weights, time=time, groups=groups)
        times, self._time_kind = _read_times(inputs.time, time, len(inputs.curves))
        inputs = inputs._replace(time=np.arange(len(inputs.curves), dtype=float) if times is None else times)
        return self._fit_responses(inputs, y, event, weights, groups)

    @property
    def time_bandwidth_(self) -> float:
        """In units of u. It is above 1,000 where the data show no drift."""
        return float(self._bandwidths()[-1])

    def _times(self, rows: int, time: Any, column: Any = None) -> Any:
        times, kind = _read_times(column, time, rows)
        if kind is None and self._time_kind is not None:
            raise ValueError(
                "This model was fitted with times, so it needs time= here too. To pass the times through "
                "cross_val_score or a Pipeline, keep them in X and name their column with time_column."
            )
        if kind not in (None, expected := self._time_kind or "numbers"):
            raise ValueError(f"time must hold {expected}, as it did when the model was fitted.")
        return self.model_.clock.last if kind is None else times

    def _link_time(self, rows: int, time: Any = None) -> Any:
        return functions.rescaled_time(self.model_, self._times(rows, time), rows)

    def _arguments(self, X: Any, time: Any = None) -> dict[str, Any]:
        _checks.same_order(X, time=time)
        curves, linear, column, _ = self._read(X)
        return {"X": curves, "linear": linear, "time": self._times(len(curves), time, column)}

    def predict(self, X: Any, time: Any = None) -> np.ndarray:
        """The mean response βᵀW + m̂(u, ⟨θ, X⟩), restricted at the horizon where that is finite.

        Parameters
        ----------
        X : table of shape (m, columns)
            New rows.
        time : number, date, or array of shape (m,)
            When. A model fitted with no times speaks of its last row's.

        Returns
        -------
        array of shape (m,)
            The predictions.
        """
        _checks.same_order(X, time=time)
        return self._means(self._read_to_predict(X), time=time)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, time: Any = None, event: Any = None) -> float:
        """R² = 1 − Σw(y − ŷ)² / Σw(y − ȳ)². Under censoring y is cut at the horizon, and w includes δ/Ḡ(T−).

        Parameters
        ----------
        X, y, time, event
            Test rows, in the form that `fit` takes.
        sample_weight : array of shape (m,), optional
            Their weights.

        Returns
        -------
        float
            R².
        """
        _checks.same_order(X, y=y, sample_weight=sample_weight, event=event)
        return self._score(self._means(X, time=time), y, sample_weight, event)

    @computing()
    def drift_test(self, n_bootstrap: int = 199, random_state: Any = 0) -> DriftTest:
        """Test that the link does not drift, by 1 − CV(drifting)/CV(stationary) and a block wild bootstrap.

        Parameters
        ----------
        n_bootstrap : int
            The number of draws around the stationary fit.
        random_state : int or numpy.random.RandomState
            Their seed.

        Returns
        -------
        DriftTest
            A small `p_value` speaks for this estimator, and a large one for `SingleIndexRegressor`.
        """
        check_is_fitted(self)
        keys = random_keys(random_state, _checks.whole_number("n_bootstrap", n_bootstrap, 19))
        return DriftTest(*map(float, bands.drift_test(self.model_, keys)))
