"""A file's cells, and what a column of them holds: numbers, text or nothing."""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsim_jax.io.tables import headers

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None")
"""In a column of numbers or dates. In a column of text only an empty cell is missing."""

_CURRENCY = r"\s*(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿]|\b(?:USD|EUR|GBP|JPY|CHF|kr|zł)\b)\s*"
# As accountants and some exports write it.
_NEGATIVE = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"
_NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \u00a0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+]?\d+)?")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_GROUPED_BY_COMMAS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Reading(NamedTuple):
    """What the user said of how to read a file. `read_table` describes them."""

    sheet: str | None
    decimal: str | None
    encoding: str
    text: Collection[str]
    header: bool | None
    transpose: bool


class Cells(NamedTuple):
    """`rows` has numbered columns, and its index is the row number in the file."""

    header: list[str]
    rows: pd.DataFrame
    decimal: str = "."
    facts: tuple[tuple[str, str], ...] = ()
    """How it was read, as headings and their text."""
    passed_over: tuple[str, ...] = ()
    transposed: bool = False


def as_number(cell: str) -> str | None:
    """The cell less any currency sign, if that leaves a number in some spelling."""
    if _NUMBER.fullmatch(cell):
        return cell
    bare = re.sub(_NEGATIVE, r"-\1\2", re.sub(_CURRENCY, "", cell).strip())
    return bare if _NUMBER.fullmatch(bare) else None


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    numbers = list(filter(None, map(as_number, cells)))
    with_comma = [cell for cell in numbers if "," in cell]
    if not all(map(_GROUPED_BY_COMMAS.fullmatch, with_comma)):
        return ","
    if not with_comma or any(cell.count(".") == 1 or cell.count(",") > 1 for cell in numbers):
        return "."
    if separator == ";":
        return ","
    raise ValueError(
        f"The comma in {with_comma[0]!r} could mark decimals or thousands. Say which with --decimal , or --decimal ."
    )


def is_empty(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "fiubM":
        return cells.isna()
    return cells.isna() | cells.astype(str).str.strip().isin(MISSING)


def as_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def currencies(cells: pd.Series) -> list[str]:
    found = [] if cells.dtype.kind in "fiubM" else cells.astype("string").str.extract(f"({_CURRENCY})")[0].dropna()
    return sorted({sign.strip() for sign in set(found)})


def parsed(cells: pd.Series, decimal: str) -> pd.Series:
    """Floats, with NaN for what is not a number."""
    if cells.dtype.kind == "M":
        return pd.Series(np.nan, cells.index)
    if cells.dtype.kind in "fiub":
        return cells.astype(float)
    typed = cells.map(lambda cell: isinstance(cell, int | float))
    text = cells.astype("string").str.replace(_CURRENCY, "", regex=True).str.strip().str.replace("−", "-")
    text = text.str.replace(re.compile(_NEGATIVE), r"-\1\2", regex=True).str.translate(_FULL_WIDTH)
    group, number = headers.thousands(decimal)
    grouped = text.str.fullmatch(number).fillna(False)
    text = text.mask(grouped, text.str.replace(group, "", regex=True)).str.replace(decimal, ".")
    return pd.to_numeric(text.astype(object).mask(typed.astype(bool), cells), errors="coerce").astype(float)
