"""The law of a new response: Beran's estimate for the scaled residuals, around the fitted mean."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.chunks import map_over, take_rows
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import censoring
from fsim_jax.core.response.censoring import Events
from fsim_jax.core.smoothing import bandwidth, binned, link, mesh
from fsim_jax.core.smoothing.link import TabulatedLink
from fsim_jax.core.smoothing.smoother import Points, Smoother

_NODES = 15
_LOG_ODDS = (-12.0, 12.0, 481)
_WIDENING = 2.0
_HEAVIEST_TAIL = 4.0


class Distribution(NamedTuple):
    scale: TabulatedLink
    """The mean absolute residual."""
    nodes: Float[Array, " G"]
    quantiles: Float[Array, "G levels"]
    """Of the scaled residuals near each node of the risk score, at evenly spaced log-odds."""


@step("smoother")
def smooth_positive(points: Points, values: Rows, weights: Rows, smoother: Smoother) -> tuple[TabulatedLink, Rows]:
    """A local constant fit, which stays positive, at a cross-validated bandwidth, and its leave-one-out values."""
    smoother = smoother.as_adaptive(degree=0)
    binning, pilot = binned.bin_rows(points, weights, smoother, binned.MEDIUM), bandwidth.pilot(smoother, weights)
    width = bandwidth.tune(binning, divide(values, weighted.mean(values, weights)), pilot, 0.7 * pilot[0]).bandwidth
    operator = binning.operator(width)
    left_out = values - operator.leave_out(operator.residuals(values))
    return link.tabulate(binned.bin_rows(points, weights, smoother, binned.FINE), values, width), left_out


def _imputed_sizes(residuals: Rows, event: Events, weights: Rows) -> Rows:
    """|residual|, with its mean beyond the censoring point in place of a censored one."""
    line = censoring.timeline(residuals, event, weights)
    before, after, _ = censoring.product_limit(line.event.at[-1].set(True), line.weights)
    beyond = divide(lax.cumsum((before - after) * jnp.abs(line.time), reverse=True), before)
    return line.to_rows(jnp.where(line.event, jnp.abs(line.time), beyond))


def _quantiles(line: censoring.Timeline, weights: Rows, levels: Array, repeats: Array) -> Array:
    """Kaplan–Meier quantiles, with exponential tails where the data end."""
    _, after, _ = censoring.product_limit(line.event, weights)
    rows = (weights @ line.event) ** 2 / (weights**2 @ line.event) / repeats
    # A new residual falls below the i-th of n with chance i/(n + 1).
    below = (1 - after) * rows / (rows + 1)
    counted = line.event & (weights > 0)
    first, last = weighted.extent(line.time, counted)
    time = lax.cummax(jnp.where(counted, line.time, first))
    least, most = jnp.maximum(jnp.where(counted, below, 1).min(), 0.2 / (rows + 1)), below[-1]
    low, high = jnp.interp(jnp.array([0.25, 0.75], levels.dtype) * most, below, time)
    upper = divide(weights @ jnp.maximum(line.time - high, 0), weights @ (counted & (line.time >= high)))
    # With almost no events to measure it by, the tail's scale would run away.
    upper = jnp.minimum(upper, _HEAVIEST_TAIL)
    lower = divide(weights @ jnp.maximum(low - line.time, 0), weights @ (line.time <= low))
    inside = jnp.where(levels >= most, last, jnp.interp(jnp.clip(levels, least, most), below, time))
    above, under = (jnp.log(jnp.maximum(ratio, 1)) for ratio in ((1 - most) / (1 - levels), least / levels))
    return inside + upper * above - lower * under


@step("smoother")
def describe(
    points: Points, risk: Rows, residuals: Rows, event: Events | None, weights: Rows, repeats: Array, smoother: Smoother
) -> Distribution:
    """From out-of-sample residuals, which hold the error of the fitted mean as well as the noise."""
    seen = jnp.ones(len(risk), bool) if event is None else event

    def rescale(state: tuple[TabulatedLink | None, Rows]) -> tuple[TabulatedLink, Rows]:
        sizes = jnp.abs(residuals) if event is None else state[1] * _imputed_sizes(residuals / state[1], event, weights)
        floor = 0.1 * weighted.mean(sizes, weights) + jnp.finfo(sizes.dtype).eps
        scale, left_out = smooth_positive(points, sizes, weights, smoother)
        return scale._replace(table=jnp.maximum(scale.table[..., :1], floor)), jnp.maximum(left_out, floor)

    state = (jax.tree.map(jnp.zeros_like, jax.eval_shape(rescale, (None, risk))[0]), jnp.ones_like(risk))
    scale, row_scale = lax.fori_loop(0, 1 if event is None else 3, lambda _, state: rescale(state), state)
    line = censoring.timeline(residuals / row_scale, seen, weights)
    nodes, bandwidths = censoring.beran_nodes(risk, weights, _NODES)
    # Tails need many rows, and the scale has already taken out most of what varies.
    broad = weighted.typical_spread(risk, weights) * (weighted.count(weights) / 8) ** -0.25
    levels, ordered = jax.nn.sigmoid(jnp.linspace(*_LOG_ODDS, dtype=risk.dtype)), take_rows(risk, line.order)
    windows = (nodes, _WIDENING * jnp.maximum(bandwidths, broad))

    def at_node(window: tuple[Array, Array]) -> Array:
        return _quantiles(line, censoring.beran_weights(ordered, line.weights, *window), levels, repeats)

    table = map_over(at_node, windows, 16 * (len(risk) + len(levels)))
    return Distribution(scale, nodes, lax.cummax(table, axis=1))


def _local_quantiles(law: Distribution, points: Points, risk: Array, table: Float[Array, "G Q"]) -> Array:
    scale = mesh.interpolate(law.scale.mesh, law.scale.table, points)
    return scale * jax.vmap(lambda column: jnp.interp(risk, law.nodes, column), 1, 1)(table)


@step()
def quantiles(law: Distribution, points: Points, risk: Array, levels: Float[Array, " Q"]) -> Float[Array, "m Q"]:
    """Quantiles of the residual at new rows. They never cross."""
    grid = jnp.linspace(*_LOG_ODDS, dtype=levels.dtype)
    table = jax.vmap(lambda row: jnp.interp(jax.scipy.special.logit(levels), grid, row))(law.quantiles)
    return _local_quantiles(law, points, risk, table)


@step()
def survival(law: Distribution, points: Points, risk: Array, residuals: Float[Array, "m T"]) -> Float[Array, "m T"]:
    """The chance that a new row's residual exceeds each of the given ones."""
    grid = jnp.linspace(*_LOG_ODDS, dtype=residuals.dtype)
    rows = _local_quantiles(law, points, risk, law.quantiles)
    return jax.nn.sigmoid(-jax.vmap(lambda at, row: jnp.interp(at, row, grid))(residuals, rows))
