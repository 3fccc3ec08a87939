"""Cutting one long series into curves, each paired with a summary of the period after it."""

import itertools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsim_jax import _checks
from fsim_jax.estimators import dates

_PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_SUMMARIES = {name: getattr(np, name) for name in ("mean", "median", "max", "min", "sum")}
_SUMMARIES |= {"first": itemgetter(0), "last": itemgetter(-1)}
_CHANGES: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    "difference": np.diff,
    "log-return": lambda values: 100 * np.diff(np.log(values)),
    "log-loss": lambda values: -100 * np.diff(np.log(values)),
}


class Periods(NamedTuple):
    """A series cut into curves, as `cut_series` returns it.

    Attributes
    ----------
    X : ndarray of shape (n, points)
        A curve for each period that has a next one.
    y : ndarray of shape (n,)
        The summary of the next period.
    time : ndarray of shape (n,)
        When each curve's period starts.
    grid : ndarray of shape (points,)
        The positions within a period, even on [0, 1].
    current : ndarray of shape (n,)
        The same summary of the curve's own period: the forecast that nothing changes.
    latest : ndarray of shape (1, points)
        The last complete period's curve, for a forecast.
    missing_values : int
        How many NaN values were passed over.
    skipped_periods : int
        How many periods were incomplete.
    """

    X: np.ndarray
    y: np.ndarray
    time: np.ndarray
    grid: np.ndarray
    current: np.ndarray
    latest: np.ndarray
    missing_values: int
    skipped_periods: int


def _is_clock_change(repeated: pd.DatetimeIndex, step: float) -> bool:
    """Each comes twice, within one small hour of one night a year, in a series that has a value in most hours."""
    hours = repeated.floor("h").unique()
    return (
        repeated.is_unique and hours.year.is_unique and bool(hours.hour.isin([23, 0, 1, 2, 3]).all()) and step <= 3600
    )


def _in_order(values: Any, time: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """Dates are on their own clock, so that days and months begin at local midnight."""
    if time is None:
        is_dated = isinstance(getattr(values, "index", None), pd.DatetimeIndex | pd.PeriodIndex)
        time = values.index if is_dated else np.arange(len(values))
    numbers, (instants, dated) = np.asarray(values, float), dates.read_times(time)
    _checks.same_length(len(instants), "time", values=numbers)
    _checks.finite("values", np.nan_to_num(numbers, posinf=np.inf, neginf=-np.inf))
    times = pd.to_datetime(instants, unit="s").round("us").to_numpy() if dated else instants
    if isinstance(getattr(time, "dtype", None), pd.DatetimeTZDtype):
        times = pd.DatetimeIndex(time).tz_localize(None).to_numpy()
    elif dated and (given := pd.Series(time)).dtype.kind == "O" and not isinstance(given.dtype, pd.PeriodDtype):
        times = dates.parse_dates(dates.without_offsets(given), "time").to_numpy()
    order = np.arange(len(numbers))[:: -1 if instants[0] > instants[-1] else 1]
    again = pd.Series(instants[order]).duplicated().to_numpy()
    if not again.any():
        return numbers[order := np.argsort(instants)], times[order], dated
    if not (dated and _is_clock_change(pd.DatetimeIndex(times[order][again]), np.median(np.diff(np.sort(instants))))):
        raise ValueError(
            f"time holds {times[order][again][0]} more than once, so the order of the values is not known."
        )
    order = order[np.lexsort((instants[order], again, instants[order] // 3600))]
    return numbers[order], times[order], dated


def _places(clock: np.ndarray, first: np.ndarray, bounds: np.ndarray) -> list[np.ndarray]:
    """Where each period's values lie, from 0 to 1. Routine gaps such as weekends are one step, and longer ones count.

    `first` is where each period starts among the values, and `bounds` has the clock at its two ends.
    """
    gaps = [np.diff(piece) for piece in np.split(clock, first[1:])]
    usual, routine = np.median(np.concatenate(gaps)), np.median([own.max() for own in gaps if len(own)])
    longest, step = routine + 1.5 * (routine - usual) + usual / 2, np.median([own.mean() for own in gaps if len(own)])
    margins = abs(np.column_stack([clock[first], clock[np.append(first[1:], len(clock)) - 1]]) - bounds)
    margins -= np.median(margins, axis=0)
    places = []
    for own, (before, after) in zip(gaps, np.where(margins + usual > longest, margins / step, 0), strict=True):
        steps = np.cumsum([before, *np.where(own > longest, own / step, 1)])
        places.append(steps / (steps[-1] + after or 1))
    return places


def cut_series(
    values: Any,
    time: Any = None,
    period: str | int = "month",
    *,
    summary: str | Callable[[np.ndarray], float] = "mean",
    n_points: int | None = None,
    change: str | None = None,
) -> Periods:
    """Cut one long series into curves, each paired with a summary of the period after it.

    A curve uses its own period's values alone, spread evenly over the grid, except that an unusually long gap keeps
    its width and is interpolated. A period is skipped if it has under half the usual count of values, or is the first
    or last and shorter than any other. The hour that comes twice in autumn is two hours.

    Parameters
    ----------
    values : array-like of shape (length,)
        The series, in any order. NaN values are passed over.
    time : array-like of shape (length,), optional
        Dates or numbers. By default the dated index of a Series, or else the order of the values.
    period : {"day", "week", "month", "quarter", "year"} or int, default "month"
        A calendar period, which needs dates, or a number of values.
    summary : {"mean", "median", "max", "min", "sum", "first", "last"} or callable, default "mean"
        What turns the next period's values into the response.
    n_points : int, optional
        The number of grid points. By default the median count of values in a period.
    change : {"difference", "log-return", "log-loss"}, optional
        First replace each value vₜ by vₜ − vₜ₋₁, by 100 log(vₜ / vₜ₋₁), or by the negative of that.

    Returns
    -------
    Periods
        The curves, responses and times, and counts of what was passed over.

    Examples
    --------
    >>> cut_series(np.arange(9.0), period=3, summary="max").y.tolist()
    [5.0, 8.0]
    """
    _checks.one_of("change", change, (None, *_CHANGES))
    if not callable(summary):
        _checks.one_of("summary", summary, _SUMMARIES)
    summarise = summary if callable(summary) else _SUMMARIES[summary]
    numbers, times, dated = _in_order(values, time)
    if isinstance(period, str):
        _checks.one_of("period, unless it is a number of values,", period, _PERIODS)
        if not dated:
            remedy = "Give them as time, or give the period as a number of values."
            raise ValueError(f"period={period!r} needs dates. {remedy}")
        periods = pd.DatetimeIndex(times).to_period(_PERIODS[period])
        labels, starts = periods.asi8, periods.start_time.to_numpy()
        moments = np.column_stack([times, starts, periods.end_time.to_numpy()])
        moments = (moments - times[0]) / np.timedelta64(1, "s")
    else:
        labels = np.arange(len(numbers)) // _checks.whole_number("period", period, 2)
        starts, moments = (
            times[labels * period],
            np.column_stack([np.arange(len(labels)), labels * period, (labels + 1) * period]) * 1.0,
        )
    present = ~np.isnan(numbers)
    numbers, labels, starts, moments = numbers[present], labels[present], starts[present], moments[present]
    if change is not None:
        if change != "difference" and (numbers <= 0).any():
            raise ValueError(f"change={change!r} needs positive values; found {numbers.min():g}.")
        numbers, labels, starts, moments = _CHANGES[change](numbers), labels[1:], starts[1:], moments[1:]

    labels, first, counts = np.unique(labels, return_index=True, return_counts=True)
    usual = int(np.median(counts)) if len(counts) else 0
    if usual < 2:
        raise ValueError(f"A period of {period!r} holds fewer than 2 values of this series. Use a longer period.")
    complete = counts >= max(2, usual / 2)
    complete[[0, -1]] &= counts[[0, -1]] >= min([usual, *counts[1:-1][complete[1:-1]]])
    pieces = [piece for piece, keep in zip(np.split(numbers, first[1:]), complete, strict=True) if keep]
    # Where a weekday is never seen, as at a closed market, the day after Friday is Monday.
    steps = np.arange(labels[0], labels[-1] + 1)
    if period == "day":
        steps = steps[np.isin(steps % 7, labels % 7)]
    paired = np.flatnonzero(np.diff(np.searchsorted(steps, labels[complete])) == 1)
    if not len(paired):
        raise ValueError("The series does not hold two complete periods in a row.")
    grid = np.linspace(0, 1, usual if n_points is None else _checks.whole_number("n_points", n_points, 2))
    places = itertools.compress(_places(moments[:, 0], first, moments[first, 1:]), complete)
    curves = np.stack([np.interp(grid, at, piece) for at, piece in zip(places, pieces, strict=True)])
    summaries = np.array([float(summarise(piece)) for piece in pieces])
    when, missing, skipped = starts[first][complete][paired], int((~present).sum()), int((~complete).sum())
    return Periods(curves[paired], summaries[paired + 1], when, grid, summaries[paired], curves[-1:], missing, skipped)
