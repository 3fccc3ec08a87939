"""From a file of any format to its cells: a header, and rows numbered as the user sees them."""

import csv
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import IO

import pandas as pd

from fsim_jax.io.tables import arrays, heading, sources, text
from fsim_jax.io.tables.cells import Cells, Reading, decimal_mark

_DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, csv.Error, zlib.error, lzma.LZMAError, NotImplementedError)


def _read_sheet(file: IO[bytes], reading: Reading) -> Cells:
    sources.checked_archive(file)
    with pd.ExcelFile(file, engine="openpyxl") as book:
        if (sheet := reading.sheet) is None and len(book.sheet_names) > 1:
            heads = pd.read_excel(book, sheet_name=None, header=None, nrows=heading.HEAD_ROWS)
            used = [name for name, head in heads.items() if not head.empty]
            if len(used) > 1:
                raise ValueError(f"The workbook has the sheets {used}. Name one with --sheet.")
            sheet = next(iter(used), None)
        rows = pd.read_excel(book, sheet or 0, header=None, keep_default_na=False, na_values=[""], dtype=object)
    head = rows.head(heading.HEAD_ROWS).to_numpy()
    top = heading.find([["" if pd.isna(cell) else str(cell) for cell in row] for row in head], reading)
    decimal = reading.decimal or decimal_mark(
        (cell for cell in head[len(top.above) :].flat if isinstance(cell, str)), ""
    )
    rows = rows.iloc[len(top.above) :].reset_index(drop=True).infer_objects()
    return heading.finish(top, rows, decimal, reading, ("Format", "a workbook" + f", sheet {sheet}" * bool(sheet)))


def _from_frame(table: pd.DataFrame, kind: str, passed_over: list[str]) -> Cells:
    table = table.reset_index(drop=not any(table.index.names))
    rows = table.set_axis(range(table.shape[1]), axis=1).set_axis(table.index + 1)
    notes = (f"{', '.join(passed_over[:12])}: of another length than the curves",) * bool(passed_over)
    return Cells([str(label) for label in table.columns], rows, ".", (("Format", kind),), notes)


def _read(file: IO[bytes], suffix: str, reading: Reading) -> Cells:
    if suffix in (".xlsx", ".xlsm"):
        return _read_sheet(file, reading)
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        shape = parquet.read_metadata(file)
        sources.check_expansion(sources.size_of(file), shape.num_rows * shape.num_columns)
        found = _from_frame(pd.read_parquet(file), "Parquet", [])
        return heading.transposed(found) if reading.transpose else found
    if suffix in (".npy", ".npz"):
        kind, named = "NumPy", arrays.from_numpy(file)
    elif suffix == ".mat":
        kind, named = "MATLAB", arrays.from_matlab(file)
    elif suffix in (".rda", ".rdata", ".rds"):
        kind, named = "R", arrays.from_r(file, suffix.replace("rdata", "rda"))
    else:
        return text.read(file, reading)
    table, unused = arrays.as_table(named, reading)
    return _from_frame(table, kind, unused)


def read_cells(path: Path, reading: Reading) -> Cells:
    try:
        with sources.opened(path, reading.sheet) as (file, suffix, sheet):
            return _read(file, suffix, reading._replace(sheet=sheet))
    except UnicodeError:
        remedy = "Save it as CSV UTF-8, or name its encoding with --encoding."
        raise ValueError(f"The file is not {reading.encoding.removesuffix('-sig')} text. {remedy}") from None
    except _DAMAGE as error:
        raise ValueError(f"The file cannot be read as {path.suffix or 'text'}: {error}") from error
