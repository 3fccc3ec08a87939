"""From curves to the fit's columns: their inner products with a basis, then the linear covariates."""

from typing import Any, NamedTuple

import numpy as np

from fsim_jax.core.index import bases
from fsim_jax.core.numerics import padding
from fsim_jax.core.numerics.chunks import over_row_blocks
from fsim_jax.core.numerics.compilation import namespace

BASES = ("bspline", "fourier", "pca", "identity")
_RICH_BASIS = 100
_GRID_BASIS = 7


class Features(NamedTuple):
    """An index is `functions @ coef` on the grid, and a curve's score is its quadrature product with that."""

    functions: Any
    quadrature: Any
    centre: Any
    linear_centre: Any
    linear_scale: Any

    @property
    def size(self) -> int:
        return self.functions.shape[1]

    def norms(self, coef: Any) -> Any:
        """The L2 norm of the index for each row of coefficients."""
        gram = self.functions.T @ (self.quadrature[:, None] * self.functions)
        return abs(((coef @ gram) * coef).sum(axis=-1)) ** 0.5

    def plain_precision(self, variance: Any) -> Any:
        """The ridge penalty of a regression on the curves' standardised values, for the coefficients."""
        effects = self.quadrature[:, None] * self.functions
        return effects.T @ (variance[:, None] * effects)

    def linear_columns(self, linear: Any) -> Any:
        return (linear - self.linear_centre[None]) / self.linear_scale[None]

    def columns(self, curves: Any, linear: Any, dtype: Any, order: Any = None) -> Any:
        """With rows padded to a bucket."""
        projection = self.quadrature[:, None] * self.functions

        def rows_at(block: slice) -> Any:
            rows = block if order is None else order[block]
            products = (curves[rows] - self.centre[None]) @ projection
            return namespace().hstack([products, self.linear_columns(linear[rows])]) if linear.size else products

        return padding.padded_matrix(rows_at, curves, self.size + linear.shape[1], dtype)


def centre_and_variance(values: Any, weights: Any) -> tuple[Any, Any]:
    """By column, about a row that counts, so that a constant column has a variance of exactly 0."""
    origin = values[weights.argmax()].astype(weights.dtype)

    def sums(block: slice) -> Any:
        shifted = values[block] - origin[None]
        first = weights[block] @ shifted
        shifted *= shifted
        return namespace().stack([first, weights[block] @ shifted])

    mean, square = sum(over_row_blocks(sums, values)) / weights.sum()
    return origin + mean, namespace().maximum(square - mean**2, 0)


def quadrature_of(grids: list[np.ndarray], plain: bool) -> np.ndarray:
    return np.concatenate([np.ones(len(grid)) if plain else bases.quadrature_weights(grid) for grid in grids])


def derivatives(curves: Any, grids: list[np.ndarray], order: int, n_basis: int | None = None) -> Any:
    return namespace().hstack([bases.derivative(*part, order, n_basis) for part in bases.by_curve(curves, grids)])


def inverse_root(variance: Any) -> Any:
    """0 where nothing varies."""
    return (variance > 0) / (variance + (variance == 0)) ** 0.5


def basis_of(
    curves: Any, grid: np.ndarray, weights: Any, name: str, n_basis: int | None, for_grid: bool
) -> bases.Basis:
    """A grid search has few functions, and keeps B-splines as they are."""
    # Sines and cosines stay distinct on a grid only up to an odd count below its size.
    limits = {"pca": min(len(grid), len(curves) - 1), "fourier": max(1, len(grid) - 1 - len(grid) % 2)}
    most = limits.get(name, len(grid))
    if n_basis is not None and n_basis > most:
        raise ValueError(
            f"n_basis={n_basis} is more than these curves support with basis={name!r}; the most is {most}."
        )
    size = n_basis or min(_GRID_BASIS if for_grid else _RICH_BASIS, most)
    if name == "pca":
        return bases.principal_components(curves, bases.quadrature_weights(grid), size, weights)
    if name == "fourier" or size == 1:
        return bases.fourier(grid, size)
    if for_grid:
        return bases.Basis(bases.bspline(grid, size) / np.sqrt(np.ptp(grid)), np.zeros(size))
    return bases.ordered_splines(grid, size)


def side_by_side(parts: list[bases.Basis], grids: list[np.ndarray], variance: Any) -> bases.Basis:
    """One basis for several curves. Each gets the same total variance, so that its units do not matter."""
    xp, blocks, start = namespace(), [], 0
    for part, (own, grid) in zip(parts, bases.by_curve(variance, grids), strict=True):
        scaled = part.functions * inverse_root(own @ bases.quadrature_weights(grid))
        blocks.append(xp.pad(scaled, [(start, len(variance) - start - len(grid)), (0, 0)]))
        start += len(grid)
    return bases.Basis(xp.hstack(blocks), np.concatenate([part.roughness for part in parts]))
