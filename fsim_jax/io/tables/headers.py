"""Finding columns by their headers: by name, and those of a curve by their grid positions."""

import re
import unicodedata
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fsim_jax import _checks

_DIGITS = r"(?:\d+[.,]?\d*|(?<![^\W])[.,]\d+)(?:e[-+]?\d+)?"
# A prefix may hold digits, as in ch2_850, and may end in R's dot, as in spc.1100.
_POSITION = re.compile(rf"([^\W\d].*?)??(?<![\d,])(?<!\d\.)((?:(?<![^\W])[-+])?{_DIGITS})([^\d]*)")
_PER_CENTIMETRE = re.compile(r"1\s*/\s*cm|cm[\s.^_({]*-?\s*1(?!\d)[)}]?")
_CLOCK = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d))?\s*([ap]m)?")
_FEWEST_IN_FAMILY = 3


class Position(NamedTuple):
    """A header's number and the text around it. Headers with the same text are a family."""

    prefix: str
    suffix: str
    at: float


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def thousands(decimal: str) -> tuple[str, str]:
    """Patterns for the mark between thousands, and for a number that has it, given the decimal mark."""
    mark = "[" + {".": ",", ",": "."}[decimal] + "'’ \u00a0\u202f]"
    return mark, rf"[-+]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:[{decimal}]\d*)?"


def without_thousands(header: list[str], decimal: str) -> list[str]:
    """1,002.5 as 1002.5, unless another header shows that the mark is a decimal one there, as 998,5 would."""
    mark, number = thousands(decimal)
    marked = {label for label in header if re.match(rf"[-+]?\d+{mark}\d", label)}
    found = {label: re.fullmatch(rf"({number})(\D*)", label) for label in marked}
    if not all(found.values()):
        return header
    return [re.sub(mark, "", match[1]) + match[2] if (match := found.get(label)) else label for label in header]


def split(label: str) -> Position | None:
    """The position in a header such as `X850.5`, `850,5 nm`, `4000 cm-1`, `spc.1100`, `V1`, `13:30`."""
    text = _PER_CENTIMETRE.sub("per cm", plain(label).replace("−", "-"))
    if clock := _CLOCK.fullmatch(text):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        return Position("", ":", hour + int(clock[2]) / 60 + int(clock[3] or 0) / 3600)
    # R spells the header -1.5 as X.1.5.
    match = _POSITION.fullmatch(re.sub(r"^x\.(?=\d)", "x -", text))
    return match and Position((match[1] or "").strip(), match[3].strip(" ."), float(match[2].replace(",", ".")))


def find(header: list[str], name: str) -> int:
    """The column with this name, whatever its letter case and spaces, or failing that at this position."""
    wanted = split(name)

    def at_position(label: str) -> bool:
        found = split(label)
        return bool(wanted and found and found.at == wanted.at and {found.prefix, wanted.prefix} <= {"", "x"})

    for matches in (name.__eq__, lambda label: plain(label) == plain(name), at_position):
        found = [number for number, label in enumerate(header) if matches(label)]
        if len(found) > 1:
            raise ValueError(f"The table has {len(found)} columns named {name!r}. Rename all but one.")
        if found:
            return found[0]
    named = [label for label in header if label and not split(label)]
    hint = _checks.suggestion(name, header) or f" Its named columns are {named[:12]}."
    raise ValueError(f"The table has no column {name!r}.{hint}")


def _between(header: list[str], text: str, taken: set[int]) -> list[int]:
    """The columns of one family whose positions are within two numbers."""
    low, high = sorted(float(end.replace(",", ".")) for end in text.split(":"))
    found = []
    for family in map(np.array, _families(header, taken)):
        at = np.asarray(positions([header[column] for column in family]))
        found += [inside] if (inside := family[(low <= at) & (at <= high)].tolist()) else []
    if not found:
        raise ValueError(f"No column has a grid position from {low:g} to {high:g}.")
    return _only(header, found)


def span(header: list[str], text: str, taken: set[int]) -> list[int]:
    """The columns FIRST:LAST. Headers may hold colons themselves, so each one is tried as the divide."""
    problem = ValueError(f"A curve is given as FIRST:LAST, the headers of its first and last column; found {text!r}.")
    for colon in re.finditer(":", text):
        try:
            ends = sorted(find(header, name) for name in (text[: colon.start()], text[colon.end() :]))
        except ValueError as error:
            problem = error
        else:
            return list(range(ends[0], ends[1] + 1))
    if re.fullmatch(rf"-?{_DIGITS}:-?{_DIGITS}", text):
        return _between(header, text, taken)
    raise problem


def has_span(header: list[str], text: str) -> bool:
    try:
        return bool(span(header, text, set()))
    except ValueError:
        return False


def _families(header: list[str], taken: set[int]) -> list[list[int]]:
    """The columns with numeric headers, and each large set of headers that differ only in a number."""
    families = defaultdict(list)
    for number, label in enumerate(header):
        if number not in taken and (parts := split(label)):
            families[parts.prefix, parts.suffix].append(number)
    numeric = families.pop(("", ""), [])
    large = [columns for columns in families.values() if len(columns) >= max(_FEWEST_IN_FAMILY, len(numeric) // 4)]
    return large + [numeric] * (len(numeric) > 1)


def _only(header: list[str], families: list[list[int]]) -> list[int]:
    if len(families) > 1:
        options = " or ".join(f"--curve {header[columns[0]]}:{header[columns[-1]]}" for columns in families)
        raise ValueError(
            f"Several groups of columns could be the curve. Choose with {options}, or give both for several curves."
        )
    return families[0] if families else []


def curve_columns(header: list[str], taken: set[int]) -> list[int]:
    return _only(header, _families(header, taken))


def positions(labels: list[str]) -> np.ndarray | None:
    """The grid that the labels spell, or None where they are just names."""
    parts = [split(label) for label in labels]
    families = [(part.prefix, part.suffix) for part in parts if part]
    if None in parts and families.count(("", "")) > 1:
        odd = labels[parts.index(None)]
        raise ValueError(f"The column {odd!r} stands among the curve's columns, but is not a grid position.")
    if None in parts or len(set(families)) > 1:
        return None
    grid = np.array([part.at for part in parts if part])
    drops = np.diff(grid) < 0
    if families[0] == ("", ":") and drops.sum() == 1 and len(grid) > 2 and grid[-1] <= grid[0]:
        # The clock has passed midnight.
        grid[drops.argmax() + 1 :] += 24
    if all(plain(label).startswith("x.") for label in labels):
        # With no positive position among them, they are the columns of a matrix called X.
        grid = -grid
    distinct, counts = np.unique(grid, return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"The header has the grid position {distinct[counts.argmax()]:g} more than once. Give each curve's columns "
            "their own prefix, or pass --no-header if that row is data."
        )
    return grid
