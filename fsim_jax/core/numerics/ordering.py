"""Sorting and searching, in the forms that XLA runs fastest."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from fsim_jax.core.numerics.chunks import take_rows
from fsim_jax.core.numerics.devices import is_batched

_SPARE_PLACES = 8


def sorting_order(values: Float[Array, " n"]) -> Int[Array, " n"]:
    """`argsort`, with ties in row order."""
    values = lax.stop_gradient(values)
    rows = jnp.arange(len(values), dtype=jnp.int32)

    def exact(order: Array) -> Array:
        return lax.sort((take_rows(values, order), order), num_keys=1)[1]

    if is_batched() or values.dtype != jnp.float64:
        return exact(rows)

    def is_unsorted(order: Array) -> Array:
        ordered = take_rows(values, order)
        return jnp.any(ordered[1:] < ordered[:-1])

    # A CPU sorts one integer operand several times faster, so the row number rides in the value's last bits.
    low_bits = 2 ** len(values).bit_length() - 1
    bits = jnp.where(values == 0, 0, lax.bitcast_convert_type(values, jnp.int64))
    keys = jnp.where(bits < 0, bits ^ jnp.iinfo(jnp.int64).max, bits) & ~low_bits | rows.astype(jnp.int64)
    order = (lax.sort(keys) & low_bits).astype(jnp.int32)
    # Values that differ only in those bits need the exact sort. Unlike `cond`, a loop stays lazy under `vmap`.
    return lax.while_loop(is_unsorted, exact, order)


def least_in_order(values: Float[Array, "m n"], count: int) -> Float[Array, "m count"]:
    """Each row's `count` smallest values, which must not be negative."""
    if is_batched() or values.dtype == jnp.float32:
        return -lax.top_k(-values, count)[0]
    # A CPU selects quickly only in float32, which draws up a shortlist with room for near-ties.
    largest = jnp.where(jnp.isfinite(values), values, 0).max(axis=1, keepdims=True)
    rough = lax.stop_gradient(values / (largest + jnp.finfo(values.dtype).tiny)).astype(jnp.float32)
    shortlist = lax.top_k(-rough, min(count + _SPARE_PLACES, values.shape[1]))[1]
    return jnp.sort(jnp.take_along_axis(values, shortlist, axis=1), axis=1)[:, :count]


def longest_run(holds: Callable[[Array], Array], limit: Int[Array, "..."], most: Array | int) -> Int[Array, "..."]:
    """The largest count ≤ `limit` ≤ `most` for which `holds`, which turns false only once, by bisection.

    `holds` is also asked about counts up to `limit` that are then ignored, including 0.
    """
    steps = max(most, 1).bit_length() if isinstance(most, int) else 32 - lax.clz(most)

    def advance(step: Array, count: Array) -> Array:
        trial = jnp.minimum(count + (1 << (steps - 1 - step)).astype(count.dtype), limit)
        return jnp.where(holds(trial), trial, count)

    return lax.fori_loop(0, steps, advance, jnp.zeros_like(limit))
