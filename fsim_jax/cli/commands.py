"""What each command does. The long ones have modules of their own."""

import json

import numpy as np
import pandas as pd

import fsim_jax as fj
from fsim_jax.cli import device_check, inputs
from fsim_jax.cli.fitting import demo as demo
from fsim_jax.cli.fitting import fit as fit
from fsim_jax.cli.inspecting import inspect as inspect
from fsim_jax.cli.options import Check, Cut, Study
from fsim_jax.cli.predicting import predict as predict
from fsim_jax.cli.terminal import print_table, tell


def check(options: Check) -> None:
    tell(f"{device_check.describe()} The first run has to compile.")
    outcomes = device_check.outcomes()
    if options.as_json:
        print(json.dumps({"device": device_check.describe(), "trials": [row._asdict() for row in outcomes]}, indent=2))
    else:
        print(pd.DataFrame(outcomes).dropna(axis=1).to_markdown(index=False, floatfmt=".3g"))
    if wrong := [row.work for row in outcomes if row.agrees is False]:
        raise ValueError(f"The device disagrees with the CPU on: {'; '.join(wrong)}. Use JAX_PLATFORMS=cpu for now.")


def cut(options: Cut) -> None:
    inputs.tell_passed_over(table := inputs.open_table(options, options.data))
    values, times = table.series(options.time, options.value, dated=not options.period.isdigit())
    period = int(options.period) if options.period.isdigit() else options.period.lower()
    cuts = fj.cut_series(values, times, period, summary=options.summary, n_points=options.points, change=options.change)
    curves = pd.DataFrame(cuts.X, columns=np.arange(1, len(cuts.grid) + 1))
    passed = f"{cuts.missing_values:,} empty values and {cuts.skipped_periods:,} incomplete periods"
    tell(f"{len(curves):,} curves of {len(cuts.grid)} points; passed over {passed}.")
    print_table(pd.DataFrame({"time": cuts.time, "next": cuts.y}).join(curves))


def study(options: Study) -> None:
    settings = {name: getattr(options, name) for name in ("quick", "data", "scheduler", "chunk", "memory")}
    table = fj.run_study(options.config, options.out, **settings)
    tell(f"Wrote {options.out / 'summary.csv'}")
    print_table(table, options.as_json)
