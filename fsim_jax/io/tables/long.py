"""From a row for each point to a row for each curve."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

_MOST_POINTS = 200
# Visits are scheduled alike if the curves fill at least this share of all the positions that occur.
_SHARED_SHARE = 1 / 4


def is_irregular(points: pd.DataFrame) -> bool:
    return len(points) < _SHARED_SHARE * points["at"].nunique() * points["id"].nunique()


def curves(points: pd.DataFrame, grid: Any, ends: str) -> pd.DataFrame:
    """`points` has the columns id, at and value. Ids count from 0."""
    from fsim_jax.estimators.preprocessing import CurveTransformer

    means = points.groupby(["id", "at"], as_index=False)["value"].mean()
    if repeats := len(points) - len(means):
        warnings.warn(f"{repeats:,} reading(s) repeat a position of the same id. Their mean is used.", stacklevel=3)
    if grid is None:
        grid = np.unique(means["at"])
        if is_irregular(means):
            # The grid is dense where the visits are, and runs as far as any curve does.
            if len(grid) > _MOST_POINTS:
                grid = np.unique(np.quantile(means["at"], np.linspace(0, 1, _MOST_POINTS), method="nearest"))
            spans = means.dropna().groupby("id")["at"].agg(["min", "max"])
            if (short := ((spans["min"] > grid[0]) | (spans["max"] < grid[-1])).sum()) and ends != "hold":
                problem = f"{short:,} of {len(spans):,} curves cover only part of {grid[0]:g} to {grid[-1]:g}"
                warnings.warn(f"{problem}. They keep their first and last values beyond that.", stacklevel=3)
            ends = "hold"
    pairs = np.hsplit(means[["at", "value"]].to_numpy().T, np.flatnonzero(np.diff(means["id"])) + 1)
    step = CurveTransformer(output_grid=grid, ends=ends).set_output(transform="default")
    return pd.DataFrame(step.fit_transform(pairs), columns=step.grid_)
