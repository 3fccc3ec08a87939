"""A study's tables: means with their Monte Carlo standard errors, as CSV, Markdown and LaTeX."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from fsim_jax.io import files
from fsim_jax.simulation.config import Cell, Study

_MARKUP = re.compile(r"[\\|`*<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])")
# What pandas leaves unescaped. A bracket at the start of a row would be read as an argument of the line break.
_LATEX = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"})


class Results(NamedTuple):
    cell: Cell
    variant: str
    table: pd.DataFrame

    @property
    def good(self) -> pd.DataFrame:
        return self.table[self.table["failure"] == ""].set_index("replication").drop(columns="failure")


def _mean(name: str, values: pd.Series) -> dict[str, float]:
    return {name: values.mean(), f"{name}_se": values.sem()}


def _row(results: Results, baseline: Results | None, published: list[dict], settings: set[str]) -> dict[str, Any]:
    good = results.good
    row = {"variant": results.variant, "replications": len(results.table), "failed": len(results.table) - len(good)}
    if "statistic" in good:
        values = good.pop("statistic")
        row |= _mean("bias", values) | _mean("variance", (values - values.mean()) ** 2)
        row |= _mean("coverage", (values.abs() <= stats.norm.ppf(0.975)).astype(float))
        row["normality_p"] = stats.shapiro(values[:5000]).pvalue if values.nunique() >= 3 else np.nan
    for name in good:
        row |= _mean(name, good[name])
    if baseline is not None and "error" in good and "error" in baseline.good:
        # Variants share their data, so the ratio's error comes from the paired differences.
        own, other = good["error"].align(baseline.good["error"], join="inner")
        ratio = own.mean() / other.mean()
        row |= {"error_ratio": ratio, "error_ratio_se": (own - ratio * other).sem() / other.mean()}
    known = results.cell.stated | {"variant": results.variant}
    for entry in published:
        if all(known.get(name) == value for name, value in entry.items() if name in settings):
            row |= {f"published_{name}": value for name, value in entry.items() if name not in settings}
    return row


def _text(value: Any, error: float = np.nan, digits: int = 4) -> str:
    if pd.notna(error):
        return f"{_text(value, digits=3)} ({_text(error, digits=2)})"
    if pd.isna(value):
        return ""
    return f"{value:.{digits}g}" if isinstance(value, float) else " ".join(str(value).split())


def _for_reading(table: pd.DataFrame, settings: pd.DataFrame) -> pd.DataFrame:
    """Text with standard errors in brackets, and without the settings that never change."""
    constant = [name for name in settings if settings[name].nunique(dropna=False) == 1]
    names = [name for name in table if name not in constant and not (name.endswith("_se") and name[:-3] in table)]
    rows = [[_text(row[name], row.get(f"{name}_se", np.nan)) for name in names] for row in table.to_dict("records")]
    return pd.DataFrame(rows, columns=[_text(name) for name in names])


def _markdown(text: pd.DataFrame) -> str:
    escaped = text.replace(_MARKUP, r"\\\g<0>", regex=True).rename(columns=lambda name: _MARKUP.sub(r"\\\g<0>", name))
    return escaped.to_markdown(index=False, disable_numparse=True) + "\n"


def _latex(text: pd.DataFrame) -> str:
    escaping = {"formatter": lambda cell: cell.translate(_LATEX), "escape": "latex"}
    # Plain rules need no package.
    rules = [{"selector": f"{place}rule", "props": ":hline;"} for place in ("top", "mid", "bottom")]
    styler = text.style.hide().format(**escaping).format_index(axis=1, **escaping).set_table_styles(rules)
    with pd.option_context("styler.render.max_elements", text.size + 1):
        return styler.to_latex()


def write(study: Study, results: list[Results], out: Path) -> pd.DataFrame:
    names = dict.fromkeys(name for cell in study.cells for name in cell.stated)
    # A result may be called after a setting or a column of the table.
    apart = {name: f"{name}_result" for name in (*names, "variant", "replications", "failed")}
    results = [part._replace(table=part.table.rename(columns=apart)) for part in results]
    baselines = {part.cell.identity: part for part in results if part.variant == study.settings.baseline}
    # A cell that does not state a setting shows its default.
    stated = [{name: cell.stated.get(name, getattr(cell.data, name, None)) for name in names} for cell, *_ in results]
    settings, published = pd.DataFrame(stated), study.settings.published
    measures = pd.DataFrame([_row(p, baselines.get(p.cell.identity), published, {"variant", *names}) for p in results])
    table = pd.concat([settings, measures[sorted(measures, key=lambda name: name.startswith("published_"))]], axis=1)
    every = [
        pd.DataFrame({**settings.iloc[i].to_dict(), "variant": part.variant, **part.table.to_dict("series")})
        for i, part in enumerate(results)
    ]
    text = _for_reading(table, settings)
    files.write_text(out / "replications.csv", files.csv_text(pd.concat(every, ignore_index=True)))
    files.write_text(out / "summary.md", _markdown(text))
    files.write_text(out / "summary.tex", _latex(text))
    files.write_text(out / "summary.csv", files.csv_text(table))
    return table
