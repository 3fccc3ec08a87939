"""The small solve that turns local sums into a local polynomial fit, for every backend.

With d the offsets from the query in bandwidth units, the sums are Σw·K(d)·dᵃ and Σw·K(d)·dᵃ·y,
keyed by the exponents a, one for each direction.
"""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from fsim_jax.core.numerics.batches import short_loop

Exponents = tuple[int, ...]
Sums = dict[Exponents, Array]

RIDGE = 0.01
"""Added to the slope and curvature diagonals of the moment matrix."""


def terms(directions: int, degree: int) -> list[Exponents]:
    """The monomials of a polynomial: the constant, a slope for each direction, then the rest."""
    every = itertools.product(range(degree + 1), repeat=directions)
    return sorted((a for a in every if sum(a) <= degree), key=lambda a: (sum(a), [-power for power in a]))


def monomial(offsets: Sequence[Array], exponents: Exponents) -> Array | int:
    return math.prod(offset**power for offset, power in zip(offsets, exponents, strict=True) if power)


def is_filled(total_weight: Array) -> Array:
    """Whether a window holds weight, with room above underflow for gradients to stay finite."""
    limits = jnp.finfo(total_weight.dtype)
    return total_weight > limits.tiny / limits.eps**0.5


def moment_matrix(moments: Sums, degree: int) -> Array:
    """The sum for each product of two terms, with shape (terms, terms, ...)."""
    basis, place = terms(len(next(iter(moments))), degree), {a: i for i, a in enumerate(moments)}
    products = np.array([[place[tuple(np.add(a, b))] for b in basis] for a in basis])
    stacked = jnp.stack(list(moments.values()))
    return stacked[products] if degree else stacked[None]


def inverse_moments(moments: Sums, degree: int) -> Array:
    """The inverse of the ridged moment matrix, of shape (terms, terms, ...). Zero in an empty window."""
    basis = terms(len(next(iter(moments))), degree)
    filled = is_filled(moments[basis[0]])
    scale = lax.stop_gradient(1 / jnp.where(filled, moments[basis[0]], 1))

    diagonal = np.eye(len(basis), dtype=scale.dtype).reshape(len(basis), len(basis), *[1] * scale.ndim)
    ridge = RIDGE * diagonal * (1 - diagonal[:1])
    matrix = jnp.where(filled[None, None], (moment_matrix(moments, degree) + ridge) * scale[None, None], diagonal)
    # The sweep operator is elementwise over the queries, where a batched LAPACK call would loop over them.
    place = jnp.arange(len(basis)).reshape(-1, *[1] * scale.ndim)

    def sweep(k: Array | int, matrix: Array) -> Array:
        pivot = matrix[k, k][None]
        row = jnp.where(place == k, -1, matrix[k])
        cleared = jnp.where((place[:, None] == k) | (place[None] == k), 0, matrix)
        return cleared - row[:, None] * (row / pivot)[None]

    matrix = short_loop(len(basis), sweep, matrix)
    return -matrix * jnp.where(filled, scale, 0)[None, None]


def fitted_value(moments: Sums, responses: Sums, degree: int, if_empty: Array) -> Array:
    """The local polynomial's value at the query."""
    basis = terms(len(next(iter(moments))), degree)
    filled = is_filled(moments[basis[0]])
    first_row = inverse_moments(moments, degree)[0]
    return jnp.where(filled, sum(first_row[i] * responses[a] for i, a in enumerate(basis)), if_empty)
