"""The features and the candidates that the settings of `fit` ask for."""

from typing import Any

import numpy as np

from fsim_jax import _checks
from fsim_jax.core.fitting import SEARCHES
from fsim_jax.core.index import bases, features
from fsim_jax.core.index.features import Features
from fsim_jax.core.index.starts import sign_patterns
from fsim_jax.core.numerics.compilation import is_traced, namespace
from fsim_jax.functions.arguments import floats
from fsim_jax.functions.options import Options

_MOST_COEFFICIENTS = 2000
_MOST_CANDIDATES = 5_000_000
FEWEST_POINTS_OF_A_CURVE = 12


def checked_moments(curves: Any, weights: Any) -> tuple[Any, Any]:
    centre, variance = features.centre_and_variance(curves, weights)
    if not is_traced(variance) and not variance.any():
        raise ValueError("All the curves in X are identical, so they cannot explain the response.")
    return centre, variance


def _known_indices(options: Options, curves: Any, weights: Any, grids: list[np.ndarray], quadrature: np.ndarray) -> Any:
    """The indices where they need no search, one a column."""
    if options.method != "given":
        curves = curves if options.method == "pca" else features.derivatives(curves, grids, 1)
        return bases.principal_components(curves, quadrature, options.n_indices, weights).functions
    given = namespace().atleast_2d(*floats(weights.dtype, index=options.index))
    if given.shape != (options.n_indices, len(quadrature)):
        raise ValueError(
            f"index must be θ at the {len(quadrature)} grid points, with a row for each of "
            f"n_indices={options.n_indices}; found shape {np.shape(options.index)}."
        )
    if not is_traced(given) and np.linalg.matrix_rank(given) < len(given):
        raise ValueError("index is zero, or its rows are not independent.")
    return given.T / (given**2 @ quadrature)[None] ** 0.5


def _own_candidates(options: Options, points: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The user's candidates as coefficients and, if they came as θ on the grid, functions that span them."""
    candidates = np.atleast_2d(np.asarray(options.candidates, float))
    _checks.finite("candidates", candidates)
    if candidates.ndim != 2 or not candidates.any(axis=1).all() or len(candidates) > _MOST_CANDIDATES:
        raise ValueError(f"candidates must be at most {_MOST_CANDIDATES:,} nonzero rows, one for each index.")
    if candidates.shape[1] != points or options.n_basis is not None:
        return candidates, None
    if options.basis in ("fourier", "pca"):
        raise ValueError("These candidates read as θ on the grid, so basis has no use. For coefficients, give n_basis.")
    _, singular, span = np.linalg.svd(candidates, full_matrices=False)
    functions = span[singular > 1e-12 * singular[0]].T
    return candidates @ functions, functions


def _check_grid_size(size: int) -> int:
    if 3 ** min(size, 99) // 2 > _MOST_CANDIDATES:
        raise ValueError(
            f"A grid on {size} coefficients has 3^{size}/2 candidates, and the limit is {_MOST_CANDIDATES:,}. "
            "Use n_basis of 14 or less, your own candidates, or index='auto'."
        )
    return size


def _at_unit_norm(candidates: np.ndarray, built: Features) -> Any:
    if candidates.shape[1] != built.size:
        raise ValueError(
            f"candidates must have {len(built.centre)} columns (θ on the grid) or {built.size} (its coefficients); "
            f"found {candidates.shape[1]}."
        )
    xp, norms = namespace(), built.norms(candidates)
    # A candidate that lies where no curve varies gives its place to a usable one.
    usable = xp.where(norms > 0, xp.arange(len(norms)), norms.argmax())
    return xp.asarray(candidates)[usable] / norms[usable, None]


def build(options: Options, curves: Any, linear: Any, weights: Any, grid: Any) -> tuple[Features, Any, Any, Any]:
    """The features, the roughness of each function for a penalty, a search's candidates, and the grids.

    The grids are None where the user has confined θ to a basis.
    """
    method, n_basis, points, xp = options.method, options.n_basis, curves.shape[1], namespace()
    grids, searches = [np.linspace(0, 1, points)] if grid is None else _checks.grids(grid, points), method in SEARCHES
    is_curve = grid is not None or method in ("given", "derivative_pca") or options.basis in ("fourier", "pca")
    fewest = 2 if is_curve else n_basis or FEWEST_POINTS_OF_A_CURVE
    plain = options.basis == "identity" or points < max(fewest, 2)
    quadrature = features.quadrature_of(grids, plain)
    centre, variance = checked_moments(curves, weights)
    linear_centre, linear_variance = features.centre_and_variance(linear, weights)

    candidates = given = roughness = None
    if options.candidates is not None:
        candidates, given = _own_candidates(options, points)
        n_basis = n_basis or candidates.shape[1] // len(grids)
    elif searches:
        _check_grid_size(n_basis or 0)
    elif method != "auto":
        given = _known_indices(options, curves, weights, grids, quadrature)
    size = linear.shape[1] + (given.shape[1] if given is not None else points if plain else (n_basis or 0) * len(grids))
    if size > _MOST_COEFFICIENTS:
        raise ValueError(
            f"The model would have {size:,} coefficients, and the limit is {_MOST_COEFFICIENTS:,}. "
            "Use a B-spline basis with a smaller n_basis, or fewer linear columns."
        )
    if given is not None:
        functions = given / (quadrature @ variance) ** 0.5
    elif plain:
        functions = xp.diag(features.inverse_root(variance))
    else:
        parts = bases.by_curve(curves, grids)
        own = [features.basis_of(*part, weights, options.basis, n_basis, searches) for part in parts]
        functions, roughness = features.side_by_side(own, grids, variance)
    built = Features(functions, quadrature, centre, linear_centre, linear_variance**0.5)
    if options.n_indices > built.size:
        raise ValueError(f"n_indices={options.n_indices} needs as many independent columns; found {built.size}.")
    if not searches:
        is_free = not plain and options.basis == "bspline" and options.n_basis is None
        return built, roughness, None, grids if is_free else None
    candidates = sign_patterns(_check_grid_size(built.size)) if candidates is None else candidates
    return built, None, _at_unit_norm(candidates, built), None
