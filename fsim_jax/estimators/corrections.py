"""Corrections of spectra: ranges, scatter, trends and the Savitzky–Golay filter. Each takes a curve in each row."""

from typing import Any

import numpy as np

from fsim_jax import _checks
from fsim_jax.core.index.kernel_ridge import standard_normal_variate

SCATTER = (None, "snv", "msc", "emsc")
_EMSC_DEGREE = 2


def within(grid: np.ndarray, ranges: Any, name: str) -> np.ndarray:
    """Whether each position is in any of the ranges, ends included."""
    try:
        ends = np.sort(np.asarray(ranges, float).reshape(-1, 2), axis=1)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a pair (from, to) of positions, or a list of pairs; found {ranges!r}."
        ) from None
    return np.asarray(((ends[:, :1] <= grid) & (grid <= ends[:, 1:])).any(axis=0))


def _polynomials(grid: np.ndarray, degree: int) -> np.ndarray:
    return np.polynomial.legendre.legvander(2 * (grid - grid.min()) / (np.ptp(grid) or 1) - 1, degree)


def _refuse_flat(flat: np.ndarray, reason: str) -> None:
    if flat.any():
        raise ValueError(f"Curve {flat.argmax()} {reason}, so its scatter cannot be corrected.")


def without_scatter(curves: np.ndarray, grid: np.ndarray, method: str, reference: Any) -> np.ndarray:
    _refuse_flat(np.ptp(curves, axis=1) == 0, "is constant")
    if method == "snv":
        return standard_normal_variate(curves, [grid])
    baselines = _polynomials(grid, _EMSC_DEGREE * (method == "emsc"))
    coefficients, _, rank, _ = np.linalg.lstsq(
        np.column_stack([reference / (abs(reference).max() or 1), baselines]), curves.T
    )
    if rank <= baselines.shape[1]:
        raise ValueError(f"scatter={method!r} needs a mean curve that is more than a baseline. Use 'snv'.")
    _refuse_flat(abs(coefficients[0]) < 1e-12 * np.ptp(curves, axis=1), "holds nothing of the mean curve")
    return ((curves.T - baselines @ coefficients[1:]) / coefficients[0]).T * abs(reference).max()


def detrended(curves: np.ndarray, grid: np.ndarray, degree: int) -> np.ndarray:
    basis = np.linalg.qr(_polynomials(grid, degree))[0]
    return curves - curves @ basis @ basis.T


def savgol_settings(savgol: Any, derivative: int) -> tuple[int, int]:
    window, degree = (savgol, max(2, derivative)) if np.ndim(savgol) == 0 else savgol
    _checks.whole_number("The degree in savgol", degree, derivative)
    if not _checks.whole_number("The window in savgol", window, degree + 1) % 2:
        raise ValueError(f"The window in savgol must be odd, or it shifts the curves; found {window}.")
    return window, degree


def filtered(curves: np.ndarray, grid: np.ndarray, derivative: int, window: int, degree: int) -> np.ndarray:
    """In the grid's units. On an uneven grid the window is still a number of points."""
    from scipy.signal import savgol_filter

    if window > len(grid):
        raise ValueError(
            f"The window in savgol is {window} points, but {grid.min():g} to {grid.max():g} has {len(grid)}."
        )
    # The filter's own slope of the grid is its spacing, steadied where the positions are rounded.
    spacing = savgol_filter(grid, window, degree, 1) if derivative else 1
    return savgol_filter(curves, window, degree, derivative, axis=1) / spacing**derivative
