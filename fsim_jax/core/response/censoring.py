"""Right censoring: Kaplan–Meier weights, the horizon, and responses that stand in for the lifetime."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.chunks import sum_over, take_rows
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.ordering import sorting_order
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.smoothing.kernels import GAUSSIAN
from fsim_jax.core.smoothing.windows import sort_rows

Events = Bool[Array, " n"]
METHODS = ("doubly_robust", "ipcw", "synthetic")

_BERAN_NODES = 25
_BERAN_NEIGHBOURS = 16


class Timeline(NamedTuple):
    """Rows in time order: those of weight 0 first, and at a tied time the events before the censorings."""

    order: Int[Array, " n"]
    time: Rows
    event: Events
    weights: Rows

    def to_rows(self, values: Array) -> Array:
        return jnp.zeros_like(values).at[self.order].set(values, unique_indices=True)


def timeline(time: Rows, event: Events, weights: Rows) -> Timeline:
    place = jnp.where(event, jnp.cumsum(event), event.sum() + jnp.cumsum(~event)) - 1
    events_first = jnp.zeros(len(time), jnp.int32).at[place].set(jnp.arange(len(time), dtype=jnp.int32))
    order = events_first[sorting_order(jnp.where(weights > 0, time, -jnp.inf)[events_first])]
    return Timeline(order, *take_rows((time, event, weights), order))


def product_limit(jumps: Events, weights: Rows) -> tuple[Rows, Rows, Rows]:
    """For rows in time order: the survival just before each row, just after it, and the weight at risk."""
    at_risk = lax.cumsum(weights, reverse=True)
    after = jnp.cumprod(jnp.where(jumps & (weights > 0), divide(jnp.append(at_risk[1:], 0), at_risk), 1))
    return jnp.append(jnp.ones(1, after.dtype), after[:-1]), after, at_risk


def _inverse_weights(line: Timeline) -> Rows:
    before, _, _ = product_limit(~line.event, line.weights)
    return line.to_rows(jnp.where(line.event & (line.weights > 0), divide(1, before), 0))


@step()
def inverse_weights(time: Rows, event: Events, weights: Rows) -> Rows:
    """δ/Ḡ(T−)."""
    return _inverse_weights(timeline(time, event, weights))


@step()
def survival_at(time: Rows, event: Events, weights: Rows, at: Array) -> Array:
    """The Kaplan–Meier estimate of P(Y > at)."""
    line = timeline(time, event, weights)
    before, after, _ = product_limit(line.event, line.weights)
    passed = jnp.searchsorted(jnp.where(line.weights > 0, line.time, -jnp.inf), at, side="right")
    return jnp.append(before[:1], after)[passed]


@step()
def uncensored_before(time: Rows, event: Events, weights: Rows, at: Array) -> Array:
    """Ḡ(at−), held at its last positive value."""
    line = timeline(time, event, weights)
    before, _, _ = product_limit(~line.event, line.weights)
    passed = jnp.searchsorted(jnp.where(line.weights > 0, line.time, -jnp.inf), at, side="left")
    return before[jnp.minimum(passed, len(time) - 1)]


def _automatic_horizon(line: Timeline) -> Array:
    before, _, _ = product_limit(~line.event, line.weights)
    rank = len(line.time) - 1 - 0.05 * (weighted.count(line.weights) - 1)
    below = jnp.floor(rank).astype(jnp.int32)
    percentile = line.time[below] + (rank - below) * (line.time[below + 1] - line.time[below])
    return jnp.where(line.event[-1] & (before[-1] >= constants.LONG_FOLLOW_UP), jnp.inf, percentile)


class Target(NamedTuple):
    """What is smoothed: y cut at the horizon or, under censoring, what stands in for that, with its weights."""

    y: Rows
    weights: Rows
    horizon: Any


@step("method")
def first_target(time: Rows, event: Events, weights: Rows, horizon: Array, method: str) -> tuple[Target, Timeline]:
    """The target that needs no index, and the times cut at the horizon.

    A `horizon` of NaN is chosen from the data. An infinite one becomes the last time, if that is censored.
    """
    line = timeline(time, event, weights)
    horizon = jnp.where(jnp.isnan(horizon), _automatic_horizon(line), horizon)
    horizon = jnp.where(jnp.isinf(horizon) & ~line.event[-1], line.time[-1], horizon)
    line = line._replace(time=jnp.minimum(line.time, horizon), event=line.event | (line.time >= horizon))
    time, inverse = jnp.minimum(time, horizon), _inverse_weights(line)
    if method == "synthetic":
        return Target(time * inverse, weights, horizon), line
    return Target(time, weighted.with_unit_mean(weights * inverse), horizon), line


def beran_nodes(scores: Rows, weights: Rows, count: int) -> tuple[Float[Array, " G"], Float[Array, " G"]]:
    """Quantiles of the scores, and at each a Gaussian bandwidth that reaches enough rows."""
    rows = sort_rows(scores, scores, weights)
    nodes = rows.score((jnp.linspace(0, 1, count) * (rows.size - 1) + 0.499).astype(jnp.int32))
    k = jnp.minimum(_BERAN_NEIGHBOURS, rows.size - 1)
    reach, *_ = rows.neighbourhood(rows.new_queries(nodes), k, _BERAN_NEIGHBOURS)
    return nodes, jnp.maximum(weighted.count(weights) ** -0.2 * weighted.typical_spread(scores, weights), reach / 1.5)


def beran_weights(scores: Rows, weights: Rows, node: Array, bandwidth: Array) -> Rows:
    # Where the nearby rows have all left the risk set, the floor lets the others carry on.
    return weights * (GAUSSIAN.weight(scores - node, bandwidth) + 1e-6)


@step()
def doubly_robust_response(line: Timeline, scores: Rows, means: Rows | None = None) -> Rows:
    """Y*, whose mean given the score is the lifetime's, and which is the lifetime where nothing is censored.

    A lifetime is its mean plus every revision of that mean as time passes. Y* adds the revisions that
    were seen, each over the chance of being uncensored then. Both come from Beran's estimator.

    That estimator flattens a steep link. Given each row's own left-out mean in `means`, most of the gap is put
    back through a term with mean zero, which removes much of the noise that the flattening would add.
    """
    scores = take_rows(scores, line.order)
    nodes, bandwidths = beran_nodes(scores, line.weights, _BERAN_NODES)
    place = jnp.interp(scores, nodes, jnp.arange(_BERAN_NODES, dtype=scores.dtype))
    centre = weighted.mean(line.time, line.weights)
    time, event = line.time - centre, line.event.at[-1].set(True)

    def of_node(node: Array) -> Rows:
        weights = beran_weights(scores, line.weights, nodes[node], bandwidths[node])
        alive, _, at_risk = product_limit(event, weights)
        expected = lax.cumsum(jnp.where(event, alive * weights / at_risk * time, 0), reverse=True) / alive
        inflation = 1 / jnp.maximum(at_risk / (at_risk[0] * alive), constants.LEAST_UNCENSORED)
        revisions = (jnp.append(expected[1:], 0) - expected) * inflation
        earlier = jnp.cumsum(jnp.append(expected[:1], revisions[:-1]))
        response = earlier + jnp.where(event, (time - expected) * inflation, 0)
        if means is not None:
            gap = take_rows(means, line.order) - centre - expected[0]
            response += constants.GAP_SHARE * gap * (1 - jnp.where(line.event, inflation, 0))
        return jnp.maximum(1 - jnp.abs(place - node), 0) * response

    return line.to_rows(centre + sum_over(of_node, _BERAN_NODES, 16 * len(time)))
