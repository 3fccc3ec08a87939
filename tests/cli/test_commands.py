import io
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.cli import device_check, run
from fsim_jax.core.numerics import devices
from fsim_jax.estimators.validation import Validation
from fsim_jax.reports import page
from tests import samples

DATA = samples.draw(0, 250)
TABLE = samples.frame(DATA.X, name=[f"=cmd{i}" for i in range(250)], y=DATA.y, age=np.arange(250.0))


@pytest.fixture
def fsim(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)

    def call(*arguments, status=0):
        assert run([part for argument in arguments for part in argument.split()]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return call


def printed(result):
    return pd.read_csv(io.StringIO(result.out))


def test_help_imports_no_jax():
    code = "import sys; from fsim_jax.cli import run; run(['--help']); sys.exit('jax' in sys.modules)"
    assert "predict" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


@pytest.mark.smoke
def test_fit_and_predict_equal_the_library(fsim):
    summary = fsim("fit data.csv --response Y --out m.npz").out
    assert "20 columns, 850.0 to 1040.0" in summary
    assert "name, age" in summary
    TABLE.iloc[:, ::-1].rename(columns=lambda c: f"X{c}" if isinstance(c, float) else c).to_csv(
        "new.csv", sep=";", decimal=","
    )
    result = printed(fsim("predict m.npz new.csv --level 0.9 --id name --quantiles 0.5"))
    model = fj.SingleIndexRegressor().fit(DATA.X, DATA.y)
    assert result.columns.tolist() == ["name", "prediction", "lower", "upper", "q0.5", "outside"]
    assert result["name"][0] == "'=cmd0"
    assert_allclose(result.iloc[:, 1:4], np.c_[model.predict(DATA.X), model.predict_interval(DATA.X, 0.9)], atol=1e-6)
    fj.save(model, "from_python.npz")
    assert_allclose(
        [row["prediction"] for row in json.loads(fsim("predict from_python.npz data.csv --json").out)],
        model.predict(DATA.X),
    )


def test_the_report_is_self_contained_and_keeps_names_as_text(fsim, tmp_path):
    time, event = samples.censored(DATA.y)
    samples.frame(DATA.X, **{"<b>$\\x$": time, "dead": event}).to_csv("odd.csv", index=False)
    facts = json.loads(fsim("fit odd.csv --response <b>$\\x$ --event dead --report r.html --cv 5 --json").out)
    errors, html = facts["cross_validation"], (tmp_path / "r.html").read_text(encoding="utf-8")
    assert 0.03 < errors["model"] < errors["linear"] < errors["constant"]
    assert facts["censored_share"] == pytest.approx(1 - event.mean())
    assert html.count("src=") == html.count('src="data:image/png') == 10
    assert "<b>" not in html
    assert "&lt;b&gt;$\\x$" in html


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ((3, 1, 1.5, 2), "does not predict better than a constant"),
        ((1, 1.5, 1.02, 2), "and ridge, the better linear method, predict about equally well"),
        ((1, 0.5, 0.7, 2), "is 2 times that of PLS, the better linear method, so PLS predicts better"),
    ],
)
def test_the_report_judges_the_errors_and_shows_drift_and_a_second_index(errors, verdict, monkeypatch):
    monkeypatch.setattr(page, "_draw", lambda plot, *_, **__: (plot.__name__, ""))
    figures = pd.DataFrame({"RMSECV": errors, "RPD": 1.0}, ["model", "PLS", "ridge", "constant"])
    rows = pd.DataFrame({"weight": [1], "T2": 0, "Q": 0, "peak": 0, "outside": False})
    section = page.Section(
        "y", SimpleNamespace(n_indices_=2, drift_test=None), None, [(Validation("5 folds", figures, rows, None), None)]
    )
    text = " ".join(page.page([section], None, None, []).split())
    assert verdict in text
    assert re.findall(r'alt="plot_(\w+)"', text)[-5:] == ["link", "drift", "drift_slices", "link_surface", "curves"]


def test_a_text_response_is_classified_reported_and_saved(fsim, tmp_path):
    labels = np.where(DATA.y > 0, "<b>$\\x$", "=low")
    samples.frame(DATA.X, kind=labels, code=(DATA.y > 0) + 1).to_csv("kinds.csv", index=False)
    facts = json.loads(fsim("fit kinds.csv --response kind --out m.npz --report r.html --cv 5 --json").out)
    assert facts["cross_validation"]["figures"][0]["AUC"] > 0.95
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<b>" not in html
    assert all(title in html for title in ("ROC curve", "Calibration", "Each true class is a row"))
    result = printed(fsim("predict m.npz kinds.csv --level 0.9"))
    assert (result["prediction"].str.lstrip("'") == labels).mean() > 0.85
    assert result["probability_=low"].between(result["lower_=low"], result["upper_=low"]).all()
    assert "Classes 1 (" in " ".join(fsim("fit kinds.csv --response code --classify").out.split())
    assert "--degree has no use" in fsim("fit kinds.csv --response kind --degree 0", status=1).err
    samples.frame(DATA.X, kind=["Yes", "no", "yes", "no", "no"] * 50).to_csv("kinds.csv", index=False)
    assert "differ only in letter case" in fsim("fit kinds.csv --response kind", status=1).err


def test_lifetimes_between_two_dates_with_status_codes(fsim, tmp_path):
    days, event = samples.censored(np.exp(DATA.y + 3), scale=50)
    days, start = np.ceil(days), pd.date_range("2020-01-01", periods=250)
    end, status = start + pd.to_timedelta(days, "D"), np.where(event, "dead", ["alive", "lost"] * 125)
    samples.frame(DATA.X, start=start, end=end, status=status, died=end.where(event)).to_csv("cohort.csv", index=False)
    command = "fit cohort.csv --start start --event status --model survival --response"
    assert "Its codes are alive, dead, lost" in fsim(command, "end", status=1).err
    for missing in ("error", "drop", "impute"):
        assert "every censored row" in fsim(command, "died --event-value dead --missing", missing, status=1).err
    assert "concordance" in fsim(command, "end --event-value dead --out m.npz --report r.html --cv 5").out
    assert "Kaplan–Meier curves by predicted risk" in (tmp_path / "r.html").read_text(encoding="utf-8")
    model, result = fj.SingleIndexSurvival().fit(DATA.X, days, event=event), printed(fsim("predict m.npz cohort.csv"))
    assert_allclose(
        result[["prediction", "median"]], np.c_[model.predict(DATA.X), model.predict_median(DATA.X)], atol=1e-6
    )
    assert "is before 'end'" in fsim("fit cohort.csv --start end --response start", status=1).err


def test_a_calibration_of_two_responses_is_tested_on_a_second_file(fsim, tmp_path):
    table = TABLE.assign(other=DATA.z).rename(columns={"name": "Sample"})
    table.loc[3, "other"], table.loc[240, "y"] = np.nan, 9
    table[:200].to_csv("old.csv", index=False)
    table[200:].iloc[:, ::-1].to_csv("new.csv", index=False)
    command = "fit old.csv --response y --response other --missing drop --savgol 5 --test new.csv --id sample"
    facts = json.loads(fsim(command, "--held-out h.csv --out m.npz --json").out)
    assert facts["parts"]["y"]["test"]["suspects"][0] == "=cmd240"
    held_out, result = pd.read_csv("h.csv"), printed(fsim("predict m.npz new.csv"))
    assert result.columns.tolist() == ["prediction_y", "prediction_other", "outside"]
    assert_allclose(held_out["prediction"], result.iloc[:, :2].melt()["value"])
    assert held_out["id"][0] == "'=cmd200"
    assert "different files" in fsim(command, "--held-out new.csv", status=1).err
    assert "--event has no use" in fsim("fit old.csv --response y --model stack --event age", status=1).err


def test_a_grid_from_zero_is_kept_with_spectra_in_columns_and_joined_responses(fsim):
    pd.DataFrame(DATA.X.T, columns=[f"s{i}" for i in range(250)]).to_csv("spectra.csv", index_label="nm")
    pd.DataFrame({"sample": [f"s{i}" for i in range(250)], "y": DATA.y})[::-1].to_csv("lab.csv", index=False)
    assert "20 points from 0 to 19" in fsim("fit spectra.csv --transpose --join lab.csv --response y --out m.npz").out
    result = printed(fsim("predict m.npz spectra.csv --transpose"))
    assert result["id"][3] == "s3"
    assert_allclose(result["prediction"], fj.SingleIndexRegressor().fit(DATA.X, DATA.y).predict(DATA.X), atol=1e-6)


def test_missing_responses_are_left_out_only_on_request(fsim):
    TABLE.assign(y=TABLE["y"].mask(TABLE.index.isin([3, 8]))).to_csv("gaps.csv", index=False)
    assert "Row 5, column 'y' is empty (2 such rows)" in fsim("fit gaps.csv --response y", status=1).err
    assert "2 rows with no response" in fsim("fit gaps.csv --response y --missing drop").out
    assert "2 responses imputed" in fsim("fit gaps.csv --response y --missing impute").out


def test_a_model_repeats_how_its_file_was_read(fsim):
    TABLE.melt(["name", "y", "age"], var_name="nm").to_csv("long.csv", index=False)
    fsim("fit long.csv --response y --long name,nm,value --derivative 1 --out long.npz")
    fsim("fit data.csv --response y --derivative 1 --out wide.npz")
    results = [
        printed(fsim(f"predict {model}.npz {data}.csv"))["prediction"]
        for model, data in (("wide", "data"), ("long", "long"), ("long", "data"))
    ]
    assert_allclose(results[1:], [results[0]] * 2, atol=1e-9)
    fsim("fit data.csv --response y --curve 850:940 --curve 950:1040 --out two.npz")
    assert np.corrcoef(printed(fsim("predict two.npz data.csv"))["prediction"], DATA.mean)[0, 1] > 0.98


def test_a_dated_series_is_cut_fitted_and_forecast(fsim, tmp_path):
    hours = pd.date_range("2020-01-01", periods=501 * 24, freq="h")
    values = samples.autoregressive(np.random.default_rng(0), len(hours), 0.99)
    pd.DataFrame({"when": hours, "price": values}).to_csv("series.csv", index=False)
    (tmp_path / "days.csv").write_text(fsim("cut series.csv --period day --points 20").out)
    assert "Drift" in fsim("fit days.csv --response next --time time --out m.npz").out
    forecasts = printed(fsim("predict m.npz days.csv"))["prediction"]
    assert np.corrcoef(forecasts, values.reshape(-1, 24).mean(axis=1)[1:])[0, 1] > 0.8


def test_the_demo_writes_a_report_and_overwrites_nothing(fsim, tmp_path):
    (tmp_path / "fsim-demo.html").write_text("mine")
    assert json.loads(fsim("demo --json").out)["test_mse"] < 2.6
    assert (tmp_path / "fsim-demo.html").read_text() == "mine"
    assert "earns its keep" in (tmp_path / "fsim-demo-2.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message", "status"),
    [
        ("fit absent.csv --response y", "absent.csv: No such file", 1),
        ("fit data.csv --response agee", "Did you mean 'age'", 1),
        ("fit data.csv --response y --event age", "not an event code", 1),
        ("fit data.csv --response y --out data.csv", "different files", 1),
        ("fit data.csv --response y --out no/m.npz", "does not exist", 1),
        ("fit data.csv --response y --index grid --n-basis 30", "candidates", 1),
        ("fit data.csv --response 850 --curve 850:900", "cannot be part of the curve", 1),
        ("fit data.csv", "--response", 2),
        ("predict data.csv data.csv", "not an fsim_jax model", 1),
    ],
)
def test_expected_errors_are_one_line(fsim, command, message, status):
    result = fsim(command, status=status)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err


def test_groups_and_rare_categories_are_held_out(fsim):
    TABLE.assign(sample=np.arange(250) // 2, site=["C"] + ["A", "B", "B"] * 83).to_csv("data.csv", index=False)
    shown = fsim("fit data.csv --response y --group sample --linear site --cv 3").out
    assert "125, each held out whole, as given" in shown
    assert "whole groups" in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--response y --response name", "one at a time"),
        ("--response age --event status", "--event-value"),
        ("--response if_dead --event dead --missing drop", "empty on every censored row"),
    ],
)
def test_a_fit_that_would_mislead_is_refused(fsim, arguments, cause):
    status = np.arange(250) % 3
    table = TABLE.assign(status=status, dead=1 * (status == 2), if_dead=TABLE.age.where(status == 2))
    table.to_csv("data.csv", index=False)
    assert cause in fsim("fit data.csv", arguments, status=1).err


@pytest.mark.usefixtures("batched")
def test_check_compares_the_device_with_the_cpu_and_fails_if_they_differ(fsim, monkeypatch):
    monkeypatch.setattr(device_check, "sign_patterns", np.eye)
    trials = device_check._trials()
    monkeypatch.setattr(device_check, "_trials", lambda: trials[:1])
    (trial,) = json.loads(fsim("check --json").out)["trials"]
    assert trial["agrees"]
    assert trial["speed_up"] == trial["cpu_seconds"] / trial["seconds"]
    trials[0] = trials[0]._replace(run=lambda: np.ones(1) + 1e-6 * devices.is_batched())
    assert "disagrees with the CPU on: search of 8 " in fsim("check", status=1).err
    with devices.following(devices.FOR_CPU):
        assert "found no GPU" in fsim("check").err
