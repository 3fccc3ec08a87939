"""A user's table, whose columns are read as numbers, dates, events or curves, with errors that name the cell."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from fsim_jax.estimators import dates
from fsim_jax.io.tables import headers
from fsim_jax.io.tables import long as long_tables
from fsim_jax.io.tables.cells import Cells, as_text, currencies, is_empty, parsed

LONG_NAMES = ("id", "position", "value")
# Excel's numbers for the days from 1927 to 2100.
_LIKELY_SERIALS = (10_000, 73_050)
_COPYING_THREADS = 4
_TRUTH = {"true": 1.0, "t": 1.0, "yes": 1.0, "false": 0.0, "f": 0.0, "no": 0.0}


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
    date_format : str, optional
        The spelling of dates.

    Attributes
    ----------
    header : list of str
        The columns' names.
    long : tuple of str or None
        The id, position and value columns, or None for a wide table.
    passed_over : tuple of str
        What the file holds besides the table, such as a title, a row of units or a repeated header.
    """

    def __init__(
        self,
        cells: Cells,
        day_first: bool | None = None,
        long: Sequence[str] | None = None,
        date_format: str | None = None,
    ) -> None:
        self.header = headers.without_thousands([label.strip() for label in cells.header], cells.decimal)
        self.passed_over, self._day_first, self._date_format = cells.passed_over, day_first, date_format
        rows, last = cells.rows, len(self.header) - 1
        blank = rows.loc[rows[0].isna()].isna().all(axis=1)
        self._rows = rows.drop(blank.index[blank]) if blank.any() else rows
        self._source = cells._replace(header=self.header, rows=self._rows)
        if self._rows.empty:
            raise ValueError("The table has no rows of data.")
        if self.header[last - 1] and not self.header[last] and rows[last].count():
            raise ValueError(f"Row {rows[last].first_valid_index()} has more cells than the header has names.")
        if long and len(long) != 3:
            raise ValueError(f"A long table is given by three columns: id, position and value; found {list(long)}.")
        self.long = tuple(long) if long else LONG_NAMES if all(name in self for name in LONG_NAMES) else None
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
        return self._with(self._source, long)

    def _with(self, cells: Cells, long: Sequence[str] | None) -> "Table":
        return Table(cells, self._day_first, long, self._date_format)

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
            place = "Column {}, row {!r}" if self._source.transposed else "Row {}, column {!r}"
            raise ValueError(f"{place.format(row, self.header[cells.name])} {found}{more}.{remedy}")

    def _parsed(self, cells: pd.Series) -> pd.Series:
        return parsed(cells, self._source.decimal)

    def _numbers(self, cells: pd.Series, allow_empty: bool = True, remedy: str = "") -> pd.Series:
        values, empty = self._parsed(cells), is_empty(cells)
        self._refuse(~np.isfinite(values) & ~empty, cells, "is not a finite number")
        if len(signs := currencies(cells)) > 1:
            raise ValueError(f"The column {self.header[cells.name]!r} mixes the currencies {' and '.join(signs)}.")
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
        return self._per_curve(cells.map(as_text).astype(object).mask(cells.isna()), cells, allow_empty)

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
        return bool(0 < (~is_empty(cells)).sum() >= 2 * self._parsed(cells).count())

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
            .mask(is_empty(cells))
        )
        found = sorted(set(labels.dropna()))
        listed = ", ".join(found[:8]) + ", …" * (len(found) > 8)
        if codes is not None:
            if unknown := set(map(headers.plain, codes)).difference(found):
                raise ValueError(f"Column {name!r} has no code {min(unknown)!r}. Its codes are {listed}.")
            values = labels.isin(list(map(headers.plain, codes))).astype(float).mask(labels.isna())
        remedy = f" Its codes are {listed}. Say which are events with --event-value; the others count as censored."
        self._refuse(~values.isin([0, 1]) & ~is_empty(cells), cells, complaint, remedy)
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
        return self._times(self._cells(name), allow_empty, False, False)

    def _times(self, cells: pd.Series, allow_empty: bool, dated: bool, local: bool) -> np.ndarray:
        """With `dated` the caller needs dates. With `local`, a time with a zone stays on its own clock."""
        values, numbers, name = cells.mask(is_empty(cells)), self._parsed(cells), self.header[cells.name]
        spelling, is_numeric, known = self._date_format, 2 * numbers.count() > values.count(), numbers.dropna()
        is_serial = (dated or "date" in headers.plain(name)) and known.between(*_LIKELY_SERIALS).all()
        if values.dtype.kind == "M":
            values = (values if local else pd.to_datetime(values, utc=True)).dt.tz_localize(None)
        elif spelling == "excel" or (spelling is None and is_numeric and is_serial):
            values = dates.from_excel(self._numbers(cells))
        elif spelling == "number" or (spelling is None and is_numeric):
            values = self._numbers(cells)
            if spelling is None and known.between(1.8e7, 2.2e7).all():
                compact = pd.to_datetime(numbers.map("{:.10g}".format), format="%Y%m%d", errors="coerce")
                values = compact if compact.count() == values.count() else values
        elif values.count():
            text = values.map(as_text, na_action="ignore")
            if local:
                text, spelling = dates.without_offsets(text), spelling and spelling.replace("%z", "").strip()
            values = dates.parse_dates(text, f"Column {name!r}", self._day_first, spelling)
        return self._per_curve(values, cells, allow_empty)

    def series(
        self, time: str | None = None, value: str | None = None, *, dated: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Read one long series, ready for `cut_series`.

        Parameters
        ----------
        time : str, optional
            The times, named as for `times`. By default the first column with no numbers, or else the first column.
        value : str, optional
            The values. By default the only other column with numbers.
        dated : bool, default False
            The times must be dates, so numbers in the range of Excel's serials are those.

        Returns
        -------
        values : ndarray of shape (n,)
            Floats, with NaN for an empty cell.
        times : ndarray of shape (n,)
            Floats or datetime64. Times with a zone stay on their own clock, so that days end at its midnight.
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
        numbers = self.numbers(values[0], allow_empty=True)
        if len(times) > 1:
            return numbers, self.times(time)
        clock, instants = (self._times(self._cells(time), False, dated, local) for local in (True, False))
        # Only the offsets tell the two passes of an autumn hour apart, so they settle the order here.
        order = slice(None) if np.array_equal(clock, instants) else np.argsort(instants, kind="stable")
        return numbers[order], clock[order]

    def curve_columns(self, span: str | None = None, exclude: Sequence[str] = ()) -> list[int]:
        """Find the columns of a wide table's curve.

        Parameters
        ----------
        span : str, optional
            "FIRST:LAST", the headers of the first and last column, or a range of positions. By default the columns
            with numeric headers, or else the one family of headers that differ only in a number.
        exclude : sequence of str, optional
            Columns that are no part of the curve.

        Returns
        -------
        list of int
            Places in `header`.
        """
        taken = {headers.find(self.header, name) for name in exclude}
        columns = headers.curve_columns(self.header, taken) if span is None else headers.span(self.header, span, taken)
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
            The positions that a long table's curves are interpolated onto. By default those that occur, or 200 of them.
        ends : {"refuse", "hold"}, default "refuse"
            Refuse a long table's curve that stops short of the grid, or extend it by its first and last values.
            Where each curve has its own positions and no `grid` is given, they are always extended, with a warning.

        Returns
        -------
        DataFrame of shape (n, points)
            A curve in each row, labelled by rising grid position, or by the headers where they spell no grid.
        """
        if self.long:
            if span is not None:
                raise ValueError("--curve picks columns of a wide table, and this table is long.")
            return long_tables.curves(self._points(), grid, ends)
        columns = np.array(self.curve_columns(span, exclude))
        labels: Any = [self.header[column] for column in columns]
        if (positions := headers.positions(labels)) is not None:
            columns, labels = columns[np.argsort(positions)], np.sort(positions)
        remedy = " Pass --fill-gaps to interpolate, or --curve FIRST:LAST for a part that is complete."
        values = np.empty((len(columns), len(self._rows)))

        def is_copied(row: np.ndarray, cells: pd.Series) -> bool:
            row[:] = cells.to_numpy() if cells.dtype.kind in "fi" else np.nan
            return bool(np.isfinite(row.sum()))

        # In a large table, copying is a third of the time.
        with ThreadPoolExecutor(_COPYING_THREADS) as pool:
            clean = np.array(list(pool.map(is_copied, values, [self._rows[column] for column in columns])))
        for place in np.flatnonzero(~clean):
            values[place] = self._numbers(self._rows[columns[place]], allow_gaps, remedy)
        return pd.DataFrame(values.T, columns=labels, copy=False)

    def _points(self) -> pd.DataFrame:
        position, value = (self._cells(name) for name in (self.long or ())[1:])
        return pd.DataFrame({"id": self._ids, "at": self._numbers(position, False), "value": self._numbers(value)})

    def join(self, other: "Table", on: str | None = None, *, allow_unmatched: bool = False) -> "Table":
        """Add another table's columns, such as reference values, to the rows with the same id.

        Parameters
        ----------
        other : Table
            With one row for each id. Its ids are in the column of the same name, or else in its first.
        on : str, optional
            This table's ids. By default a long table's, or else the first column.
        allow_unmatched : bool, default False
            Give empty cells to a row whose id the other table lacks, which is otherwise an error.

        Returns
        -------
        Table
            With the same rows. Its `passed_over` names the other table's ids that were not used.
        """
        own = self._cells(on or self.long[0]) if on or self.long else self._rows[0]  # type: ignore[index]
        name = self.header[own.name]
        theirs = other._cells(name) if name and name in other else other._rows[0]
        self._refuse(own.isna(), own)
        ids, their_ids = own.map(as_text), theirs.dropna().map(as_text)
        other._refuse(their_ids.duplicated(), theirs, "is there twice, so the join is ambiguous")
        # A spreadsheet changes 007 to 7, and people change letter case.
        loose = [values.map(headers.plain).str.replace(r"^0+(?=\d+$)", "", regex=True) for values in (ids, their_ids)]
        keys, their_keys = loose if loose[1].is_unique and loose[0].nunique() == ids.nunique() else (ids, their_ids)
        lacking, unused = ids[~keys.isin(their_keys)].unique(), their_ids[~their_keys.isin(keys)].unique()
        notes = [
            f"{len(found):,} id(s) {where}: {', '.join(found[:10])}" + ", …" * (len(found) > 10)
            for found, where in (
                (lacking, "are not in the joined table"),
                (unused, "of the joined table have no curve"),
            )
            if len(found)
        ]
        if len(lacking) and (not allow_unmatched or len(lacking) == ids.nunique()):
            raise ValueError(f"{'; '.join(notes)}. Correct them, or pass --missing drop.")
        added = {
            label: other._rows[column]
            if other.is_text(label) or other._rows[column].dtype.kind == "M"
            else other._numbers(other._rows[column])
            for column, label in enumerate(other.header)
            if label and column != theirs.name
        }
        extra = pd.DataFrame(added).loc[their_keys.index].set_axis(their_keys).reindex(keys).set_axis(keys.index)
        rows = pd.concat([self._rows.iloc[:, : (width := len(self.header))], extra], axis=1, ignore_index=True)
        passed = (*self.passed_over, *notes)
        return self._with(
            self._source._replace(header=[*self.header[:width], *added], rows=rows, passed_over=passed), self.long
        )
