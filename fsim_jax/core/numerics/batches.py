"""Operations that know when they are under `vmap`, and loops that a batch of work gets through quickly."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from fsim_jax.core.numerics.chunks import apply_in_chunks
from fsim_jax.core.numerics.compilation import T
from fsim_jax.core.numerics.devices import is_batched

# cuSOLVER takes about a megabyte of scratch for each matrix of a batch, however small.
_MATRICES_AT_ONCE = 1024


@custom_vmap
def anyone(flags: Array) -> Array:
    """Whether a flag is set in any member of the enclosing batches.

    All members get one answer, so a `cond` on it skips a branch under `vmap`, where others compute both.
    """
    return flags.any()


@anyone.def_vmap
def _anyone_in_batch(size: int, mapped: Any, flags: Array) -> tuple[Array, bool]:
    return anyone(flags), False


@custom_vmap
def eigh(matrices: Float[Array, "... p p"]) -> tuple[Array, Array]:
    """Rising eigenvalues and their vectors, from the lower triangle."""
    solve = functools.partial(jnp.linalg.eigh, symmetrize_input=False)
    if matrices.ndim == 2:
        return tuple(solve(matrices))
    # On a CPU a batched factorisation waits for XLA's thread pool from inside it, so a few at once deadlock.
    values, vectors = lax.platform_dependent(
        matrices.reshape(-1, *matrices.shape[-2:]),
        cpu=lambda batch: lax.map(solve, batch),
        default=lambda batch: apply_in_chunks(solve, batch, _MATRICES_AT_ONCE),
    )
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


@eigh.def_vmap
def _eigh_of_batch(size: int, mapped: Any, matrices: Array) -> Any:
    return eigh(matrices), (True, True)


def pseudo_inverse(matrix: Float[Array, "p p"], tolerance: float) -> Float[Array, "p p"]:
    """Of a symmetric matrix, without the eigenvalues below `tolerance` times the largest."""
    values, vectors = eigh(matrix)
    kept = jnp.abs(values) > tolerance * jnp.abs(values).max()
    return (vectors * jnp.where(kept, 1 / jnp.where(kept, values, 1), 0)[None]) @ vectors.T


def pick(condition: Any, chosen: T, otherwise: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def when(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`, which compiles only one branch for a condition that is known."""
    if isinstance(condition, bool):
        return if_true() if condition else if_false()
    return lax.cond(condition, if_true, if_false)


def short_loop(count: int, advance: Callable[[Any, T], T], state: T) -> T:
    """A few cheap turns. A CPU compiles a loop quicker, and an accelerator fuses the turns into fewer kernels."""
    if count == 1 or is_batched():
        return functools.reduce(lambda state, turn: advance(turn, state), range(count), state)
    return lax.fori_loop(0, count, advance, state)
