"""A user's table, whose columns are read as numbers, dates, events or curves, with errors that name the cell."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fsim_jax import _checks
from fsim_jax.estimators import dates
from fsim_jax.io.tables import headers
from fsim_jax.io.tables.formats import Cells, read_cells

_LONG_NAMES = ("id", "position", "value")
_TRUTH = {"true": 1.0, "t": 1.0, "yes": 1.0, "false": 0.0, "f": 0.0, "no": 0.0}


def _is_empty(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "fiubM":
        return cells.isna()
    return cells.isna() | cells.astype(str).str.strip().isin(["", ".", "NA"])


def _as_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


class Table:
    """A file's columns, as `read_table` returns them.

    Names match whatever their letter case and spaces, and errors count rows as the file does. ``table[name]`` is
    ``table.numbers(name)``, and ``len(table)`` is the number of curves. In a long table, a column gives one value for
    each curve, which stands in each of the curve's rows or in just one.

    Parameters
    ----------
    cells : Cells
        The header, rows and decimal mark that were read from the file.
    day_first : bool, optional
        Whether 03/04/2020 is in April.
    long : sequence of str, optional
        The id, position and value columns of a long table, unless those are their names.

    Attributes
    ----------
    header : list of str
        The columns' names.
    long : tuple of str or None
        The id, position and value columns, or None for a wide table.
    """

    def __init__(self, cells: Cells, day_first: bool | None = None, long: Sequence[str] | None = None) -> None:
        self.header = headers.without_thousands([label.strip() for label in cells.header], cells.decimal)
        self._decimal, self._day_first = cells.decimal, day_first
        rows, last = cells.rows, len(self.header) - 1
        blank = rows.loc[rows[0].isna()].isna().all(axis=1)
        self._rows = rows.drop(blank.index[blank]) if blank.any() else rows
        if self._rows.empty:
            raise ValueError("The table has no rows of data.")
        if self.header[last - 1] and not self.header[last] and rows[last].count():
            raise ValueError(f"Row {rows[last].first_valid_index()} has more cells than the header has names.")
        if long and len(long) != 3:
            raise ValueError(f"A long table is given by three columns: id, position and value; found {list(long)}.")
        self.long = tuple(long) if long else _LONG_NAMES if all(name in self for name in _LONG_NAMES) else None
        if self.long:
            ids = self._cells(self.long[0])
            self._refuse(ids.isna(), ids)
            self._ids = pd.Series(pd.factorize(ids.astype(str).str.strip())[0], ids.index)

    def as_long(self, long: Sequence[str]) -> "Table":
        """Read the same cells as a long table.

        Parameters
        ----------
        long : sequence of str
            The id, position and value columns.

        Returns
        -------
        Table
            A table with a curve for each id.
        """
        return Table(Cells(self.header, self._rows, self._decimal), self._day_first, long)

    def __len__(self) -> int:
        return int(self._ids.max()) + 1 if self.long else len(self._rows)

    def __contains__(self, name: str) -> bool:
        return headers.plain(name) in map(headers.plain, self.header)

    def _cells(self, name: str) -> pd.Series:
        """A column as it was read. Its `name` is its place in the header."""
        return self._rows[headers.find(self.header, name)]

    def _refuse(self, bad: pd.Series, cells: pd.Series, complaint: str = "", remedy: str = "") -> None:
        if bad.any():
            row = bad.idxmax()
            found = "is empty" if pd.isna(cells[row]) else f"holds {str(cells[row])!r}, which {complaint}"
            more = f" ({bad.sum():,} such rows)" if bad.sum() > 1 else ""
            raise ValueError(f"Row {row}, column {self.header[cells.name]!r} {found}{more}.{remedy}")

    def _parsed(self, cells: pd.Series) -> pd.Series:
        """Floats, with NaN for what is not a number."""
        if cells.dtype.kind == "M":
            return pd.Series(np.nan, cells.index)
        if cells.dtype.kind in "fiub":
            return cells.astype(float)
        typed = cells.map(lambda cell: isinstance(cell, int | float))
        text = cells.astype("string").str.strip().str.replace("−", "-")
        group, number = headers.thousands(self._decimal)
        grouped = text.str.fullmatch(number).fillna(False)
        text = text.mask(grouped, text.str.replace(group, "", regex=True)).str.replace(self._decimal, ".")
        return pd.to_numeric(text.astype(object).mask(typed.astype(bool), cells), errors="coerce").astype(float)

    def _numbers(self, cells: pd.Series, allow_empty: bool = True, remedy: str = "") -> pd.Series:
        values, empty = self._parsed(cells), _is_empty(cells)
        self._refuse(~np.isfinite(values) & ~empty, cells, "is not a finite number")
        if not allow_empty:
            self._refuse(empty, cells, "is empty", remedy)
        return values

    def _per_curve(self, values: pd.Series, cells: pd.Series, allow_empty: bool, remedy: str = "") -> np.ndarray:
        if self.long:
            groups = values.groupby(self._ids)
            differs = values.notna() & (values != groups.transform("first"))
            self._refuse(differs, cells, "differs from an earlier row of the same id")
            values = groups.first().set_axis(self._ids.drop_duplicates().index)
        if not allow_empty:
            self._refuse(values.isna(), cells, "is empty", remedy)
        return values.to_numpy()

    def numbers(self, name: str, allow_empty: bool = False, remedy: str = "") -> np.ndarray:
        """Read a column of finite numbers.

        Parameters
        ----------
        name : str
            The column.
        allow_empty : bool, default False
            Give NaN for an empty cell, which is otherwise an error.
        remedy : str, optional
            Advice that ends the error about an empty cell.

        Returns
        -------
        ndarray of shape (n,)
            A float for each curve.
        """
        cells = self._cells(name)
        return self._per_curve(self._numbers(cells), cells, allow_empty, remedy)

    __getitem__ = numbers

    def text(self, name: str, allow_empty: bool = False) -> np.ndarray:
        """Read a column as text. Leading zeros are kept only if `read_table` was given the column in `text`.

        Parameters
        ----------
        name : str
            The column.
        allow_empty : bool, default False
            Give a missing value for an empty cell, which is otherwise an error.

        Returns
        -------
        ndarray of shape (n,)
            A string for each curve.
        """
        cells = self._cells(name)
        return self._per_curve(cells.map(_as_text).astype(object).mask(cells.isna()), cells, allow_empty)

    def covariate(self, name: str) -> np.ndarray:
        """Read a column as numbers if most cells are numbers, and else as categories.

        One typing error among numbers is therefore reported, and does not make categories.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of shape (n,)
            A float or a string for each curve.
        """
        return self.text(name) if self.is_text(name) else self.numbers(name)

    def is_text(self, name: str) -> bool:
        """Whether at least half of a column's filled cells are not numbers.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        bool
            True for names and categories.
        """
        cells = self._cells(name)
        return bool(0 < (~_is_empty(cells)).sum() >= 2 * self._parsed(cells).count())

    def durations(self, start: str, end: str) -> np.ndarray:
        """Read the time from one column to another.

        Parameters
        ----------
        start, end : str
            Two columns of dates, or two of numbers.

        Returns
        -------
        ndarray of shape (n,)
            Days between dates, or the difference of numbers. NaN where `end` is empty.
        """
        first, last = self.times(start), self.times(end, allow_empty=True)
        if first.dtype.kind != last.dtype.kind:
            raise ValueError(f"{start!r} and {end!r} must both hold dates, or both numbers.")
        lengths = (last - first) / (np.timedelta64(1, "D") if first.dtype.kind == "M" else 1)
        self._refuse(pd.Series(lengths < 0, self.row_numbers), self._cells(end), f"is before {start!r}")
        return lengths

    @property
    def row_numbers(self) -> np.ndarray:
        """Where each curve starts in the file."""
        return np.asarray((self._ids.drop_duplicates() if self.long else self._rows).index)

    def events(self, name: str, allow_empty: bool = False, codes: Sequence[str] | None = None) -> np.ndarray:
        """Read a column of event codes: 1, true, t or yes for an event, and 0, false, f or no for a censored time.

        Parameters
        ----------
        name : str
            The column.
        allow_empty : bool, default False
            Give NaN for an empty cell, which is otherwise an error.

        codes : sequence of str, optional
            The values that mark an event, in place of those. Any other then marks a censored time.

        Returns
        -------
        ndarray of shape (n,)
            1.0 or 0.0 for each curve.
        """
        cells = self._cells(name)
        values = self._parsed(cells).fillna(cells.astype(str).str.strip().str.lower().map(_TRUTH).astype(float))
        complaint = "is not an event code: 1 or true for an event, 0 or false for a censored time"
        labels = (
            self._parsed(cells)
            .map("{:g}".format, na_action="ignore")
            .astype(object)
            .fillna(cells.astype(str).map(headers.plain, na_action="ignore"))
            .mask(_is_empty(cells))
        )
        found = sorted(set(labels.dropna()))
        listed = ", ".join(found[:8]) + ", …" * (len(found) > 8)
        if codes is not None:
            if unknown := set(map(headers.plain, codes)).difference(found):
                raise ValueError(f"Column {name!r} has no code {min(unknown)!r}. Its codes are {listed}.")
            values = labels.isin(list(map(headers.plain, codes))).astype(float).mask(labels.isna())
        remedy = f" Its codes are {listed}. Say which are events with --event-value; the others count as censored."
        self._refuse(~values.isin([0, 1]) & ~_is_empty(cells), cells, complaint, remedy)
        return self._per_curve(values, cells, allow_empty)

    def times(self, name: str, allow_empty: bool = False) -> np.ndarray:
        """Read a column of numbers or dates.

        Parameters
        ----------
        name : str
            The column, or the columns that the dates are built from, as in "YEAR,MONTH" or "YEAR,MONTH,DAY".
        allow_empty : bool, default False
            Give NaN or NaT for an empty cell, which is otherwise an error.

        Returns
        -------
        ndarray of shape (n,)
            A float or a datetime64 for each curve. Times with a zone are given in UTC.
        """
        if "," in name and name not in self.header:
            parts = dict(zip(("year", "month", "day", "hour"), map(self.numbers, name.split(",")), strict=False))
            return pd.to_datetime(pd.DataFrame({"day": 1, **parts})).to_numpy()
        cells = self._cells(name)
        values, numbers = cells.mask(_is_empty(cells)), self._parsed(cells)
        if values.dtype.kind == "M":
            values = pd.to_datetime(values, utc=True).dt.tz_localize(None)
        elif 2 * numbers.count() > values.count():
            compact = pd.to_datetime(numbers.map("{:.10g}".format), format="%Y%m%d", errors="coerce")
            if not (numbers.dropna().between(1.8e7, 2.2e7).all() and compact.count() == values.count()):
                return self.numbers(name, allow_empty)
            values = compact
        elif values.count():
            values = dates.parse_dates(values, f"Column {self.header[cells.name]!r}", self._day_first)
        return self._per_curve(values, cells, allow_empty)

    def series(self, time: str | None = None, value: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Read one long series, ready for `cut_series`.

        Parameters
        ----------
        time : str, optional
            The times, named as for `times`. By default the first column with no numbers, or else the first column.
        value : str, optional
            The values. By default the only other column with numbers.

        Returns
        -------
        values : ndarray of shape (n,)
            Floats, with NaN for an empty cell.
        times : ndarray of shape (n,)
            Floats or datetime64.
        """
        times = time.split(",") if time and time not in self.header else [time]
        taken = {headers.find(self.header, name) for name in (*times, value) if name}
        left = [label for column, label in enumerate(self.header) if label and column not in taken]
        numeric = [label for label in left if self._parsed(self._cells(label)).count()]
        if time is None and left:
            time = next((label for label in left if label not in numeric), left[0])
        values = [value] if value else [label for label in numeric if label != time]
        if time is None or len(values) != 1:
            raise ValueError(
                "Name the series' columns with --time (a date, or YEAR,MONTH) and --value (numbers); "
                f"the table has {self.header[:12]}."
            )
        return self.numbers(values[0], allow_empty=True), self.times(time)

    def curve_columns(self, span: str | None = None, exclude: Sequence[str] = ()) -> list[int]:
        """Find the columns of a wide table's curve.

        Parameters
        ----------
        span : str, optional
            "FIRST:LAST", the headers of the first and last column. By default the columns with numeric headers, or
            else the one family of headers that differ only in a number.
        exclude : sequence of str, optional
            Columns that are no part of the curve.

        Returns
        -------
        list of int
            Places in `header`.
        """
        taken = {headers.find(self.header, name) for name in exclude}
        columns = headers.curve_columns(self.header, taken) if span is None else headers.span(self.header, span)
        if not columns:
            raise ValueError(
                "No headers read as grid positions, so there is no curve. Name its columns with --curve FIRST:LAST, "
                "or a long table's with --long ID,POSITION,VALUE."
            )
        if shared := taken.intersection(columns):
            raise ValueError(f"The column {self.header[min(shared)]!r} cannot be part of the curve too.")
        return columns

    def curves(
        self,
        span: str | None = None,
        exclude: Sequence[str] = (),
        *,
        allow_gaps: bool = False,
        grid: Any = None,
        ends: str = "refuse",
    ) -> pd.DataFrame:
        """Read the curves, ready to be an estimator's X.

        Parameters
        ----------
        span : str, optional
            "FIRST:LAST", the curve's columns in a wide table. By default those that `curve_columns` finds.
        exclude : sequence of str, optional
            Columns that are no part of the curve.
        allow_gaps : bool, default False
            Give NaN for an empty cell of a wide table, which is otherwise an error.
        grid : array-like, optional
            The positions that a long table's curves are interpolated onto. By default a common grid.
        ends : {"refuse", "hold"}, default "refuse"
            Refuse a long table's curve that stops short of the grid, or extend it by its first and last values.

        Returns
        -------
        DataFrame of shape (n, points)
            A curve in each row, labelled by rising grid position, or by the headers where they spell no grid.
        """
        if self.long:
            if span is not None:
                raise ValueError("--curve picks columns of a wide table, and this table is long.")
            return self._long_curves(self._cells(self.long[1]), self._cells(self.long[2]), grid, ends)
        block = self._rows[self.curve_columns(span, exclude)]
        labels = [self.header[column] for column in block]
        positions = headers.positions(labels)
        values = block.to_numpy(float) if all(dtype.kind in "fi" for dtype in block.dtypes) else None
        if values is None or not np.isfinite(values.sum()):
            remedy = " Pass --fill-gaps to interpolate, or --curve FIRST:LAST for a part that is complete."
            values = np.column_stack([self._numbers(block[column], allow_gaps, remedy) for column in block])
        curves = pd.DataFrame(values, columns=labels if positions is None else positions, copy=False)
        return curves if positions is None else curves.sort_index(axis=1)

    def _long_curves(self, position: pd.Series, value: pd.Series, grid: Any, ends: str) -> pd.DataFrame:
        from fsim_jax.estimators.preprocessing import CurveTransformer

        points = pd.DataFrame({"id": self._ids, "at": self._numbers(position, False), "value": self._numbers(value)})
        self._refuse(points.duplicated(["id", "at"]), position, "repeats a position of the same id")
        points = points.sort_values("id", kind="stable")
        pairs = np.hsplit(points[["at", "value"]].to_numpy().T, np.flatnonzero(np.diff(points["id"])) + 1)
        shared = np.unique(points["at"])
        if grid is None and len(shared) * len(pairs) <= 4 * len(points):
            grid = shared
        step = CurveTransformer(output_grid=grid, ends=ends).set_output(transform="default")
        return pd.DataFrame(step.fit_transform(pairs), columns=step.grid_)


def read_table(
    path: str | os.PathLike[str],
    *,
    long: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str = "utf-8-sig",
    text: Sequence[str] = (),
) -> Table:
    """Read a CSV, TSV, xlsx, Parquet or NumPy file.

    Parameters
    ----------
    path : str or path-like
        The file. Its suffix gives the format, and an unknown suffix means text.
    long : sequence of str, optional
        The id, position and value columns of a long table, unless those are their names.
    sheet : str, optional
        The sheet of a workbook that has several filled ones.
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves it ambiguous.
    day_first : bool, optional
        Whether 03/04/2020 is in April, where the file leaves it ambiguous.
    encoding : str, default "utf-8-sig"
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.
    text : sequence of str, optional
        Columns of a text file that are kept as typed, such as the id 007.

    Returns
    -------
    Table
        Its ``curves()`` is X, and ``table["fat"]`` is a column.
    """
    _checks.one_of("decimal", decimal, (None, ".", ","))
    kept = {headers.plain(name) for name in (*text, (long or _LONG_NAMES)[0])}
    # A column of mixed types is examined when it is used, and then the message names the cell.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = read_cells(Path(path), sheet, decimal, encoding, kept)
    return Table(cells, day_first, long)
