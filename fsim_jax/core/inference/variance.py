"""Standard errors: the link's noise, its bias, and the error in the index."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import ndtri, stdtrit

from fsim_jax.core.index import descent
from fsim_jax.core.index.descent import Jacobian
from fsim_jax.core.index.problem import Estimate, Problem, outer_sum
from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import pseudo_inverse
from fsim_jax.core.numerics.chunks import apply_in_chunks, items_per_chunk
from fsim_jax.core.numerics.compilation import namespace, step
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.numerics.widening import needs_float64
from fsim_jax.core.smoothing import bandwidth, binned, dense, link, mesh
from fsim_jax.core.smoothing.link import PlainLink, TabulatedLink
from fsim_jax.core.smoothing.smoother import Points, Smoother

_MOST_WAVES = 64
# At the ends of a series a window holds few rows, but the pooled variance rests on many.
_FREEDOM_OVER_TIME = 15


class Uncertainty(NamedTuple):
    """Tables on a mesh and a covariance, all on the common scale."""

    link: TabulatedLink
    bandwidth: Float[Array, " D"]
    """That of the bias correction."""
    table: Float[Array, "*G 4"]
    """The bias correction, its variance, that variance's degrees of freedom, and the variance of a slope."""
    means: Float[Array, "*G p+q"]
    covariance: Float[Array, "kp+q kp+q"]
    """Of the indices' coefficients, one index after another, then of the linear ones."""
    doubt: Array
    """A variance of the mean that no standard error shows: from the choice of model, and from overfitting."""


class Residuals(NamedTuple):
    left_out: Rows
    """As if the row had been left out of the link and of the index."""
    forecast: Rows
    """The same about the sharpened link, which is what predicts."""


class Margin(NamedTuple):
    """An interval is centre ± √(t²·link_variance + q²·index_variance), with Student's t on `freedom`."""

    centre: Any
    link_variance: Any
    freedom: Any
    index_variance: Any

    def student(self, level: float) -> Any:
        """Student's quantile is read from a table, in which its log is smooth."""
        xp, inverse = namespace(), np.linspace(1e-9, 0.5, 501)
        return xp.exp(xp.interp(1 / self.freedom, inverse, np.log(stdtrit(1 / inverse, (1 + level) / 2))))

    def half_width(self, level: float) -> Any:
        return (self.student(level) ** 2 * self.link_variance + normal(level) ** 2 * self.index_variance) ** 0.5


def normal(level: float) -> float:
    """The half-width of a normal interval, in standard errors."""
    return float(ndtri((1 + level) / 2))


def bounds(centre: Any, half: Any, contains: Any, ceiling: Any = np.inf) -> Any:
    """An interval, cut at a ceiling such as the horizon, and stretched where needed to hold the point estimate."""
    xp = namespace()
    lower, upper = xp.minimum(centre, ceiling) - half, xp.minimum(centre + half, ceiling)
    return xp.stack([xp.minimum(lower, contains), xp.maximum(upper, contains)], axis=-1)


def _wave_numbers(weights: Rows) -> tuple[Array, Array]:
    """The numbers of the cosines that a series of this padded length might use, and how many this one does."""
    numbers = jnp.arange(1, min(_MOST_WAVES, int(0.4 * len(weights) ** (2 / 3)) + 2) + 1, dtype=weights.dtype)
    return numbers, jnp.clip(jnp.floor(0.4 * weighted.count(weights) ** (2 / 3)), 2, _MOST_WAVES)


def _slow_waves(weights: Rows, rows: Array, numbers: Array) -> Float[Array, "rows waves"]:
    """The slowest cosines of a series, scaled so that Σ(Σvᵢ·waveᵢ)² estimates Var Σvᵢ under autocorrelation."""
    length, used = jnp.where(weights > 0, jnp.arange(len(weights)), 0).max() + 1, _wave_numbers(weights)[1]
    waves = jnp.cos(jnp.pi * jnp.outer((rows.astype(weights.dtype) + 0.5) / length.astype(weights.dtype), numbers))
    return waves * jnp.where(numbers <= used, jnp.sqrt(2 / used), 0)[None]


def sandwich(
    shares: binned.Operator | dense.Shares,
    residuals: Rows,
    weights: Rows,
    series: bool,
    pooled: Rows | None = None,
    repeats: Any = 1,
) -> tuple[Array, Array]:
    """Σl²e², or its long-run version for a series, and its degrees of freedom.

    A few small residuals must not make a short interval, so their squares are averaged with any `pooled` ones.
    """
    squares = [residuals**2] if pooled is None else [residuals**2, pooled]
    columns = jnp.stack([repeats * column for column in (jnp.ones_like(residuals), *squares)], axis=1)
    total, *parts = jnp.moveaxis(shares.apply_squared(columns), -1, 0)
    variance, freedom = (parts[0] + parts[-1]) / 2, jnp.maximum(divide(len(parts), total), 2)
    if not series:
        return variance, freedom

    def of_waves(numbers: Array) -> Array:
        waves = _slow_waves(weights, jnp.arange(len(weights)), numbers)
        return jnp.moveaxis(shares.apply(residuals[:, None] * waves), -1, 0)

    numbers, used = _wave_numbers(weights)
    long_run = (apply_in_chunks(of_waves, numbers, max(8, items_per_chunk(len(weights)))) ** 2).sum(axis=0)
    if isinstance(shares, binned.Operator) and shares.binning.smoother.timed:
        # A window in time sees too little of the series to judge its memory, so all times share one ratio.
        precision = divide(shares.binning.mass[..., 0].sum(axis=tuple(range(total.ndim - 1)), keepdims=True), total)
        long_run = variance * divide(*((precision * v).sum(axis=-1, keepdims=True) for v in (long_run, parts[0])))
        freedom = jnp.maximum(freedom, _FREEDOM_OVER_TIME)
    return jnp.maximum(long_run, variance / 2), jnp.minimum(freedom, used)


@step("smoother")
def plain_margin(plain: PlainLink, residuals: Rows, at: Points, smoother: Smoother) -> Margin:
    """A plain link's fit at new points with its variance: the papers' theorems, with the conditional variance."""
    centre = weighted.mean(plain.y, plain.weights)

    def of_window(window: dense.Window) -> Margin:
        shares = dense.Shares(dense.row_shares(window, plain.weights, smoother.degree))
        variance, freedom = sandwich(shares, residuals, plain.weights, smoother.blocked)
        return Margin(centre + shares.matrix @ (plain.y - centre), variance, freedom, 0 * variance)

    parts = dense.over_windows(of_window, plain.points, plain.weights, at, plain.bandwidth[None], smoother)
    return Margin(*(part[:, 0] for part in parts))


def _drift_residuals(operator: binned.Operator, y: Rows) -> Rows:
    """A smoother in time absorbs slow noise when one row is left out, and adds its own when a block is.

    Halfway between, the two cancel. At the ends a block leaves the fit to extrapolate, so its part is limited.
    """
    residuals = operator.residuals(y)
    single = operator.leave_out(residuals)
    extra = operator.leave_out(residuals, operator.binning.smoother.blocked) - single
    limit = 2 * weighted.mean(jnp.abs(extra), operator.binning.weights)
    return single + jnp.clip(extra, -limit, limit) / 2


def _coefficient_covariance(
    problem: Problem,
    estimate: Estimate,
    jacobian: Jacobian,
    means: Array,
    residuals: Rows,
    series: bool,
    index: str,
    fresh: Any,
) -> tuple[Array, Rows]:
    """The sandwich H⁻¹(Σggᵀe² + s²P)H⁻¹, and each row's leverage, which `fresh` scores do not have."""
    weights, linear = problem.weights, (0, len(estimate.linear_coef))
    penalty = jnp.diag(jnp.pad(jnp.tile(estimate.precision, estimate.coef.shape[1]), linear))
    gram = jacobian.total(lambda rows, _, w: outer_sum(rows, w), problem, means, None, weights)
    hessian = gram + penalty + jnp.pad(descent.scale_anchor(problem, estimate.coef, jacobian.slopes, weights), linear)
    free = jnp.append(jnp.full(estimate.coef.size, index != "known"), estimate.support)
    scale = jnp.where(free, divide(1, jnp.sqrt(jnp.diag(hessian))), 0)
    scales = jnp.outer(scale, scale)
    inverse = pseudo_inverse(hessian * scales, 10 * jnp.finfo(hessian.dtype).eps) * scales

    def leverages(inverse: Array) -> Rows:
        """Of the last columns, as many as the inverse has."""

        def of_chunk(chunk: Jacobian) -> Array:
            rows = chunk.matrix(means, problem.centre, problem.size)[:, -len(inverse) :]
            return ((rows @ inverse) * rows).sum(axis=1).astype(residuals.dtype)

        return weights * problem.repeats * apply_in_chunks(of_chunk, jacobian, items_per_chunk(4 * len(free)))

    def products(rows: Array, extra: tuple[Array, Array], share: Rows) -> Array:
        if series:
            return rows.T @ ((share * extra[0])[:, None] * _slow_waves(weights, extra[1], _wave_numbers(weights)[0]))
        return outer_sum(rows, (share * extra[0]) ** 2)

    leverage = jnp.where(fresh, 0, jnp.clip(leverages(inverse), 0, 0.9))
    scores = residuals * jnp.sqrt(problem.repeats / (1 - leverage))
    if count := len(estimate.linear_coef):
        # A covariate that marks a few rows fits their errors away, so the other rows must speak for them.
        own = gram[-count:, -count:] * jnp.outer(estimate.support, estimate.support)
        lost = jnp.minimum(leverages(pseudo_inverse(own, 1e-10)), 1)
        scores = jnp.copysign(jnp.sqrt((1 - lost) * scores**2 + lost * weighted.mean(scores**2, weights)), scores)
    meat = jacobian.total(products, problem, means, (scores, jnp.arange(len(scores))), weights)
    meat = meat @ meat.T if series else meat
    if index == "on a grid":
        # A grid's index stops short of the optimum. The step that remains counts as part of its error.
        gradient = jacobian.total(lambda rows, e, w: (w * e) @ rows, problem, means, residuals, weights)
        meat += jnp.outer(gradient, gradient)
    inflation = jnp.pad(jnp.full(estimate.coef.size, constants.TUNING_INFLATION**0.5), linear, constant_values=1)
    covariance = inverse @ (meat + weighted.mean(scores**2, weights) * penalty) @ inverse
    return covariance * jnp.outer(inflation, inflation), leverage


@needs_float64
@step("smoother", "index", "corrected", "narrowed")
def measure(
    problem: Problem,
    estimate: Estimate,
    fitted: TabulatedLink,
    residuals: Rows | None,
    evidence: Any,
    smoother: Smoother,
    index: str,
    corrected: bool = True,
    narrowed: bool = True,
) -> tuple[Uncertainty, Residuals]:
    """What `margin` needs, for an `index` that is "known", "estimated" or "on a grid".

    A plain link brings its own left-out `residuals`. Without `corrected`, the link keeps its bias, as in the papers.
    Unless `narrowed`, a straight link is corrected by one quadratic: the tails hold too few events for local ones.
    """
    (binning, y), pilot = problem.binned_at(estimate, smoother, binned.FINE), bandwidth.pilot(smoother, problem.weights)
    local, width, sharpening = mesh.read(binning.cells, fitted.table), fitted.bandwidth, 0 * y
    if residuals is None:
        operator = binning.operator(width)
        unsharpened = operator.residuals(y)
        residuals, sharpening = operator.leave_out(unsharpened, smoother.blocked), local[:, 0] - (y - unsharpened)
    # Among few rows, a line's training scores are held out too.
    fresh = evidence is not None and len(y) <= constants.SMALL_SAMPLE and evidence.straight
    means = descent.conditional_means(problem, binning.operator(jnp.maximum(width, pilot), 1))
    jacobian = Jacobian(problem.columns, binning.cells, local[:, 1 : 1 + smoother.n_indices])
    covariance, leverage = _coefficient_covariance(
        problem, estimate, jacobian, means, residuals, smoother.blocked, index, fresh
    )

    if corrected and narrowed:
        # A link that looked straight may still bend, so the interval allows it to.
        width = jnp.minimum(width, jnp.where(jnp.arange(len(pilot)) < smoother.n_indices, pilot, 2.0))
        width *= 0.75 if smoother.degree == 2 else 1
    # Sharpening gives the link the noise of a slightly narrower window.
    operator = binning.operator(width, 2) if corrected else binning.operator(width / 1.15)
    correction = corrected * (operator.apply(y[:, None]) - fitted.table[..., :1])[..., 0]
    errors = (_drift_residuals(operator, y) if smoother.timed else residuals) / jnp.sqrt(1 - leverage)
    pooled = errors**2 - binning.operator(2 * pilot, 0).residuals(errors**2)
    noise, freedom = sandwich(operator, errors, problem.weights, smoother.blocked, pooled, problem.repeats)
    table = jnp.stack(
        [correction, noise, freedom, 0.3 * noise / operator.along(operator.axes[0].bandwidth, 0) ** 2], -1
    )
    left_out, doubt = residuals / (1 - leverage), jnp.zeros((), y.dtype)
    if evidence is not None:
        # Held-out errors show what overfitting the leverages miss.
        own, held_out = (weighted.mean(errors**2, problem.weights) for errors in (left_out, evidence.residuals))
        left_out, doubt = (
            left_out * jnp.sqrt(jnp.maximum(divide(held_out, own), 1)),
            evidence.doubt + jnp.maximum(held_out - own, 0) / 2,
        )
        # A variance that rests on a few large errors is itself uncertain, as Student's t has it.
        spread = 1 + 3 * divide(
            (problem.weights * errors) ** 4 @ problem.repeats, ((problem.weights * errors) ** 2).sum() ** 2
        )
        table, covariance = table.at[..., 1].multiply(spread), covariance * spread
    tables = Uncertainty(fitted, width, table, means, covariance.astype(y.dtype), doubt)
    return tables, Residuals(left_out, left_out - sharpening)


@step("smoother")
def margin(uncertainty: Uncertainty, estimate: Estimate, centre: Array, new: Any, smoother: Smoother) -> Margin:
    """The parts of the interval for the mean at `new` columns and times, on the common scale."""
    columns, time = new
    fitted, size, (points, linear) = uncertainty.link, len(estimate.coef), estimate.project(columns, time, centre)
    cells, value = mesh.locate(fitted.mesh, points), link.evaluate(fitted, points, smoother)
    correction, variance, freedom, slope_variance = mesh.read(cells, uncertainty.table).T

    unexplained = (columns - centre[None] - mesh.read(cells, uncertainty.means))[:, :size]
    slopes, index_variance = [], jnp.full_like(value, uncertainty.doubt)
    for d in range(smoother.n_indices):
        block = uncertainty.covariance[d * size : (d + 1) * size, d * size : (d + 1) * size]
        # A score has a variance of 1, so its error can hardly be more.
        shift = jnp.sqrt(jnp.clip(((unexplained @ block) * unexplained).sum(axis=1), 0, 1))
        move = shift[:, None] * (jnp.arange(points.shape[1]) == d)[None]
        above, below = (link.evaluate(fitted, points + sign * move, smoother) for sign in (1, -1))
        slopes.append(divide(above - below, 2 * shift))
        # Where the link is flat, an error in the score still acts through its curvature and its noisy slope.
        index_variance += 0.75 * (above + below - 2 * value) ** 2 + slope_variance * shift**2
    rows = Jacobian(columns, cells, jnp.stack(slopes, axis=1)).matrix(uncertainty.means, centre, size)
    index_variance += jnp.maximum(((rows @ uncertainty.covariance) * rows).sum(axis=1), 0)

    edges = jnp.stack([jnp.clip(points[:, d], a.nodes[0], a.nodes[-1]) for d, a in enumerate(fitted.mesh)], axis=1)
    variance *= 1 + (((points - edges) / uncertainty.bandwidth[None]) ** 2).sum(axis=1)
    # Past the training scores the link may bend, and what is not followed of its slope may go on.
    beyond, followed = (
        jnp.abs(part[:, : len(slopes)]) for part in (points - edges, link.overshoot(fitted, points, smoother))
    )
    ranges = jnp.stack([axis.nodes[-1] - axis.nodes[0] for axis in fitted.mesh[: len(slopes)]])
    steepness = jnp.maximum(
        jnp.abs(mesh.read(cells, fitted.table)[:, 1 : 1 + len(slopes)]), (jnp.ptp(fitted.table[..., 0]) / ranges)[None]
    )
    index_variance += (steepness**2 * ((beyond - followed) ** 2 + (constants.CURVE_REACH * beyond) ** 2)).sum(axis=1)
    return Margin(value + correction + linear, variance, freedom, index_variance)
