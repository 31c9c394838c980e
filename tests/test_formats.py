"""Parquet, Arrow, JSON and workbooks."""

import gzip
import json
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from reading import cells

import plumbfit
from plumbfit import DataError
from plumbfit.sources.files import columnar

FRAME = pl.DataFrame(
    {"x": [1 / 3, None], "g": ["café", "b"], "d": [date(1970, 1, 3), date(1969, 12, 31)]}
)
BINARY = ["write_parquet", "write_ipc", "write_ipc_stream", "write_excel"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data [1].xlsx"  # a format is known by its content, and [ ] are no pattern


@pytest.fixture
def workbook(path):
    def save(**sheets):
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for i, row in enumerate(rows):
                    sheet.write_row(i + 2, 1, row)
        return path

    return save


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("writer", [*BINARY, "write_ndjson", "write_json", "write_csv"])
def test_every_format_gives_the_same_cells(path, writer, pack):
    getattr(FRAME, writer)(path)
    path.write_bytes(pack(path.read_bytes()))
    assert cells(path, "xgd") == [[1 / 3, None], ["café", "b"], [2, -1]]


@pytest.mark.parametrize("writer", BINARY)
def test_a_file_that_is_cut_short_is_refused(path, writer):
    getattr(FRAME, writer)(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match="damaged"):
        cells(path, "x")


@pytest.mark.parametrize("levels", ["zma", "amz", "maz"])
def test_an_enum_keeps_its_order_across_pieces(path, monkeypatch, levels):
    monkeypatch.setattr(columnar, "_PIECE_CELLS", 1)
    monkeypatch.setattr(columnar, "_LEAST_PIECE_ROWS", 4)
    g = pl.Series(list("zzmmmmaaaaaa"), dtype=pl.Enum(["unused", *levels]))
    means = {"z": 1.0, "m": 10.0, "a": 100.0}
    pl.DataFrame({"g": g, "y": [means[level] for level in g]}).write_parquet(path)
    fit = plumbfit.fit("y ~ 0 + g", path)
    assert list(fit.names) == [f"g[{level}]" for level in levels]
    assert_allclose(fit.coef, [means[level] for level in levels], rtol=1e-13)


def test_json_lines_keep_late_decimals_and_keys(path):
    path.write_text('{"x": 1}\n' * 500 + '{"x": 2.6, "y": 1}\n')
    assert cells(path) == [[1] * 500 + [2.6], [None] * 500 + [1]]


def test_json_as_python_writes_it_is_read(path):
    rows = [{"x": float("nan"), "y": "a", "z": [1]}, {"x": 1.234, "y": None, "z": 2}]
    path.write_text("\n".join(map(json.dumps, rows)))
    assert cells(path) == [[None, 1.234], ["a", None]]


def test_broken_json_is_named_by_its_line(path):
    path.write_text('{"x": 1}\n\n{"x": 2\n')
    with pytest.raises(DataError, match="Line 3 "):
        cells(path, "x")


def test_json_is_read_in_the_named_encoding(path):
    path.write_text('{"x": "č"}\n', encoding="cp1250")
    assert cells(path, "x", encoding="cp1250") == [["č"]]


def test_a_workbook_keeps_every_digit(workbook):
    x = [1 / 3, 1e-12, -1e22, 123456789.125]
    assert cells(workbook(a=[["x"], *zip(x)]), "x") == [x]


def test_a_workbook_has_truth_values_and_times(workbook):
    rows = [["x", "y"], [True, datetime(1970, 1, 2, 12)], [False, date(1970, 1, 5)]]
    assert cells(workbook(a=rows)) == [[1, 0], [1.5, 4]]


def test_the_sheet_is_found_by_its_columns_or_named(workbook):
    path = workbook(notes=[["Read me"]], a=[["x", "y"], [1, 2]], b=[["x", "y"], [3, 4]])
    assert cells(path) == [[1], [2]]
    assert cells(path, sheet="b") == cells(path, sheet=2) == [[3], [4]]
    with pytest.raises(DataError, match="Did you mean 'notes'"):
        cells(path, sheet="note")


def test_titles_gaps_and_footnotes_in_a_sheet_are_not_data(workbook):
    rows = [["Our report"], [], ["x", "y"], [1, 2], [], [3, "n/a"], [], ["Source: a survey"]]
    assert cells(workbook(a=rows)) == [[1, 3], [2, None]]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_number_in_a_sheet_has_no_decimal_mark_to_misread(workbook, options):
    rows = [["x", "y", "z"], [1.234, "2.345", -1.234], ["2,5", "7", 2.5]]
    assert cells(workbook(a=rows), "xyz", **options) == [[1.234, 2.5], [2345, 7], [-1.234, 2.5]]


@pytest.mark.parametrize(("last", "message"), [("oops", "'oops' in row 6"), ("Total", "summary")])
def test_a_bad_row_in_a_sheet_is_refused(workbook, last, message):
    with pytest.raises(DataError, match=message):
        cells(workbook(a=[["x", "y"], [1, 2], [3, 4], [last, 6]]))
