"""A rolling-origin backtest."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing as take
from sklearn.utils.validation import has_fit_parameter

from fsim_jax import _checks
from fsim_jax.estimators import dates, layout
from fsim_jax.functions.model import ExtrapolationWarning


class Backtest(NamedTuple):
    """What `backtest` returns, with an entry for each tested row.

    Attributes
    ----------
    rows, fold : arrays of int
        Its place in X, and its fold.
    y, predictions : arrays
        Its response and its forecast.
    """

    rows: np.ndarray
    fold: np.ndarray
    y: np.ndarray
    predictions: np.ndarray

    @property
    def mse(self) -> float:
        """The mean squared error of the forecasts."""
        return float(np.mean((self.y - self.predictions) ** 2))


Splits = list[tuple[np.ndarray, np.ndarray]]


def forward_splits(times: np.ndarray, cv: Any) -> Splits:
    """Split the distinct times, so that rows of one time never straddle an origin."""
    distinct, place = np.unique(times, return_inverse=True)
    if isinstance(cv, int):
        folds = min(_checks.whole_number("cv", cv, 2), len(distinct) // 2)
        cv = TimeSeriesSplit(folds, test_size=len(distinct) // (2 * folds))
    order, splits = np.argsort(place, kind="stable"), []
    for train, test in check_cv(cv).split(distinct):
        if train.max() >= test.min():
            raise ValueError("A backtest trains on the past only, and this cv does not. Use a TimeSeriesSplit.")
        splits.append((order[np.isin(place[order], train)], order[np.isin(place[order], test)]))
    return splits


def _times_of(estimator: Any, X: Any, time: Any) -> np.ndarray:
    column = getattr(estimator, "time_column", None)
    if time is None and column is not None:
        table = pd.DataFrame(X)
        time = table.iloc[:, layout.find_column(table, column, "time_column")]
    return np.arange(len(X)) if time is None else dates.read_times(time)[0]


def _held_out(estimator: Any, X: Any, y: np.ndarray, time: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    passes_time = has_fit_parameter(estimator, "time") and getattr(estimator, "time_column", None) is None
    before, after = ({"time": time[rows]} if passes_time else {} for rows in (train, test))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExtrapolationWarning)
        return np.asarray(clone(estimator).fit(take(X, train), y[train], **before).predict(take(X, test), **after))


def backtest(estimator: Any, X: Any, y: Any, time: Any = None, cv: Any = 20) -> Backtest:
    """Refit any regressor on the past and forecast what follows, at each origin.

    Parameters
    ----------
    estimator : scikit-learn regressor
        Cloned for each origin.
    X, y : table and array
        A row and a plain response for each period.
    time : array of shape (n,), optional
        Numbers or dates. By default the estimator's `time_column`, or else the order of the rows.
    cv : int or splitter
        A forward splitter such as `TimeSeriesSplit`, or the number of origins in the second half of the series.

    Returns
    -------
    Backtest
        The forecasts. Its `mse` is the mean of (y − ŷ)².
    """
    times, values = _times_of(estimator, X, time), np.asarray(y)
    if values.dtype.names:
        raise ValueError(
            "backtest scores plain responses. For censored ones use cross_val_score with a TimeSeriesSplit."
        )
    _checks.same_length(len(X), "X", y=values, time=times)
    splits = forward_splits(times, cv)
    rows = np.concatenate([test for _, test in splits])
    folds = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    forecasts = [_held_out(estimator, X, values, times, *split) for split in splits]
    return Backtest(rows, folds, values[rows], np.concatenate(forecasts))
