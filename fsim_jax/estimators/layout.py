"""Which columns of X are curves, linear covariates and the time, and reading them again at prediction."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import check_array

from fsim_jax import _checks
from fsim_jax.core.index.bases import by_curve
from fsim_jax.estimators import gridding
from fsim_jax.estimators.preprocessing import CurveTransformer

MOST_ROWS = 50_000_000
_MOST_CATEGORIES = 200
_REMEDY = "Drop it, or list it in linear= (or time_column=)"


class Covariate(NamedTuple):
    """A linear column. A categorical one gets an indicator for each category after the first."""

    column: int
    name: str
    categories: list[str] | None

    @property
    def names(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={c}" for c in self.categories[1:]]


class Layout(NamedTuple):
    width: int
    labels: list[str] | None
    """The label of every column, where X had labels."""
    grids: list[np.ndarray]
    """The grid of each curve, in the order of their columns."""
    has_grid: bool
    """Whether the user stated the grids, by the parameter or by the labels."""
    positions: np.ndarray | None
    """What a new table's numeric labels are matched against."""
    linear: list[Covariate]
    time_column: int | None
    preprocessors: list[CurveTransformer]

    @property
    def named_columns(self) -> list[int]:
        time = [] if self.time_column is None else [self.time_column]
        return [covariate.column for covariate in self.linear] + time

    @property
    def curve_columns(self) -> np.ndarray:
        return np.delete(np.arange(self.width), self.named_columns)

    @property
    def model_grids(self) -> list[np.ndarray]:
        """The grids after preprocessing."""
        return [step.grid_ for step in self.preprocessors] or self.grids


class Inputs(NamedTuple):
    curves: np.ndarray
    linear: np.ndarray
    time: Any
    linear_names: list[str]

    def rows(self, chosen: np.ndarray) -> "Inputs":
        time = None if self.time is None else np.asarray(self.time)[chosen]
        return self._replace(curves=self.curves[chosen], linear=self.linear[chosen], time=time)


def _as_matrix(X: Any, has_named_columns: bool) -> Any:
    X = gridding.as_table(X)
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "columns") and hasattr(X, "to_numpy"):
        return pd.DataFrame({label: X[label].to_numpy() for label in X.columns})
    if has_named_columns and not issparse(X) and np.ndim(X) == 2:
        return pd.DataFrame(X, copy=False).infer_objects()
    return _numbers(X)


def _numbers(X: Any) -> np.ndarray:
    if isinstance(X, np.ndarray) and type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X
    if isinstance(X, pd.DataFrame) and X.size:
        for label, dtype in X.dtypes.items():
            if dtype.kind in "mM" or (dtype.kind not in "fiubc" and _is_text(X[label])):
                raise ValueError(f"The column {label!r} of X does not hold numbers. {_REMEDY}.")
        if all(dtype == np.float64 for dtype in set(X.dtypes)):
            return X.to_numpy()
    return check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X")


def _is_text(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column, errors="coerce").count() < column.count())


def find_column(table: pd.DataFrame, wanted: Any, parameter: str) -> int:
    """A whole number is a position, and anything else a label."""
    if isinstance(wanted, int | np.integer) and -table.shape[1] <= wanted < table.shape[1]:
        return int(wanted) % table.shape[1]
    matches = [i for i, label in enumerate(table.columns) if str(label) == str(wanted)]
    if len(matches) != 1:
        problem = (
            "more than once in X." if matches else f"not a column of X.{_checks.suggestion(wanted, table.columns)}"
        )
        raise ValueError(f"{parameter} names {wanted!r}, which is {problem}")
    return matches[0]


def _category_text(values: pd.Series) -> pd.Series:
    """Codes read the same whether a file gave them as 1 or as 1.0."""
    return values.astype(object).map(lambda v: str(int(v)) if isinstance(v, float) and v.is_integer() else str(v))


def _covariate(table: pd.DataFrame, column: int) -> Covariate:
    values, name = table.iloc[:, column], str(table.columns[column])
    if values.dtype.kind in "fiub":
        return Covariate(column, name, None)
    categories = sorted(set(_category_text(values.dropna())))
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = [c for c in _category_text(values.cat.categories.to_series()) if c in categories]
    if values.dtype.kind in "mM" or not 1 < len(categories) <= min(_MOST_CATEGORIES, len(values) // 2):
        raise ValueError(
            f"The linear column {name!r} is not numeric, and has {len(categories)} distinct values; a categorical one "
            f"needs from 2 to {min(_MOST_CATEGORIES, len(values) // 2)}."
        )
    return Covariate(column, name, categories)


def _encode(covariate: Covariate, values: pd.Series) -> np.ndarray:
    if values.isna().any():
        raise ValueError(f"X contains NaN at row {values.isna().to_numpy().argmax()}, column {covariate.name!r}.")
    if covariate.categories is None:
        numbers = _numbers(values.to_frame(covariate.name)).astype(float)
        _checks.finite("X", numbers, [covariate.name])
        return numbers
    text = _category_text(values)
    codes = pd.Index(covariate.categories).get_indexer(text)
    if codes.min() < 0:
        raise ValueError(
            f"The column {covariate.name!r} has {text.iloc[codes.argmin()]!r} at row {codes.argmin()}, which is not "
            f"among its categories {covariate.categories}."
        )
    return (codes[:, None] == np.arange(1, len(covariate.categories))).astype(float)


def _has_labels(table: Any) -> bool:
    """pandas numbers columns 0, 1, … by default. The same as floats are positions."""
    if not isinstance(table, pd.DataFrame):
        return False
    return table.columns.dtype.kind == "f" or not table.columns.equals(pd.RangeIndex(table.shape[1]))


def _without(table: Any, columns: list[int]) -> Any:
    return table.iloc[:, np.delete(np.arange(table.shape[1]), columns)] if columns else table


def describe(X: Any, grid: Any, linear: Any, time_column: Any, preprocessor: Any, owner: str) -> tuple[Layout, Inputs]:
    """Work out the layout of a training table, and read it."""
    wanted = [] if linear is None else [linear] if np.ndim(linear) == 0 else list(linear)
    table = _as_matrix(X, bool(wanted) or time_column is not None)
    covariates = [_covariate(table, find_column(table, name, "linear")) for name in wanted]
    time = None if time_column is None else find_column(table, time_column, "time_column")
    layout = Layout(table.shape[1], None, [], False, None, covariates, time, [])
    if len(set(layout.named_columns)) < len(layout.named_columns):
        raise ValueError("A column is listed twice in linear and time_column.")
    size, labelled = len(layout.curve_columns), None
    if len(table) > MOST_ROWS or size > gridding.MOST_POINTS:
        raise ValueError(
            f"X may have {MOST_ROWS:,} rows and {gridding.MOST_POINTS:,} grid points at most; found {table.shape}."
        )
    if size == 0 and layout.named_columns:
        raise ValueError("X has no curve columns left beside those in linear and time_column.")
    if _has_labels(table):
        layout = layout._replace(labels=[str(label) for label in table.columns])
        several = grid is not None and len(_checks.grids(grid, size)) > 1
        labelled = None if several else gridding.labelled_grid(_without(table, layout.named_columns), _REMEDY)
    stated = labelled if grid is None else grid
    grids = [np.linspace(0, 1, size)] if stated is None else _checks.grids(stated, size)
    positions = labelled if labelled is not None or stated is None or len(grids) > 1 else grids[0]
    layout = layout._replace(grids=grids, has_grid=stated is not None, positions=positions)
    if preprocessor is not None:
        if not isinstance(preprocessor, CurveTransformer):
            raise ValueError(
                f"preprocessor must be a CurveTransformer; found {type(preprocessor).__name__}. Put others in a "
                "Pipeline."
            )
        steps = [clone(preprocessor).set_params(grid=g).set_output(transform="default").fit(g[None]) for g in grids]
        layout = relearnt(layout._replace(preprocessors=steps, has_grid=True), table, slice(None), owner)
    return layout, read(layout, table, owner)


def _match_columns(layout: Layout, table: Any, owner: str) -> tuple[list[int], Any, np.ndarray | None]:
    """Where the named columns are in a new table, its curve columns, and their grid if it has its own."""
    named = layout.named_columns
    has_labels = _has_labels(table)
    labels = [str(label) for label in table.columns] if has_labels else None
    if labels is not None and labels != layout.labels:
        if layout.labels is not None:
            named = [find_column(table, layout.labels[column], "The model") for column in named]
        curves = _without(table, named)
        own_grid = None if layout.positions is None else gridding.labelled_grid(curves, "Drop it")
        if own_grid is not None:
            return named, curves, _checks.grid(own_grid, len(own_grid), "The grid of X")
        if layout.labels is not None:
            expected = [layout.labels[column] for column in layout.curve_columns]
            found = [str(label) for label in curves.columns]
            if found != expected and (sorted(found) != sorted(expected) or len(set(found)) < len(found)):
                odd = sorted(set(found) ^ set(expected))[:5]
                raise ValueError(
                    f"The feature names should match those that were passed during fit; these differ: {odd}."
                )
            return (named, curves if found == expected else curves.iloc[:, pd.Index(found).get_indexer(expected)], None)
    if table.shape[1] != layout.width:
        raise ValueError(f"X has {table.shape[1]} features, but {owner} is expecting {layout.width} features as input.")
    return named, _without(table, named), None


def _unprocessed(layout: Layout, table: Any, owner: str) -> tuple[list[int], np.ndarray]:
    """Where the named columns are, and the curves on the training table's grid."""
    named, columns, own_grid = _match_columns(layout, table, owner)
    curves = _numbers(columns)
    if not layout.preprocessors:
        _checks.finite(
            "X",
            curves,
            [str(label) for label in columns.columns] if layout.labels and hasattr(columns, "columns") else None,
        )
    if own_grid is not None and layout.positions is not None:
        gridding.check_no_hole(own_grid, layout.positions)
        if layout.preprocessors:
            filler = CurveTransformer(own_grid, output_grid=layout.positions, ends=layout.preprocessors[0].ends)
            curves = filler.set_output(transform="default").fit_transform(curves)
        else:
            curves = gridding.interpolate(curves, own_grid, layout.positions)
    return named, curves


def relearnt(layout: Layout, X: Any, rows: Any, owner: str) -> Layout:
    """With preprocessors that have learnt their reference curves from these rows alone."""
    if not any(hasattr(step, "reference_") for step in layout.preprocessors):
        return layout
    parts = by_curve(_unprocessed(layout, _as_matrix(X, bool(layout.named_columns)), owner)[1][rows], layout.grids)
    return layout._replace(
        preprocessors=[clone(step).fit(part) for step, (part, _) in zip(layout.preprocessors, parts, strict=True)]
    )


def read(layout: Layout, X: Any, owner: str) -> Inputs:
    """Curve columns are matched by grid position and the others by name, where X has labels."""
    table = _as_matrix(X, bool(layout.named_columns))
    named, curves = _unprocessed(layout, table, owner)
    if layout.preprocessors:
        parts = (part for part, _ in by_curve(curves, layout.grids))
        curves = np.hstack([step.transform(part) for step, part in zip(layout.preprocessors, parts, strict=True)])
    encoded = [
        _encode(covariate, table.iloc[:, column]) for covariate, column in zip(layout.linear, named, strict=False)
    ]
    linear = np.hstack(encoded) if encoded else np.empty((len(curves), 0))
    time = None if layout.time_column is None else table.iloc[:, named[-1]]
    return Inputs(curves, linear, time, [name for covariate in layout.linear for name in covariate.names])
