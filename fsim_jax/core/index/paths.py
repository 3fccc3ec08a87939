"""A ridge regression along its whole path of penalties, judged on held-out groups, and blends of such fits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jaxtyping import Array, Float, Int

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.core.numerics.chunks import map_in_chunks
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import groups as grouping
from fsim_jax.core.response.groups import Groups

_BLEND_STEPS = 30


def _held_out(identity: float, vectors: Array, factors: Array, y: Rows, root: Rows, groups: Groups) -> Array:
    """Held-out residuals for each column of `factors`, where identity·I + V·diag(factors)·Vᵀ makes the plain ones.

    Leaving a group out frees its level, which is solved for exactly. Rows differ within it as when left out alone.
    """
    residuals = identity * y[:, None] + vectors @ (factors * (y @ vectors)[:, None])
    sums, weight = grouping.totals(root[:, None] * vectors, groups), grouping.totals(root**2, groups)[:, None]

    def ratio(numerator: Array, whole: Array, parts: Array) -> Array:
        # A row that a covariate fits alone has nothing left to divide by.
        floor = jnp.finfo(y.dtype).eps ** 0.5 * identity * whole + jnp.finfo(y.dtype).eps * whole
        return divide(numerator, jnp.maximum(identity * whole + parts**2 @ factors, floor))

    alone = ratio(divide(residuals, root[:, None]), jnp.ones((1, 1), y.dtype), vectors)
    level = ratio(grouping.totals(root[:, None] * residuals, groups), weight, sums)
    return level + alone - divide(grouping.totals(root[:, None] ** 2 * alone, groups), weight)


def _between_groups(directions: Float[Array, "n r"], root: Rows, groups: Groups) -> Float[Array, " r"]:
    """The share of each direction's variance that lies between groups."""
    means = divide(grouping.totals(root[:, None] * directions, groups), grouping.totals(root**2, groups)[:, None])
    return divide(root**2 @ means**2, (directions**2).sum(axis=0))


def unseen_belief(
    logs: Float[Array, " K"], residuals: Float[Array, "n K"], weights: Rows, groups: Groups, worth: Array
) -> Array:
    """For each row, the belief in each candidate without its own group's say, which would flatter its error."""
    losses = weights[:, None] * residuals**2
    own = divide(grouping.totals(losses, groups), losses.sum(axis=0, keepdims=True))
    return nn.softmax(logs[None] - worth / 2 * jnp.log1p(-jnp.minimum(own, 0.9)), axis=1)


class Unpenalised(NamedTuple):
    """The columns that a ridge leaves free, made orthonormal under the weights."""

    root: Rows
    span: Float[Array, "n q"]
    to_span: Float[Array, "q q"]

    @classmethod
    def of(cls, columns: Float[Array, "n q"], weights: Rows) -> "Unpenalised":
        values, vectors = eigh(columns.T @ (weights[:, None] * columns))
        usable = values > jnp.finfo(values.dtype).eps ** 0.7 * values[-1]
        to_span = vectors * jnp.where(usable, divide(1, jnp.sqrt(jnp.abs(values))), 0)[None]
        return cls(jnp.sqrt(weights), jnp.sqrt(weights)[:, None] * (columns @ to_span), to_span)

    def beside(self, columns: Array) -> Array:
        return columns - self.span @ (self.span.T @ columns)

    def coefficients(self, y: Rows) -> Float[Array, " q"]:
        return self.to_span @ ((self.root * y) @ self.span)


def penalties_for(eigenvalues: Array) -> Array:
    (least, most, count), limits = constants.PENALTIES, jnp.finfo(eigenvalues.dtype)
    shares = np.geomspace(max(least, 30 * limits.eps), most, count).astype(eigenvalues.dtype)
    return shares * (eigenvalues.sum() + limits.tiny**0.5)


def worth_of(y: Rows, weights: Rows, groups: Groups) -> tuple[Array, Array]:
    """How many independent rows these are worth, and how many rows make one."""
    worth = weighted.effective_count(weights, grouping.repeats(y, weights, groups))
    return worth, weighted.effective_count(weights) / worth


def averaged(
    decomposition: Any,
    columns: Any,
    free: Unpenalised,
    y: Rows,
    groups: Groups,
    evidence: tuple[Array, Array],
    share: Any = constants.LIKELIHOOD_SHARE,
) -> tuple[Array, Rows, Array]:
    """The ridge averaged over penalties by how well they do: its coefficients, held-out residuals and log belief.

    The `decomposition` is of the Gram matrix of the `columns` or, with none, of the rows, which then get the
    coefficients. Both are weighted, and beside the `free` columns. `evidence` is from `worth_of`, and `share` is the
    marginal likelihood's part in the belief.
    """
    (values, vectors), (worth, repeats), root, by_rows = decomposition, evidence, free.root, columns is None
    weights, response, penalties = root**2, free.beside(root * y), penalties_for(values)
    eps = jnp.finfo(y.dtype).eps
    inverse = 1 / (jnp.maximum(values, 0)[:, None] + penalties[None])
    if by_rows:
        # Subtracting the fit from I would leave only rounding where the rows can be interpolated.
        vectors = free.beside(vectors)
        path = _held_out(0.0, vectors, penalties[None] * inverse, response, root, groups)
    else:
        factors = -jnp.concatenate([inverse, jnp.ones((free.span.shape[1], len(penalties)), y.dtype)])
        path = _held_out(1.0, jnp.hstack([columns @ vectors, free.span]), factors, response, root, groups)
    # The marginal likelihood is steady but trusts the prior. The held-out error is noisy but trusts nothing.
    rows, along = weighted.count(weights), (response if by_rows else response @ columns) @ vectors
    squares = along**2 @ (inverse * penalties[None]) if by_rows else response @ response - along**2 @ inverse
    # Replicates multiply the rows but not the evidence, so a direction between groups costs that much more.
    costs = 1 + (repeats - 1) * _between_groups(vectors if by_rows else columns @ vectors, root, groups)
    floor, volume = eps * (response @ response) + eps**2, -costs @ jnp.log(inverse * penalties[None])
    marginal = (rows - 1) * jnp.log(jnp.maximum(squares, floor)) + volume
    predictive = rows * jnp.log(weights @ path**2 + floor)
    logs = -worth / rows / 2 * (share * (marginal - predictive) + predictive)
    residuals = (path * unseen_belief(logs, path, weights, groups, (1 - share) * worth)).sum(axis=1)
    return vectors @ ((inverse @ nn.softmax(logs)) * along), residuals, nn.logsumexp(logs)


def blend_shares(residuals: Float[Array, "K n"], weights: Rows, ranks: Int[Array, " n"]) -> tuple[Array, Array]:
    """Shares that sum to 1, averaged over halves of the groups, and for each row the shares that did not see it."""
    draws = np.random.default_rng(0).random((len(ranks), constants.BLEND_RESAMPLES // 2)) < 0.5
    halves = jnp.asarray(np.hstack([draws, ~draws]), weights.dtype)[ranks].T

    def of_half(half: Rows) -> Array:
        gram = residuals @ (residuals * (half * weights)[None]).T

        # Each step adds one more vote, for the candidate that helps the others most.
        def vote(_: int, votes: Array) -> Array:
            errors = votes @ gram @ votes + 2 * (gram @ votes) + jnp.diag(gram)
            return votes + (jnp.arange(len(gram)) == weighted.first_minimum(errors))

        return lax.fori_loop(0, _BLEND_STEPS, vote, jnp.zeros(len(gram), gram.dtype)) / _BLEND_STEPS

    shares = map_in_chunks(of_half, halves, residuals.size)
    return shares.mean(axis=0), 2 * shares.T @ (1 - halves) / len(halves)
