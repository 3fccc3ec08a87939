import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fsim_jax import read_table

GRID = [850.0, 850.5, 852.0, 860.0]
VALUES = np.random.default_rng(0).normal(size=(6, 5)).round(4)
CLEAN = pd.DataFrame(VALUES, columns=["fat", *map(str, GRID)])


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / "table.csv", **options)

    return from_text


def assert_clean(table, rows=6):
    curves = table.curves(exclude=["fat"])
    assert curves.columns.tolist() == GRID
    assert_allclose(np.c_[table["fat"], curves], VALUES[:rows])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]),
    header=st.sampled_from(["{}", "X{}", "{} nm", " {} ", "nm_{}"]),
    name=st.sampled_from(["fat", " Fat ", "FAT"]),
    title=st.sampled_from(["", "Meat spectra\n", "Meat, 2024; by the lab\n\n", "sep=;\n"]),
    row_names=st.sampled_from([None, "blank", "short"]),
    rows=st.integers(1, 6),
    flags=st.sets(st.sampled_from(["bom", "crlf", "empty rows", "descending", "quoted", "trailing"])),
)
def test_ordinary_ways_of_saving_read_the_same(tmp_path_factory, dialect, header, name, title, row_names, rows, flags):
    separator, decimal = dialect
    cells = [[name, *(header.format(str(at).replace(".", decimal)) for at in GRID)]]
    cells += [[f"{value:.4f}".replace(".", decimal) for value in row] for row in VALUES[:rows]]
    if "descending" in flags:
        cells = [row[::-1] for row in cells]
    if row_names:
        cells = [[""] * (row_names == "blank") + cells[0]] + [
            [str(number), *row] for number, row in enumerate(cells[1:])
        ]
    quote = '"' if "quoted" in flags or separator == decimal else ""
    lines = [
        separator.join(quote + cell + quote for cell in row)
        + separator * ("trailing" in flags and row_names != "short")
        for row in cells
    ]
    if "empty rows" in flags:
        lines = [lines[0], "", *lines[1:], separator * 4, ""]
    text = "\ufeff" * ("bom" in flags) + title + "\n".join(lines) + "\n"
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(text.replace("\n", "\r\n" if "crlf" in flags else "\n").encode())
    assert_clean(read_table(path), rows)


def test_workbooks_parquet_and_numpy(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    CLEAN.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", X=VALUES[:, 1:], grid=GRID, fat=VALUES[:, 0])
    for suffix in ("xlsx", "parquet", "npz"):
        assert_clean(read_table(tmp_path / f"t.{suffix}"))
    np.save(tmp_path / "t.npy", VALUES)
    assert_allclose(read_table(tmp_path / "t.npy").curves(exclude=["V1"]), VALUES[:, 1:])


def test_a_long_table_in_any_order(read):
    long = (
        CLEAN.reset_index(names="Sample")
        .melt(["Sample", "fat"], var_name="nm")
        .sort_values("nm", ascending=False, kind="stable")
    )
    assert_clean(read(long.to_csv(index=False), long=["sample", "nm", "value"]))
    with pytest.raises(ValueError, match="Row 3, column 'y' holds '6', which differs from an earlier row"):
        read("id,position,value,y\na,1,1,5\na,2,1,6\n")["y"]
    with pytest.warns(UserWarning, match="1 reading.* Their mean is used"):
        assert read("id,position,value\na,1,1\na,1,2\na,2,4\n").curves().iloc[0].tolist() == [1.5, 4]


def test_a_long_table_with_a_grid_for_each_curve(read):
    rng = np.random.default_rng(0)
    rows = [f"00{curve},{at},{curve * at}" for curve in range(9) for at in (0, *rng.random(5), 1)]
    table = read("id,position,value\n" + "\n".join(rows))
    assert_allclose(table.curves(), np.outer(range(9), table.curves().columns), atol=1e-12)
    assert table.text("id")[7] == "007"


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d %H:%M"]
)
def test_spellings_of_dates_and_of_holidays(read, spelling):
    days = pd.date_range("2020-03-10", periods=5)
    values, times = read(
        pd.DataFrame({"DATE": days.strftime(spelling), "close": ["1.5", ".", "", "2.5", "3"]}).to_csv(index=False)
    ).series("date")
    assert_allclose(values, [1.5, np.nan, np.nan, 2.5, 3])
    assert np.array_equal(times, days)


def test_what_is_ambiguous_names_the_option_that_settles_it(read):
    dates = "day,y\n03/04/2020,1\n04/04/2020,2\n"
    with pytest.raises(ValueError, match="--day-first"):
        read(dates).times("day")
    assert read(dates, day_first=True).times("day")[0] == np.datetime64("2020-04-03")
    with pytest.raises(ValueError, match="--decimal"):
        read("a\tb\n1,234\t5\n")
    assert [read("a\tb\n1,234\t5\n", decimal=mark)["a"][0] for mark in ",."] == [1.234, 1234]
    with pytest.raises(ValueError, match="--curve a1:a3 or --curve b1:b3"):
        read("a1,a2,a3,b1,b2,b3\n1,2,3,4,5,6\n").curves()
    with pytest.raises(ValueError, match="--encoding"):
        read("é,b\n1,2\n".encode("latin-1"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\ny,1,2\n\n1,2,3\n4,oops,6\n", "Row 5, column '1' holds 'oops'"),
        ("y,1,2\n1,2,3\n4,5,\n", "Row 3, column '2' is empty.*--fill-gaps"),
        ("y,1,2\n1,2,3\n4,5,inf\n", "Row 3, column '2' holds 'inf'"),
        ("y,1,1.0\n1,2,3\n", "position 1 more than once"),
        ("y,a,b\n1,2,3\n", "no curve"),
        ("y,1,2\n", "a row of data"),
        ("", "empty"),
    ],
)
def test_bad_tables_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text).curves()


def test_named_columns_never_leak_into_the_curve(read):
    table = read("id,2020,1,2,3,age\n1,9,1,2,3,50\n")
    assert table.curves(exclude=["2020"]).columns.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="'age' stands among the curve's columns"):
        table.curves("1:age")


@pytest.mark.parametrize(
    "text",
    [
        'y,998.5,"1,002.5","1,006"\n"1,200.5",1,2,3\n',
        "y;998,5;1.002,5;1.006\n1.200,5;1,5;2;3\n",
        "y;998,5;1 002,5;1 006\n1 200,5;1,5;2;3\n",
    ],
)
def test_thousands_marks_in_cells_and_headers(read, text):
    assert read(text).curves().columns.tolist() == [998.5, 1002.5, 1006]
    assert read(text)["y"][0] == 1200.5
