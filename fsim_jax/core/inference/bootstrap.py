"""The wild bootstrap: refits for intervals, the width of a band, and the test that a link does not drift."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsim_jax.core.index import multistart
from fsim_jax.core.index.descent import descend, footprint
from fsim_jax.core.index.problem import Estimate, Problem
from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.chunks import map_in_chunks, map_over
from fsim_jax.core.numerics.compilation import T, step
from fsim_jax.core.numerics.weighted import Rows
from fsim_jax.core.numerics.widening import needs_float64
from fsim_jax.core.smoothing import backends, bandwidth, binned, link, mesh
from fsim_jax.core.smoothing.link import PlainLink, TabulatedLink
from fsim_jax.core.smoothing.smoother import Points, Smoother

Refit = tuple[Estimate, TabulatedLink]

_REFIT_STEPS = 4
_BAND_DRAWS = 1000
_DRIFT_BANDWIDTHS = (0.1, 0.2, 0.4, 0.8, 1.6)


def _resample(
    statistic: Callable[[Rows], T], keys: Array, residuals: Rows, weights: Rows, series: bool, mapper: Any, numbers: int
) -> T:
    """A statistic of the residuals as they are, then under each key's random signs.

    A series gets a sign for each block of about √n rows, from a random offset.
    """

    def draw(item: tuple[Array, Array]) -> T:
        offset_key, sign_key = jax.random.split(item[0])
        signs = jax.random.rademacher(sign_key, weights.shape, weights.dtype)
        if series:
            length = jnp.ceil(jnp.sqrt(weighted.count(weights))).astype(jnp.int32)
            signs = signs[(jnp.arange(len(weights)) + jax.random.randint(offset_key, (), 0, length)) // length]
        return statistic(residuals * jnp.where(item[1], signs, 1))

    return mapper(draw, (jnp.concatenate([keys[:1], keys]), jnp.arange(len(keys) + 1) > 0), numbers)


def _error_size(errors: Float[Array, "1+B m"], level: float) -> Float[Array, " m"]:
    return jnp.quantile(jnp.abs(errors[1:]), min(level * len(errors) / (len(errors) - 1), 1), axis=0)


@needs_float64
@step("smoother", "known_index")
def refit(
    keys: Array,
    problem: Problem,
    estimate: Estimate,
    residuals: Rows,
    width: Array,
    smoother: Smoother,
    known_index: bool,
) -> tuple[Refit, Refit]:
    """The bias-corrected fit that makes the data, and a batch of refits."""
    quadratic, (points, y) = smoother._replace(degree=2), problem.project(estimate)
    truth = problem.tabulate(estimate, width, quadratic)
    mean = problem.y - y + mesh.interpolate(truth.mesh, truth.table, points)[:, 0]
    plan = multistart.polishing(problem, smoother, False, _REFIT_STEPS)._replace(tune=False)

    def one(noise: Rows) -> Refit:
        drawn = problem._replace(y=mean + noise)
        if known_index:
            found = multistart.given(drawn, estimate.coef, smoother)
        else:
            found = descend(drawn, estimate, plan, smoother.for_descent())
        return found, drawn.tabulate(found, width, quadratic)

    numbers = footprint(problem, smoother)
    return (estimate, truth), _resample(one, keys, residuals, problem.weights, smoother.blocked, map_over, numbers)


@step("smoother", "level")
def refit_half_width(refits: tuple[Refit, Refit], rows: Any, ceiling: Array, smoother: Smoother, level: float) -> Array:
    """The size that the refits' errors stay within with chance `level`, at `rows` as `Estimate.project` takes them."""

    def predict(fitted: Refit) -> Array:
        points, linear = fitted[0].project(*rows)
        return jnp.minimum(link.evaluate(fitted[1], points, smoother) + linear, ceiling)

    return _error_size(map_over(predict, refits[1], 16 * len(rows[0])) - predict(refits[0])[None], level)


@step("smoother", "level")
def plain_half_width(
    keys: Array, plain: PlainLink, residuals: Rows, at: Points, smoother: Smoother, level: float
) -> Array:
    """With no index the fit is linear in y, so a refit's error is the smoothed noise."""

    def error(noise: Rows) -> Array:
        return backends.smooth(plain.points, noise, plain.weights, at, plain.bandwidth[None], smoother)[0]

    errors = _resample(error, keys, residuals, plain.weights, smoother.blocked, map_in_chunks, len(residuals))
    return _error_size(errors, level)


@step("smoother")
def largest_deviations(
    problem: Problem, estimate: Estimate, residuals: Rows, width: Array, smoother: Smoother
) -> Array:
    """Draws of the largest standardised error of the corrected link over its whole mesh."""
    binning, _ = problem.binned_at(estimate, smoother, binned.MEDIUM)
    operator, variance = binning.operator(width, 2), binning.spread((binning.weights * residuals**2)[:, None])
    noise = jnp.sqrt(variance) * jax.random.normal(
        jax.random.key(0), (*variance.shape[:-1], _BAND_DRAWS), variance.dtype
    )
    errors = weighted.divide(jnp.abs(operator.coefficients(noise)[0]), jnp.sqrt(operator.squared_shares(variance)))
    return errors.reshape(-1, _BAND_DRAWS).max(axis=0)


@step("smoother")
def drift_gains(keys: Array, problem: Problem, estimate: Estimate, width: Array, smoother: Smoother) -> Array:
    """The share of the stationary block-CV error that a drift removes: in the data, then in each null draw."""
    (binning, y), pilot = (
        problem.binned_at(estimate, smoother, binned.COARSE),
        bandwidth.pilot(smoother, problem.weights),
    )
    still = jnp.minimum(width, 2 * pilot).at[-1].set(bandwidth.UNBOUNDED)
    # A drift is looked for in the residuals, so a wide window in the score adds no bias and much power.
    operator, wide = binning.operator(still), jnp.maximum(still, 1.5 * pilot)
    ladder = jnp.stack([wide.at[-1].set(h) for h in (bandwidth.UNBOUNDED, *_DRIFT_BANDWIDTHS)])

    def gain(noise: Rows) -> Array:
        totals = binning.spread(noise[:, None])
        errors = map_over(lambda h: bandwidth.binned_error(binning, h, noise, totals)[0], ladder, binning.footprint)
        return weighted.divide(errors[0] - errors[1:].min(), errors[0])

    residuals = operator.leave_out(operator.residuals(y))
    return _resample(gain, keys, residuals, problem.weights, smoother.blocked, map_in_chunks, 8 * len(y))
