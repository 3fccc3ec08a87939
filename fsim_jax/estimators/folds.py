"""Refitting a fitted estimator without some of its rows, with all that it learns learnt again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from fsim_jax import _checks
from fsim_jax.estimators import layout
from fsim_jax.estimators.backtesting import Splits, forward_splits
from fsim_jax.estimators.layout import Inputs
from fsim_jax.estimators.response import Response
from fsim_jax.functions.training import redundant_columns


class Trial(NamedTuple):
    """A model, the rows that it was fitted to, and those that it is tested on."""

    model: Any
    seen: Inputs
    groups: np.ndarray
    unseen: Inputs
    observed: Response
    rows: np.ndarray


def training_inputs(model: Any, X: Any) -> Inputs:
    inputs = model._read(X)
    if len(inputs.curves) != len(model._response.y):
        raise ValueError(
            f"X must be the {len(model._response.y):,} rows that the model was fitted to; found {len(inputs.curves):,}."
        )
    return inputs


def _group_splits(curves: np.ndarray, groups: np.ndarray, folds: int, classes: np.ndarray | None) -> Splits:
    """Groups are dealt in an order that their curves fix, class by class, so the order of the rows does not matter."""
    first = pd.Series(np.unique(curves, axis=0, return_inverse=True)[1].ravel()).groupby(groups).transform("min")
    ranks = np.unique(first, return_inverse=True)[1]
    ranks = np.random.default_rng(0).permutation(ranks.max() + 1)[ranks]
    if classes is None:
        return list(PredefinedSplit(ranks % folds).split())
    keys = pd.Series(classes).groupby(ranks).transform("max") * len(ranks) + ranks
    fold = np.unique(keys, return_inverse=True)[1] % folds
    # A class that one fold holds whole could not be learnt without it, so it is never held out.
    spread = pd.Series(fold).groupby(classes).transform("nunique")
    return list(PredefinedSplit(np.where(spread > 1, fold, -1)).split())


def cross_validation(model: Any, X: Any, folds: int) -> tuple[str, float, Iterator[Trial]]:
    """The scheme in words, the horizon that all its fits share, and a trial for each fold.

    A series is tested forward in time. Otherwise groups and repeated curves share a fold. Blunders take no part.
    """
    inputs, observed, groups, fitted = (
        training_inputs(model, X),
        model._response,
        model.groups_,
        model._leading_model(),
    )
    times, folds = None, _checks.whole_number("cv", folds, 2)
    if fitted.blunders is not None:
        observed = observed._replace(weights=observed.weights * ~fitted.blunders)
    if fitted.clock:
        times = fitted.sample.time[np.argsort(fitted.order)]
    if times is not None or getattr(model, "time_series", False):
        splits, scheme = forward_splits(np.arange(len(groups)) if times is None else times, folds), "forward folds"
        splits = [(train[~np.isin(groups[train], groups[test])], test) for train, test in splits]
    else:
        splits = _group_splits(inputs.curves, groups, folds, observed.y if hasattr(model, "classes_") else None)
        scheme = "folds" + " of whole groups" * bool(groups.max() + 1 < len(groups))
    horizon = getattr(model, "horizon_", np.inf)
    if observed.event is not None and np.isfinite(horizon):
        horizon = min(horizon, *(observed.y[train].max() for train, _ in splits))

    def trial(train: np.ndarray, test: np.ndarray) -> Trial:
        twin = model._twin()
        twin._layout = layout.relearnt(model._layout, X, train, type(model).__name__)
        rows = (
            inputs if twin._layout is model._layout else layout.read(twin._layout, X, type(model).__name__)
        )._replace(time=times)
        if hasattr(twin, "horizon"):
            twin.horizon = horizon if np.isfinite(horizon) else None
        if times is not None:
            twin._time_kind = "numbers"
        # A rare category may be absent from the training rows, and then has no coefficient.
        seen = rows.linear[train][observed.weights[train] > 0]
        kept = np.ptp(seen, axis=0) > 0 if getattr(model, "sparsity", None) else ~redundant_columns(seen)
        rows = rows._replace(linear=rows.linear[:, kept], linear_names=np.compress(kept, rows.linear_names).tolist())
        twin._fit(rows.rows(train), observed.rows(train), groups[train] if fitted.grouping == "given" else None)
        return Trial(twin, rows.rows(train), groups[train], rows.rows(test), observed.rows(test), test)

    return f"{len(splits)} {scheme}", horizon, (trial(*split) for split in splits)
