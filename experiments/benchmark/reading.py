"""Reading a large CSV file into curves. Each reader has a process of its own, so that its memory is its own."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import measure

import fsim_jax as fj


def _read_with(who, reader):
    def case(sizes):
        block = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 500)), columns=range(1000, 2000, 2))
        header, rows = block.assign(name="sample", fat=1.5).to_csv(index=False, float_format="%.6f").split("\n", 1)
        for megabytes in sizes(500):
            with tempfile.TemporaryDirectory() as folder:
                with (path := Path(folder) / "spectra.csv").open("w") as file:
                    file.writelines([f"{header}\n", *[rows] * (megabytes * 10**6 // len(rows))])
                measure(who, f"{megabytes} MB of CSV", lambda: len(reader(path)), budget=0)

    return case


CASES = {
    "read_table": _read_with("fsim_jax", lambda path: fj.read_table(path).curves()),
    "read_csv": _read_with("pandas.read_csv", pd.read_csv),
}
