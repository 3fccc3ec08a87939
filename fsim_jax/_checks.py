"""Checks on users' arguments, shared by the functions and the estimators."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if isinstance(value, str | numbers.Integral | None) and not isinstance(value, bool) and value in choices:
        return
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{name} must be one of {listed}; found {value!r}.{suggestion(value, choices)}")


def suggestion(value: Any, choices: Collection[Any]) -> str:
    close = difflib.get_close_matches(str(value), [str(choice) for choice in choices], 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; found {value!r}.")
    return int(value)


def finite(name: str, values: np.ndarray, labels: list[str] | None = None) -> None:
    """Refuse NaN and infinity, naming the first place. A sum finds them without a copy of the array."""
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    bad = ~np.isfinite(values)
    first = np.unravel_index(bad.argmax(), bad.shape)
    place = f" at row {first[0]}" if first else ""
    if values.ndim == 2:
        place += f", column {first[1] if labels is None else repr(labels[first[1]])}"
    kind = "NaN" if np.isnan(values[first]) else "infinity"
    raise ValueError(f"{name} contains {kind}{place} ({bad.sum()} such values in all; rows count from 0).")


def positive(name: str, value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "fiu" or not values.size or not np.all(np.isfinite(values) & (values > 0)):
        raise ValueError(f"{name} must be positive and finite; found {value!r}.")
    return values.astype(float)


def probabilities(name: str, value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.dtype.kind not in "fiu" or not values.size or not np.all((values > 0) & (values < 1)):
        raise ValueError(f"{name} must lie strictly between 0 and 1, such as 0.95; found {value!r}.")
    return values.astype(float)


def neighbour_counts(neighbors: Any, available: int) -> tuple[int, ...]:
    """A bandwidth by k neighbours needs the distance to one more row than that."""
    counts = tuple(whole_number("neighbors", k) for k in np.atleast_1d(neighbors).tolist())
    if not counts or max(counts) >= available:
        raise ValueError(
            f"neighbors must be between 1 and {available - 1}, as only {available} other rows can be used; "
            f"found {neighbors!r}."
        )
    return counts


def events(event: Any) -> np.ndarray:
    """True where the lifetime was seen, from true/false or 1/0."""
    values = np.asarray(event)
    if values.dtype == bool:
        return values
    meaning = "event must be true or 1 where the lifetime was seen, and false or 0 where it was censored"
    try:
        values = values.astype(float)
    except (TypeError, ValueError):
        found = sorted(set(map(str, values.ravel().tolist())))[:5]
        raise ValueError(f"{meaning}; found the values {found}.") from None
    finite("event", values)
    codes = np.unique(values)
    if not np.isin(codes, (0, 1)).all():
        hint = " For R's 1/2 coding, pass event == 2." if np.isin(codes, (1, 2)).all() else ""
        raise ValueError(f"{meaning}; found the codes {', '.join(f'{code:g}' for code in codes[:5])}.{hint}")
    return values == 1


def censored_rows_have_times(name: str, missing: np.ndarray, event: Any) -> None:
    censored = np.zeros(len(missing), bool) if event is None else np.asarray(event) == 0
    if censored.any() and missing[censored].all():
        raise ValueError(
            f"{name} is empty on every censored row. Leaving those out or imputing them would bias the fit: "
            "give the time for which each was followed."
        )


def weights(name: str, values: np.ndarray) -> None:
    finite(name, values)
    if values.min() < 0 or not values.any():
        raise ValueError(f"{name} must not be negative, and not all zero.")


def same_length(expected: int, reference: str, **arrays: Any) -> None:
    for name, values in arrays.items():
        if values is not None and np.shape(values) != (expected,):
            raise ValueError(
                f"{name} must have one value for each of the {expected} rows of {reference}; found shape "
                f"{np.shape(values)}."
            )


def grid(positions: Any, size: int, name: str = "grid") -> np.ndarray:
    values = np.array(positions, dtype=float)
    if values.shape != (size,):
        raise ValueError(
            f"{name} must have one position for each of the curve's {size} columns; found shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity at position {np.isfinite(values).argmin()}.")
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < size:
        raise ValueError(
            f"{name} repeats the position {distinct[counts.argmax()]:g}. For several curves, give a list of grids."
        )
    return values


def grids(positions: Any, size: int) -> list[np.ndarray]:
    """One grid, or a list of them that share out the columns."""
    if not (np.iterable(positions) and np.ndim(next(iter(positions), 0)) == 1):
        return [grid(positions, size)]
    lengths = [len(part) for part in positions]
    if sum(lengths) != size or (len(lengths) > 1 and min(lengths) < 2):
        raise ValueError(f"The grids must share out the {size} curve columns, at least 2 each; found {lengths}.")
    return [grid(part, len(part)) for part in positions]


def same_order(X: Any, **arrays: Any) -> None:
    """Rows are paired by position, so a Series with the labels of X in another order would be paired wrongly."""
    own = getattr(X, "index", None)
    for name, values in arrays.items():
        index = getattr(values, "index", None)
        labelled = hasattr(own, "equals") and hasattr(index, "equals")
        if labelled and not index.equals(own) and index.isin(own).all() and own.isin(index).all():  # type: ignore[union-attr]
            raise ValueError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to pair the rows by label, or "
                f"{name}.to_numpy() to pair them by position."
            )
