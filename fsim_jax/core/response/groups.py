"""Repeated measurements: recognising them, what they are worth, and folds that keep them together.

Groups are labels below the padded number of rows. A row on its own is a group of one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.core.numerics.chunks import map_over
from fsim_jax.core.numerics.compilation import branch, namespace, step
from fsim_jax.core.numerics.ordering import least_in_order, sorting_order
from fsim_jax.core.numerics.weighted import Rows, divide

Groups = Int[Array, " n"]

_COMPONENTS = 8
_TILE = 128


def totals(values: Float[Array, "n ..."], groups: Groups) -> Float[Array, "n ..."]:
    """For each row, the sum over its group."""
    return jax.ops.segment_sum(values, groups, len(groups))[groups]


def sizes(groups: Groups, weights: Rows) -> Rows:
    return jnp.maximum(totals((weights > 0).astype(weights.dtype), groups), 1)


@step()
def repeats(errors: Rows, weights: Rows, groups: Groups) -> Rows:
    """The design effect 1 + (k − 1)ρ: how many rows of a group of k, with correlation ρ, are worth one."""
    errors, others = (errors - weighted.mean(errors, weights)) * (weights > 0), sizes(groups, weights) - 1
    correlation = divide(errors @ (totals(errors, groups) - errors), others @ errors**2)
    return 1 + others * jnp.clip(correlation, 0, 1)


@step()
def ranks(columns: Float[Array, "n p"], y: Rows, weights: Rows, groups: Groups) -> Int[Array, " n"]:
    """Each row's group numbered by its mean response, so that folds and resamples ignore the order of the rows."""
    # The curves' size breaks ties.
    size = weighted.standardise(((columns - weighted.mean(columns, weights)[None]) ** 2).sum(axis=1), weights)
    key = weighted.standardise(y, weights) + 1e-3 * size
    weight, total = (jax.ops.segment_sum(values, groups, len(y)) for values in (weights, weights * key))
    order = sorting_order(jnp.where(weight > 0, divide(total, weight), jnp.inf))
    return jnp.zeros_like(order).at[order].set(jnp.arange(len(y), dtype=order.dtype))[groups]


@step()
def joined_by_response(groups: Groups, y: Rows, weights: Rows) -> Groups:
    """Where most rows are replicates, join all with one response, up to a third of the rows: they may be one sample."""
    mostly = weighted.mean((sizes(groups, weights) > 1).astype(y.dtype), weights) > 0.5
    same = (y[:, None] == y[None]) & (weights > 0)[:, None] & (weights > 0)[None] & mostly
    same &= same.sum(axis=1, keepdims=True) < weighted.count(weights) / 3
    return _components(same | (groups[:, None] == groups[None]))


def blocks(weights: Any) -> Any:
    """Runs of a series, twice as long as the stretch that cross-validation leaves out on each side of a row."""
    xp = namespace()
    length = xp.minimum(2 * xp.ceil(xp.cbrt(weighted.count(weights)) - 1e-4), weighted.count(weights) // 10)
    return (xp.arange(len(weights)) // xp.maximum(length, 1)).astype(np.int32)


def _whitened(columns: Float[Array, "n p"], y: Rows, weights: Rows) -> tuple[Array, Array]:
    """The leading principal scores of what the response leaves of the curves, and how many of them vary.

    Curves with one response are alike along the index, and that must not pass for repetition.
    """
    y, centred = weighted.standardise(y, weights), columns - weighted.mean(columns, weights)[None]
    centred -= jnp.outer(y, weighted.mean(centred * y[:, None], weights))
    values, vectors = eigh(centred.T @ (weights[:, None] * centred) / weights.sum())
    values, vectors = values[-_COMPONENTS:], vectors[:, -_COMPONENTS:]
    floor = 1e-4 * values[-1] + jnp.finfo(y.dtype).tiny
    return centred @ (vectors / jnp.sqrt(jnp.abs(values) + floor)[None]), (values > floor).sum()


def _components(linked: Array) -> Array:
    """The least row number that each row is joined to."""

    def spread(labels: Array) -> Array:
        return jnp.minimum(labels, jnp.where(linked | linked.T, labels[None], len(labels)).min(axis=1))

    return lax.while_loop(lambda old: (spread(old) != old).any(), spread, jnp.arange(len(linked), dtype=jnp.int32))


def _replicates_among(scores: Float[Array, "m k"], y: Array, present: Array, dimensions: Array) -> Array:
    others, rows = present[:, None] & present[None] & ~np.eye(len(y), dtype=bool), present.sum()
    squares = sum((column[:, None] - column[None]) ** 2 for column in scores.T)
    twins = others & (y[:, None] == y[None])
    copies = twins & (squares <= jnp.finfo(y.dtype).eps)

    ranked = least_in_order(jnp.where(others, squares, jnp.inf), constants.NEIGHBOURHOOD)
    around = ranked[:, jnp.minimum(constants.NEIGHBOURHOOD - 1, rows // 4)]

    # Rows with one response are replicates if their curves are alike too. A very common response is a level.
    twins &= twins.sum(axis=1, keepdims=True) < rows * constants.LEVEL_SHARE
    tied = twins.any(axis=1).astype(y.dtype)
    typical = divide(jnp.where(twins, squares, 0).sum(axis=1), twins.sum(axis=1).astype(y.dtype))
    nearer = (others & ~twins & (squares < typical[:, None])).sum(axis=1).astype(y.dtype) / rows
    # By chance half the other curves are nearer, give or take this much.
    alike = weighted.mean(nearer, tied) < jnp.minimum(constants.ALIKE_RANK, 0.5 - 1.5 / jnp.sqrt(tied.sum() + 1e-9))
    # Where some ties are clearly accidents, only those between neighbours count.
    accidents = weighted.mean((nearer > constants.ALIKE_RANK).astype(y.dtype), tied) > constants.LEVEL_SHARE
    twins &= ~accidents | (squares <= around[:, None])

    # So are rows far closer to each other than to the rest, where there are enough dimensions to rule out chance.
    close = others & (squares < constants.CLOSE_DISTANCE**2 * around[:, None])
    common = (dimensions > _COMPONENTS // 2) & (close.any(axis=1).sum() >= rows * constants.LEVEL_SHARE)
    return _components(copies | twins & alike | close & common)


@step()
def _recognise(columns: Float[Array, "n p"], y: Rows, weights: Rows) -> Groups:
    scores, dimensions = _whitened(columns, y, weights)
    if len(y) <= constants.SMALL_SAMPLE:
        return _replicates_among(scores, y, weights > 0, dimensions)
    # Many rows are compared only with those of nearly the same response.
    tiles = sorting_order(jnp.where(weights > 0, y, jnp.inf)).reshape(-1, _TILE)

    def of_tile(rows: Array) -> Array:
        return rows[_replicates_among(scores[rows], y[rows], weights[rows] > 0, dimensions)]

    labels = map_over(of_tile, tiles, 8 * _TILE**2)
    return jnp.zeros(len(y), jnp.int32).at[tiles].set(labels)


def recognise(columns: Any, y: Any, weights: Any) -> Groups:
    """The groups that the data themselves show. Among many rows they are looked for only if most responses repeat."""
    xp = namespace()
    if len(y) <= constants.SMALL_SAMPLE:
        return _recognise(columns, y, weights)
    ordered = xp.sort(xp.where(weights > 0, y, np.nan))
    repeated = (ordered[1:] == ordered[:-1]).sum() - (ordered[_TILE // 4 :] == ordered[: -_TILE // 4]).sum()
    worth_a_look = repeated > weighted.count(weights) / 3
    return branch(worth_a_look, lambda: _recognise(columns, y, weights), lambda: xp.arange(len(y), dtype=np.int32))
