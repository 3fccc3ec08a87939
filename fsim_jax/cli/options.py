"""Each command's options, as a record that Typer fills. The work is imported afterwards, so `--help` loads no JAX."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from fsim_jax import __version__

app = Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Column = partial(Option, metavar="COL")
File = partial(Option, metavar="FILE")
Data = Annotated[
    Path, Argument(help="A text table, or an xlsx, Parquet, NumPy, MATLAB or R file. - is standard input.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise Exit


def _run(options: object, **_: bool) -> None:
    from fsim_jax.cli import commands

    getattr(commands, type(options).__name__.lower())(options)


@app.callback(result_callback=_run)
def _top(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Regress a number on a curve through a functional single index."""


@dataclass(kw_only=True)
class ReadsTable:
    """Shared options are keyword-only, which puts them after a command's own in its help."""

    header: Annotated[bool | None, Option("--header/--no-header", help="With none, the columns are V1, V2, ….")] = None
    transpose: Annotated[bool, Option("--transpose", help="Each column is a curve, and the first has the grid.")] = (
        False
    )
    sheet: Annotated[str | None, Option(help="The sheet of a workbook, member of an archive, or matrix.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark, where the file is ambiguous.")] = None
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2020.")] = None
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="Such as %b-%y; or excel, or number.")] = None
    encoding: Annotated[str, Option(help="The encoding of a text file.")] = "utf-8-sig"


@dataclass(kw_only=True)
class ReadsCurves(ReadsTable):
    curve: Annotated[
        list[str] | None,
        Option(metavar="FIRST:LAST", help="The curve's columns or range. Repeat it for several curves."),
    ] = None
    long: Annotated[str | None, Option(metavar="ID,POSITION,VALUE", help="The columns of a long table.")] = None
    join: Annotated[Path | None, File(help="A second table, whose columns are added by id.")] = None
    id_column: Annotated[str | None, Column("--id", help="The ids, which name the rows in any output.")] = None
    as_json: Json = False


@app.command()
@dataclass
class Inspect(ReadsCurves):
    """Show how a file is read: its header, its grid, its other columns, and what is passed over."""

    data: Data


@app.command()
@dataclass
class Demo:
    """Fit the Tecator spectra, test the fit, and write a report."""

    report: Annotated[Path | None, Option(help="Where to write the report. By default a new file here.")] = None
    as_json: Json = False


@app.command()
@dataclass
class Check:
    """Name the device, compare a few of its results with the CPU's, and print its speed-up."""

    as_json: Json = False


@app.command()
@dataclass
class Fit(ReadsCurves):
    """Fit a model to a table. The columns with numeric headers are the curve."""

    data: Data
    response: Annotated[list[str], Column(help="The column to predict. Repeat it for several.")]
    model: Annotated[str, Option(help="single-index; stack, for the least error; or survival.")] = "single-index"
    classify: Annotated[bool, Option("--classify", help="The response is a class. A text response always is.")] = False
    start: Annotated[str | None, Column(help="Dates. The time is then the days from these to the response's.")] = None
    event: Annotated[str | None, Column(help="1 or true where the response was seen, 0 or false if censored.")] = None
    event_value: Annotated[str | None, Option(metavar="CODES", help="The codes that are events, with commas.")] = None
    group: Annotated[str | None, Column(help="Labels of the repeated measurements of a sample.")] = None
    time: Annotated[str | None, Column(help="Dates or numbers. The link may then drift.")] = None
    linear: Annotated[list[str] | None, Column(help="Columns that enter linearly. Repeat it, or use commas.")] = None
    out: Annotated[Path | None, Option(metavar="MODEL", help="Save the model.")] = None
    report: Annotated[Path | None, File(help="Write an HTML report, with 10 folds unless --cv says otherwise.")] = None
    cv: Annotated[int | None, Option(metavar="FOLDS", help="Measure the error on held-out rows.")] = None
    test: Annotated[Path | None, File(help="Measure the error on this table's rows.")] = None
    held_out: Annotated[Path | None, File(help="Write the predictions of --cv and --test as CSV.")] = None
    index: Annotated[str, Option(help="auto, grid, refine, pca or derivative_pca.")] = "auto"
    n_indices: Annotated[str, Option(help="1, 2, 3 or auto.")] = "1"
    basis: Annotated[str, Option(help="bspline, fourier, pca or identity.")] = "bspline"
    n_basis: Annotated[int | None, Option(help="The number of basis functions.")] = None
    degree: Annotated[int | None, Option(help="0, 1 or 2.")] = None
    kernel: Annotated[
        str | None, Option(help="uniform, triangular, epanechnikov, biweight, triweight or gaussian.")
    ] = None
    bandwidth: Annotated[str, Option(help="auto, cv, or numbers with commas.")] = "auto"
    neighbors: Annotated[str | None, Option(help="cv, or whole numbers with commas.")] = None
    censoring: Annotated[str, Option(help="doubly_robust, ipcw or synthetic.")] = "doubly_robust"
    horizon: Annotated[str, Option(help="auto, none, or the time at which the mean is restricted.")] = "auto"
    time_series: Annotated[bool, Option("--time-series", help="The rows are dependent and in time order.")] = False
    drift_test: Annotated[bool, Option("--drift-test", help="With --time, test whether the link drifts.")] = False
    sparsity: Annotated[str | None, Option(help="auto or a penalty, to select among the linear columns.")] = None
    missing: Annotated[str, Option(help="For an empty response: error, drop or impute.")] = "error"
    fill_gaps: Annotated[bool, Option("--fill-gaps", help="Interpolate the empty cells of a curve.")] = False
    hold_ends: Annotated[
        bool, Option("--hold-ends", help="Also extend a short curve by its first and last values.")
    ] = False
    keep: Annotated[list[str] | None, Option(metavar="FROM:TO", help="Use only these positions. Repeat it.")] = None
    drop: Annotated[list[str] | None, Option(metavar="FROM:TO", help="Leave these positions out. Repeat it.")] = None
    scatter: Annotated[str | None, Option(help="Correct scatter: snv, msc or emsc.")] = None
    detrend: Annotated[int | None, Option(metavar="DEGREE", help="Subtract a polynomial from each curve.")] = None
    savgol: Annotated[str | None, Option(metavar="WINDOW[,DEGREE]", help="The Savitzky–Golay filter.")] = None
    smooth: Annotated[int | None, Option(metavar="SPLINES", help="Smooth each curve with this many B-splines.")] = None
    derivative: Annotated[int, Option(metavar="ORDER", help="Use each curve's derivative.")] = 0


@app.command()
@dataclass
class Predict(ReadsCurves):
    """Print a prediction for each curve, and whether it is unlike the training ones, as CSV."""

    model: Annotated[Path, Argument(help="A saved model.")]
    data: Data
    level: Annotated[float | None, Option(help="Add an interval at this level, such as 0.95.")] = None
    kind: Annotated[str | None, Option(help="mean (default) or observation. For survival, observation or risk.")] = None
    method: Annotated[str | None, Option(help="default, bootstrap or asymptotic.")] = None
    quantiles: Annotated[str | None, Option(metavar="0.1,0.5,0.9", help="Add quantiles of the response.")] = None
    survival: Annotated[str | None, Option(metavar="TIMES", help="Add the chance of outlasting these times.")] = None
    time: Annotated[str | None, Column(help="The times, if not in the column that the model was fitted with.")] = None


@app.command()
@dataclass
class Cut(ReadsTable):
    """Cut a dated series into curves. Prints a table for `fsim fit --response next --time time`."""

    data: Data
    period: Annotated[str, Option(help="day, week, month, quarter, year, or a number of values.")] = "month"
    time: Annotated[str | None, Column(help="The dates, or YEAR,MONTH columns. By default the first column.")] = None
    value: Annotated[str | None, Column(help="The values. By default the only other column.")] = None
    summary: Annotated[str, Option(help="Of the next period: mean, median, max, min, sum, first or last.")] = "mean"
    points: Annotated[int | None, Option(help="The number of grid points.")] = None
    change: Annotated[str | None, Option(help="difference, log-return or log-loss.")] = None


@app.command()
@dataclass
class Study:
    """Run a simulation study."""

    config: Annotated[Path, Argument(help="A TOML file.")]
    out: Annotated[Path, Option(metavar="DIR", help="Where results go. A stopped run resumes from there.")]
    quick: Annotated[bool, Option("--quick", help="Use the file's [quick] settings.")] = False
    data: Annotated[Path | None, File(help="The series, for a study of real data.")] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Send the work to this Dask scheduler.")] = None
    chunk: Annotated[int | None, Option(help="Replications in a chunk. By default what fits the memory budget.")] = None
    memory: Annotated[float | None, Option(metavar="MB", help="The memory budget of a chunk.")] = None
    as_json: Json = False
