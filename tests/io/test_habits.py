"""Files as instruments, spreadsheets and downloads write them."""

import gzip
import io
import os
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.io import savemat

from fsim_jax import cut_series, read_table
from fsim_jax.cli import run
from fsim_jax.io.tables import sources

GRID, IDS = [1000, 1020, 1040, 1060, 1080], ["None", "o'neil's", "NA", "007", "d'or", "null"]
VALUES = np.random.default_rng(0).normal(size=(6, 6)).round(4)


@pytest.fixture
def read(tmp_path):
    def from_text(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return from_text


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("  ", "."), (" ", ",")]),
    header=st.sampled_from(
        ["{}", "{} cm-1", "{} 1/cm", "{} cm⁻¹", "NIR.{} nm", "spc.{}", "X{}.cm.1", "X.{}", "ch2_{}"]
    ),
    money=st.sampled_from(["{}", "${}", "{}€"]),
    packing=st.sampled_from(["", ".gz", ".zip"]),
    layout=st.sampled_from(["wide", "wide", "transposed", "no header"]),
    habits=st.sets(st.sampled_from(["title", "units", "joined", "stray quote", "second quote", "descending", "bom"])),
)
def test_one_table_in_many_habits(tmp_path_factory, dialect, header, money, packing, layout, habits):
    (separator, decimal), order = dialect, slice(None, None, -1 if "descending" in habits else 1)
    header = "{}" if " " in separator and " " in header else header
    numbers = [[f"{value:.4f}".replace(".", decimal) for value in row] for row in VALUES]
    rows = [[name, money.format(row[0]), *row[1:][order]] for name, row in zip(IDS, numbers, strict=True)]
    top = [["id", "fat", *(header.format(at) for at in GRID[order])]]
    if layout == "transposed":
        top, *rows = (list(column) for column in zip(*top, *rows, strict=True))
        top = [top]
    else:
        for habit, row in (("stray quote", 1), ("second quote", 4)):
            rows[row][0] = '"' * (habit in habits) + rows[row][0]
        top += [["text", "%", *["AU"] * 5]] * ("units" in habits)
    top = [["Batch"]] * ("title" in habits) + top * (layout != "no header")
    rows = [*top, *rows[:3], *top * ("joined" in habits), *rows[3:]]
    content = ("\ufeff" * ("bom" in habits) + "".join(separator.join(row) + "\n" for row in rows)).encode()
    path = tmp_path_factory.getbasetemp() / f"habits.txt{packing}"
    if packing == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("folder/habits.txt", content)
    else:
        path.write_bytes(gzip.compress(content) if packing else content)

    if layout == "no header":
        with pytest.raises(ValueError, match="--no-header"):
            read_table(path)
        table = read_table(path, header=False, text=["V1"])
        ids, fat, curves = table.text("V1"), table["V2"], table.curves("V3:V7").to_numpy()[:, order]
    else:
        table = read_table(path, transpose=layout == "transposed")
        ids, fat, curves = table.text("id"), table["fat"], table.curves()
        assert curves.columns.tolist() == GRID
    assert ids.tolist() == IDS
    assert_allclose(np.c_[fat, curves], VALUES)


def test_a_pipe_is_read_once(tmp_path):
    text = "y,1,2\n" + "".join(f"{row},0.123456789,0.987654321\n" for row in range(5000))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text]).start()
    assert read_table(pipe)["y"].tolist() == list(range(5000))


def test_standard_input_is_inspected(monkeypatch, capsys):
    text = b"Batch 7\nname,day,0,1,2\ntext,date,AU,AU,AU\na,2020-01-02,5,6,7\nb,2020-01-03,5,,9\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text))))
    assert run(["inspect", "-"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for fact in (
        "Header row 2",
        "3 points from 0 to 2",
        "1 empty",
        "name: text",
        "day: dates",
        "row 1: a title",
        "row 3: units",
    ):
        assert fact in shown


@pytest.mark.parametrize("name", ["bomb.csv.gz", "bomb.zip", "bomb.xlsx", "bomb.npz", "bomb.rds"])
def test_a_file_that_expands_too_far_is_refused(read, monkeypatch, name):
    monkeypatch.setattr(sources, "_ALWAYS_ALLOWED", 10**6)
    packed, zeros = io.BytesIO(), b"0,0\n" * 10**7
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", zeros)
    with pytest.raises(ValueError, match="expands past the limit"):
        read(gzip.compress(zeros, 1) if name.endswith((".gz", ".rds")) else packed.getvalue(), name)


def test_a_line_break_in_quotes_is_no_stray_quote_and_another_header_is_refused(read):
    assert read('note,y,1,2\n"two\nlines, short",1,2,3\nb,4,5,6\n').text("note")[0] == "two\nlines, short"
    with pytest.raises(ValueError, match="Row 3 is the header of another table"):
        read("y,1,2\n1,2,3\ny,2,3\n4,5,6\n")
    with pytest.raises(ValueError, match="mixes the currencies"):
        read("a,y\nx,$1\ny,€2\n")["y"]


def test_an_accountants_table(read):
    table = read("name,y\na,($1.5)\nb,2.5-\nc,３\n\nTotal:,-1\n")
    assert (table["y"].tolist(), table.passed_over) == ([-1.5, -2.5, 3], ("row 6: a total or an end mark",))


def test_a_row_with_nothing_measured_is_not_taken_for_units(read):
    assert np.isnan(read("name,y,1,2\na,NA,NA,NA\nb,1,2,3\nc,None,3,4\n").numbers("y", True)).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("header", "grid"),
    [
        ("22:00,23:00,0:00", [22, 23, 24]),
        ("23:30,0:00,0:30", [23.5, 24, 24.5]),
        ("11:00 AM,12:00 PM,1:00 PM", [11, 12, 13]),
    ],
)
def test_a_clock_runs_on_past_midnight(read, header, grid):
    curves = read(f"{header},y\n1,2,3,9\n").curves()
    assert (curves.columns.tolist(), curves.iloc[0].tolist()) == (grid, [1, 2, 3])


def test_numbers_select_a_range(read):
    table = read("y,1099.5 nm,1101.5 nm,1999 nm,2001 nm\n1,2,3,4,5\n")
    assert table.curves("1100:2000").columns.tolist() == [1101.5, 1999]
    with pytest.raises(ValueError, match="No column has a grid position from 1 to 2"):
        table.curves("1:2")


def test_responses_are_joined_by_id(read):
    spectra = read("nm,007,b,c\n900,1,2,3\n902,4,5,6\n", transpose=True)
    joined = spectra.join(read("Sample;fat\nC;3,5\n7;1,5\nextra;9\nb;2,5\n"))
    assert (joined["fat"].tolist(), joined.curves().to_numpy().tolist()) == ([1.5, 2.5, 3.5], [[1, 4], [2, 5], [3, 6]])
    assert "extra" in joined.passed_over[0]
    with pytest.raises(ValueError, match=r"not in the joined table: 007, c; .* have no curve: cc"):
        spectra.join(read("id,fat\nb,1\ncc,2\n"))
    with pytest.raises(ValueError, match="Row 3, column 'id' holds 'b', which is there twice"):
        spectra.join(read("id,fat\nb,1\nb,2\n"))


def test_irregular_visits_keep_their_peak_and_their_length(read):
    rng, visits = np.random.default_rng(0), np.array([0, 180, 365, 730, 1460])
    rows = [
        (n, at + rng.uniform(0, 20) * (at > 0), 9 if at == 180 else 1) for n in range(90) for at in visits[: 3 + n % 3]
    ]
    with pytest.warns(UserWarning, match="cover only part"):
        curves = read(pd.DataFrame(rows, columns=["id", "position", "value"]).to_csv(index=False)).curves()
    assert curves.max(axis=1).min() > 8.9
    assert curves.columns[-1] > 1460


def test_matlab_and_r_files(tmp_path):
    X, folder = np.arange(1, 7)[:, None] + np.arange(1, 5) / 10, Path(__file__).parents[1] / "fixtures" / "r_files"
    savemat(
        tmp_path / "m.mat", {"set": {"spectra": X, "axis": [900, 902, 904, 906], "fat": X[:, :1] + 0.4, "by": "us"}}
    )
    for path, response in ((tmp_path / "m.mat", "fat"), (folder / "frame.rda", "fat"), (folder / "list.rds", "y")):
        curves = (table := read_table(path)).curves()
        assert curves.columns.tolist() == [900, 902, 904, 906]
        assert_allclose(np.c_[table[response], curves], np.c_[X[:, 0] + 0.4, X])
    frame = read_table(folder / "frame.rda")
    assert (frame.text("kind")[1], frame.times("day")[1]) == ("None", np.datetime64("2020-01-02"))


MONTHS = pd.date_range("1958-01-01", "2024-12-01", freq="MS")


@pytest.mark.parametrize(
    ("dates", "spelling", "options"),
    [
        (MONTHS, "%b-%y", {}),
        (MONTHS + pd.Timedelta(days=14), "%m/%d/%y", {}),
        (MONTHS, "%y%m", {"date_format": "%y%m"}),
        (pd.date_range("2021-01-01", periods=70), "%y-%m-%d", {}),
        (pd.date_range("2021-01-01", periods=70), "%A, %B %d, %Y", {}),
    ],
)
def test_dates_keep_their_century(read, dates, spelling, options):
    text = pd.DataFrame({"when": dates.strftime(spelling), "y": 1.5}).to_csv(index=False)
    assert np.array_equal(read(text, text=["when"], **options).times("when"), dates)


def test_excels_serials_are_dates_where_a_date_is_meant(read):
    table = read("Date,seconds,y\n44197,44197,1\n44198.5,44198.5,2\n")
    assert np.array_equal(table.times("date"), pd.to_datetime(["2021-01-01 00:00", "2021-01-02 12:00"]))
    assert table.times("seconds").tolist() == [44197, 44198.5]
    assert np.array_equal(table.series("seconds", "y", dated=True)[1], table.times("date"))


def test_a_download_is_cut_at_its_own_midnight(read):
    days = pd.date_range("2021-01-01", "2021-04-30", tz="Asia/Kolkata")[::-1]
    body = "".join(f"{day}, ${100 * day.month + day.day}.00, 5\n" for day in days)
    table = read("Price,Close,Volume\nTicker,ABC,ABC\nDate,,\n" + body)
    assert cut_series(*table.series("Date", "Close"), summary="last").y.tolist() == [228, 331, 430]
    assert cut_series(table["Close"], days.astype(str), summary="last").y.tolist() == [228, 331, 430]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M%z"])
def test_the_autumn_hour_comes_twice(read, spelling, order):
    times = pd.date_range("2021-11-06", "2021-11-08 23:45", freq="15min", tz="America/New_York")
    text = pd.DataFrame({"time": times.strftime(spelling), "load": range(len(times))})[::order].to_csv(index=False)
    assert cut_series(*read(text).series(), "day", n_points=100).X[1].round(9).tolist() == list(range(96, 196))


@pytest.mark.parametrize(("first", "last"), [(4, 12), (0, 9)])
def test_a_long_gap_keeps_its_width(first, last):
    hours = pd.date_range("2021-01-01", periods=24 * 6, freq="h")
    kept = (hours.day != 3) | (hours.hour < first) | (hours.hour >= last)
    assert_allclose(
        cut_series(hours.hour[kept], hours[kept], "day").X[2], np.maximum(range(24), last * (first == 0)), atol=1e-6
    )
