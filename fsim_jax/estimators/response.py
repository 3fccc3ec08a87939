"""The response with its events and weights, checked, and the score that suits it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d

from fsim_jax import _checks
from fsim_jax.core.numerics import padding
from fsim_jax.core.numerics.compilation import full_precision
from fsim_jax.core.response import censoring


class Response(NamedTuple):
    """A missing response is filled with another row's, and its row has weight 0."""

    y: np.ndarray
    event: np.ndarray | None
    weights: np.ndarray
    missing: np.ndarray

    @property
    def is_censored(self) -> bool:
        return self.event is not None and not self.event[self.weights > 0].all()

    def rows(self, chosen: np.ndarray) -> "Response":
        return Response(*(None if values is None else values[chosen] for values in self))  # type: ignore[arg-type]


def _vector(values: Any, name: str) -> np.ndarray:
    array = check_array(values, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name)
    return array if array.ndim == 1 else column_or_1d(array, warn=True)


def _unpack(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The time and the event of scikit-survival's structured array."""
    names = y.dtype.names or ()
    flags = [name for name in names if y.dtype[name].kind == "b"]
    if len(names) != 2 or len(flags) != 1:
        raise ValueError(
            f"A structured y needs one true/false field for the event and one for the time; found {y.dtype}."
        )
    return y[names[1 - names.index(flags[0])]], y[flags[0]]


def read(y: Any, event: Any, weights: Any, rows: int, owner: str, allow_missing: bool = False) -> Response:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if getattr(getattr(y, "dtype", None), "names", None):
        if event is not None:
            raise ValueError("The events are given twice: in the structured y and as event=.")
        y, event = _unpack(y)
    y = _vector(y, "y")
    _checks.same_length(rows, "X", y=y, event=event, weights=weights)
    share = np.ones(rows) if weights is None else _vector(weights, "weights")
    _checks.weights("weights", share)
    missing = np.isnan(y) & allow_missing
    if missing.any():
        _checks.censored_rows_have_times("y", missing, event)
        y, share = np.where(missing, y[missing.argmin()], y), np.where(missing, 0, share)
        event = None if event is None else np.where(missing, True, np.asarray(event))
    _checks.finite("y", y)
    return Response(y, None if event is None else _checks.events(event), share, missing)


@full_precision()
def known_targets(response: Response, horizon: float, training: Response) -> tuple[np.ndarray, np.ndarray]:
    """The response cut at the horizon, and weights by which the rows where that is known stand for all.

    Ḡ comes from the training rows, as a test fold is often too small to estimate it.
    """
    y = np.minimum(response.y, horizon)
    if response.event is None or not (response.is_censored or training.is_censored):
        return y, response.weights
    known = training if training.is_censored else response
    times, event, share = [padding.pad(values, padding.padded_size(len(known.y)), 0) for values in known[:3]]
    uncensored = padding.in_batches(lambda at: censoring.uncensored_before(times, event, share, at), y)
    return y, response.weights * (response.event | (response.y >= horizon)) / uncensored


def check_events_given(response: Response, training: Response) -> None:
    if response.event is None and training.event is not None:
        raise ValueError(
            "This model was fitted to censored times, so it cannot be scored without the events. Pass event=, or "
            "give y as a structured array of (event, time), which also passes through cross_val_score and "
            "GridSearchCV."
        )


def score(response: Response, predictions: np.ndarray, horizon: float, training: Response) -> float:
    check_events_given(response, training)
    y, weights = known_targets(response, horizon, training)
    if not weights.any():
        raise ValueError("All the rows to score are censored before the horizon, so there is nothing to score against.")
    return float(r2_score(y, predictions, sample_weight=weights))
