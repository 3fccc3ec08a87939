"""Times as numbers or dates, read without guessing."""

import datetime
import itertools
from typing import Any

import numpy as np
import pandas as pd

from fsim_jax import _checks

_OFFSET = r"(?<=\d:\d\d)([.,]\d+)?\s*(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)$"
_CLOCKS = (
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S.%f",
    " %I:%M %p",
    " %I:%M:%S %p",
    " %H:%M%z",
    " %H:%M:%S%z",
    " %H:%M:%S %z",
)
# With every mark between the parts of a date made a space.
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",)
_NAMED = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%b %Y", "%Y %b", "%b %y")
_PLAIN = (*_NAMED, *(spelling.replace("%b", "%B") for spelling in _NAMED), "%Y %m %d", "%Y %m", "%m %Y")
_MARKS = str.maketrans("./-,", "    ")
_EXCEL_EPOCH, _YEARS_AHEAD = pd.Timestamp("1899-12-30"), 10


def _read(text: pd.Series, spelling: str) -> pd.Series:
    """Clock changes give one file several offsets, which only a common zone can hold."""
    dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True).dt.tz_localize(None)
    return _in_one_run(dates) if "%y" in spelling and dates.count() else dates


def _in_one_run(dates: pd.Series) -> pd.Series:
    """Two-digit years are given the centuries that keep them together, and end them by the near future."""
    years = np.unique(dates.dropna().dt.year % 100)
    if len(years) == 100:
        raise ValueError("The years have two digits and span a century or more. Write them with four.")
    last, latest = years[np.diff(years, append=years[0] + 100).argmax()], datetime.date.today().year + _YEARS_AHEAD
    shifts = (latest - (latest - last) % 100 - dates.dt.year) // 100
    for shift in set(shifts.dropna()) - {0}:
        dates = dates.mask(shifts == shift, dates + pd.DateOffset(years=100 * int(shift)))
    return dates


def _is_ordered(dates: pd.Series) -> bool:
    return bool(dates.dropna().is_monotonic_increasing or dates.dropna().is_monotonic_decreasing)


def _readings(text: pd.Series, spellings: tuple[str, ...]) -> list[pd.Series]:
    """Under those spellings that the first value has."""
    first = text.dropna().iloc[:1]
    tried = (
        date + clock for date, clock in itertools.product(spellings, _CLOCKS if ":" in first.iloc[0] else _CLOCKS[:1])
    )
    return [_read(text, spelling) for spelling in tried if _read(first, spelling).count()]


def from_excel(serials: pd.Series) -> pd.Series:
    return _EXCEL_EPOCH + pd.to_timedelta((serials * 86400).round(), unit="s")


def without_offsets(text: pd.Series) -> pd.Series:
    """The time on the writer's own clock."""
    return text.astype("string").str.strip().str.replace(_OFFSET, lambda found: found[1] or "", regex=True)


def parse_dates(text: pd.Series, name: str, day_first: bool | None = None, spelling: str | None = None) -> pd.Series:
    """Dates in one spelling, in UTC if they have offsets. Where two spellings fit, the user must say which."""
    text, count = text.astype("string").str.strip(), text.count()
    readings = [_read(text, spelling or "ISO8601")]
    if readings[0].count() == count and (spelling or text.str.match(r"\d{4}").all()):
        return readings[0]
    whole: list[pd.Series] = []
    if spelling is None:
        spaced = text.str.replace(
            r"^[^:]*?(?=\s\d+:|$)", lambda found: " ".join(found[0].translate(_MARKS).split()), regex=True
        )
        orders = {True: _DAY_FIRST, False: _MONTH_FIRST, None: _DAY_FIRST + _MONTH_FIRST}[day_first]
        readings = [readings[0][:0], *_readings(spaced, orders + _PLAIN)]
        whole = [dates for dates in readings if dates.count() == count]
        # 21-03-04 may have its year first, and Jan-19 may be a day. A series in order under that reading says so.
        if day_first is None and (
            year_first := [d for d in _readings(spaced, _YEAR_FIRST) if d.count() == count and _is_ordered(d)]
        ):
            whole = [dates for dates in whole if _is_ordered(dates)] + year_first
        if (
            whole
            and not _is_ordered(whole[0])
            and (days := _read(spaced + " 2000", "%b %d %Y")).count() == count
            and _is_ordered(days)
        ):
            raise ValueError(
                f"{name} has days with no year, such as {text.dropna().iloc[0]!r}. Say so with --date-format."
            )
        if not whole and text.str.contains(r"\d{4}").all() and text.str.contains("[A-Za-z]").all():
            readings.append(_read(text, "mixed"))
            whole = [dates for dates in readings[-1:] if dates.count() == count]
    if not whole:
        row = (max(readings, key=pd.Series.count).reindex(text.index).isna() & text.notna()).idxmax()
        expected = f"spelled as {spelling}." if spelling else "spelled like the others. See --date-format."
        raise ValueError(f"{name} has {text[row]!r} at row {row}, which is not a date {expected}")
    if (other := next((dates for dates in whole if not dates.equals(whole[0])), None)) is not None:
        raise ValueError(
            f"{name} has dates such as {text[((whole[0] != other) & text.notna()).idxmax()]!r}, whose parts could be "
            "in either order. Say which with --day-first or --month-first (day_first=), or --date-format."
        )
    return whole[0]


def read_times(time: Any, name: str = "time") -> tuple[np.ndarray, bool]:
    """Times as floats, dates being seconds since 1970, and whether they were dates."""
    if np.ndim(time) > 1:
        raise ValueError(f"{name} must have one value for each row; found shape {np.shape(time)}.")
    values = pd.Series(time if np.ndim(time) else [time]).reset_index(drop=True).infer_objects()
    if values.isna().any():
        raise ValueError(f"{name} is missing (NaN or NaT) at row {values.isna().idxmax()}.")
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    elif values.dtype.kind == "m":
        values = values.dt.total_seconds()
    elif values.dtype.kind not in "Mfiu":
        values = parse_dates(values, name)
    if values.dtype.kind == "M":
        elapsed = pd.to_datetime(values, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        return elapsed.dt.total_seconds().to_numpy(), True
    numbers = values.to_numpy(float)
    _checks.finite(name, numbers)
    return numbers, False
