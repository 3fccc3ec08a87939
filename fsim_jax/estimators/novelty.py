"""Whether a curve is like the training ones, judged by their principal components, with limits from held-out curves."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from fsim_jax.core.numerics.chunks import over_row_blocks
from fsim_jax.core.numerics.constants import FOLDS

STATISTICS = ("T2", "Q", "peak")
_MOST_ROWS, _MOST_COMPONENTS = 400, 40
_FALSE_ALARMS = 0.005


class Screen(NamedTuple):
    """Curves are centred and multiplied by `factors`, and then split into their components' scores and a residual."""

    centre: np.ndarray
    factors: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    noise: np.ndarray
    """The size of a held-out residual at each point."""
    limits: np.ndarray

    def parts(self, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = (curves - self.centre) * self.factors
        scores = residuals @ self.components
        residuals -= scores @ self.components.T
        return scores**2 @ (1 / self.variances), residuals

    def statistics(self, curves: np.ndarray) -> np.ndarray:
        """Hotelling's T², the squared residual distance Q, and the largest residual in its own point's noise."""
        return np.vstack(over_row_blocks(lambda rows: _statistics(*self.parts(curves[rows]), self.noise), curves))


def _statistics(distances: np.ndarray, residuals: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.column_stack([distances, np.einsum("ij,ij->i", residuals, residuals), abs(residuals / noise).max(axis=1)])


def _principal(curves: np.ndarray, factors: np.ndarray, count: int) -> Screen:
    """Without the components that only rounding made."""
    centred, is_wide = (curves - curves.mean(axis=0)) * factors, curves.shape[1] > len(curves)
    values, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    kept = np.flatnonzero(values > 1e-13 * values[-1])[::-1][:count]
    components = centred.T @ vectors[:, kept] / values[kept] ** 0.5 if is_wide else vectors[:, kept]
    return Screen(curves.mean(axis=0), factors, components, values[kept] / len(curves), np.ones(1), np.ones(3))


def _errors_by_count(screen: Screen, curves: np.ndarray, most: int) -> np.ndarray:
    """How badly each number of components predicts a held-out curve's points, each from its other points."""
    residuals, leverages, errors = (curves - screen.centre) * screen.factors, 0.0, np.full(most, np.inf)
    for number, component in enumerate(screen.components.T):
        residuals, leverages = residuals - np.outer(residuals @ component, component), leverages + component**2
        errors[number] = np.log(residuals**2 @ np.maximum(1 - leverages, 1e-3) ** -2.0 + 1e-300).sum()
    return errors


def _limit(values: np.ndarray, groups: int) -> float:
    """A log-normal tail through the median and the upper decile, so that a few stray training curves do not move it."""
    median, decile = np.log(np.quantile(values, [0.5, 0.9]) + 1e-300)
    return float(np.exp(median + (decile - median) * stdtrit(max(groups - 1, 4), 1 - _FALSE_ALARMS) / ndtri(0.9)))


def describe(curves: np.ndarray, rows: np.ndarray, groups: np.ndarray, sizes: list[int]) -> Screen:
    """From the `rows` that count. Each run of columns of these `sizes` gets the same variance."""
    # Rows are taken, and dealt to folds, by their size, so that their order does not matter.
    rows = rows[
        np.argsort(np.concatenate(over_row_blocks(lambda part: curves[part].sum(axis=1), curves))[rows], kind="stable")
    ]
    rows = rows[((np.arange(count := min(len(rows), _MOST_ROWS)) + 0.5) / count * len(rows)).astype(int)]
    curves, codes = curves[rows].astype(float), pd.factorize(groups[rows])[0]
    variances = np.repeat(np.add.reduceat(curves.var(axis=0), np.cumsum([0, *sizes[:-1]])), sizes)
    factors = np.ones(1) if len(sizes) == 1 else (variances + (variances == 0)) ** -0.5
    folds, most = (
        (codes if codes.max() else np.arange(count)) % FOLDS,
        max(1, min(_MOST_COMPONENTS, curves.shape[1] // 2, codes.max() // 2)),
    )
    tests = [(_principal(curves[folds != k], factors, most), curves[folds == k]) for k in np.unique(folds)]
    size = int(np.argmin(sum(_errors_by_count(*test, most) for test in tests))) + 1
    parts = [
        own._replace(components=own.components[:, :size], variances=own.variances[:size]).parts(new)
        for own, new in tests
    ]
    distances, residuals = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Where the components leave nothing but rounding, that much more is still no news.
    floor = 1e-5 * (curves * factors).std(axis=0).max() + 1e-300
    noise = np.maximum(abs(residuals).mean(axis=0), max(floor, abs(residuals).mean() / 4))
    limits = [_limit(values, codes.max() + 1) for values in _statistics(distances, residuals, noise).T]
    return _principal(curves, factors, size)._replace(
        noise=noise, limits=np.maximum(limits, [1, floor**2 * len(noise), 1])
    )
