"""Files of named arrays, from NumPy, MATLAB and R, as one table."""

import math
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from fsim_jax.io.tables import sources
from fsim_jax.io.tables.cells import Reading

Arrays = dict[str, Any]


def from_numpy(file: IO[bytes]) -> Arrays:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"V": loaded}
    sources.checked_archive(file)
    return dict(loaded)


def from_matlab(file: IO[bytes]) -> Arrays:
    from scipy.io import matlab

    try:
        sources.check_expansion(
            sources.size_of(file), sum(8 * math.prod(shape) for _, shape, _ in matlab.whosmat(file))
        )
        found = matlab.loadmat(file, simplify_cells=True)
    except NotImplementedError:
        raise ValueError("MATLAB's format 7.3 cannot be read. Save the file with the option -v7.") from None
    except matlab.MatReadError as error:
        raise ValueError(f"The file cannot be read as .mat: {error}") from error
    return {name: values for name, values in found.items() if not name.startswith("__")}


def from_r(file: IO[bytes], suffix: str) -> Arrays:
    try:
        import rdata
    except ImportError:
        raise ImportError("R's files need the extra r: pip install 'fsim-jax[r]'.") from None

    # A data frame may hold a matrix, as spectra usually are held, and pandas has no such column.
    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP) | {
        "data.frame": lambda columns, _: dict(columns),
        "Date": lambda days, _: pd.to_datetime(np.asarray(days, float), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(np.asarray(seconds, float), unit="s"),
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = rdata.conversion.convert(rdata.parser.parse_data(file.read(), extension=suffix), classes)
    return found if isinstance(found, dict) else {"V": found}


def _leaves(arrays: Arrays, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Structs, lists and data frames are opened. A member is named by its path, unless its holder is alone."""
    for name, values in arrays.items():
        if isinstance(values, dict):
            yield from _leaves(values, prefix + f"{name}." * (len(arrays) > 1))
        else:
            yield f"{prefix}{name}", values


def _matrix(name: str, values: Any, grid: Any, is_only: bool) -> pd.DataFrame:
    """R's own column names come first, then a grid, and else numbers from 1."""
    if hasattr(values, "dims") and values.dims[1] in values.coords:
        labels = [str(label) for label in values.coords[values.dims[1]].values]
        return pd.DataFrame(np.asarray(values), columns=labels if is_only else [f"{name}_{label}" for label in labels])
    if grid is not None and is_only:
        return pd.DataFrame(np.asarray(values), columns=grid)
    stem = name + "_" * (name[-1].isdigit() or grid is not None)
    return pd.DataFrame(
        np.asarray(values), columns=[f"{stem}{at}" for at in (range(1, values.shape[1] + 1) if grid is None else grid)]
    )


def as_table(arrays: Arrays, reading: Reading) -> tuple[pd.DataFrame, list[str]]:
    """The largest matrix, or that which `sheet` names, and all with as many rows. Then the names of the rest."""
    leaves = {
        name: values if hasattr(values, "shape") else np.asarray(values, object) for name, values in _leaves(arrays)
    }
    matrices = {name: a.T if reading.transpose else a for name, a in leaves.items() if a.ndim == 2 and a.shape[1] > 1}
    vectors = {
        name: a.ravel() if a.ndim > 1 else a
        for name, a in leaves.items()
        if a.ndim and a.size == len(a) and name not in matrices
    }
    if not (sizes := {name: a.size for name, a in (matrices or vectors).items()}) or reading.sheet not in (
        None,
        *sizes,
    ):
        raise ValueError(f"The file has no matrix {reading.sheet or 'of curves'}; it holds {list(leaves)[:12]}.")
    main = (matrices | vectors)[reading.sheet or max(sizes, key=sizes.__getitem__)]
    parts, unused = [], set(leaves)
    for name in leaves:
        if name in matrices and len(values := matrices[name]) == len(main):
            points = values.shape[1]
            axes = [
                key
                for key, a in vectors.items()
                if len(a) == points and a.dtype.kind in "fiu" and (key == "grid" or points != len(main))
            ]
            axes = [key for key in axes if key == "grid"] or [
                key for key in axes if abs(np.sign(np.diff(1.0 * vectors[key])).sum()) == points - 1
            ]
            is_only = sum(a.shape == values.shape for a in matrices.values()) == 1
            parts.append(_matrix(name, values, np.asarray(vectors[axes[0]]) if len(axes) == 1 else None, is_only))
            unused -= {name, *axes[: len(axes) == 1]}
        elif name in vectors and name != "grid" and len(values := vectors[name]) == len(main):
            parts.append(pd.DataFrame(values if getattr(values.dtype, "names", None) else {name: values}))
            unused.remove(name)
    return pd.concat(parts, axis=1), sorted(unused)
