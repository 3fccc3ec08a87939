"""From a table to the X that a model is fitted to, and later to the same X from another table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsim_jax import _checks
from fsim_jax.cli.options import Cut, Fit, Predict
from fsim_jax.estimators import gridding
from fsim_jax.io.tables import Table, headers, read_table


class Training(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    notes: list[tuple[str, str]]
    """Which columns were used, for the summary."""
    source: dict[str, Any]
    """How the file was read, which a saved model repeats."""
    event: np.ndarray | None = None
    grid: list[np.ndarray] | None = None
    linear: list[str] | None = None
    groups: np.ndarray | None = None
    file_rows: np.ndarray | None = None

    @property
    def has_classes(self) -> bool:
        return self.y.dtype == object


def open_table(options: Fit | Predict | Cut, **fallbacks: Any) -> Table:
    """The table, read as the options say. `fallbacks` are arguments of `read_table` for where they say nothing."""
    given = {name: getattr(options, name) for name in ("sheet", "decimal", "day_first", "encoding")}
    settings = fallbacks | {name: value for name, value in given.items() if value is not None}
    long = getattr(options, "long", None)
    try:
        return read_table(options.data, long=long.split(",") if long else None, **settings)
    except ValueError as error:
        raise ValueError(f"{options.data}: {error}") from error


def _grid_of(curves: pd.DataFrame) -> np.ndarray:
    return curves.columns.to_numpy() if curves.columns.dtype.kind == "f" else np.linspace(0, 1, curves.shape[1])


def _labels(table: Table, *listed: str | None) -> list[str]:
    """The headers that options name, each option being one name or several with commas."""
    names = [part for name in listed if name for part in ([name] if name in table.header else name.split(","))]
    return [table.header[headers.find(table.header, name)] for name in names]


def _describe_columns(table: Table, spans: list[Any], named: list[str], points: int) -> list[tuple[str, str]]:
    header, blocks = table.header, [] if table.long else [table.curve_columns(span, named) for span in spans]
    notes = [("Response", header[headers.find(header, named[0])])]
    notes += [("Curve", f"{len(block)} columns, {header[block[0]]} to {header[block[-1]]}") for block in blocks]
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


def for_fitting(options: Fit) -> Training:
    text = [options.group] * bool(options.group) + options.response * options.classify
    table, (response,) = open_table(options, text=text), options.response
    linear = _labels(table, *options.linear or ())
    named = [response, *linear, *_labels(table, options.event, options.time, options.start)]
    if len({headers.find(table.header, name) for name in named}) < len(named):
        raise ValueError("One column is named in two of --response, --event, --start, --time and --linear.")
    # A group may be a covariate or a time too.
    named += _labels(table, options.group)
    spans: list[Any] = options.curve or [None]
    ends = "hold" if options.hold_ends else "refuse"
    curves = [table.curves(span, named, allow_gaps=options.fill_gaps or options.hold_ends, ends=ends) for span in spans]
    notes = _describe_columns(table, spans, named, curves[0].shape[1])
    codes = options.event_value.split(",") if options.event_value else None
    event = table.events(options.event, options.missing != "error", codes) if options.event else None
    y = _response(table, response, options, event)
    groups, file_rows = table.text(options.group) if options.group else None, table.row_numbers
    others = {name: table.covariate(name) for name in linear}
    if options.time:
        others[options.time] = table.times(options.time)
    X, grid = curves[0], None
    if len(curves) > 1:
        X = pd.concat([curve.add_prefix(f"curve {k + 1} at ") for k, curve in enumerate(curves)], axis=1)
        grid = [_grid_of(curve) for curve in curves]
    X = pd.concat([X, pd.DataFrame(others)], axis=1) if others else X
    if options.missing == "drop":
        kept = pd.notna(y)
        notes.append(("Left out", f"{(~kept).sum():,} rows with no response"))
        X, y, file_rows = X[kept], y[kept], file_rows[kept]
        event, groups = (None if values is None else values[kept] for values in (event, groups))
    source = {"curve": options.curve, "long": table.long, "day_first": options.day_first, "ends": ends, "named": named}
    return Training(X, y, notes, source, event, grid, linear or None, groups, file_rows)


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
    return curves if layout.positions is not None else curves.set_axis(labels or range(curves.shape[1]), axis=1)


def for_predicting(options: Predict, model: Any) -> tuple[Table, pd.DataFrame, dict[str, Any]]:
    """The table, X, and the times where the model takes them apart from X."""
    layout, source = model._layout, getattr(model, "source_", {})
    text = [c.name for c in layout.linear if c.categories] + [options.id_column] * bool(options.id_column)
    table = open_table(options, day_first=source.get("day_first"), text=text)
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
