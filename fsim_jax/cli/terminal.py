"""Reading the values of options, and printing results."""

import json
import sys
from typing import Any

import numpy as np
import pandas as pd

from fsim_jax.io import files


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def parsed(options: Any, name: str, *words: str, number: type = float) -> Any:
    """An option that takes one of the words, a number, or numbers with commas."""
    text = getattr(options, name.replace("-", "_"))
    if text is None or text.lower() in words:
        return text and text.lower()
    try:
        values = [number(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"--{name} takes {' or '.join([*words, 'numbers'])}; found {text!r}.") from None
    return values[0] if len(values) == 1 else values


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN and no infinity, so they become null."""
    return table.astype(object).where(table.notna() & ~table.isin([np.inf, -np.inf]), None).to_dict("records")


def print_table(table: pd.DataFrame, as_json: bool = False) -> None:
    sys.stdout.write(json.dumps(records(table)) + "\n" if as_json else files.csv_text(table))
