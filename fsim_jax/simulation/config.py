"""Reading a study's TOML file into cells and variants. Every key is checked before any work starts."""

import datetime
import itertools
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fsim_jax import _checks
from fsim_jax.simulation import fit_methods, paper_methods, plugins
from fsim_jax.simulation.methods import Method, Options
from fsim_jax.simulation.real_series import RealSeries
from fsim_jax.simulation.scenario import Scenario

METHODS = {
    "default": fit_methods.DEFAULT,
    "printed_censored": paper_methods.PRINTED_CENSORED,
    "shared_bandwidth": paper_methods.SHARED_BANDWIDTH,
    "estimator": fit_methods.ESTIMATOR,
}
MOST_CELLS = 10_000
MOST_REPLICATIONS = 10_000_000

Record = TypeVar("Record", bound=Struct)
Table = dict[str, Any]
Replications = Annotated[int, Meta(ge=2)]


class Settings(Struct):
    """The keys at the top of a study. docs/studies.md describes these records."""

    title: str = ""
    seed: Annotated[int, Meta(ge=0)] = 0
    replications: Replications = 100
    baseline: str | None = None
    data: Table | list[Table] = {}
    variants: Table | None = None
    published: list[Table] = []
    figures: list[Table] | None = None
    quick: Table = {}


class Quick(Struct):
    replications: Replications = 10
    data: Table = {}


class Block(Struct):
    """The keys of a [data] table that are not lists of a cell's settings."""

    replications: Replications
    variants: list[str]
    options: Table = {}


class Plot(Struct):
    kind: str
    name: str | None = None
    x: str = "variant"
    y: str | None = None
    by: str | list[str] = []
    where: Table = {}
    count: Annotated[int, Meta(ge=1)] = 100

    @property
    def groups(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else self.by


class Variant(NamedTuple):
    name: str
    estimator: Any
    options: Options
    named: Options
    """The options that name a function. Only the names travel to a worker, which finds the functions itself."""

    @property
    def method(self) -> Method:
        found = plugins.resolve("estimator", self.estimator, METHODS)
        return found if isinstance(found, Method) else Method(found, on_host=getattr(found, "on_host", False))

    @property
    def arguments(self) -> Table:
        return dict(self.options) | {key: plugins.resolve(key, name, {}) for key, name in self.named}


class Cell(NamedTuple):
    data: Scenario | RealSeries
    stated: Table
    """The settings that the config states for it, as tables show them."""
    variants: tuple[Variant, ...]
    replications: int
    namesakes: int = 0
    """How many earlier cells differ from it only in functions of the same name, as two lambdas do."""

    @property
    def identity(self) -> str:
        """Depends on the cell's own settings alone, so that adding cells leaves the others' draws as they are."""
        defaults = type(self.data)()
        settings = {
            name: float(value) if isinstance(value, int) else plugins.label(value)
            for name, value in msgspec.structs.asdict(self.data).items()
            if value != getattr(defaults, name) and name != "file"
        }
        return plugins.digest([settings, self.namesakes] if self.namesakes else settings)[:16]


class Study(NamedTuple):
    settings: Settings
    stated: Table
    cells: list[Cell]
    figures: list[Plot]

    def fingerprint(self, first: bool = False) -> str:
        """Of all that the results depend on. Titles, figures, published values and the release are free to change.

        With `first` it is the one that release 0.1.0 recorded, which knows a function among options by name only.
        """
        of = plugins.first_fingerprint if first else plugins.fingerprint

        def functions(options: Options) -> list[Any]:
            return [of(value) for _, value in options if callable(value) and not first]

        def of_data(data: Scenario | RealSeries) -> list[Any]:
            if isinstance(data, RealSeries):
                return [plugins.file_digest(data.file), *functions((("summary", data.summary),))]
            return [of(data.design), of(data.link), of(data.index), *functions(data.options)]

        def of_variant(v: Variant) -> list[Any]:
            named = [of(name) for _, name in v.named]
            return [v.name, plugins.label(v.estimator), v.options, of(v.estimator), *functions(v.options), *named]

        cells = [(c.identity, c.replications, of_data(c.data), [*map(of_variant, c.variants)]) for c in self.cells]
        return plugins.digest(["0.1.0" if first else None, self.settings.seed, cells])


def _check_keys(place: str, table: Mapping[str, Any], allowed: Collection[str]) -> None:
    for key in table:
        if key not in allowed:
            hint = _checks.suggestion(key, allowed) or f" The keys are {', '.join(allowed)}."
            raise ValueError(f"Unknown key {key!r} in {place}.{hint}")


def _record(kind: type[Record], place: str, table: Table) -> Record:
    _check_keys(place, table, kind.__struct_fields__)
    try:
        return msgspec.convert({k: v.item() if isinstance(v, np.generic) else v for k, v in table.items()}, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).replace("`object", "`table").partition(" - at ")
        key = path.partition("$.")[2].split("[")[0].rstrip("`")
        message = f"Wrong {key} = {table[key]!r} in {place}" if key else f"In {place}"
        raise ValueError(f"{message}: {problem}.") from None


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _frozen(table: Mapping[str, Any]) -> Options:
    return tuple((name, tuple(value) if isinstance(value, list) else value) for name, value in sorted(table.items()))


def _variant(name: str, table: Any, folder: Path) -> Variant:
    if not isinstance(table, Mapping):
        raise ValueError(f"[variants.{name}] must be a table; found {table!r}.")
    options = {key: _listed(value) if key in ("measure", "u") else value for key, value in table.items()}
    estimator = plugins.anchored(options.pop("estimator", "default"), folder)
    parts = ("kernel", "time_kernel", "loss") if isinstance(estimator, str) and estimator in METHODS else ()
    named = {key: plugins.anchored(options[key], folder) for key in parts if plugins.is_named(options.get(key))}
    variant = Variant(name, estimator, _frozen(options), _frozen(named))
    if (accepted := plugins.keywords(variant.method.estimate, 2)) is not None:
        _check_keys(f"[variants.{name}]", table, ["estimator", *accepted])
    arguments = variant.arguments
    if variant.method.check:
        variant.method.check(**arguments)
    return variant


def _cells(table: Table, variants: dict[str, Variant], folder: Path, data: Any) -> list[Cell]:
    kind = RealSeries if "file" in table else Scenario
    _check_keys("[data]", table, [*kind.__struct_fields__, "variants", "replications"])
    table = {"variants": list(variants), **table}
    block = _record(Block, "[data]", {key: table.pop(key) for key in Block.__struct_fields__ if key in table})
    for name in block.variants:
        _checks.one_of("A name in variants", name, variants)
    if kind is RealSeries:
        table["file"] = str(Path(data).resolve()) if data else table["file"] and str((folder / table["file"]).resolve())
    elif data:
        raise ValueError("--data has no use with a study that simulates its data.")
    spans, chosen, cells = table | block.options, tuple(variants[name] for name in block.variants), []
    for values in itertools.islice(itertools.product(*map(_listed, spans.values())), MOST_CELLS + 1):
        stated = dict(zip(spans, values, strict=True))
        settings = {name: plugins.anchored(stated[name], folder) for name in table}
        settings |= {name: plugins.label(value) for name, value in settings.items() if isinstance(value, datetime.date)}
        if block.options:
            settings["options"] = _frozen({name: stated[name] for name in block.options})
        shown = {name: plugins.label(value) for name, value in stated.items() if name != "file"}
        cells.append(Cell(_record(kind, "[data]", settings), shown, chosen, block.replications))  # type: ignore[arg-type]
    return cells


def _differing_functions(cell: Cell, other: Cell) -> Table:
    """The settings in which two cells of one identity differ: they can only be functions, or files, of one name."""
    own, others = (msgspec.structs.asdict(c.data) | dict(getattr(c.data, "options", ())) for c in (cell, other))
    return {name: value for name, value in own.items() if name != "options" and value != others[name]}


def read(config: str | os.PathLike[str] | Mapping[str, Any], quick: bool = False, data: Any = None) -> Study:
    folder = Path() if isinstance(config, Mapping) else Path(config).parent
    try:
        stated = dict(config) if isinstance(config, Mapping) else tomllib.loads(Path(config).read_text("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{config} is not valid TOML: {error}") from error
    settings = _record(Settings, "the study", stated)
    fewer = _record(Quick, "[quick]", settings.quick)
    _check_keys("[quick.data]", fewer.data, Scenario.__struct_fields__ + RealSeries.__struct_fields__)
    figures = [_record(Plot, "[[figures]]", table) for table in settings.figures or []]
    for figure in figures:
        _checks.one_of("A figure's kind", figure.kind, ("curves", "lines", "normality"))
    variants = {name: _variant(name, table, folder) for name, table in (settings.variants or {"default": {}}).items()}
    if settings.baseline is not None:
        _checks.one_of("baseline", settings.baseline, variants)

    replications = {"replications": fewer.replications if quick else settings.replications}
    tables = [table | fewer.data | replications if quick else table for table in _listed(settings.data)]
    merged: dict[str, Cell] = {}
    for cell in (cell for table in tables for cell in _cells(replications | table, variants, folder, data)):
        while cell.identity in merged and (differing := _differing_functions(cell, merged[cell.identity])):
            numbered = {name: f"{plugins.label(value)} {cell.namesakes + 2}" for name, value in differing.items()}
            cell = cell._replace(namesakes=cell.namesakes + 1, stated=cell.stated | numbered)
        earlier = merged.get(cell.identity, cell)
        merged[cell.identity] = earlier._replace(variants=tuple(dict.fromkeys(earlier.variants + cell.variants)))
    cells = list(merged.values())
    if not 0 < len(cells) <= MOST_CELLS or sum(cell.replications for cell in cells) > MOST_REPLICATIONS:
        raise ValueError(
            f"A study may have from 1 to {MOST_CELLS:,} cells, and {MOST_REPLICATIONS:,} replications in all. Split it."
        )
    for cell in cells:
        cell.data.check()
    return Study(settings, stated | replications | {"seed": settings.seed, "data": tables}, cells, figures)
