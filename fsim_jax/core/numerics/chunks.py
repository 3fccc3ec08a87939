"""Cutting work into pieces that fit the device, and sharing it over cores and devices."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fsim_jax.core.numerics import devices
from fsim_jax.core.numerics.compilation import T, as_here, computing, in_transformation, to_numpy

_BLOCK_NUMBERS = 2**17
_FEWEST_BLOCK_ROWS = 128


def items_per_chunk(numbers_per_item: int) -> int:
    return max(1, devices.strategy().workspace // (8 * numbers_per_item))


def apply_in_chunks(function: Callable[[Any], Any], items: Any, chunk: int) -> Any:
    """Apply a function of a batch along the leading axis, at most `chunk` items at a time.

    Unlike `lax.map` with a batch size, this compiles the function once, not again for the remainder.
    """
    count = len(jax.tree.leaves(items)[0])
    if count <= chunk:
        return function(items)
    pieces = -(-count // chunk)
    rows = jnp.minimum(jnp.arange(pieces * -(-count // pieces)), count - 1).reshape(pieces, -1)
    # Recomputing a piece in the backward pass keeps the memory of gradients bounded too.
    piece = jax.checkpoint(lambda chosen: function(take_rows(items, chosen)))
    return jax.tree.map(lambda out: out.reshape(rows.size, *out.shape[2:])[:count], lax.map(piece, rows))


def map_in_chunks(function: Callable[[Any], Any], items: Any, numbers_per_item: int) -> Any:
    """`vmap`, over as many items at a time as the workspace holds. One at a time, branches and loops stay lazy."""
    batched, workspace, _ = devices.strategy()
    chunk = min(items_per_chunk(numbers_per_item), len(jax.tree.leaves(items)[0]))
    if chunk == 1:
        return lax.map(jax.checkpoint(function), items)
    # Maps within this one share what is left, so the outermost is the widest.
    with devices.with_workspace(workspace // chunk) if batched else nullcontext():
        return apply_in_chunks(jax.vmap(function), items, chunk)


def map_over(function: Callable[[Any], Any], items: Any, numbers_per_item: int) -> Any:
    """For large pieces of work, which a CPU takes in turn and an accelerator side by side."""
    if devices.is_batched():
        return map_in_chunks(function, items, numbers_per_item)
    return lax.map(jax.checkpoint(function), items)


def sum_over(function: Callable[[Any], jax.Array], count: int, numbers_per_item: int) -> jax.Array:
    """The sum of `map_over` on the numbers below `count`. A CPU holds only one term at a time."""
    if devices.is_batched():
        return map_over(function, jnp.arange(count), numbers_per_item).sum(axis=0)
    return lax.fori_loop(0, count, lambda i, total: total + function(i), jnp.zeros_like(jax.eval_shape(function, 0)))


def map_steps(function: Callable[[Any], Any], count: int, numbers_per_item: int) -> Any:
    """`map_over` between steps, on the numbers below `count`. Taken in turn, they reuse the steps' own programs."""
    if in_transformation() or (devices.is_batched() and count <= items_per_chunk(numbers_per_item)):
        return to_numpy(map_over(function, jnp.arange(count), numbers_per_item))
    return np.stack([function(number) for number in range(count)])


def across_devices(function: Callable[[Any], Any], items: Any) -> Any:
    """Apply a function of a batch with the leading axis shared out over the devices in use."""
    local, count = devices.in_use(), len(jax.tree.leaves(items)[0])
    if len(local) == 1:
        return function(items)
    rows = jnp.minimum(jnp.arange(-(-count // len(local)) * len(local)), count - 1)
    spec = jax.P("items")
    mesh = jax.sharding.Mesh(np.array(local), ("items",))
    sharded = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.tree.map(lambda out: out[:count], sharded(take_rows(items, rows)))


@functools.cache
def cores() -> int:
    """How many this process may use, which in a container is fewer than the machine has."""
    from joblib import cpu_count

    return cpu_count()


def across_cores(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """Apply a compiled function of a batch to at most `most` equal pieces at once, as a loop keeps one core busy."""
    count = len(jax.tree.leaves(items)[0])
    pieces = min(count, most, cores()) if most > 1 and not devices.is_batched() else 1
    if pieces == 1:
        return function(items)
    size, arrays = -(-count // pieces), jax.tree.map(np.asarray, items)

    @as_here
    def of_piece(start: int) -> np.ndarray:
        # The last piece overlaps the one before it, so that all share a compilation.
        first = min(start, count - size)
        return np.asarray(function(jax.tree.map(lambda a: a[first : first + size], arrays)))[start - first :]

    with ThreadPoolExecutor(pieces) as pool:
        return np.concatenate(list(pool.map(of_piece, range(0, count, size))))


def concurrently(tasks: list[Callable[[], Any]]) -> list[Any]:
    """Unlike pieces of work between steps, a thread for each core. They compile side by side too."""
    if in_transformation() or devices.is_batched():
        return [task() for task in tasks]
    with ThreadPoolExecutor(cores()) as pool:
        return [job.result() for job in [pool.submit(copy_context().run, as_here(task)) for task in tasks]]


def over_row_blocks(function: Callable[[slice], T], values: Any) -> list[T]:
    """Blocks keep NumPy's temporaries small and let every core work. XLA needs no such help."""
    length = max(_FEWEST_BLOCK_ROWS, _BLOCK_NUMBERS // max(values.shape[1], 1))
    if in_transformation() or len(values) <= 2 * length:
        return [function(slice(0, len(values)))]
    blocks = [slice(start, min(start + length, len(values))) for start in range(0, len(values), length)]
    with computing(), ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, blocks))


def sum_in_chunks(function: Callable[[Any, jax.Array], T], items: Any, weights: jax.Array, chunk: int) -> T:
    """Add up `function(rows, their weights)` over chunks of rows. A row of weight 0 must add nothing."""
    count = len(weights)
    if count <= chunk:
        return function(items, weights)

    def part(start: jax.Array | int) -> T:
        # The last chunk overlaps the one before it, so its repeated rows lose their weight.
        first = jnp.minimum(start, count - chunk)
        rows, share = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, chunk), (items, weights))
        return function(rows, jnp.where(first + jnp.arange(chunk) >= start, share, 0))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
    return lax.fori_loop(0, -(-count // chunk), lambda i, total: jax.tree.map(jnp.add, total, part(i * chunk)), zeros)


def take_rows(items: T, rows: jax.Array | int) -> T:
    """Index every array of a tree by rows that are known to be in range."""
    return jax.tree.map(lambda a: a.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), items)
