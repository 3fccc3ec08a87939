"""The law of a new response: its quantiles, its survival function and its variance."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fsim_jax.core import fitting, intervals
from fsim_jax.core.index.problem import Problem, Scaling
from fsim_jax.core.inference import distribution, hazard
from fsim_jax.core.model import Model, Query, link_points, problem_of, regression
from fsim_jax.core.numerics import constants
from fsim_jax.core.numerics.chunks import map_steps
from fsim_jax.core.numerics.compilation import branch, namespace, remembered
from fsim_jax.core.numerics.padding import in_batches
from fsim_jax.core.response import groups, outcomes
from fsim_jax.core.smoothing import link
from fsim_jax.core.smoothing.kernels import GAUSSIAN
from fsim_jax.core.smoothing.smoother import Smoother

_BATCH = 4096


class Support(NamedTuple):
    """What the training responses show of where a new one can lie."""

    lowest: Any
    """0 if none is negative, or a bound that many sit on."""
    first: Any
    """The smallest response."""
    spacing: Any
    """That of whole numbers or another lattice that they all lie on, or else 0."""
    end: Any
    """The largest response."""
    known_until: Any
    """The end of follow-up, where that leaves the longest lifetimes unknown, or else infinity."""

    def squashed(self, values: Any) -> Any:
        """What would fall below the smallest response is pressed, in order, into the room above the bound."""
        xp, room = namespace(), self._room()
        pressed = self.first + room * xp.expm1(xp.minimum(values - self.first, 0) / room)
        return xp.where((values < self.first) & xp.isfinite(self.lowest), xp.maximum(pressed, self.lowest), values)

    def unsquashed(self, times: Any) -> Any:
        """Where a continuous law is read for P(Y > t): on a lattice, halfway to the next point."""
        xp, room, spacing = namespace(), self._room(), self.spacing + (self.spacing == 0)
        below = self.first + spacing * xp.floor((times - self.first) / spacing + 1e-6)
        times = xp.where(self.spacing > 0, below, times)
        is_certain = (times < self.lowest) | (times <= self.lowest) & (self.first > self.lowest)
        times = times + self.spacing / 2
        stretched = self.first + room * xp.log(xp.clip(1 + (times - self.first) / room, 1e-30, 1))
        return xp.where(
            is_certain, -np.inf, xp.where((times < self.first) & xp.isfinite(self.lowest), stretched, times)
        )

    def _room(self) -> Any:
        return namespace().clip(self.first - self.lowest, 1e-30, 1e30)


@remembered
def support(model: Model) -> Support:
    xp, (_, y, weights, event, *_) = namespace(), model.sample
    first, end = xp.where(weights > 0, y, np.inf).min(), xp.where(weights > 0, y, -np.inf).max()
    ordered, rounding = xp.sort(xp.where(weights > 0, y, first)) - first, np.finfo(y.dtype).eps ** 0.5
    gaps = xp.diff(ordered)
    spacing = xp.where(gaps > rounding * (end - first), gaps, end - first + (end == first)).min()
    is_lattice = (abs(ordered / spacing - (ordered / spacing).round()) < 1e-3).all() & (end > first)
    lowest = xp.maximum(xp.where(first < 0, -np.inf, 0), model.limits[0])
    is_cut_short = event is not None and xp.isfinite(model.target.horizon)
    return Support(lowest, first, spacing * is_lattice, end, xp.where(is_cut_short, end, np.inf))


class _Rows(NamedTuple):
    """Rows as a law sees them: the link's points, the one number that it is conditioned on, and the link's value."""

    points: Any
    risk: Any
    centre: Any


class _Noise(NamedTuple):
    """The training rows and their left-out errors, on `scaling`'s scale."""

    scaling: Scaling
    smoother: Smoother
    points: Any
    risk: Any
    errors: Any


@remembered
def _training_noise(model: Model) -> _Noise:
    if model.index is not None:
        points, fits = fitting.left_out(problem_of(model), model.estimate, model.smoother.for_descent())
        risk = fitting.risk_of(model.scaling, model.estimate, points, model.scaling.in_units(fits))
        errors = intervals.uncertainty(model)[1].forecast
        return _Noise(model.scaling, model.smoother.as_adaptive(degree=0), points, risk, errors)
    residuals, weights = intervals.plain_residuals(model), model.sample.weights
    fits = model.link.y - residuals
    centre = weights @ fits / weights.sum()
    spread = (weights @ (fits - centre) ** 2 / weights.sum()) ** 0.5
    scaling = Scaling(None, None, None, 1 + 0 * fits, None, centre, spread + (spread == 0), None, None)  # type: ignore[arg-type]
    risk, errors = scaling.standardised_y(fits), residuals / scaling.y_scale
    return _Noise(scaling, Smoother((GAUSSIAN,), adaptive=True), risk[:, None], risk, errors)


def _residual_law(model: Model, noise: _Noise, weights: Any) -> distribution.Distribution:
    """Censored times keep their events, and are not cut at the horizon."""
    (scaling, smoother, points, risk, errors), sample = noise, model.sample
    residuals, repeats = (
        (sample.y - model.target.y) / scaling.y_scale + errors,
        weights @ scaling.repeats / weights.sum(),
    )
    return distribution.describe(points, risk, residuals, sample.event, weights, repeats, smoother)


def _hazard_law(noise: _Noise, outcome: outcomes.Lifetimes, weights: Any) -> hazard.Hazard:
    rows: Any = (None, noise.risk, weights, None, noise.scaling.repeats, None, None, None, None)
    return hazard.on_scores(noise.risk, Problem(*rows), outcome)


def _by_residuals(law: distribution.Distribution, rows: _Rows, limits: Any, scale: Any) -> Any:
    return distribution.survival(
        law, rows.points, rows.risk, ((limits[None] - rows.centre[:, None]) / scale).astype(rows.risk.dtype)
    )


class _Laws(NamedTuple):
    residuals: Any
    hazard: Any
    by_hazard: Any


@remembered
def _laws(model: Model) -> _Laws:
    """Censored times get the law that better says, for held-out rows, which period they die in."""
    if model.family == "binomial":
        raise ValueError("A class has no quantiles, and no interval for an observation. Use its probability.")
    if model.family == "cox":
        return _Laws(None, model.hazard, True)
    xp, noise, (columns, y, weights, event, _, labels) = namespace(), _training_noise(model), model.sample
    if event is None:
        return _Laws(_residual_law(model, noise, weights), None, False)
    outcome, bounds, scale = outcomes.lifetimes(y, event, weights), support(model), noise.scaling.y_scale
    edges = xp.where(
        outcome.period[None] <= np.arange(constants.PERIODS)[:, None], outcome.knots[None], bounds.first
    ).max(axis=1)
    rows = _Rows(noise.points, noise.risk, model.target.y - scale * noise.errors)
    folds = groups.ranks(columns, y, weights, xp.arange(len(y)) if labels is None else labels) % constants.FOLDS

    def losses(fold: Any) -> Any:
        # On an accelerator the folds are traced together, though the caller is not.
        xp, kept = namespace(), weights * (folds != fold)
        by_hazard = hazard.cumulative(_hazard_law(noise, outcome, kept), rows.risk, 0 * rows.risk, edges, bounds.end)
        by_residuals = _by_residuals(_residual_law(model, noise, kept), rows, bounds.unsquashed(edges), scale)
        curves = (xp.exp(-by_hazard), by_residuals)
        return xp.stack([hazard.period_losses(alive, edges, y, event) @ (weights - kept) for alive in curves])

    # Among many rows one fold decides as well as all.
    totals = map_steps(losses, 1 if len(y) > constants.SMALL_SAMPLE else constants.FOLDS, 2048 * len(y)).sum(axis=0)
    return _Laws(_residual_law(model, noise, weights), _hazard_law(noise, outcome, weights), totals[0] < totals[1])


def _read(model: Model, query: Query, of_hazard: Any, of_residuals: Any) -> Any:
    """Apply one of two functions to batches of new rows: that for the law which the model has."""
    (residuals, law, by_hazard), centre, dtype = _laws(model), regression(model, query), model.target.y.dtype
    points = model.index and link_points(model, query, True)
    if model.family == "cox":
        return in_batches(lambda rows: of_hazard(law, *rows), (points[:, 0], centre.astype(dtype)), _BATCH)
    risk = fitting.risk_of(_training_noise(model).scaling, model.estimate, points, centre).astype(dtype)
    rows = _Rows(risk[:, None] if points is None else points, risk, centre)

    def shifted() -> Any:
        return in_batches(lambda part: of_residuals(residuals, part), rows, _BATCH).astype(centre.dtype)

    def on_time_axis() -> Any:
        return in_batches(lambda part: of_hazard(law, *part), (risk, 0 * risk), _BATCH).astype(centre.dtype)

    return shifted() if law is None else branch(by_hazard, on_time_axis, shifted)


def quantiles(model: Model, query: Query, levels: Any) -> Any:
    """Infinite where follow-up ended too soon to know them."""
    xp, bounds, levels = namespace(), support(model), levels.astype(model.target.y.dtype)

    def of_residuals(law: distribution.Distribution, rows: _Rows) -> Any:
        residuals = distribution.quantiles(law, rows.points, rows.risk, levels)
        return bounds.squashed(rows.centre[:, None] + _training_noise(model).scaling.y_scale * residuals)

    values = _read(model, query, partial(hazard.quantiles, levels=levels, end=bounds.end), of_residuals)
    return xp.where(values > bounds.known_until, np.inf, xp.minimum(values, model.limits[1])).astype(values.dtype)


def cumulative_hazard(model: Model, query: Query, times: Any) -> Any:
    """−log P(Y > t)."""
    bounds, at = support(model), namespace().asarray(times, model.target.y.dtype)

    def of_residuals(law: distribution.Distribution, rows: _Rows) -> Any:
        xp, limits = namespace(), bounds.unsquashed(times)
        alive = _by_residuals(law, rows, limits, _training_noise(model).scaling.y_scale)
        return xp.where(limits[None] == -np.inf, 0, -xp.log(alive))

    return _read(model, query, partial(hazard.cumulative, times=at, end=bounds.end), of_residuals)


def restricted_mean(model: Model, query: Query, horizon: Any) -> Any:
    """For the family "cox", whose link is no mean."""
    horizon, end = namespace().asarray(horizon, model.target.y.dtype), support(model).end
    return _read(model, query, partial(hazard.restricted_mean, horizon=horizon, end=end), None)


def observation_interval(model: Model, query: Query, level: float) -> Any:
    """Where the upper end is unknown, the lower one takes all the chance of a miss."""
    xp, bounds = namespace(), support(model)
    # A hazard's steps and fitted ratios cost each tail about a row, which the residuals' law allows for itself.
    misses = np.array([(1 - level) / 2, 1 - level])
    misses = xp.maximum(misses - _laws(model).by_hazard / (model.sample.weights > 0).sum(), misses / 2)
    lower, alone, upper = quantiles(model, query, xp.append(misses, 1 - misses[0])).T
    lower = xp.minimum(xp.where(xp.isinf(upper), alone, lower), bounds.known_until)
    if model.family == "gaussian":
        # A new response is no more certain than its mean, which far from the data the residuals cannot show.
        least, most = intervals.mean_interval(model, query, level, "default").T
        lower, upper = xp.maximum(xp.minimum(lower, least), bounds.lowest), xp.maximum(upper, most)
    return xp.stack([lower, upper], axis=1)


@remembered
def _variance_link(model: Model) -> link.TabulatedLink:
    """Under censoring, the rows that were seen are weighted up."""
    noise, (seen, _) = _training_noise(model), fitting.first_target(model.sample, model.target.horizon, "ipcw")
    residuals = (seen.y - model.target.y) / model.scaling.y_scale + intervals.uncertainty(model)[1].left_out
    return distribution.smooth_positive(noise.points, residuals**2, seen.weights, noise.smoother)[0]


def noise_variance(model: Model, query: Query) -> Any:
    axes, table, *_ = _variance_link(model)
    return model.scaling.y_scale**2 * namespace().maximum(intervals.read_table_at(model, axes, table, query)[:, 0], 0)
