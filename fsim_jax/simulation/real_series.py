"""A cell whose data are a user's dated series, where each replication is one split of its curves."""

import functools
from pathlib import Path
from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from msgspec import Meta, Struct, structs

from fsim_jax import _checks
from fsim_jax.io.series import Periods, cut_series
from fsim_jax.io.tables import read_table
from fsim_jax.simulation import responses
from fsim_jax.simulation.scenario import Count, Replicate, Truth


class RealSeries(Struct, frozen=True):
    """The keys of a [data] table that has `file`. docs/studies.md describes them."""

    file: str = ""
    first: str = "1678-01-01"
    last: str = "2261-12-31"
    period: str | int = "month"
    summary: Any = "max"
    change: str | None = None
    n: Count = 300
    queries: Count = 140
    split: str = "random"
    imposed_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    noise: ClassVar[str] = "normal"
    n_curves: ClassVar[int] = 1

    @property
    def points(self) -> int:
        return len(self.periods().grid)

    def periods(self) -> Periods:
        return _periods(structs.replace(self, split="", imposed_share=0.0), Path(self.file).stat().st_mtime_ns)

    def check(self) -> None:
        if not self.file:
            raise ValueError("This study runs on a series of your own. Give its file with --data.")
        _checks.one_of("split", self.split, ("random", "forward"))
        if (needed := self.n + self.queries) > (found := len(self.periods().y)):
            raise ValueError(f"The series gives {found} curves, and the study needs {needed}.")

    def draw(self, keys: jax.Array) -> Replicate:
        """The true mean is unknown, so the held-out responses stand in for it: `error` is the test error."""
        periods, needed = self.periods(), self.n + self.queries
        X, y = jax.numpy.asarray(periods.X), jax.numpy.asarray(periods.y)
        rate = responses.rate_for_share(y, self.imposed_share, y.min())

        def truth(rows: jax.Array) -> Truth:
            return Truth(np.zeros((len(rows), 2)), y[rows], np.zeros(len(rows)))  # type: ignore[arg-type]

        def one(key: jax.Array) -> Replicate:
            split_key, censoring_key = jax.random.split(key)
            rows = jax.random.permutation(split_key, len(y))[:needed]
            if self.split == "forward":
                rows = jax.random.randint(split_key, (), 0, len(y) - needed + 1) + np.arange(needed)
            train, test = rows[: self.n].sort(), rows[self.n :]
            seen = responses.censor(censoring_key, y[train], rate, y.min()) if self.imposed_share else (y[train], None)
            own: Any = X[train], *seen, y[train], np.ones(self.n, bool), np.empty((self.n, 0)), truth(train)
            new: Any = X[test], np.empty((self.queries, 0)), np.ones(self.queries), y[test], truth(test)
            return Replicate._make((*own, *new, np.ones(self.queries, bool), None))

        return jax.vmap(one)(keys)


@functools.lru_cache(maxsize=4)
def _periods(cell: RealSeries, _modified: int) -> Periods:
    values, times = read_table(cell.file).series(dated=isinstance(cell.period, str))
    if times.dtype.kind == "M":
        inside = (times >= np.datetime64(cell.first)) & (times <= np.datetime64(cell.last))
        values, times = values[inside], times[inside]
    return cut_series(values, times, cell.period, summary=cell.summary, change=cell.change)
