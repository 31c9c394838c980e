"""Delimited text, as people save it."""

import csv
import gzip
import io
import random
from datetime import date

import pytest
from numpy.testing import assert_allclose
from reading import cells

import plumbfit
from plumbfit import DataError, OptionError
from plumbfit.sources.base import Want
from plumbfit.sources.files import decoding, delimited
from plumbfit.sources.files.regularity import count_regular_rows

CLEAN = "x,y,town\n1.5,2,café\n-3,4.25,Bern\n"
SAVED = {
    "clean": CLEAN,
    "semicolons": "x;y;town\n1,5;2;café\n-3;4,25;Bern\n",
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  x     y  town\n1.5     2  café\n -3  4.25  Bern\n",
    "markdown": "| x | y | town |\n|---|---|---|\n| 1.5 | 2 | café |\n| -3 | 4.25 | Bern |\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "quoted": '"x","y","town"\n"1.5","2","café"\n"-3","4.25","Bern"\n',
    "spaces": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "dos end": CLEAN + "\x1a",
    "title": "Report,\n\n" + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "comment": CLEAN.replace("\n-3", "\n# checked\n-3"),
    "footnote": CLEAN + "\nSource: our own survey\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "separate accent": CLEAN.replace("é", "e\u0301"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def column(saved):
    """Reads these cells as one column of a file."""

    def read(*texts, **options):
        rows = "".join(f'1,"{text}"\n' for text in texts)
        return cells(saved("x,y\n" + rows), **options)[1]

    return read


@pytest.fixture(autouse=True, params=["split by Python", "parsed by polars"])
def parser(request, monkeypatch):
    if "polars" in request.param:
        monkeypatch.setattr(delimited, "_SMALL_BYTES", 0)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 128)


@pytest.mark.parametrize("form", SAVED)
def test_every_way_to_save_a_table_gives_the_same_cells(saved, form):
    found = cells(saved(SAVED[form]), ["x", "y", "town"])
    assert found == [[1.5, -3], [2, 4.25], ["café", "Bern"]]


def test_an_open_file_is_read_like_a_path():
    for stream in (io.StringIO(CLEAN), io.BytesIO(CLEAN.encode("cp1252"))):
        assert cells(stream, ["town"]) == [["café", "Bern"]]


def test_another_encoding_can_be_named(saved):
    assert cells(saved("x,y\n1,č\n".encode("cp1250")), encoding="cp1250") == [[1], ["č"]]


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000", "3.000"], [1234.5, 2000, 3000]),
        (["1 234,5", "−2"], [1234.5, -2]),
        (["1'234.5", "+2e3"], [1234.5, 2000]),
        (["$5", "($7.50)"], [5, -7.5]),
        (["5%", "12.5%"], [0.05, 0.125]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_numbers_are_read_as_people_write_them(column, texts, numbers):
    assert column(*texts) == numbers


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]
)
def test_dates_become_days_since_1970(column, form):
    dates = [date(2024, 2, 1), date(1999, 12, 31)]
    assert column(*(d.strftime(form) for d in dates)) == [
        (d - date(1970, 1, 1)).days for d in dates
    ]


def test_times_are_fractions_of_a_day_in_utc(column):
    assert column("1970-01-02T08:00:00+02:00", "1970-01-02 12:00", "1/13/1970 6:00 PM") == [
        1.25, 1.5, 12.75,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("texts", "option", "readings"),
    [
        (["1,234"], "decimal", {".": [1234], ",": [1.234]}),
        (["01/02/1970"], "dayfirst", {True: [31], False: [1]}),
        (["NA", "US"], "na_values", {"": ["NA", "US"], "NA": [None, "US"]}),
    ],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(column, texts, option, readings):
    with pytest.raises(DataError, match=f"line 2 .*{option}="):
        column(*texts)
    for value, expected in readings.items():
        assert column(*texts, **{option: value}) == expected


@pytest.mark.parametrize(
    "text",
    ["x;y\n1.234;1\n", 'x,y\n1.234,"1,5"\n', "x\ty\n1.234\t1\n2.345\t1\n1,5\t1\n"],
    ids=["semicolons", "a list in another column", "one mistyped comma"],
)
def test_three_decimals_do_not_become_thousands_on_thin_evidence(saved, text):
    with pytest.raises(DataError, match="decimal="):
        cells(saved(text))


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "#N/A", "NaN", "null", "-", ".", "?"])
def test_the_usual_marks_are_missing_numbers(column, mark):
    assert column(1, mark, 2) == [1, None, 2]


def test_words_that_may_be_labels_stay_labels(column):
    assert column("None", "low", "NA", "-") == ["None", "low", None, "-"]


def test_further_marks_can_be_named(column):
    assert column("-999.0", 2, "refused", na_values=[-999, "refused"]) == [None, 2, None]
    assert column("-9,9", "2,5", na_values=["-9,9"], decimal=",") == [None, 2.5]


def test_a_factor_keeps_leading_zeros(column):
    assert column("007", "7", want=Want.LABELS) == ["007", "7"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,oops\n5,6\n", "'y' has 'oops' in line 4"),
        ("x,y\n1,$2\n3,$4\n5,€6\n", "'€6' in line 4"),
        ("x,y\n1,2024-02-30\n2,2024-01-01\n", "'2024-02-30' in line 2"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "2 cells, but line 3"),
        ("x,y,z\n1,2,3\n1,2,3,4\n5,6\n", "3 cells, but line 3"),
        ("x y\n1 2\n3\n4 5\n", "line 3 .* Write NA"),
        ('x,y\n1,a\n2,"b\n3,c\n', "after line 2 .* quote"),
        ('x,y\n1,"a\n2,"b"\n3,c\n', "after line 1 .* quote"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "'Total'"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\nSource: a survey\n", "'Total'"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'.*columns="),
        ("1,2\n3,4\n", "starts with numbers.*columns="),
        ("X,y\n1,2\n", "Did you mean 'X'"),
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("x,y\n1,2\n".encode("utf-16-le"), "encoding="),
        (gzip.compress(b"x,y\n" + b"1,2\n" * 99, mtime=0)[:-9], "damaged"),
        (b"\x28\xb5\x2f\xfd....", "Unpack it"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_place(saved, content, message):
    with pytest.raises(DataError, match=message):
        cells(saved(content))


def test_a_wrong_path_suggests_its_neighbour(saved):
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'data\.csv'"):
        cells(saved(CLEAN).with_name("date.csv"))


@pytest.mark.parametrize(
    "option", [{"sheet": 0}, {"decimal": ";"}, {"encoding": "rot13"}, {"delimiter": "ab"}]
)
def test_an_option_that_cannot_apply_is_refused(saved, option):
    with pytest.raises(OptionError, match=next(iter(option))):
        cells(saved(CLEAN), **option)


@pytest.mark.parametrize("head", ["", "a,a\n"])
def test_columns_can_be_named_with_or_without_a_header(saved, head):
    assert cells(saved(head + "1,2\n3,4\n"), columns=["x", "y"]) == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\na,1\nNew York\nb,2\n", [["a", "New York", "b"], [1, None, 2]]),
        ('x,y\n1,a"b\n2,c\n3,d"e\n', [[1, 2, 3], ['a"b', "c", 'd"e']]),
        ('x,y\n1,"a, b,\nc, d"\n\n2,e\n', [[1, 2], ["a, b,\nc, d", "e"]]),
        ("x,y\nx^2,1\nx^3,2\n", [["x^2", "x^3"], [1, 2]]),
        ("x,y,z\n1,2,3\n,,4\n", [[1, None], [2, None]]),
        ("id,x,y\nAverage,1,2\nGood,3,4\nAverage,5,6\n", [[1, 3, 5], [2, 4, 6]]),
    ],
    ids=["short", "inches", "two lines", "like zlib", "gaps", "a level called Average"],
)
def test_odd_rows_are_not_lost(saved, text, expected):
    assert cells(saved(text)) == expected


def test_a_decimal_after_25000_integers_is_kept(saved):
    assert cells(saved("x,y\n" + "1,2\n" * 25_000 + "2.6,2\n"))[0][-2:] == [1, 2.6]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_what_first_appears_in_a_late_piece_is_kept(saved, pack, encoding):
    text = "x;y\n" + "1;a\n" * 100 + "2,5;café\nNA;a\n"
    x, y = cells(saved(pack(text.encode(encoding))))
    assert (x, y) == ([1] * 100 + [2.5, None], ["a"] * 100 + ["café", "a"])


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("usual", "late"),
    [("1\t2", "oops\t2"), ("1\t2", "1\t2\t3"), ("1.234\t2", "1,5\t2"), ("1\tUS", "1\tNA")],
)
def test_an_error_in_a_late_piece_has_the_right_line(saved, usual, late):
    text = "Title\n\nx\ty\n" + f"{usual}\n\n" * 150 + f"{late}\n"
    with pytest.raises(DataError, match="line 304 "):
        cells(saved(text))


@pytest.mark.usefixtures("small_pieces")
def test_a_fit_in_pieces_finds_late_levels(saved):
    effects = {"m": 0, "z": 5, "a": -2}
    rows = [f"{1 + 2 * i + effects[g]},{i},{g}\n" for i, g in enumerate("m" * 60 + "zzaa")]
    fit = plumbfit.fit("y ~ x + g", saved("y,x,g\n" + "".join(rows)))
    assert list(fit.names) == ["Intercept", "x", "g[T.m]", "g[T.z]"]
    assert_allclose(fit.coef, [-1, 2, 2, 7], rtol=1e-12)


def random_text(rng, rows):
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])).writerows(rows)
    return text.getvalue().rstrip("\r\n") if rng.random() < 0.3 else text.getvalue()


def random_rows(rng, width, letters):
    def cell():
        return "k" + "".join(rng.choices(letters, k=rng.choice([0, 1, 3, 70]))) + "k"

    return [[cell() for _ in range(width)] for _ in range(rng.randint(1, 25))]


def test_regular_text_has_the_rows_that_the_csv_module_finds():
    rng = random.Random(1)
    n_regular = 0
    for _ in range(1500):
        width = rng.randint(2, 4)
        rows = random_rows(rng, width, rng.choice(["a", 'ab,"\n']))
        text = random_text(rng, rows)
        assert count_regular_rows(text.encode(), ord(","), width) == len(rows)
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", ",", '"', "\n", "a"]) + text[at + 1 :]
        if n_rows := count_regular_rows(damaged.encode(), ord(","), width):
            lines = io.StringIO(damaged.replace("\r", ""))
            assert [len(row) for row in csv.reader(lines)] == [width] * n_rows
            n_regular += 1
    assert 200 < n_regular < 1300


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back(saved, seed):
    rng = random.Random(seed)
    rows = random_rows(rng, 3, 'aé ,;"\n')
    names = rng.sample("xyz", rng.randint(1, 3))
    found = cells(saved(random_text(rng, ["xyz", *rows])), names, delimiter=",")
    assert found == [[row["xyz".index(name)] for row in rows] for name in names]


@pytest.mark.parametrize("n_rows", [5, 20_000])
def test_nan_is_no_gap_once_the_usual_marks_are_replaced(tmp_path, n_rows):
    path = tmp_path / "a.csv"
    path.write_text("y,x\n" + "".join(f"{k % 7},{k}\n" for k in range(n_rows)) + "2,NaN\n")
    assert plumbfit.fit("y ~ x", path).nobs == n_rows
    with pytest.raises(plumbfit.DataError, match=f"'NaN' in line {n_rows + 2:,}"):
        plumbfit.fit("y ~ x", path, na_values=[""])


def test_row_names_without_a_heading_are_explained(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text('"y" "x"\n"1" 1 1\n"2" 2 3\n"3" 4 4\n')
    with pytest.raises(plumbfit.DataError, match=r"row\.names=FALSE"):
        plumbfit.fit("y ~ x", path)
