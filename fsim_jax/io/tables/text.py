"""Delimited text. Its first lines say how it is laid out, and pandas parses the rest."""

import csv
import io
import itertools
import os
from typing import IO

import pandas as pd

from fsim_jax.io.tables import heading
from fsim_jax.io.tables.cells import MISSING, Cells, Reading, as_number, decimal_mark
from fsim_jax.io.tables.headers import plain

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_MOST_HEAD_CHARACTERS = 2**22


def _split(lines: list[str], separator: str, quoted: bool = True) -> list[list[str]]:
    lines = [line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines] if separator == " " else lines
    rows = csv.reader(
        lines, delimiter=separator, skipinitialspace=True, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )
    return [row if quoted else [cell.strip('"') for cell in row] for row in rows]


def _separator(lines: list[str]) -> str:
    """The one that leaves the most digits in cells that are numbers. The last lines judge, as titles mislead."""
    sample = [line for line in lines if line.strip("".join(_SEPARATORS) + "\r\n")][-10:]

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for line in sample for row in _split([line], separator) if len(row) > 1]
        return sum(sum(map(str.isdigit, as_number(cell) or "")) for row in rows for cell in row), len(rows)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    if any(digits for separator, (digits, _) in merits.items() if separator not in ", ") or not merits[" "][0]:
        del merits[" "]
    # Among equals the first wins, since a comma may be a decimal mark and a space part of a date.
    if not merits[best := max(merits, key=merits.__getitem__)][1]:
        raise ValueError("The file is empty, or its rows are not split by commas, semicolons, tabs or spaces.")
    return best


def _swallows_rows(cell: object, separator: str, width: int) -> bool:
    """A quoted cell may hold line breaks, but one that holds a whole row's separators too began at a stray quote."""
    return isinstance(cell, str) and ("\n" in cell or "\r" in cell) and cell.count(separator) >= width - 1


def _parse(file: IO[bytes], lines: list[str], separator: str, reading: Reading, quoted: bool) -> Cells | None:
    """None where a stray quote has joined rows."""
    head = _split(lines, separator, quoted)
    width = max(map(len, _split(lines[-5:], separator, quoted)))
    if any(_swallows_rows(cell, separator, max(width, len(row), 2)) for row in head for cell in row):
        return None
    top = heading.find(head, reading)
    decimal = reading.decimal or decimal_mark(itertools.chain(*head[len(top.above) :][:60]), separator)
    as_typed = [column for column, name in enumerate(top.header) if plain(name) in reading.text]
    file.seek(0)
    rows = pd.read_csv(
        # Given a path, and not a file, pandas parses on several cores.
        os.path.abspath(file.name),
        compression=None,
        sep=r"\s+" if separator == " " else separator,
        names=range(len(top.header)),
        skiprows=len(top.above),
        decimal=decimal,
        encoding=reading.encoding,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values={i: MISSING if holds and i not in as_typed else [""] for i, holds in enumerate(top.numeric)},
        dtype=dict.fromkeys(as_typed, str),
    )
    for column in (column for column, dtype in rows.dtypes.items() if dtype.kind not in "fiub"):
        if not quoted:
            rows[column] = rows[column].map(lambda cell: (cell.strip('"') or None) if isinstance(cell, str) else cell)
        elif any(_swallows_rows(cell, separator, len(top.header)) for cell in rows[column].dropna().unique()):
            return None
    layout = (
        f"text split by {_SEPARATORS[separator]}, with the decimal mark {decimal!r}"
        + "; quotes are stray, and ignored" * (not quoted)
    )
    return heading.finish(top, rows, decimal, reading, ("Format", layout))


def read(file: IO[bytes], reading: Reading) -> Cells:
    decoded = io.TextIOWrapper(file, reading.encoding, newline="")
    try:
        lines = decoded.readlines(_MOST_HEAD_CHARACTERS)[: heading.HEAD_ROWS]
        lines += itertools.islice(decoded, max(0, 12 - len(lines)))
    finally:
        decoded.detach()
    separator = _separator(lines)
    try:
        found = _parse(file, lines, separator, reading, quoted=True)
    except (pd.errors.ParserError, csv.Error) as error:
        if "EOF inside string" not in str(error) and "field limit" not in str(error):
            raise
        found = None
    try:
        return found or _parse(file, lines, separator, reading, quoted=False)  # type: ignore[return-value]
    except pd.errors.ParserError as error:
        raise ValueError(
            f'A stray quote (") joins rows, and other cells need their quotes. Remove it. {error}'
        ) from None
