"""Figures of a fitted model. Each function takes and returns Matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.special import ndtri

from fsim_jax import _checks
from fsim_jax.core import bands
from fsim_jax.core.index.bases import by_curve
from fsim_jax.core.model import Query, linear_part, regression, scores_of
from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators import response
from fsim_jax.estimators.index_methods import IndexEstimator
from fsim_jax.estimators.regressor import CurveRegressor
from fsim_jax.estimators.time_varying import TimeVaryingSingleIndexRegressor
from fsim_jax.reports.axes import labelled, thinned

_MOST_CURVES = 300
_SCORE = "score ⟨θ, X⟩"
_LINK_SCALES = {"binomial": "log odds", "cox": "log hazard ratio"}


def _pieces(model: IndexEstimator, ax: Axes, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each curve, where it is drawn and its part of the last axis. Several stand side by side, equally tall."""
    grids = model._layout.model_grids
    pieces = [(np.sort(grid), part[..., np.argsort(grid)]) for part, grid in by_curve(values, grids)]
    if len(grids) == 1:
        return pieces
    ax.set(xticks=range(1, len(grids) + 1), xlabel="curve", ylabel=f"{ax.get_ylabel()}, each curve on its own scale")
    return [
        (k + 0.55 + 0.9 * (grid - grid[0]) / np.ptp(grid), part / (np.abs(part).max() or 1))
        for k, (grid, part) in enumerate(pieces)
    ]


def plot_index(model: IndexEstimator, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """θ(t) with its pointwise band.

    Parameters
    ----------
    model : estimator
        A fitted model.
    level : float
        The band's chance of covering.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = labelled(ax, "grid position", "θ", f"Index, with a {level:.0%} pointwise band")
    bands = model.index_band(level).reshape(model.n_indices_, -1, 2)
    values = np.stack([np.atleast_2d(model.index_), bands[..., 0], bands[..., 1]], axis=1)
    for at, piece in _pieces(model, ax, values):
        for number, (index, *band) in enumerate(piece):
            ax.fill_between(at, *band, color=f"C{number}", alpha=0.2, linewidth=0)
            ax.plot(at, index, color=f"C{number}", label=f"index {number + 1}")
    if model.n_indices_ > 1:
        ax.legend(handles=ax.lines[-model.n_indices_ :])
    ax.axhline(0, color="0.6", linewidth=0.7)
    return ax


def _scores(model: IndexEstimator, X: Any) -> np.ndarray:
    """`transform` as an array, whatever `set_output` says."""
    return scores_of(model.model_, model._read(X).curves)


def _slice(scores: np.ndarray, ends: tuple[float, float], count: int) -> np.ndarray:
    """Even steps between two quantiles of the first score, at the median of the others."""
    along = np.tile(np.median(scores, axis=0), (count, 1))
    along[:, 0] = np.linspace(np.quantile(scores[:, 0], ends[0]), np.quantile(scores[:, 0], ends[1]), count)
    return along


def _at_last_time(model: IndexEstimator, scores: np.ndarray) -> Query:
    return Query(scores, np.ones(len(scores)) if model.model_.smoother.timed else None)


def _observed(y: Any, event: Any, rows: int) -> response.Response:
    return response.read(y, event, None, rows, "A plot", allow_missing=True)


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, observed: response.Response) -> None:
    seen = np.ones(len(x), bool) if observed.event is None else observed.event
    shown = np.zeros(len(x), bool)
    shown[thinned(len(x))] = True
    shown &= ~observed.missing
    ax.plot(x[shown & seen], y[shown & seen], ".", color="0.35", alpha=0.6, markersize=5, label="observed")
    if not seen.all():
        ax.plot(x[shown & ~seen], y[shown & ~seen], "2", color="C3", alpha=0.7, label="censored (true value is higher)")
        ax.legend(fontsize="small")


@computing()
def plot_link(
    model: IndexEstimator,
    X: Any,
    y: Any,
    event: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
    name: str = "response",
    **where: Any,
) -> Axes:
    """The link and its simultaneous band over the data, less any linear part.

    With several indices it is the slice along the first, at the median of the others. A link that drifts is drawn
    at the last time. Log odds and log hazard ratios are drawn over a mark for each row.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    y : array of shape (n,)
        Their responses or censored times.
    event : array of shape (n,), optional
        False or 0 where y is censored.
    level : float
        The band's chance of covering.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.
    **where
        `time`, for a model that drifts.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    query, fitted = model._query(X, **where), model.model_
    along = _at_last_time(model, _slice(query.scores, (0, 1), 200))
    title = "Link" if along.time is None else "Link at the last time"
    ax = labelled(ax, _SCORE, _LINK_SCALES.get(fitted.family, name), f"{title}, with a {level:.0%} simultaneous band")
    if fitted.family == "gaussian":
        observed = _observed(y, event, len(query.scores))
        _scatter(ax, query.scores[:, 0], observed.y - linear_part(fitted, query), observed)
    else:
        shown = query.scores[thinned(len(query.scores)), 0]
        ax.plot(shown, np.full(len(shown), 0.02), "|", color="0.35", alpha=0.4, transform=ax.get_xaxis_transform())
    ax.plot(along.scores[:, 0], regression(fitted, along), color="C0")
    limits, band = ax.get_ylim(), bands.link_band(fitted, along, _checks.probabilities("level", level).item())
    ax.fill_between(along.scores[:, 0], *band.T, color="C0", alpha=0.2, linewidth=0)
    ax.set_ylim(limits)
    if fitted.family == "gaussian" and np.isfinite(model.horizon_):
        ax.axhline(model.horizon_, color="0.6", linestyle=":")
        ax.annotate("horizon", (0.01, model.horizon_), xycoords=ax.get_yaxis_transform(), va="bottom", color="0.4")
    return ax


@computing()
def plot_link_surface(model: IndexEstimator, X: Any, ax: Axes | None = None, name: str = "response") -> Axes:
    """The link over the first two scores, where there are data. A third is at its median, and time at its last.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    if model.n_indices_ < 2:
        raise ValueError("plot_link_surface needs a model with two or three indices. Use plot_link for one.")
    scores = _scores(model, X)
    scores = scores[thinned(len(scores))]
    scores[:, 2:] = np.median(scores[:, 2:], axis=0)
    ax = labelled(ax, "first score", "second score", "The link in two scores")
    drawn = ax.scatter(scores[:, 0], scores[:, 1], 16, regression(model.model_, _at_last_time(model, scores)))
    ax.figure.colorbar(drawn, ax=ax).set_label(name, parse_math=False)
    return ax


def plot_quantiles(
    model: CurveRegressor,
    X: Any,
    y: Any,
    event: Any = None,
    quantiles: Any = (0.1, 0.5, 0.9),
    ax: Axes | None = None,
    name: str = "response",
    **where: Any,
) -> Axes:
    """Each row's predicted quantiles, and its response, against its fitted mean.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    y : array of shape (n,)
        Their responses or censored times.
    event : array of shape (n,), optional
        False or 0 where y is censored.
    quantiles : sequence of float
        The levels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.
    **where
        `time`, for a model that drifts.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    fitted, predicted = model.predict(X, **where), model.predict_quantiles(X, quantiles, **where)
    ax = labelled(ax, "fitted value", name, "Quantiles of a new response")
    observed, shown = _observed(y, event, len(fitted)), thinned(len(fitted))
    _scatter(ax, fitted, observed.y, observed)
    for level, column in zip(np.ravel(quantiles), predicted.T, strict=True):
        ax.plot(fitted[shown], column[shown], "_", markersize=4, label=f"{100 * level:g}% quantile")
    ax.legend(fontsize="small")
    return ax


def plot_cv(model: Any, ax: Axes | None = None) -> Axes:
    """The cross-validation curve or, after a search, the surface with the candidates from best to worst.

    Parameters
    ----------
    model : estimator
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    surface, settings = model.cv_surface_, model.cv_bandwidths_
    label = "bandwidth" if model.neighbors_ is None else "neighbours"
    if len(surface) > 1:
        ax = labelled(ax, f"{label}: place in the list tried", "candidate, by rank", "Cross-validation surface")
        ranked = surface[np.argsort(surface.min(axis=1))][thinned(len(surface))]
        extent = (0.5, surface.shape[1] + 0.5, len(surface), 0)
        image = ax.imshow(ranked, aspect="auto", interpolation="nearest", extent=extent)
        ax.figure.colorbar(image, ax=ax, label="criterion")
        return ax
    ax = labelled(ax, label, "leave-out criterion", "Cross-validation of the link")
    widths, place = np.unique(settings[0], return_inverse=True)
    errors = np.array([surface[0][place == i].min() for i in range(len(widths))])
    straight = widths > 1e4 * widths[0]
    ax.semilogx(widths[~straight], errors[~straight], "o-")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    if straight.any():
        ax.axhline(errors[straight].min(), color="C1", linestyle="--", label="infinite bandwidth")
        ax.legend()
    return ax


def _residuals(model: CurveRegressor, X: Any, y: Any, event: Any, where: Any) -> tuple[Any, Any, response.Response]:
    """The fitted values, the residuals and the response."""
    fitted = model.predict(X, **where)
    observed = _observed(y, event, len(fitted))
    return fitted, np.minimum(observed.y, model.horizon_) - fitted, observed


def plot_residuals(
    model: CurveRegressor, X: Any, y: Any, event: Any = None, ax: Axes | None = None, **where: Any
) -> Axes:
    """Residuals against fitted values.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    y : array of shape (n,)
        Their responses or censored times.
    event : array of shape (n,), optional
        False or 0 where y is censored.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    **where
        `time`, for a model that drifts.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = labelled(ax, "fitted value", "residual", "Residuals")
    _scatter(ax, *_residuals(model, X, y, event, where))
    ax.axhline(0, color="C0")
    return ax


def plot_qq(model: CurveRegressor, X: Any, y: Any, event: Any = None, ax: Axes | None = None, **where: Any) -> Axes:
    """Residuals against normal quantiles. Under censoring the uncensored ones stand for the rest, by their weights.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    y : array of shape (n,)
        Their responses or censored times.
    event : array of shape (n,), optional
        False or 0 where y is censored.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    **where
        `time`, for a model that drifts.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    _, residuals, observed = _residuals(model, X, y, event, where)
    weights = response.known_targets(observed, model.horizon_, observed)[1]
    order = np.argsort(residuals)
    order = order[weights[order] > 0]
    shares = weights[order] / weights.sum()
    normal, shown = ndtri(np.cumsum(shares) - shares / 2), thinned(len(order))
    ax = labelled(ax, "normal quantile", "residual", "Normal Q-Q plot")
    ax.plot(normal[shown], residuals[order][shown], ".", color="0.35")
    low, high = np.interp([-0.6745, 0.6745], normal, residuals[order])
    ax.axline((0, (low + high) / 2), slope=(high - low) / 1.349, color="C0")
    return ax


def plot_curves(model: IndexEstimator, X: Any, ax: Axes | None = None) -> Axes:
    """The curves as the model sees them, coloured by their first score.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    curves = model._read(X).curves
    curves = curves[thinned(len(curves), _MOST_CURVES)]
    scores = scores_of(model.model_, curves)[:, 0]
    ax = labelled(ax, "grid position", "X", "Curves, coloured by score")
    for at, piece in _pieces(model, ax, curves):
        lines = [np.column_stack([at, curve]) for curve in piece]
        drawn = ax.add_collection(LineCollection(lines, array=scores, linewidths=0.7, alpha=0.8))
    ax.autoscale_view()
    ax.figure.colorbar(drawn, ax=ax, label=_SCORE)
    return ax


@computing()
def _drift_table(model: TimeVaryingSingleIndexRegressor, X: Any, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """m(u, z) over the central scores, with a row for each time."""
    along = _slice(_scores(model, X), (0.02, 0.98), 60)
    values = regression(model.model_, Query(np.tile(along, (len(times), 1)), np.repeat(times, len(along))))
    return along[:, 0], values.reshape(len(times), -1)


def plot_drift(model: TimeVaryingSingleIndexRegressor, X: Any, ax: Axes | None = None, name: str = "response") -> Axes:
    """m(u, z) as a heat map.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    times = np.linspace(0, 1, 60)
    scores, values = _drift_table(model, X, times)
    ax = labelled(ax, "rescaled time u", _SCORE, "The link over time")
    drawn = ax.pcolormesh(times, scores, values.T, shading="gouraud")
    ax.figure.colorbar(drawn, ax=ax).set_label(name, parse_math=False)
    return ax


def plot_drift_slices(
    model: TimeVaryingSingleIndexRegressor,
    X: Any,
    u: Any = (0.1, 0.3, 0.5, 0.7, 1.0),
    ax: Axes | None = None,
    name: str = "response",
) -> Axes:
    """m(u, z) against the score, at a few rescaled times.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table of shape (n, columns)
        Its rows, usually those that it was fitted to.
    u : sequence of float
        Rescaled times, from 0 to 1.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure.
    name : str
        The response's label.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    times = np.atleast_1d(np.asarray(u, float))
    scores, values = _drift_table(model, X, times)
    ax = labelled(ax, _SCORE, name, "The link at several times")
    for time, row in zip(times, values, strict=True):
        ax.plot(scores, row, color=colormaps["viridis"](0.9 * time), label=f"u = {time:g}")
    ax.legend(fontsize="small")
    return ax
