"""From a table to the X that a model is fitted to, and later to the same X from another table."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsim_jax import _checks
from fsim_jax.cli.options import Fit, Predict, ReadsCurves, ReadsTable
from fsim_jax.cli.terminal import tell
from fsim_jax.estimators import gridding
from fsim_jax.io.tables import Table, headers, long, read_table


class Measured(NamedTuple):
    """What a table says of its rows besides their curves."""

    responses: pd.DataFrame
    """Numbers, or labels as objects, with NaN where one is missing."""
    file_rows: np.ndarray
    ids: np.ndarray
    event: np.ndarray | None = None

    @property
    def has_classes(self) -> bool:
        return bool((self.responses.dtypes == np.dtype(object)).any())

    def rows(self, kept: np.ndarray) -> "Measured":
        return Measured(*(None if values is None else values[kept] for values in self))  # type: ignore[arg-type]


class Training(NamedTuple):
    X: pd.DataFrame
    measured: Measured
    notes: list[tuple[str, str]]
    """Which columns were used, for the summary."""
    source: dict[str, Any]
    """How the file was read, which a saved model repeats."""
    grid: list[np.ndarray] | None = None
    linear: list[str] | None = None
    groups: np.ndarray | None = None


def _read(path: Path, **settings: Any) -> Table:
    try:
        return read_table(path, **settings)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def open_table(options: ReadsTable, path: Path, text: Sequence[str] = (), **fallbacks: Any) -> Table:
    """The table, read as the options say. `fallbacks` are arguments of `read_table` for where they say nothing."""
    given = {field.name: getattr(options, field.name) for field in fields(ReadsTable)}
    settings = fallbacks | {name: value for name, value in given.items() if value is not None}
    if not isinstance(options, ReadsCurves):
        return _read(path, **settings)
    text = [*text, *filter(None, [options.id_column])]
    table = _read(path, long=options.long.split(",") if options.long else None, text=text, **settings)
    if options.join:
        spelling = {name: settings.get(name) for name in ("decimal", "encoding")}
        other, unmatched = _read(options.join, text=text, **spelling), getattr(options, "missing", "drop") != "error"
        table = table.join(other, options.id_column, allow_unmatched=unmatched)
    return table


def tell_passed_over(table: Table) -> None:
    for note in table.passed_over:
        tell(f"Passed over {note}.")


def ids_of(table: Table, options: ReadsCurves) -> str | None:
    return options.id_column or (table.long[0] if table.long else "id" if options.transpose and "id" in table else None)


def _grid_of(curves: pd.DataFrame) -> np.ndarray:
    return curves.columns.to_numpy() if curves.columns.dtype.kind == "f" else np.linspace(0, 1, curves.shape[1])


def _labels(table: Table, *listed: str | None) -> list[str]:
    """The headers that options name, each option being one name or several with commas."""
    names = [part for name in listed if name for part in ([name] if name in table.header else name.split(","))]
    return [table.header[headers.find(table.header, name)] for name in names]


def _describe_columns(table: Table, spans: list[Any], named: list[str], points: int) -> list[tuple[str, str]]:
    header, blocks = table.header, [] if table.long else [table.curve_columns(span, named) for span in spans]
    notes = [("Curve", f"{len(block)} columns, {header[block[0]]} to {header[block[-1]]}") for block in blocks]
    if table.long:
        notes.append(("Curve", f"{table.long[2]} against {table.long[1]} for each {table.long[0]}, on {points} points"))
    used = {headers.find(header, name) for name in [*named, *(table.long or ())]}.union(*blocks)
    unused = [label or f"column {column + 1}" for column, label in enumerate(header) if column not in used]
    listed = ", ".join(unused[:8]) + (f" and {len(unused) - 8} more" if len(unused) > 8 else "")
    return notes + [("Not used", listed)] * bool(unused)


def _classes(table: Table, name: str, options: Fit) -> np.ndarray:
    labels = table.text(name, allow_empty=True)
    spellings = pd.Series(pd.unique(labels)).dropna()
    alike = spellings[spellings.map(headers.plain).duplicated(keep=False)]
    if len(alike) and not options.classify:
        raise ValueError(
            f"The classes {alike.tolist()} of {name!r} differ only in letter case or spaces. Spell them alike, or pass "
            "--classify to keep them apart."
        )
    return labels.astype(object)


def _response(table: Table, name: str, options: Fit, event: np.ndarray | None) -> np.ndarray:
    """Numbers, or labels as objects."""
    if options.start:
        y = table.durations(options.start, name)
    elif options.classify or (table.is_text(name) and options.model == Fit.model and not options.event):
        y = _classes(table, name, options)
    else:
        y = table.numbers(name, allow_empty=True)
    _checks.censored_rows_have_times(repr(name), missing := pd.isna(y), event)
    if options.missing == "error" and missing.any():
        more = f" ({missing.sum():,} such rows)" * bool(missing.sum() > 1)
        place = f"Row {table.row_numbers[missing.argmax()]}, column {name!r}"
        raise ValueError(f"{place} is empty{more}. Pass --missing drop or --missing impute.")
    return y


def _measured(table: Table, options: Fit) -> Measured:
    codes = options.event_value.split(",") if options.event_value else None
    event = table.events(options.event, options.missing != "error", codes) if options.event else None
    names = [table.header[headers.find(table.header, name)] for name in options.response]
    columns = [_response(table, name, options, event) for name in names]
    names = [f"time from {options.start} to {name}" for name in names] if options.start else names
    responses = pd.DataFrame({name: pd.Series(y, dtype=y.dtype) for name, y in zip(names, columns, strict=True)})
    ids = ids_of(table, options)
    return Measured(
        responses, table.row_numbers, table.text(ids, allow_empty=True) if ids else table.row_numbers, event
    )


def _kept_as_text(options: Fit) -> list[str]:
    return [*filter(None, [options.group])] + options.response * options.classify


def for_fitting(options: Fit) -> Training:
    table = open_table(options, options.data, _kept_as_text(options))
    linear = _labels(table, *options.linear or ())
    named = [*options.response, *linear, *_labels(table, options.event, options.time, options.start)]
    if len({headers.find(table.header, name) for name in named}) < len(named):
        raise ValueError("One column is named twice among --response, --event, --start, --time and --linear.")
    # A group or an id may be a covariate or a time too.
    named += _labels(table, options.group, options.id_column)
    spans: list[Any] = options.curve or [None]
    ends, allow_gaps = "hold" if options.hold_ends else "refuse", options.fill_gaps or options.hold_ends
    curves = [table.curves(span, named, allow_gaps=allow_gaps, ends=ends) for span in spans]
    measured, groups = _measured(table, options), table.text(options.group) if options.group else None
    notes = [("Response", ", ".join(measured.responses)), *_describe_columns(table, spans, named, curves[0].shape[1])]
    notes += [("Passed over", note) for note in table.passed_over]
    if table.long and long.is_irregular(table._points()):
        ends = "hold"
    others = {name: table.covariate(name) for name in linear}
    if options.time:
        others[options.time] = table.times(options.time)
    X, grid = curves[0], None
    if len(curves) > 1:
        X = pd.concat([curve.add_prefix(f"curve {k + 1} at ") for k, curve in enumerate(curves)], axis=1)
        grid = [_grid_of(curve) for curve in curves]
    X = pd.concat([X, pd.DataFrame(others)], axis=1) if others else X
    if options.missing == "drop":
        empty = measured.responses.isna()
        notes += [
            ("Left out", f"{count:,} rows with no response" + f" {name}" * (empty.shape[1] > 1))
            for name, count in empty.sum().items()
        ]
        kept = ~empty.all(axis=1).to_numpy()
        X, measured, groups = X[kept], measured.rows(kept), None if groups is None else groups[kept]
    source: dict[str, Any] = {"curve": options.curve, "long": table.long, "ends": ends, "named": named}
    source |= {"day_first": options.day_first, "date_format": options.date_format}
    return Training(X, measured, notes, source, grid, linear or None, groups)


def _curves_for(layout: Any, source: dict[str, Any], table: Table, spans: list[str] | None) -> pd.DataFrame:
    """The model's curve columns, with the labels that it expects or with their own grid."""
    labels = [layout.labels[column] for column in layout.curve_columns] if layout.labels else None
    named = [name for name in [*source.get("named", []), *(c.name for c in layout.linear)] if name in table]
    settings = {"allow_gaps": bool(layout.preprocessors), "ends": source.get("ends", "refuse")}
    if len(layout.grids) > 1:
        spans = spans or source.get("curve")
        if not spans or len(spans) != len(layout.grids):
            raise ValueError(f"This model has {len(layout.grids)} curves. Give --curve FIRST:LAST for each, in order.")
        parts = zip([table.curves(span, named, **settings) for span in spans], layout.grids, strict=True)
        values = []
        for part, grid in parts:
            gridding.check_no_hole(_grid_of(part), grid)
            values.append(gridding.interpolate(part.to_numpy(), _grid_of(part), grid))
        return pd.DataFrame(np.hstack(values), columns=labels)
    if spans is None and labels and not table.long and gridding.position(labels[0]) is None:
        return pd.DataFrame({label: table.numbers(label, settings["allow_gaps"]) for label in labels})
    if spans is None and source.get("curve") and not table.long:
        # The same span serves if this file has it. On another grid, the numeric headers are the curve.
        spans = [span for span in source["curve"] if headers.has_span(table.header, span)]
    curves = table.curves(spans[0] if spans else None, named, grid=layout.positions, **settings)
    if (
        spans
        and spans == source.get("curve")
        and layout.positions is not None
        and not gridding.covers(_grid_of(curves), layout.positions)
    ):
        curves = table.curves(None, named, **settings)
    return curves if layout.positions is not None else curves.set_axis(labels or range(curves.shape[1]), axis=1)


def for_predicting(
    options: Predict, model: Any, text: Sequence[str] = ()
) -> tuple[Table, pd.DataFrame, dict[str, Any]]:
    """The table, X, and the times where the model takes them apart from X."""
    layout, source = model._layout, getattr(model, "source_", {})
    text = [*text, *(c.name for c in layout.linear if c.categories)]
    table = open_table(options, options.data, text, **{name: source.get(name) for name in ("day_first", "date_format")})
    tell_passed_over(table)
    if source.get("long") and not table.long and all(name in table for name in source["long"]):
        table = table.as_long(source["long"])
    if layout.named_columns and layout.labels is None:
        raise ValueError(
            "This model was fitted to an array whose columns have no names, so a file cannot be matched to it. Fit it "
            "to a DataFrame."
        )
    if options.time and not hasattr(model, "time_column"):
        raise ValueError("--time has no use with a model that does not drift.")
    others = {c.name: table.text(c.name) if c.categories else table.numbers(c.name) for c in layout.linear}
    where = {"time": table.times(options.time)} if options.time else {}
    if layout.time_column is not None and layout.labels is not None:
        name = layout.labels[layout.time_column]
        others[name] = where.pop("time") if where else table.times(name)
    elif not where and hasattr(model, "time_column") and model._time_kind:
        raise ValueError("This model was fitted with times. Name their column with --time.")
    curves = _curves_for(layout, source, table, options.curve)
    return table, pd.concat([curves, pd.DataFrame(others)], axis=1) if others else curves, where


def for_testing(options: Fit, path: Path, model: Any) -> tuple[pd.DataFrame, Measured]:
    """A second table with the first one's columns. Its rows with no response are never tested."""
    reading: Any = {field.name: getattr(options, field.name) for field in fields(ReadsCurves)} | {"curve": None}
    table, X, _ = for_predicting(Predict(Path(), path, **reading), model, _kept_as_text(options))
    measured = _measured(table, options)
    return X[kept := measured.responses.notna().any(axis=1).to_numpy()], measured.rows(kept)
