"""Running a study: chunks that are stored as they finish, here or on a Dask cluster."""

import functools
import hashlib
import json
import os
import platform
import sys
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import Progress

from fsim_jax import __version__, _checks
from fsim_jax.core.numerics import devices
from fsim_jax.core.numerics.chunks import cores
from fsim_jax.core.numerics.compilation import as_here, computing
from fsim_jax.io import files
from fsim_jax.simulation import chunks, cluster, config, figures, plugins, summary
from fsim_jax.simulation.chunks import Chunk, Machine
from fsim_jax.simulation.config import Cell, Study, Variant

FORMAT_VERSION = 1


def _claim(out: Path, study: Study) -> dict[str, Any]:
    """Take an empty folder, or one that this very study began under any release, and return its record."""
    path, advice = out / "study.json", "Choose another --out; nothing was changed."
    if path.exists():
        record = json.loads(path.read_text())
        same = any(record.get("fingerprint") == study.fingerprint(first) for first in (False, True))
        if record.get("format_version") != FORMAT_VERSION or not same:
            raise ValueError(f"{out} holds the results of a different config, plug-in or format. {advice}")
        return record
    if any(list(out.glob(pattern)) for pattern in ("summary.*", "replications.csv", "chunks", "*.png")):
        raise ValueError(f"{out} holds files that this study would overwrite. {advice}")
    out.mkdir(parents=True, exist_ok=True)
    return {"format_version": FORMAT_VERSION, "config": study.stated, **_environment()}


def _environment() -> dict[str, Any]:
    versions = {"fsim_jax": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy")}
    return {"versions": versions, "devices": [f"{d.platform}: {d.device_kind}" for d in devices.in_use()]}


def _sign(out: Path, study: Study, record: dict[str, Any]) -> None:
    """Record that this release adds results to the folder."""
    releases = [run["versions"]["fsim_jax"] for run in (record, *record.get("resumed", []))]
    if earlier := ", ".join(release for release in releases if release != __version__):
        joined = f"The results of two releases are joined in {out}: {__version__} adds to those of {earlier}."
        warnings.warn(f"{joined} Choose another --out to have them from one.", RuntimeWarning, stacklevel=3)
    if __version__ not in releases:
        record.setdefault("resumed", []).append(_environment())
    record["fingerprint"] = study.fingerprint()
    files.write_text(out / "study.json", json.dumps(record, indent=2, default=lambda value: str(plugins.label(value))))


def _prefix(cell: Cell, variant: Variant) -> str:
    return f"{cell.identity}-{hashlib.sha256(variant.name.encode()).hexdigest()[:8]}"


def _stored(out: Path, cell: Cell, variant: Variant) -> pd.DataFrame:
    paths = sorted((out / "chunks").glob(f"{_prefix(cell, variant)}-*.json"))
    parts = [pd.DataFrame(json.loads(path.read_text())) for path in paths]
    table = pd.concat(parts) if parts else pd.DataFrame({"replication": []})
    return table.drop_duplicates("replication").sort_values("replication", ignore_index=True)


def _remaining(study: Study, out: Path) -> list[Chunk]:
    """All that is left of each cell and variant, as one chunk."""
    work = []
    for cell in study.cells:
        for variant in cell.variants:
            todo = sorted(set(range(cell.replications)).difference(_stored(out, cell, variant)["replication"]))
            work += [Chunk(study.settings.seed, cell, variant, tuple(todo), cell.replications)] * bool(todo)
    return work


def _split(work: list[Chunk], wanted: int | None, machine: Machine) -> list[Chunk]:
    pieces = []
    for whole in work:
        size, todo = min(wanted or machine.chunk_size(whole.cell), whole.size), whole.replications
        pieces += [whole._replace(replications=todo[i : i + size], size=size) for i in range(0, len(todo), size)]
    return pieces


def _run_here(work: list[Chunk], memory: float | None) -> Iterator[tuple[Chunk, list[dict]]]:
    """One chunk keeps about one core busy, so a CPU runs several at once. Host methods hold Python's lock."""
    threads = 1 if devices.is_batched() or len(devices.in_use()) > 1 else min(cores(), 8)
    pool, run = ThreadPoolExecutor(threads), as_here(chunks.run_in_parts)
    try:
        with computing():
            futures = {pool.submit(run, chunk, memory): chunk for chunk in work if not chunk.variant.method.on_host}
            yield from ((futures.pop(future), future.result()) for future in as_completed(futures))
        yield from ((chunk, run(chunk, memory)) for chunk in work if chunk.variant.method.on_host)
    finally:
        pool.shutdown(cancel_futures=True)


def run_study(
    config_file: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    quick: bool = False,
    data: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    chunk: int | None = None,
    memory: float | None = None,
) -> pd.DataFrame:
    r"""Run a simulation study, or resume it, and return its summary.

    Every variant runs on the same draws. A measure with values :math:`x_1, \dots, x_R` over the replications that
    did not fail is reported as their mean, with the Monte Carlo standard error :math:`s / \sqrt{R}`.

    Parameters
    ----------
    config_file : path or dict
        A TOML file, or a dict of the same shape, in which functions may stand in place of names.
    out : path
        The folder for the tables, figures and finished work. A stopped run resumes from it.
    quick : bool, default False
        Whether to apply the config's ``[quick]`` table.
    data : path, optional
        The dated series of a study on real data, in place of the config's ``file``.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then run the replications.
    chunk : int, optional
        How many replications are run and stored together. It changes the results only by rounding.
    memory : float, optional
        A budget in MB, from which a chunk's size follows if ``chunk`` is not given. On a GPU, no program exceeds it.

    Returns
    -------
    pandas.DataFrame
        A row for each cell and variant, as in ``summary.csv``.

    Raises
    ------
    ValueError
        If the config has a mistake, ``out`` holds another study, or a worker has another release.
    MemoryError
        If not even one replication fits.
    TimeoutError
        If the scheduler has no worker for a minute.

    Warns
    -----
    RuntimeWarning
        If replications fail, or if the run adds to the results of another release.
    """
    if chunk is not None:
        _checks.whole_number("chunk", chunk)
    if memory is not None:
        _checks.positive("memory", memory)
    with computing():
        study, folder = config.read(config_file, quick, data), Path(out)
    record = _claim(folder, study)
    work = _remaining(study, folder)
    if work or "fingerprint" not in record:
        _sign(folder, study, record)
    (folder / "chunks").mkdir(exist_ok=True)
    with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty(), transient=True) as progress:
        task = progress.add_task("Replications", total=sum(len(piece.replications) for piece in work))
        plan = functools.partial(_split, work, chunk)
        if scheduler and work:
            finished = cluster.run(scheduler, plan, memory)
        else:
            finished = _run_here(plan(chunks.this_machine(memory)), memory)
        for piece, parts in finished:
            for columns in parts:
                name = f"{_prefix(piece.cell, piece.variant)}-{columns['replication'][0]}.json"
                files.write_text(folder / "chunks" / name, json.dumps(columns))
            progress.advance(task, len(piece.replications))

    results = [summary.Results(cell, v.name, _stored(folder, cell, v)) for cell in study.cells for v in cell.variants]
    table = summary.write(study, results, folder)
    figures.write(study, results, table, folder)
    if failed := table["failed"].sum():
        where = "They are counted in summary.csv, and replications.csv gives the reasons."
        warnings.warn(f"{failed} replications failed. {where}", RuntimeWarning, stacklevel=2)
    return table
