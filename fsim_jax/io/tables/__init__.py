"""The one reader of users' files."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fsim_jax import _checks
from fsim_jax.io.tables import headers
from fsim_jax.io.tables.cells import Reading
from fsim_jax.io.tables.formats import read_cells
from fsim_jax.io.tables.table import LONG_NAMES, Table

__all__ = ["Table", "read_table"]


def read_table(
    path: str | os.PathLike[str],
    *,
    long: Sequence[str] | None = None,
    header: bool | None = None,
    transpose: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8-sig",
    text: Sequence[str] = (),
) -> Table:
    """Read delimited text, a workbook, or a Parquet, NumPy, MATLAB or R file. It may be compressed.

    Parameters
    ----------
    path : str or path-like
        The file, or "-" for standard input. Its suffix gives the format, and an unknown suffix means text.
    long : sequence of str, optional
        The id, position and value columns of a long table, unless those are their names.
    header : bool, optional
        Whether the first full row is a header, where that is ambiguous. With none the columns are V1, V2, ….
    transpose : bool, default False
        Each column is a curve, and the first has the positions. The headers become the column "id".
    sheet : str, optional
        The sheet of a workbook, the member of an archive or the matrix of curves, where there are several.
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves it ambiguous.
    day_first : bool, optional
        Whether 03/04/2020 is in April, where the file leaves it ambiguous.
    date_format : str, optional
        The spelling of dates, such as "%b-%y"; "excel" for its serial numbers; or "number" for no dates.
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
    kept = {headers.plain(name) for name in (*text, (long or LONG_NAMES)[0])}
    # A column of mixed types is examined when it is used, and then the message names the cell.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = read_cells(Path(path), Reading(sheet, decimal, encoding, kept, header, transpose))
    return Table(cells, day_first, long, date_format)
