"""Figures of held-out predictions, as `validate` returns them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import roc_auc_score, roc_curve

from fsim_jax.estimators.validation import Validation
from fsim_jax.functions.survival import kaplan_meier
from fsim_jax.reports.axes import MOST_POINTS, labelled, legend, thinned

_MOST_BINS, _ROWS_IN_A_BIN = 10, 30
_MOST_LABELS = 6


def _bins(values: pd.Series, count: int) -> list[np.ndarray]:
    """The rows in groups of equal size, from the least values up."""
    return np.array_split(np.argsort(values.to_numpy(), kind="stable"), min(count, len(values)))


def _alive(rows: pd.DataFrame, at: np.ndarray) -> np.ndarray:
    return np.asarray(kaplan_meier(rows["measured"], rows["event"], at, weights=rows["weight"]))


def _outcomes(validation: Validation) -> pd.DataFrame:
    if validation.probabilities is None:
        raise ValueError("This plot needs the validation of a classifier or of a model of censored lifetimes.")
    return validation.probabilities


def _diagonal(ax: Axes, through: float = 0) -> None:
    ax.axline((through, through), slope=1, color="0.6", linewidth=0.8, zorder=0)


def plot_predicted(validation: Validation, ax: Axes | None = None, name: str = "response") -> Axes:
    """Held-out predictions against the measured values. Censored rows are left out.

    Parameters
    ----------
    validation : Validation
        Of a regressor.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if "constant" not in (rows := validation.predictions):
        raise ValueError("plot_predicted needs the validation of a regressor.")
    rows = rows[rows["event"]] if "event" in rows else rows
    ax = labelled(ax, f"measured {name}", f"predicted {name}", "Predicted against measured, held out")
    ax.plot(*rows[["measured", "model"]].to_numpy()[thinned(len(rows))].T, ".", alpha=0.7)
    _diagonal(ax, rows["measured"].mean())
    return ax


def plot_risk_groups(validation: Validation, groups: int = 3, ax: Axes | None = None, name: str = "time") -> Axes:
    """Kaplan–Meier curves of the rows in equal groups of held-out risk.

    Parameters
    ----------
    validation : Validation
        Of a model of lifetimes.
    groups : int
        How many groups.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The time's label.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if "risk" not in (table := validation.predictions):
        raise ValueError("plot_risk_groups needs the validation of a model of lifetimes.")
    ax = labelled(ax, name, "share with no event yet", "Kaplan–Meier curves by predicted risk")
    for number, part in enumerate(_bins(table["risk"], groups)):
        times = np.unique((rows := table.iloc[part])["measured"])
        times = np.append(min(0, times[0]), times[thinned(len(times))])
        end = {0: ", lowest risk", groups - 1: ", highest risk"}.get(number, "")
        ax.step(times, np.append(1, _alive(rows, times[1:])), where="post", label=f"{len(rows):,} rows{end}")
    ax.set_ylim(0, 1.02)
    legend(ax)
    return ax


def plot_calibration(validation: Validation, ax: Axes | None = None) -> Axes:
    """What happened against its held-out probability, in equal groups: a class, or outlasting each of three times.

    Parameters
    ----------
    validation : Validation
        Of a classifier or a model of lifetimes.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    chances, table = _outcomes(validation), validation.predictions
    ax, is_lifetime = labelled(ax, "predicted probability", "observed share", "Calibration, held out"), "event" in table
    count, total = int(np.clip(len(table) // _ROWS_IN_A_BIN, 2, _MOST_BINS)), chances.shape[1]
    for column in np.unique([total // 5, total // 2, 4 * total // 5]) if is_lifetime else range(total == 2, total):
        outcome, predicted, points = chances.columns[column], chances.iloc[:, column], []
        for part in _bins(predicted, count):
            rows = table.iloc[part]
            seen = (
                _alive(rows, outcome)
                if is_lifetime
                else np.average(rows["measured"] == outcome, weights=rows["weight"])
            )
            points.append((np.average(predicted.iloc[part], weights=rows["weight"]), seen))
        ax.plot(*np.transpose(points), "o-", label=f"outlasts {outcome:.4g}" if is_lifetime else f"is {outcome}")
    _diagonal(ax)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend(ax)
    return ax


def plot_roc(validation: Validation, ax: Axes | None = None) -> Axes:
    """The held-out ROC curve of the second class or, of more than two, of each against the rest.

    Parameters
    ----------
    validation : Validation
        Of a classifier.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    chances, table = _outcomes(validation), validation.predictions
    if "event" in table:
        raise ValueError("plot_roc needs the validation of a classifier.")
    ax = labelled(ax, "false positive rate", "true positive rate", "ROC curve, held out")
    for label, predicted in list(chances.items())[chances.shape[1] == 2 :]:
        if (truth := table["measured"] == label).nunique() == 2:
            area = roc_auc_score(truth, predicted, sample_weight=table["weight"])
            ax.plot(
                *roc_curve(truth, predicted, sample_weight=table["weight"])[:2], label=f"is {label}: AUC {area:.3f}"
            )
    if ax.lines:
        legend(ax)
    _diagonal(ax)
    return ax


def plot_influence(validation: Validation, ax: Axes | None = None, ids: Any = None) -> Axes:
    """Each held-out curve's residual distance Q against its leverage T², as multiples of their limits.

    Parameters
    ----------
    validation : Validation
        Of any model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    ids : array, optional
        A name for each row of X, to label the worst suspects by. By default their numbers.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = labelled(ax, "leverage T² ÷ its limit", "residual distance Q ÷ its limit", "Influence, held out")
    points, suspects = validation.predictions[["T2", "Q"]].clip(lower=1e-4), validation.suspects.index
    ax.loglog(*points.to_numpy()[thinned(len(points))].T, ".", alpha=0.6, label="ordinary")
    if len(suspects):
        ax.loglog(*points.loc[suspects[:MOST_POINTS]].to_numpy().T, "o", color="C3", markersize=4, label="suspect")
        legend(ax)
    for row in suspects[:_MOST_LABELS]:
        name = str(row if ids is None else np.asarray(ids)[row])
        ax.annotate(
            name, tuple(points.loc[row]), (3, 3), textcoords="offset points", fontsize="x-small", parse_math=False
        )
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.axvline(1, color="0.6", linewidth=0.8)
    return ax
