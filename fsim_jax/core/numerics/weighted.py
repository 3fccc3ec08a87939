"""Weighted summaries. Rows of weight 0, such as padding, never count."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from fsim_jax.core.numerics.compilation import step

Rows = Float[Array, " n"]


def divide(numerator: Array | float, denominator: Array) -> Array:
    """The ratio, or 0 where the denominator is not positive, with finite gradients."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def mean(values: Float[Array, "n ..."], weights: Rows) -> Array:
    return divide(jnp.tensordot(weights, values, 1), weights.sum())


def deviation(values: Rows, weights: Rows) -> Array:
    """The standard deviation, or 1 for constant values, so that it can always divide."""
    centre = mean(values, weights)
    variance = mean((values - centre) ** 2, weights)
    rounding = (16 * jnp.finfo(values.dtype).eps * centre) ** 2
    return jnp.sqrt(jnp.where(variance > rounding, variance, 1))


def standardise(values: Rows, weights: Rows) -> Rows:
    return (values - mean(values, weights)) / deviation(values, weights)


def count(weights: Rows) -> Array:
    return (weights > 0).sum().astype(weights.dtype)


def effective_count(weights: Rows, repeats: Rows | float = 1) -> Array:
    """How many independent rows of equal weight these are worth, where so many `repeats` are worth one."""
    return weights.sum() ** 2 / (weights**2 * repeats).sum()


def with_unit_mean(weights: Rows) -> Rows:
    return weights * divide(count(weights), weights.sum())


def extent(values: Rows, weights: Rows) -> tuple[Array, Array]:
    present = weights > 0
    return jnp.where(present, values, jnp.inf).min(), jnp.where(present, values, -jnp.inf).max()


@step()
def first_minimum(values: Array, margin: float | None = None) -> Array:
    """The flat position of the first value within rounding, or a `margin`, of the smallest: near-ties break alike."""
    flat = jnp.where(jnp.isnan(values), jnp.inf, values).ravel()
    best = flat.min()
    return jnp.argmax(flat <= best + (jnp.finfo(flat.dtype).eps ** 0.7 * jnp.abs(best) if margin is None else margin))


def typical_spread(values: Rows, weights: Rows) -> Array:
    """The standard deviation of the bulk of the values, which a few far-out ones barely move."""
    scale = deviation(values, weights)
    for _ in range(3):
        centre = mean(values, weights)
        values = jnp.clip(values, centre - 3.5 * scale, centre + 3.5 * scale)
        scale = deviation(values, weights)
    return scale
