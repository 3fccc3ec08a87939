"""`fsim inspect`: how a file is read."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd

from fsim_jax.cli import inputs
from fsim_jax.cli.options import Inspect
from fsim_jax.estimators import summary
from fsim_jax.io.tables import Table, headers

_MOST_COLUMNS = 40


def _kind(table: Table, name: str) -> str:
    """Dates are looked for first, as some are numbers."""
    problem = ""
    try:
        values = table.times(name, allow_empty=True)
    except ValueError as error:
        if not table.is_text(name):
            return f"cannot be read: {error}"
        values = table.text(name, allow_empty=True)
        problem = f". {error}" if "--day-first" in str(error) else ""
    filled = pd.Series(values).dropna()
    empty = f", {len(values) - len(filled):,} empty" * (len(filled) < len(values))
    if not len(filled):
        return "empty"
    if values.dtype.kind == "f":
        return f"numbers from {filled.min():g} to {filled.max():g}{empty}"
    if values.dtype.kind == "M":
        return f"dates from {filled.min()} to {filled.max()}{empty}"
    return f"text, {filled.nunique():,} distinct, such as {filled.iloc[0]!r}{empty}{problem}"


def _curve(table: Table, span: str | None) -> str:
    curves = table.curves(span, allow_gaps=True, ends="hold")
    labels, gaps = curves.columns, int(curves.isna().to_numpy().sum())
    if labels.dtype.kind != "f":
        return f"{len(labels):,} columns with no grid, {labels[0]} to {labels[-1]}"
    steps = np.diff(labels) if len(labels) > 1 else np.zeros(1)
    spacing = (
        f"{steps.mean():.4g}" if np.ptp(steps) < 0.01 * steps.mean() else f"{steps.min():.4g} to {steps.max():.4g}"
    )
    values = f"values from {curves.min(axis=None):g} to {curves.max(axis=None):g}" + f", {gaps:,} empty" * bool(gaps)
    return f"{len(labels):,} points from {labels[0]:g} to {labels[-1]:g}, {spacing} apart; {values}"


def inspect(options: Inspect) -> None:
    table = inputs.open_table(options, options.data)
    layout = (
        f"long, with {', '.join(table.long)}"
        if table.long
        else "a curve in each " + ("column" if options.transpose else "row")
    )
    rows, used = [*table._source.facts, ("Rows", f"{len(table):,}; {layout}")], set()
    for span in options.curve or (None,):
        try:
            rows.append(("Curve", _curve(table, span)))
        except ValueError as error:
            rows.append(("Curve", str(error)))
        with suppress(ValueError):
            used |= (
                {headers.find(table.header, name) for name in table.long[1:]}
                if table.long
                else {*table.curve_columns(span)}
            )
    others = [label for column, label in enumerate(table.header) if column not in used and label]
    for label in others[:_MOST_COLUMNS]:
        try:
            rows.append(("Column", f"{label}: {_kind(table, label)}"))
        except ValueError as error:
            rows.append(("Column", f"{label}: {error}"))
    rows += [("Column", f"and {len(others) - _MOST_COLUMNS:,} more")] * (len(others) > _MOST_COLUMNS)
    rows += [("Passed over", note) for note in table.passed_over]
    print(
        json.dumps([{"what": what, "text": text} for what, text in rows], indent=2)
        if options.as_json
        else summary.aligned(rows)
    )
