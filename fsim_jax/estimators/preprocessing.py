"""Putting curves onto a common grid, and correcting them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from fsim_jax import _checks
from fsim_jax.core.index import bases
from fsim_jax.estimators import corrections, gridding


def _ragged(X: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """The positions and values of curves that each have their own grid. A table has none."""
    if not (isinstance(X, list | tuple) and X and (isinstance(X[0], pd.Series) or np.ndim(X[0][0]) == 1)):
        return []
    pairs = enumerate((curve.index, curve) if isinstance(curve, pd.Series) else curve for curve in X)
    return [(_checks.grid(at, len(x), f"The grid of curve {row}"), np.asarray(x, float)) for row, (at, x) in pairs]


def _names(X: Any) -> list[str]:
    labels = list(getattr(X, "columns", []))
    return labels if all(isinstance(label, str) for label in labels) else []


def _table(X: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and the positions if the labels give them."""
    X = gridding.as_table(X)
    positions = gridding.labelled_grid(X) if isinstance(X, pd.DataFrame) else None
    return check_array(X, dtype=np.float64, ensure_all_finite="allow-nan", input_name="X"), positions


@dataclass(eq=False, repr=False)
class CurveTransformer(TransformerMixin, BaseEstimator):
    """Fill the gaps in curves and move them to a common grid; select ranges; correct scatter; detrend; differentiate.

    Between neighbouring positions a and b, a curve is the straight line x(t) = x(a) + (x(b) − x(a))(t − a)/(b − a).
    The steps come in that order. Only the reference of MSC and EMSC is learnt from the training curves.

    Parameters
    ----------
    grid : array-like of shape (points,), optional
        The positions of a table's columns. By default its numeric labels, or else even on [0, 1].
    output_grid : array-like or int, optional
        Positions, or a number of even ones. By default a table's own grid; for a list, an even grid over the range
        that all the curves cover.
    keep, drop : (from, to), or a list of such pairs, optional
        Ranges of positions, ends included. Each stretch that remains is smoothed and differentiated alone.
    scatter : {"snv", "msc", "emsc"}, optional
        SNV is (x − mean)/sd for each curve. MSC regresses the curve on the mean training curve, x = a + b·m + e, and
        gives (x − a)/b. In EMSC, a is a quadratic in the position.
    detrend : int, optional
        Subtract each curve's least-squares polynomial of this degree. 2 is usual, after SNV.
    savgol : int or (int, int), optional
        Smooth by the Savitzky–Golay filter with this odd window, in points, and degree: 2 by default.
    n_basis : int, optional
        Or smooth by least squares on this many B-splines.
    derivative : int, default 0
        The order of the derivative, in the grid's units: the filter's, the spline's, or an interpolating spline's.
    ends : {"refuse", "hold"}, default "refuse"
        Refuse a curve that stops short of the grid, or extend it by its first and last values.

    Attributes
    ----------
    grid_ : ndarray
        The positions of the output's columns.
    input_grid_ : ndarray or None
        The positions of the input's columns, or None if it was a list of curves.
    n_features_in_ : int
        The number of the input's columns, if it was a table.
    feature_names_in_ : ndarray of str
        Their labels, if all were text.
    reference_ : ndarray
        With MSC or EMSC, the mean training curve.

    Examples
    --------
    >>> CurveTransformer(grid=[0, 1, 2]).fit_transform([[0.0, np.nan, 4.0]]).tolist()
    [[0.0, 2.0, 4.0]]
    """

    grid: Any = None
    _: KW_ONLY
    output_grid: Any = None
    keep: Any = None
    drop: Any = None
    scatter: str | None = None
    detrend: int | None = None
    savgol: Any = None
    n_basis: int | None = None
    derivative: int = 0
    ends: str = "refuse"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the output grid, and learn the reference curve.

        Parameters
        ----------
        X : array-like of shape (n, points), DataFrame, FDataGrid or list
            A table with NaN in its gaps, or a list with a (positions, values) pair or a Series for each curve.
        y : None
            Ignored.

        Returns
        -------
        CurveTransformer
            This transformer.
        """
        _checks.one_of("ends", self.ends, ("refuse", "hold"))
        _checks.whole_number("derivative", self.derivative, 0)
        _checks.one_of("scatter", self.scatter, corrections.SCATTER)
        for name, least in (("n_basis", 2), ("detrend", 0)):
            if getattr(self, name) is not None:
                _checks.whole_number(name, getattr(self, name), least)
        if self.savgol is not None and self.n_basis is not None:
            raise ValueError("Smooth with savgol or with n_basis, not both.")
        for name in ("feature_names_in_", "n_features_in_", "reference_"):
            self.__dict__.pop(name, None)
        if names := _names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        if grids := [at for at, _ in _ragged(X)]:
            starts, stops = [at.min() for at in grids], [at.max() for at in grids]
            low, high = (min(starts), max(stops)) if self.ends == "hold" else (max(starts), min(stops))
            if low >= high and np.ndim(self.output_grid) == 0:
                raise ValueError("The curves share no range of positions. Give output_grid, with ends='hold'.")
            self.input_grid_, own = None, np.linspace(low, high, int(np.median([len(at) for at in grids])))
        else:
            values, positions = _table(X)
            self.n_features_in_ = values.shape[1]
            given = positions if self.grid is None else self.grid
            own = np.linspace(0, 1, values.shape[1]) if given is None else _checks.grid(given, values.shape[1])
            self.input_grid_ = own
        self.grid_ = own
        if np.ndim(self.output_grid):
            self.grid_ = _checks.grid(self.output_grid, len(self.output_grid), "output_grid")
        elif self.output_grid is not None:
            self.grid_ = np.linspace(own.min(), own.max(), _checks.whole_number("output_grid", self.output_grid, 2))
        self._select_ranges()
        if self.scatter in ("msc", "emsc"):
            self.reference_ = self._on_grid(X).mean(axis=0)
        return self

    def _select_ranges(self) -> None:
        kept = (
            np.full(len(self.grid_), True) if self.keep is None else corrections.within(self.grid_, self.keep, "keep")
        )
        kept &= self.drop is None or ~corrections.within(self.grid_, self.drop, "drop")
        if kept.sum() < min(2, len(kept)):
            raise ValueError(
                f"keep and drop leave {kept.sum()} of the points from {self.grid_.min():g} to {self.grid_.max():g}."
            )
        # Two points are in one stretch if as many that were left out lie below each.
        self._segments = np.searchsorted(np.sort(self.grid_[~kept]), self.grid_[kept])
        self.grid_ = self.grid_[kept]

    def _steps(self) -> list[str]:
        """What it does besides filling gaps, in words."""
        ranges = {name: getattr(self, name) for name in ("keep", "drop") if getattr(self, name) is not None}
        steps = [f"{name} {a:g} to {b:g}" for name, ends in ranges.items() for a, b in np.reshape(ends, (-1, 2))]
        steps += [self.scatter.upper()] if self.scatter else []
        steps += [f"detrended by degree {self.detrend}"] * (self.detrend is not None)
        if self.savgol is not None:
            steps.append(
                "Savitzky–Golay, {} points, degree {}".format(
                    *corrections.savgol_settings(self.savgol, self.derivative)
                )
            )
        return (
            steps
            + [f"{self.n_basis} B-splines"] * bool(self.n_basis)
            + [f"derivative {self.derivative}"] * bool(self.derivative)
        )

    def _smoothed(self, curves: np.ndarray, grid: np.ndarray) -> np.ndarray:
        if self.savgol is None:
            return bases.derivative(curves, grid, self.derivative, self.n_basis)
        return corrections.filtered(
            curves, grid, self.derivative, *corrections.savgol_settings(self.savgol, self.derivative)
        )

    def _onto_grid(self, row: int, at: np.ndarray, values: np.ndarray) -> np.ndarray:
        seen = np.flatnonzero(~np.isnan(values))
        if not len(seen) or np.isinf(values).any():
            raise ValueError(f"Curve {row} has no values, or an infinite one.")
        seen = seen[np.argsort(at[seen])]
        if self.ends == "refuse" and not gridding.covers(at[seen], self.grid_):
            raise ValueError(
                f"Curve {row} has values from {at[seen[0]]:g} to {at[seen[-1]]:g} only, and is NaN in the rest of the "
                f"grid, {self.grid_.min():g} to {self.grid_.max():g}. Use a shorter grid, or "
                "ends='hold' (--hold-ends)."
            )
        return np.interp(self.grid_, at[seen], values[seen])

    def transform(self, X: Any) -> np.ndarray:
        """Put curves onto the output grid, and correct them.

        Parameters
        ----------
        X : array-like of shape (n, points), DataFrame, FDataGrid or list
            Curves in any form that `fit` takes. A table with numeric labels may be on another grid.

        Returns
        -------
        ndarray of shape (n, output points)
            A curve in each row, with no gaps.
        """
        check_is_fitted(self)
        curves = self._on_grid(X)
        if self.scatter:
            curves = corrections.without_scatter(curves, self.grid_, self.scatter, getattr(self, "reference_", None))
        if self.detrend is not None:
            curves = corrections.detrended(curves, self.grid_, self.detrend)
        if self.derivative or self.n_basis is not None or self.savgol is not None:
            segments = getattr(self, "_segments", np.zeros(len(self.grid_)))
            for segment in np.unique(segments):
                columns = np.flatnonzero(segments == segment)
                columns = columns[np.argsort(self.grid_[columns])]
                curves[:, columns] = self._smoothed(curves[:, columns], self.grid_[columns])
        return curves

    def _on_grid(self, X: Any) -> np.ndarray:
        if pairs := _ragged(X):
            curves = np.stack([self._onto_grid(row, *pair) for row, pair in enumerate(pairs)])
        else:
            values, positions = _table(X)
            if positions is None and _names(X):
                self._check_names(_names(X), "The feature names should match those that were passed during fit")
            at = self.input_grid_ if positions is None else positions
            if at is None or len(at) != values.shape[1]:
                expected = "labelled" if at is None else len(at)
                raise ValueError(
                    f"X has {values.shape[1]} features, but CurveTransformer is expecting {expected} features as input."
                )
            gapped = np.isnan(values).any(axis=1) | (not gridding.covers(at, self.grid_))
            curves = np.empty((len(values), len(self.grid_)))
            if not gapped.all():
                curves[~gapped] = gridding.interpolate(values[~gapped], at, self.grid_)
            for row in np.flatnonzero(gapped):
                curves[row] = self._onto_grid(int(row), at, values[row])
        return curves

    def _check_names(self, names: list[str], problem: str) -> None:
        if names != (expected := list(getattr(self, "feature_names_in_", names))):
            raise ValueError(f"{problem}: expected {expected[:3]}…, in that order; found {names[:3]}….")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Give the grid as text, so that ``set_output(transform="pandas")`` hands it on to a model.

        Parameters
        ----------
        input_features : array of str, optional
            If given, they must be the input's.

        Returns
        -------
        ndarray of str
            A label for each position of the output grid.
        """
        check_is_fitted(self)
        if input_features is not None:
            self._check_names(list(input_features), "input_features is not equal to feature_names_in_")
            if len(input_features) != getattr(self, "n_features_in_", len(input_features)):
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        return np.array([repr(position) for position in self.grid_.tolist()], dtype=object)
