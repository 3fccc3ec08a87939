"""One linearised step of the index: a ridge regression whose penalty is chosen from the data."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax, nn
from jaxtyping import Array, Bool, Float

from fsim_jax.core.numerics import constants
from fsim_jax.core.numerics.batches import eigh, pick, when
from fsim_jax.core.numerics.chunks import map_over, take_rows
from fsim_jax.core.numerics.weighted import divide, first_minimum

DEVIANCE_MARGIN = 1e-6
"""Deviances this close tie, so that rounding never decides."""


class NormalEquations(NamedTuple):
    """Of a regression of y on J: JᵀJ, Jᵀy and yᵀy. A likelihood's noise has a variance of 1, so it needs no yᵀy."""

    gram: Float[Array, "p p"]
    cross: Float[Array, " p"]
    total: Any


class Ridge(NamedTuple):
    coef: Float[Array, " p"]
    precision: Float[Array, " p"]
    """The penalty on each coefficient."""
    deviance: Array
    """The blend of −2·log marginal likelihood and n·log GCV that the penalty minimises."""
    prior: Array
    spent: Array
    """Its degrees of freedom."""
    root: Float[Array, "p p"]
    """R with RRᵀ the inverse of the penalised Gram matrix."""


def prior_scales(roughness: Float[Array, " p"] | None, size: int, dtype: jnp.dtype) -> Float[Array, "priors p"]:
    """Prior standard deviations of the coefficients, from a very smooth index to any index."""
    if roughness is None:
        return jnp.ones((1, size), dtype)
    return jnp.stack([(1 + roughness / scale**4) ** -0.5 for scale in constants.SMOOTHNESS_SCALES]).astype(dtype)


def _under_prior(normal: NormalEquations, scales: Array, prior: Array, rows: Array) -> Ridge:
    scale = scales[prior]
    values, vectors = eigh(scale[:, None] * normal.gram * scale[None])
    eps = jnp.finfo(values.dtype).eps
    values, rotated = jnp.maximum(values, 0), (scale * normal.cross) @ vectors
    logs = jnp.log(values[-1] + eps**2) + jnp.linspace(jnp.log(100 * eps), jnp.log(100.0), 64, dtype=values.dtype)

    def deviance(log_penalty: Array) -> Array:
        penalty = jnp.exp(log_penalty)[:, None]
        kept = penalty / (values[None] + penalty)
        explained, shrunk = (kept / penalty) @ rotated**2, (kept**2 / penalty) @ rotated**2
        unspent = 1 - constants.CAUTION * (1 - kept).sum(axis=1) / rows
        if normal.total is None:
            marginal, predictive = -explained, -explained - shrunk - 2 * rows * jnp.log(jnp.maximum(unspent, 0.1))
        else:
            floor = 100 * eps * normal.total + eps**2
            penalised = jnp.maximum(normal.total - explained, floor)
            marginal = rows * jnp.log(penalised / rows)
            predictive = rows * jnp.log(jnp.maximum(penalised - shrunk, floor) / rows / jnp.maximum(unspent, 0.1) ** 2)
        # The likelihood is steady but trusts the prior's shape. Generalised CV is noisy but trusts nothing.
        marginal -= jnp.log(kept).sum(axis=1)
        mixed = (1 - constants.PREDICTIVE_SHARE) * marginal + constants.PREDICTIVE_SHARE * predictive
        # Near interpolation neither can tell noise from signal.
        return jnp.where(unspent > 0.1, mixed, jnp.inf)

    # The posterior mean of the log penalty moves smoothly with the data, where the best rung would jump.
    log_penalty = nn.softmax(-deviance(logs) / 2) @ logs
    penalty = jnp.exp(log_penalty)
    coef = scale * (vectors @ (rotated / (values + penalty)))
    root = scale[:, None] * vectors / jnp.sqrt(values + penalty)[None]
    return Ridge(
        coef, penalty / scale**2, deviance(log_penalty[None])[0], prior, (values / (values + penalty)).sum(), root
    )


def _under_each(normal: NormalEquations, scales: Array, rows: Array) -> Ridge:
    numbers = 8 * len(normal.gram) * (64 + len(normal.gram))
    return map_over(
        lambda prior: _under_prior(normal, scales, prior, rows), jnp.arange(len(scales), dtype=jnp.int32), numbers
    )


def averaged_ridge(
    normal: NormalEquations, scales: Float[Array, "priors p"], plain: Float[Array, "p p"], rows: Array
) -> Array:
    """The coefficients, averaged by belief over the priors and over one more, whose precision is `plain`."""
    values, vectors = eigh(plain)
    root = vectors * divide(1, jnp.sqrt(jnp.where(values > 1e-10 * values[-1], values, 0)))[None]
    rotated = NormalEquations(root.T @ normal.gram @ root, normal.cross @ root, normal.total)
    smooth, own = (
        _under_each(normal, scales, rows),
        _under_prior(rotated, jnp.ones_like(scales[:1]), jnp.int32(0), rows),
    )
    # The smooth priors resemble each other, so together they count as much as the plain one.
    of_smooth, of_plain = -smooth.deviance / 2 - jnp.log(len(scales)), -own.deviance / 2
    # One softmax over the two, joined, is a kernel that XLA's GPU compiler fails on.
    share = nn.sigmoid(of_plain - nn.logsumexp(of_smooth))
    return (1 - share) * (nn.softmax(of_smooth) @ smooth.coef) + share * (root @ own.coef)


def best_ridge(
    normal: NormalEquations, scales: Float[Array, "priors p"], rows: Array, prior: Any = 0, tune: Any = True
) -> Ridge:
    """The ridge fit under the likeliest prior or, without `tune`, under the given one."""

    def likeliest() -> Ridge:
        trials = _under_each(normal, scales, rows)
        return take_rows(trials, first_minimum(trials.deviance, DEVIANCE_MARGIN))

    best = when(
        len(scales) > 1 and tune, likeliest, lambda: _under_prior(normal, scales, jnp.asarray(prior, jnp.int32), rows)
    )
    zeros = jnp.zeros_like(normal.cross)
    nothing = Ridge(zeros, zeros + 1, jnp.full((), jnp.inf, zeros.dtype), best.prior, zeros.sum(), 0 * normal.gram)
    return pick(best.deviance < jnp.inf, best, nothing)


def sparse_support(normal: NormalEquations, rows: Array, penalty: Array) -> Bool[Array, " q"]:
    """The columns that lower n·log(RSS) by more than `penalty` each, by forward and backward steps."""
    size = len(normal.cross)
    table = jnp.block([[normal.gram, normal.cross[:, None]], [normal.cross[None], normal.total[None, None]]])
    negligible = 1e-9 * jnp.diag(normal.gram)

    def gains(table: Array, chosen: Array) -> Array:
        pivots = jnp.abs(jnp.diag(table)[:-1])
        change = jnp.where(chosen | (pivots > negligible), divide(table[-1, :-1] ** 2, pivots * table[-1, -1]), 0)
        adding = jnp.where(chosen.sum() < rows / 3, -rows * jnp.log1p(-jnp.minimum(change, 1 - 1e-7)) - penalty, 0)
        return jnp.where(chosen, penalty - rows * jnp.log1p(change), adding)

    def toggle(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        table, chosen, steps = state
        k = first_minimum(-gains(table, chosen))
        row, pivot = table[k], table[k, k]
        swept = jnp.where(chosen[k], -row, row) / pivot
        table = (table - jnp.outer(row, row) / pivot).at[k].set(swept).at[:, k].set(swept).at[k, k].set(-1 / pivot)
        return table, chosen.at[k].set(~chosen[k]), steps + 1

    start = (table, jnp.zeros(size, bool), 0)
    return lax.while_loop(lambda s: (gains(s[0], s[1]).max() > 1e-6) & (s[2] < 2 * size), toggle, start)[1]
