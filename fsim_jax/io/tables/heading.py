"""What stands above a table's data: titles, the header and units. It may come again, where files were joined."""

import itertools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsim_jax.io.tables import cells, headers
from fsim_jax.io.tables.cells import MISSING, Cells, Reading, as_number

HEAD_ROWS = 200
_FOOTER_ROWS, _FOOTERS = 10, ("total", "totals", "grand total", "sum", "```")
_DATE = re.compile(r"\s*\d+[-/.:]\w+[-/.:]\d")


class Heading(NamedTuple):
    header: list[str]
    above: list[list[str]]
    """Every row before the data."""
    row: int | None
    """The header's place among them."""
    numeric: list[bool]
    """Whether each column holds mostly numbers."""


def _first_full_row(head: list[list[str]]) -> int:
    """R leaves the cell above its row names out."""
    filled = [(number, found) for number, row in enumerate(head) if (found := list(filter(str.strip, row)))]
    fullest = max((len(found) for _, found in filled), default=0)
    for place, (number, found) in enumerate(filled[:-1]):
        # In a narrow table a title can be as full as the header, but the rows of data are fuller or have no gap above.
        following = filled[place + 1]
        data_below = any(re.match(r"\s*[-+.]?\d", as_number(cell) or cell) for cell in following[1])
        is_title = len(found) <= min(4, len(following[1])) and not data_below
        is_title &= len(found) < len(following[1]) or following[0] > number + 1 or found[0].rstrip().endswith(":")
        if len(found) >= max(2, min(fullest - 1, 0.9 * fullest)) and not is_title:
            return number
    raise ValueError("The table needs a header with at least two columns, and a row of data below it.")


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _could_be_data(header: list[str], columns: list[list[str]], numeric: list[bool]) -> bool:
    """Numbers above every column of numbers are a grid only if they run evenly, or in order and unlike the data."""
    pairs = [(label, column) for label, column, holds in zip(header, columns, numeric, strict=True) if holds]
    if not pairs or not all(as_number(label) or label.strip() in MISSING[1:] for label, _ in pairs):
        return False
    at, below = (
        np.array([_value(label) for label, _ in pairs]),
        pd.DataFrame([list(map(_value, own)) for _, own in pairs]),
    )
    if len(at) < 3:
        return len(header) > len(at) or not np.all(np.diff(at) > 0)
    reach = 1 + 10 / below.shape[1]
    resembles = np.mean(abs(at - below.median(axis=1)) <= reach * (below.max(axis=1) - below.min(axis=1))) > 0.5
    steps = np.diff(np.sort(at))
    is_even, in_order = np.ptp(steps) < 0.05 * steps.min(), np.all(np.diff(at) > 0) or np.all(np.diff(at) < 0)
    rows_in_order = (abs(np.sign(np.diff(below, axis=0)).sum(axis=0)) >= 0.8 * (len(at) - 1)).any()
    return int(is_even) + int(in_order) + int(not resembles or (in_order and len(at) > 4 and not rows_in_order)) < 2


def _is_description(row: list[str], numeric: list[bool]) -> bool:
    """Units, types or tickers: words where the data have numbers, and no number or date anywhere."""
    words = any(holds and cell.strip() not in MISSING for cell, holds in zip(row, numeric, strict=False))
    return words and not any(as_number(cell) or _DATE.match(cell) for cell in row)


def find(head: list[list[str]], reading: Reading) -> Heading:
    top = _first_full_row(head)
    header, below = head[top], [row for row in head[top + 1 :] if any(row)]
    has_row_names = all(len(row) == len(header) + 1 and row[0] for row in below[:-1] or below)
    if has_row_names and any(row[-1] for row in below) and reading.header is not False:
        header = ["", *header]
    header = header + [""] * (max(map(len, below)) - len(header))
    columns = [list(column) for column in itertools.zip_longest(*below, [""] * len(header), fillvalue="")]
    # The last rows say what a column holds, as the first may be units.
    recent = [[cell for cell in column[len(below) // 2 :][-20:] if cell.strip() not in MISSING] for column in columns]
    numeric = [2 * sum(map(bool, map(as_number, column))) >= len(column) > 0 for column in recent]
    if reading.header is False:
        return Heading([f"V{number + 1}" for number in range(len(header))], head[:top], None, numeric)
    if reading.header is None and not reading.transpose and _could_be_data(header, columns, numeric):
        raise ValueError(
            f"Row {top + 1} starts {', '.join(header[:3])}, and could be data or grid positions. Pass --no-header "
            "if the file has no header, or else --header."
        )
    start = top + 1
    for number, row in list(enumerate(head))[start:] if not reading.transpose else ():
        # Under the levels of its columns' names, pandas writes that of its index on a row of its own.
        names_index = start > top + 1 and any(row[:1]) and not any(row[1:]) and not re.search(r"\d", row[0])
        if names_index or _is_description(row, numeric):
            header, start = [row[0], *header[1:]] if names_index else header, number + 1
        elif any(row):
            break
    return Heading(header, head[:start], top, numeric)


def _is_same(value: Any, text: str) -> bool:
    if pd.isna(value):
        return text.strip() in MISSING
    found = str(value)
    return headers.plain(found.strip('\ufeff"')) == headers.plain(text) or _value(found) == _value(text)


def _numbered(rows: pd.DataFrame) -> list[tuple[int, Any]]:
    return list(zip(rows.index, rows.to_numpy(object), strict=True))


def _repeats(rows: pd.DataFrame, wanted: list[str], is_header: bool) -> list[int]:
    """The rows that say the same as one above the data."""
    wanted = (wanted + [""] * rows.shape[1])[: rows.shape[1]]
    filled = [column for column, text in enumerate(wanted) if text.strip() not in MISSING]
    named = [column for column in filled if not headers.split(wanted[column])]
    key = (named or filled or [0])[-1]
    if rows[key].dtype.kind in "fiu":
        candidates = rows[rows[key] == _value(wanted[key])]
    else:
        candidates = rows[
            rows[key].isin([value for value in rows[key].dropna().unique() if _is_same(value, wanted[key])])
        ]
    same = [number for number, row in _numbered(candidates) if all(map(_is_same, row, wanted))]
    for number, row in _numbered(candidates.drop(same)) if is_header and named else ():
        if all(_is_same(row[column], wanted[column]) for column in named):
            raise ValueError(f"Row {number} is the header of another table, with other columns. Keep the files apart.")
    return same


def _footer(rows: pd.DataFrame) -> list[int]:
    """The last rows, while they are labelled as summaries of the others or close a block of Markdown."""
    filled = (
        (number, [cell for cell in row if pd.notna(cell)]) for number, row in _numbered(rows.tail(_FOOTER_ROWS))[::-1]
    )
    starts = ((number, headers.plain(str(row[0])).rstrip(":")) for number, row in filled if row)
    return sorted(number for number, _ in itertools.takewhile(lambda start: start[1] in _FOOTERS, starts))


def _listed(numbers: list[int]) -> str:
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:8]))}" + ", …" * (len(numbers) > 8)


def _repeated_heading(heading: Heading, rows: pd.DataFrame) -> list[int]:
    header, above, top, _ = heading
    found = {number for row in filter(any, above) for number in _repeats(rows, row, False)}
    if top is not None:
        # R's header is a cell short, and may come again in either place.
        found.update(_repeats(rows, [""] * (len(above[top]) < len(header) and not header[0]) + above[top], True))
    return sorted(found)


def finish(heading: Heading, rows: pd.DataFrame, decimal: str, reading: Reading, *facts: tuple[str, str]) -> Cells:
    """`rows` are those after the heading."""
    header, above, top, _ = heading
    rows, filled = (
        rows.set_axis(rows.index + len(above) + 1),
        [number + 1 for number, row in enumerate(above) if any(row)],
    )
    again, footer, place = _repeated_heading(heading, rows), _footer(rows), len(above) + 1 if top is None else top + 1
    passed = {
        "a title": [number for number in filled if number < place],
        "units, types or names under the header": [number for number in filled if number > place],
        "the heading again": again,
        "a total or an end mark": footer,
    }
    notes = tuple(f"{_listed(numbers)}: {what}" for what, numbers in passed.items() if numbers)
    facts += (("Header", "none" if top is None else f"row {place}"),)
    found = Cells(header, rows.drop({*again, *footer}) if again or footer else rows, decimal, facts, notes)
    return transposed(found) if reading.transpose else found


def transposed(found: Cells) -> Cells:
    """The first column becomes the header, and the header the column `id`."""
    rows = found.rows.dropna(how="all").dropna(axis=1, how="all")
    body = rows.iloc[:, 1:].T.infer_objects()
    body.insert(0, "id", [found.header[column].strip() for column in body.index], allow_duplicates=True)
    body = body.set_axis(range(body.shape[1]), axis=1).set_axis(body.index + 1)
    labels = ["" if pd.isna(label) else cells.as_text(label) for label in rows.iloc[:, 0]]
    return found._replace(header=["id", *labels], rows=body, transposed=True)
