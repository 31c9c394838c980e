"""Whatever the parsers are given, only plumbfit's own errors come out.

PLUMBFIT_FUZZ multiplies the number of examples.
"""

import contextlib
import csv
import functools
import gzip
import io
import json
import logging
import operator
import os
import re
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import cells

import plumbfit
from plumbfit import DataError, ModelFileError, PlumbfitError
from plumbfit.results.documents import checksum
from plumbfit.sources.base import Want
from plumbfit.sources.files import decoding, delimited, header
from plumbfit.sources.options import ReadOptions

N = 48
_row, _noise = np.arange(N), np.random.default_rng(0).standard_normal((3, N))
DATA = {
    "y": 9 + _noise[0],
    "a": 5 + _noise[1],
    "b": _noise[2],
    "twice": 2 * _noise[2],
    "n": _row % 4,
    "w": 1.0 + _row % 3,
    "g": np.array(["p", "q", "r"])[_row % 3],
    "h": np.array(["u", "v:w", "é", "x y"])[_row // 12],
    "half": np.array(["early", "late"])[_row // 24],
    "flag": _row % 5 == 0,
    "gap": np.where(_row % 7 == 0, np.nan, _row),
    "day": np.datetime64("2024-01-25") + _row,
    "one": np.ones(N),
    "unit price": 1e9 + _row**2,
}
FUNCTIONS = {"f": lambda x, *_, **__: x}
FUZZERS = {}


def fuzzer(examples):
    """Register a function of a random generator and an empty folder."""

    def register(function):
        FUZZERS[function.__name__] = function, examples
        return function

    return register


def attempt(function, *arguments, **options):
    """The result, or None after one of plumbfit's own errors."""
    with contextlib.suppress(PlumbfitError), warnings.catch_warnings():
        warnings.simplefilter("ignore", plumbfit.UndeterminedWarning)
        return function(*arguments, **options)


def garbled(rng, text, pieces):
    """Text or bytes with a few parts replaced, left out or repeated, or its end cut off."""
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randint(0, len(text)), rng.choice([0, 1, 1, 4])
        piece = rng.choice(pieces)
        before, after = text[:at], text[at + size :]
        text = rng.choice([
            before + piece + after, before + piece + text[at + len(piece) :], before + after,
            before + text[at : at + 9] + text[at:], before if size == 4 else text,
        ])  # fmt: skip
    return text


# Formulas

COLUMNS = [*list(DATA)[:-1], "`unit price`", "a", "b", "g", "n"]
CONSTANTS = "0 1 2 3 -1 0.5 1e300 1e-300 99999999999999999999 True 'p' '' '2024-02-01' [] [4,5]"
CALLS = "I C log exp sqrt abs np.sin offset center scale poly bs ns fourier f"
KEYWORDS = "ref df knots degree raw lower_bound upper_bound order period x"
SYMBOLS = [*"~+-*/:^()[],=<>&|`'\".0 \n\0\\{%é²٣\ud800", "**", "1e999", "I(", "None", "lambda"]


def expression(rng, depth):
    def inner():
        return expression(rng, depth - 1) if rng.random() < 0.6 else rng.choice(CONSTANTS.split())

    if depth <= 0 or rng.random() < 0.4:
        return rng.choice(COLUMNS)
    if rng.random() < 0.4:
        operator = rng.choice(["+", "-", "*", "/", "**", "//", "%", "<", "==", "!=", "&", "|"])
        return f"I({rng.choice(['', '', '-'])}{inner()} {operator} {inner()})"
    arguments = [expression(rng, depth - 1), *(inner() for _ in range(rng.choice([0, 0, 1])))]
    for name in rng.sample(KEYWORDS.split(), rng.choice([0, 0, 0, 1, 2])):
        arguments.append(f"{name}={rng.choice(CONSTANTS.split())}")
    return f"{rng.choice(CALLS.split())}({', '.join(arguments)})"


def terms(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        usual = ["0", "1", ".", "poly(a, 2)", "bs(b, 4)", "C(n)", "offset(w)", "fourier(day, 7)"]
        return rng.choice(usual) if rng.random() < 0.25 else expression(rng, 2)
    text = f"{terms(rng, depth - 1)} {rng.choice('++++-*/:')} {terms(rng, depth - 1)}"
    return rng.choice(["{}", "{}", "{}", "({})", "({})**2"]).format(text)


def formula(rng):
    text = f"{'y' if rng.random() < 0.8 else expression(rng, 2)} ~ {terms(rng, 2)}"
    if rng.random() < 0.3:
        text += f" | {rng.choice(COLUMNS)}"
        for _ in range(rng.randint(0, 2)):
            text += rng.choice("++:^") + rng.choice([*COLUMNS, "C(n)", "log(a)"])
    return garbled(rng, text, SYMBOLS) if rng.random() < 0.2 else text


OPTIONS = [{"solver": "qr"}, {"solver": "svd"}, {"solver": "normal"}, {"collinear": "drop"}]
OPTIONS += [{"cov": "HC2"}, {"cluster": "h"}, {"frequency": "n"}, {"weights": "n"}, {"ridge": 1}]
OPTIONS += [{"loss": "huber"}, {"loss": "absolute"}, {"sigma": 1e-140}, {"sigma": 1e140}]


@fuzzer(200)
def formulas(rng, folder):
    options = dict(item for one in rng.sample(OPTIONS, rng.randrange(3)) for item in one.items())
    fit = attempt(plumbfit.fit, formula(rng), DATA, functions=FUNCTIONS, **options)
    if fit is not None:
        fit.save(folder / "model")
        loaded = plumbfit.load(folder / "model", functions=FUNCTIONS)
        assert loaded.summary() == fit.summary()
        np.testing.assert_array_equal(attempt(loaded.predict, DATA), attempt(fit.predict, DATA))


@fuzzer(150)
def formulas_of_many_fits(rng, folder):
    text, key, route = formula(rng), rng.choice(list(DATA)), rng.randrange(3)
    if route == 0:
        fits = attempt(plumbfit.fit_groups, text, DATA, by=key, functions=FUNCTIONS)
    elif route == 1:
        order = rng.choice([{}, {"on": key}, {"by": key}])
        fits = attempt(plumbfit.fit_rolling, text, DATA, 12, functions=FUNCTIONS, **order)
    else:
        stream = attempt(lambda: plumbfit.Stream(text, functions=FUNCTIONS).update(DATA))
        if stream is None:
            return
        stream.save(folder / "stream")
        fits = attempt(plumbfit.Stream.load(folder / "stream", functions=FUNCTIONS).fit)
        assert repr(fits) == repr(attempt(stream.fit))
    if fits is not None:
        repr(fits), fits.table()


# Hypotheses and windows

MODELS = {
    "plain": ("y ~ a + b", {}),
    "line": ("y ~ a", {"sigma": "w"}),
    "bases": ("log(y) ~ bs(a, 4) + ns(b, 2) + scale(gap) + fourier(day, 7)", {"weights": "w"}),
    "powers": ("y ~ poly(a + 2000, 3, raw=True) + poly(b, 2) + offset(w) + f(n)", {}),
    "factors": ("y ~ h * a + C(n, ref=2) + `unit price`", {"cov": "HC3", "frequency": "w"}),
    "dependent": ("y ~ b + twice + g", {"cov": "HC1"}),
    "dropped": ("y ~ 0 + b + twice + g", {"collinear": "drop"}),
    "clusters": ("y ~ a + g", {"cluster": "h"}),
    "serial": ("y ~ a + b", {"cov": "HAC", "lags": 2}),
    "absorbed": ("y ~ a + b + w | g + h:n + half", {}),
    "absorbed clusters": ("y ~ a + b | h + half", {"cluster": "h"}),
    "lasso": ("y ~ a + b + `unit price`", {"lasso": "cv"}),
    "ridge": ("y ~ a + g", {"ridge": 1}),
    "huber": ("y ~ a + g", {"loss": "huber"}),
    "quantile": ("y ~ a", {"loss": plumbfit.Quantile(0.3)}),
    "power": ("y ~ a", {"loss": plumbfit.Power(3)}),
    "descent": ("y ~ b", {"solver": plumbfit.GradientDescent()}),
}


@functools.cache
def model(name):
    text, options = MODELS[name]
    return plumbfit.fit(text, DATA, functions=FUNCTIONS, **options)


@fuzzer(200)
def hypotheses(rng, folder):
    fit = model(rng.choice(list(MODELS)))
    words = [*fit.names, *fit.names, "g", "h", "b0", "0", "1", "2.5", "1e308", "1e-320", "9" * 299]

    def side(depth):
        if depth == 0 or rng.random() < 0.5:
            return rng.choice(["{}", "{}", "{}", "-{}", "`{}`"]).format(rng.choice(words))
        return f"({side(depth - 1)} {rng.choice('++--*/')} {side(depth - 1)})"

    parts = [
        " = ".join(side(2) for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 2))
    ]
    text = garbled(rng, ", ".join(parts), SYMBOLS) if rng.random() < 0.4 else parts
    if (test := attempt(fit.test, text)) is not None:
        assert not (test.statistic < 0 or test.pvalue < 0 or test.pvalue > 1), repr(test)


@fuzzer(100)
def windows(rng, folder):
    size = rng.choice([0, 1, 3, 30, -1, 9999, 10**9 - 1, 2**62, 10**30])
    window = (
        f"{size}{rng.choice(['us', 'ms', 's', 'min', 'h', 'd', ' D', 'w', 'mo', 'q', 'y', 'M'])}"
    )
    window = rng.choice([window, window, window, size, garbled(rng, window, SYMBOLS)])
    days = DATA["day"] + rng.choice([0, 0, 0, -800_000, 3_000_000, 10**8, -(10**8), 10**12])
    on = rng.choice(["day", "day", "day", "a", "g", "gap", None])
    fits = attempt(plumbfit.fit_rolling, "y ~ 1", DATA | {"day": days}, window, on=on, min_rows=1)
    if fits is not None and on == "day" and (match := re.fullmatch(r"(\d+)d", str(window))):
        np.testing.assert_array_equal(fits.nobs, np.minimum(_row + 1, int(match[1])))


# Model files and stream files

VALUES = [
    None,
    True,
    False,
    -1,
    0,
    1,
    2,
    0.5,
    -0.5,
    1e9,
    1e308,
    -1e308,
    5e-324,
    2**31,
    2**63,
    10**400,
]
VALUES += [
    "NaN",
    "Infinity",
    "-Infinity",
    "",
    "a",
    "g",
    "\ud800",
    [],
    {},
    [0],
    [[]],
    ["a"],
    [1e308],
]
VALUES += ["none", "known", "cluster", "HAC", "huber", "power", "own", "iterative", "drop"]
STREAMS = [
    ("y ~ a + b", {}),
    ("log(y) ~ g * a + C(n) + I(gap**2)", {"frequency": "w"}),
    ("y ~ 0 + h + day", {"weights": "w", "ridge": 1}),
]


def places(value):
    """Every container with each of its keys, but only the ends of a long list."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else list(range(len(value)))
        for key in keys if isinstance(value, dict) else keys[:2] + keys[2:][-1:]:
            yield value, key
            yield from places(value[key])


def write_document(content, path):
    content = {key: value for key, value in content.items() if key != "checksum"}
    path.write_text(json.dumps(content | {"checksum": checksum(content)}))


def mutate_document(rng, path):
    content = json.loads(path.read_text())
    for _ in range(rng.choice([1, 1, 2])):
        everywhere = list(places(content))
        parent, key = rng.choice(everywhere)
        old, move = parent[key], rng.randrange(10)
        if move == 0:
            del parent[key]
        elif move == 1:
            other, its_key = rng.choice(everywhere)
            parent[key] = json.loads(json.dumps(other[its_key]))
        elif move < 5 and isinstance(old, list):
            parent[key] = rng.choice([old[1:], old + old[-1:], old[::-1], old[:1] * len(old), []])
        elif move < 5 and isinstance(old, str):
            parent[key] = formula(rng) if move == 2 else garbled(rng, old, SYMBOLS)
        elif move < 5 and isinstance(old, dict):
            parent[key] = rng.choice([None, {"columns": 1, "rows": [[1.0]] * 3}, old | {"a": 1}])
        elif move < 5 and type(old) in (int, float):
            parent[key] = rng.choice([-old, old + 1, old - 1, old * 1000, 0 * old])
        else:
            parent[key] = json.loads(json.dumps(rng.choice(VALUES)))
    write_document(content, path)


def use(fit, folder):
    for name in dir(fit):
        if not name.startswith("_"):
            attempt(getattr, fit, name)
    for method in (fit.summary, fit.table, fit._repr_html_):
        attempt(method)
    for method in (fit.predict, fit.residuals, fit.intervals, fit.diagnose):
        attempt(method, DATA)
    attempt(fit.predict, DATA, original_units=True)
    attempt(fit.inverse_predict, [9.0])
    attempt(fit.test, fit.names[-1:])
    attempt(fit.save, folder / "again")
    assert {path.name for path in folder.iterdir()} <= {"file", "again"}


@fuzzer(300)
def model_files(rng, folder):
    source = rng.choice([*MODELS, *sorted((Path(__file__).parent / "models").iterdir()), "arrays"])
    if isinstance(source, Path):
        (folder / "file").write_bytes(source.read_bytes())
    elif source == "arrays":
        plumbfit.fit(pl.DataFrame({"a": DATA["a"], "b": DATA["b"]}), DATA["y"]).save(
            folder / "file"
        )
    else:
        model(source).save(folder / "file")
    mutate_document(rng, folder / "file")
    if (fit := attempt(plumbfit.load, folder / "file", functions=FUNCTIONS)) is not None:
        use(fit, folder)


@fuzzer(150)
def stream_files(rng, folder):
    text, options = rng.choice(STREAMS)
    whole = plumbfit.Stream(text, **options).update(DATA)
    whole.save(folder / "file")
    mutate_document(rng, folder / "file")
    if (stream := attempt(plumbfit.Stream.load, folder / "file")) is not None:
        for step in rng.sample([lambda: stream.update(DATA), lambda: stream.merge(whole)], 1):
            before = attempt(stream.fit)
            attempt(step)
        attempt(stream.save, folder / "again")
        for fit in filter(None, [before, attempt(stream.fit)]):
            use(fit, folder)


# Tables

FORMATS = ["text", "text", "json", "ndjson", "parquet", "ipc", "ipc_stream", "excel"]
LABELS = ["p", "q", "é", "a b", "a,b", "a;b", "a|b", 'say "hi"', "two\nlines", "it's", "#1"]
CELLS = [
    *"\"',;|\t \r\n\0#-{}[]:\\%$(",
    "\r\n",
    "NA",
    "1e999",
    "1,5",
    "31/02/2024",
    "Total",
    "9" * 40,
]
BYTES = [cell.encode() for cell in CELLS] + [b"\xff", b"\x81", b"\xef\xbb\xbf", b"\xff\xff\xff\x7f"]
BYTES += [b"\x01", b"\x02", b"\x10", b"\x7f", b"null", b"\\ud800", b"[" * 2000]


def table(rng):
    n = rng.randint(3, 12)
    return {
        "x": [rng.randint(-9999, 9999) / rng.choice([1, 4, 16]) for _ in range(n)],
        "g": [rng.choice(LABELS) for _ in range(n)],
        "y": [float(rng.randint(0, 99)) for _ in range(n)],
    }


def as_text(rng, columns):
    """A delimited file in any dialect, and the last line of each of its rows."""
    out, ends = io.StringIO(newline=""), []
    end = rng.choice(["\n", "\r\n"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(out, delimiter=rng.choice(",;\t|"), lineterminator=end, quoting=quoting)
    out.write(rng.choice(["", "", end, f"Sales in March{end}{end}"]))
    writer.writerow(columns)
    extras = rng.choice([[""], ["", "", end, f"# a note{end}", f"-----{end}"]])
    for row in zip(*columns.values(), strict=True):
        out.write(rng.choice(extras))
        writer.writerow(row)
        ends.append(out.getvalue().count("\n"))
    text = out.getvalue() + rng.choice(["", "", end, f"Source: the shop{end}"])
    text = text.removesuffix(end) if rng.random() < 0.3 else text
    return text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])), ends


def as_bytes(rng, columns, kind=None):
    out, frame = io.BytesIO(), pl.DataFrame(columns)
    kind = kind or rng.choice(FORMATS)
    if kind == "text":
        return as_text(rng, columns)[0]
    if kind == "excel":
        with xlsxwriter.Workbook(out, {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for j, (name, values) in enumerate(columns.items()):
                sheet.write_column(0, j, [name, *values])
    else:
        getattr(frame, f"write_{kind}")(out)
    return out.getvalue()


def packed(rng, data):
    return gzip.compress(data, mtime=0) if rng.random() < 0.2 else data


@fuzzer(100)
def written_tables_read_back(rng, folder):
    parts = [table(rng) for _ in range(rng.choice([1, 1, 3]))]
    for number, columns in enumerate(parts):
        (folder / f"part-{number}").write_bytes(packed(rng, as_bytes(rng, columns)))
    source = rng.choice([folder, folder / "part-*", sorted(folder.iterdir())])
    expected = [[cell for part in parts for cell in part[name]] for name in "xgy"]
    assert cells(source, ("x", "g", "y"), decimal=".") == expected


@fuzzer(150)
def errors_name_the_right_line(rng, folder):
    columns = table(rng)
    row = rng.randrange(len(columns["y"]))
    columns["y"][row] = "oops"
    data, ends = as_text(rng, columns)
    (folder / "file").write_bytes(packed(rng, data))
    with (
        mock.patch.object(decoding, "PIECE_BYTES", rng.choice([100, 130, 2**20])),
        pytest.raises(DataError, match=rf"line {ends[row]} of"),
    ):
        cells(folder / "file", want=Want.NUMBERS, decimal=".")


@fuzzer(200)
def early_exits_find_the_best_header(rng, folder):
    names, cuts = ["x", "y", "x y", "1", "", "# x", "a,b", '"x"'], [*",;\t| ", "  "]
    width, cut = rng.randint(1, 4), rng.choice(cuts)
    lines = [
        (cut if rng.random() < 0.9 else rng.choice(cuts)).join(rng.choices(names, k=width)) + "\n"
        for _ in range(rng.randint(1, 6))
    ]
    arguments = "".join(lines).encode(), ReadOptions(), rng.sample(names[:3], rng.randint(0, 2))
    found = header.sniff(*arguments)
    with (
        mock.patch.object(header, "_is_unbeatable", return_value=False),
        mock.patch.object(header, "bare_rows", return_value=None),
    ):
        assert header.sniff(*arguments) == found


@fuzzer(50)
def damaged_sheets(rng, folder):
    """The archive is whole, so that the damage reaches the sheet's parser."""
    pieces = [*BYTES, b' t="e"', b' t="b"', b' t="d"', b' s="9"', b"<v>1e999</v>", b"ZZ", b"99"]
    victim = rng.choice(["sheet1.xml"] * 4 + ["sharedStrings.xml", "workbook.xml", "styles.xml"])
    with (
        zipfile.ZipFile(io.BytesIO(as_bytes(rng, table(rng), "excel"))) as whole,
        zipfile.ZipFile(folder / "file", "w") as book,
    ):
        for name in whole.namelist():
            part = whole.read(name)
            book.writestr(name, garbled(rng, part, pieces) if name.endswith(victim) else part)
    attempt(plumbfit.fit, "y ~ .", folder / "file")


@fuzzer(200)
def damaged_tables(rng, folder):
    data = as_bytes(rng, table(rng))
    data = rng.choice(
        [packed(rng, garbled(rng, data, BYTES)), garbled(rng, packed(rng, data), BYTES)]
    )
    path = folder / rng.choice(["", "k=1", "g=%ff", "k=", "[k"]) / "file"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    if rng.random() < 0.2:
        (folder / "other").write_bytes(as_bytes(rng, table(rng)))
    source = rng.choice([path, path, io.BytesIO(data), folder, folder / "**" / "*"])
    options = rng.choice([{}] * 8 + [{"delimiter": " "}, {"decimal": ","}, {"encoding": "utf-16"}])
    attempt(plumbfit.fit, rng.choice(["y ~ x", "y ~ .", "y ~ C(x) + g"]), source, **options)


@pytest.mark.parametrize("name", FUZZERS)
def test_fuzz(name):
    function, examples = FUZZERS[name]

    @settings(max_examples=examples * int(os.environ.get("PLUMBFIT_FUZZ", "1")))
    @given(st.randoms(use_true_random=True))
    def run(rng):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(delimited, "_SMALL_BYTES", rng.choice([0, 2**16])),
        ):
            function(rng, Path(folder))

    run()


# Named examples


@pytest.mark.parametrize("cut", ["\t", " ", "   "])
@pytest.mark.parametrize("notes", ["# by hand\n" * 5, "# checked by hand\n"])
def test_comments_neither_choose_the_delimiter_nor_count_as_rows(cut, notes):
    label = "a b" if cut == "\t" else "ab"
    text = f"x,g,y\n1,p,2\n3,{label},4\n{notes}5,q,6\n".replace(",", cut)
    if cut != "\t":  # a comment of as many words as there are columns would be a row
        text = text.replace("# by hand", "# typed")
    assert cells(io.StringIO(text)) == [[1, 3, 5], [2, 4, 6]]


def test_a_footnote_does_not_choose_the_delimiter():
    text = "x\tg\ty\n1\ta b\t2\n3\tp\t4\nSource: the shop\n"
    assert cells(io.StringIO(text)) == [[1, 3], [2, 4]]


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("[" * 600 + "]" * 600, None),
        ('"\\\\", "a": "\\"' + "]" * 600 + '", "b": ' + "[" * 600 + "]" * 600, None),
        ("[" * 100_000 + "]" * 100_000, "nested"),
        ("[NaN, " + "9" * 5000 + "]", "digits"),
        ('"\\ud800", "a": NaN', "half of a character"),
    ],
    ids=["deep", "deep after brackets in text", "too deep", "long number", "half a character"],
)
def test_odd_json_values_are_passed_over_or_refused(layout, value, reason):
    data = io.StringIO(layout.format(f'{{"x": 1, "y": 2, "z": {value}}}'))
    with pytest.raises(DataError, match=reason) if reason else contextlib.nullcontext():
        assert cells(data) == [[1], [2]]


def test_the_libraries_that_read_files_print_nothing(tmp_path, capfd):
    (tmp_path / "text").write_bytes(b"x,y\n\x81,2\n")
    with (
        zipfile.ZipFile(io.BytesIO(as_bytes(None, {"x": [1], "y": [2]}, "excel"))) as whole,
        zipfile.ZipFile(tmp_path / "book", "w") as book,
    ):
        for name in whole.namelist():
            book.writestr(name, b"<a></b>" if "theme" in name else whole.read(name))
    with mock.patch.object(logging.root, "handlers", []):  # as it is outside pytest
        assert attempt(cells, tmp_path / "text") is None
        assert cells(tmp_path / "book") == [[1], [2]]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("window", ["3d", "1mo"])
@pytest.mark.parametrize("days", [10**8, -(10**8), 10**12])
def test_dates_beyond_the_calendar_are_refused_in_a_window_of_time(window, days):
    with pytest.raises(DataError, match="200,000 years"):
        plumbfit.fit_rolling("y ~ 1", DATA | {"day": DATA["day"] + days}, window, on="day")


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("plain", "solution.extent.total_weight", 0),
        ("plain", "solution.root.rows.1", [0.1]),
        ("plain", "solution.digits", -1e308),
        ("plain", "solution.residual.shift.1", "Infinity"),
        ("plain", "solution.residual.coef.lo.1", -1e308),
        ("plain", "n_used", -1),
        ("plain", "solution.unit_stderr.1", -1),
        ("absorbed clusters", "solution.root.rows.1", [0.1]),
        ("dependent", "solution.extent.lengths.1", -1),
        ("clusters", "solution.root.rows.1", []),
        ("clusters", "covariance.middle.rows.1.0", "NaN"),
        ("serial", "covariance.lags", 10**400),
        ("powers", "solution.root.lo.rows.1", ["NaN"]),
        ("dependent", "solution.dependence.null.rows.0", []),
        ("dependent", "solution.dependence.null.rows.0", [0, 1]),
        ("lasso", "penalty.path.error.1", -0.5),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_model_with_values_that_no_fit_has_is_refused(name, place, value, tmp_path):
    model(name).save(path := tmp_path / "model")
    content = json.loads(path.read_text())
    *trail, last = (int(key) if key.isdigit() else key for key in place.split("."))
    functools.reduce(operator.getitem, trail, content)[last] = value
    write_document(content, path)
    with pytest.raises(ModelFileError, match="damaged"):
        plumbfit.load(path, functions=FUNCTIONS)


@pytest.mark.parametrize("text", ["y ~ b + twice + a | g", "y ~ w | g", "y ~ 0 + I(0 * a)"])
@pytest.mark.parametrize("collinear", ["min-norm", "drop"])
def test_a_true_model_without_full_rank_is_not_taken_for_damaged(text, collinear, tmp_path):
    fit = plumbfit.fit(text, DATA, collinear=collinear)
    fit.save(tmp_path / "model")
    assert plumbfit.load(tmp_path / "model").summary() == fit.summary()


@pytest.mark.parametrize("solver", ["auto", "qr", "svd"])
@pytest.mark.parametrize("unit", [1e-150, 1e38, 1e200])
def test_a_true_model_in_extreme_units_is_not_taken_for_damaged(solver, unit, tmp_path):
    fit = plumbfit.fit(np.c_[DATA["a"], DATA["b"]] * unit, DATA["y"], solver=solver)
    fit.save(tmp_path / "model")
    assert plumbfit.load(tmp_path / "model").summary() == fit.summary()
