"""The report, as a file and in a browser."""

import html
import io
import os
import re
import shutil
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plumbfit
from plumbfit import GradientDescent, Huber, Quantile

X_NAME = '<img src="gone.png" onerror="document.title=1"> $x$'
Y_NAME = "</title><script>y</script>"
LEVELS = ["<b>bold</b>", "{{ 7*7 }} &amp; \x1b[0m", "東京" + "w" * 70]
HOSTILE = f"`{Y_NAME}` ~ `{X_NAME}` + g"


def sample(n=40):
    rng = np.random.default_rng(0)
    x, g = rng.uniform(1, 3, n), np.resize(LEVELS, n)
    data = pd.DataFrame({"x": x, "g": g, "w": rng.uniform(1, 2, n), "k": rng.integers(9, size=n)})
    return data.assign(y=5 - 2 * x + rng.normal(0, 0.2, n))


def hostile():
    data = sample().rename(columns={"x": X_NAME, "y": Y_NAME})
    data.loc[7, Y_NAME], data.loc[[1, 2], X_NAME] = 50, np.nan
    return data


def text_of(path):
    body = path.read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def code_of(path):
    return html.unescape(re.search(r"<pre><code>(.*)</code>", path.read_text("utf-8"), re.S)[1])


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr("plumbfit.report.pictures._address", lambda draw, height: "data:,")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path, data = tmp_path_factory.mktemp("report") / "report.html", hostile()
    before = matplotlib.rcParams.copy()
    plumbfit.fit(HOSTILE, data).report(data, path, command="plumbfit fit 'a  <b>.csv' 'y ~ $x'")
    assert dict.items(matplotlib.rcParams) == dict.items(before)
    return path


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("There is no chromium on the PATH.")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(browser, report):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.locator("script, b, img[onerror], a, iframe").count() == 0
    assert Y_NAME in page.title()
    assert page.locator("#coefficients tbody th").all_inner_texts() == [
        "Intercept",
        X_NAME,
        r"g[T.{{ 7*7 }} &amp; \x1b[0m]",
        f"g[T.{LEVELS[2]}]",
    ]
    assert page.locator("pre").inner_text() == "plumbfit fit 'a  <b>.csv' 'y ~ $x'"
    assert page.locator("h2").all_inner_texts()[:3] == ["Findings", "Equation", "Coefficients"]
    widths = page.evaluate(
        "Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))"
    )
    assert len(widths) == 7 and min(widths) > 300


def test_in_a_browser_the_page_fits_a_phone_and_paper(browser, report):
    page = browser.new_page(viewport={"width": 360, "height": 640})
    page.goto(report.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 673, "height": 1000})  # A4, less the margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 673
    assert 1 < len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4


def test_the_page_has_the_findings_the_equation_and_the_rows(report):
    text, data = text_of(report), hostile().dropna()
    X = np.column_stack([np.ones(38), data[X_NAME], data.g == LEVELS[1], data.g == LEVELS[2]])
    intercept, slope = np.linalg.lstsq(X, data[Y_NAME])[0][:2]
    assert f"= {intercept:.6g} {'+−'[int(slope < 0)]} {abs(slope):.6g} × {X_NAME}" in text
    assert "Warning: The response in row 7 lies" in text.partition("Equation")[0]
    assert f"In the data 40 Dropped for missing values 2 missing in {X_NAME} 2 Used 38" in text


def test_notebook_output_keeps_names_as_text():
    tags, words = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(plumbfit.fit(f"`{Y_NAME}` ~ 0 + `{X_NAME}` + g", hostile())._repr_html_())
    assert tags.isdisjoint({"img", "script", "title"})
    assert all(name in "".join(words) for name in (X_NAME, Y_NAME, f"g[{LEVELS[0]}]"))
    assert all(piece.count("$") < 2 for piece in words)  # or a notebook would typeset it


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w", "cov": "HC3", "intercept": False},
        {"loss": Quantile(1 / 3), "cov": "none"},
        {"loss": Huber(delta=0.1), "cluster": ["k", "it's"]},
        {"loss": "huber", "frequency": "k"},
        {"sigma": "w", "solver": "qr", "collinear": "drop"},
        {"cov": "HAC", "lags": 2, "solver": GradientDescent()},
    ],
)
def test_the_python_call_makes_the_same_fit(options, tmp_path, monkeypatch, no_pictures):
    monkeypatch.chdir(tmp_path)
    name, formula = 'it\'s "a" <file>.csv', "y ~ x + I(`it's` == 'b')"
    data = sample().assign(**{"it's": np.resize(["a", "b", "c", "d"], 40)})
    data.to_csv(name, sep=";", index=False)
    fit = plumbfit.fit(formula, name, delimiter=";", **options)
    fit.report(name, "report.html", delimiter=";")
    first = (tmp_path / "report.html").read_bytes()
    exec(code_of(tmp_path / "report.html"), again := {})
    assert_allclose([again["fit"].coef, again["fit"].stderr], [fit.coef, fit.stderr], rtol=1e-12)
    assert (tmp_path / "report.html").read_bytes() == first


def test_a_fit_from_arrays_with_weights_as_values(tmp_path, monkeypatch, no_pictures):
    monkeypatch.chdir(tmp_path)
    data, path = sample(), tmp_path / "report.html"
    given = {"X": data[["x", "k"]], "y": data.y, "weights": data.w}
    fit = plumbfit.fit(**given)
    with pytest.raises(plumbfit.ArgumentTypeError, match="pass weights= again"):
        fit.report(given["X"], data.y, path)
    fit.report(given["X"], data.y, path, weights=data.w)
    exec(code_of(path), given)
    assert_allclose(given["fit"].coef, fit.coef)


@pytest.mark.parametrize(
    ("formula", "rows", "options", "words"),
    [
        ("y ~ 1", 40, {}, "No problems found"),
        ("y ~ x", 2, {}, "passes through every row"),
        ("I(0 * y) ~ x", 40, {}, "is constant"),
        ("y ~ x + w + k", 3, {}, "cannot determine 4 coefficients"),
        ("y ~ x + I(2 * x)", 40, {"collinear": "drop", "loss": "absolute"}, "were not tested"),
    ],
)
def test_an_odd_fit_still_gets_its_report(formula, rows, options, words, tmp_path):
    data = sample()[:rows]
    plumbfit.fit(formula, data, **options).report(data, tmp_path / "report.html")
    assert words in text_of(tmp_path / "report.html")


def test_a_file_in_pieces_gets_the_findings_of_diagnose(tmp_path, monkeypatch, no_pictures):
    monkeypatch.setattr("plumbfit.sources.files.decoding.PIECE_BYTES", 2**16)
    data = sample(20_000).eval("y = y + x * x")[["x", "y"]]
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    fit = plumbfit.fit("y ~ x", path)
    fit.report(io.BytesIO(path.read_bytes()), tmp_path / "report.html")
    (finding,) = fit.diagnose(data).findings
    assert finding.code == "curvature" and finding.remedy in text_of(tmp_path / "report.html")


def test_the_most_points_and_the_longest_names_stay_under_2_mb(tmp_path):
    X = np.random.default_rng(0).uniform(size=(5000, 521))
    frame = pd.DataFrame(X[:, 1:], columns=[f"{j}" + '"' * 300 for j in range(520)])
    path = tmp_path / "report.html"
    plumbfit.fit(frame, X[:, 0]).report(frame, X[:, 0], path, command='"' * 150_000)
    assert path.stat().st_size < 2_000_000 and "... 21 more" in text_of(path)
    assert path.read_text("utf-8").count("<img") >= 5


def test_a_report_that_fails_leaves_the_files_as_they_were(tmp_path, no_pictures):
    data, path = sample(), tmp_path / "rows.csv"
    data.to_csv(path, index=False)
    fit, before = plumbfit.fit("y ~ x", path), path.read_bytes()
    with pytest.raises(plumbfit.OptionError, match="would replace"):
        fit.report(path, path)
    with pytest.raises(plumbfit.DataError, match="not the data of the fit"):
        fit.report(data[1:], path)
    with pytest.raises(plumbfit.ArgumentTypeError, match="and then a path"):
        fit.report(data)
    with pytest.raises(plumbfit.WriteError):
        fit.report(data, tmp_path / "absent" / "report.html")
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["rows.csv"]
