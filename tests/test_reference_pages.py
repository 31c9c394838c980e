"""The reference pages leave out no public name and no flag."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import plumbfit
from plumbfit.cli import app
from plumbfit.sources.options import ReadOptions

DOCS = Path(__file__).parent.parent / "docs"
API = (DOCS / "api.md").read_text("utf-8")
ROWS = {"y": [1.0, 3, 2, 5, 4, 7], "x": [1.0, 2, 3, 4, 5, 6], "g": [*"aaabbb"]}


def code_in(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def section(title):
    return API.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {p.name for p in found if p.kind is not p.VAR_KEYWORD} - {"self"}


def fields(kind):
    return {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}


def test_every_public_name_is_listed():
    assert set(plumbfit.__all__) - code_in(API) == set()
    metrics = inspect.getmembers(plumbfit.metrics, inspect.isfunction)
    own = {name for name, f in metrics if f.__module__ == "plumbfit.metrics" and name[0] != "_"}
    names = {*plumbfit.plot.__all__, *plumbfit.sklearn.__all__, *own}
    assert names - code_in(section("Modules")) == set()


def test_every_keyword_of_fit_is_listed():
    keywords = parameters(plumbfit.fit) - {"X", "y", "formula", "data"} | fields(ReadOptions)
    assert keywords - code_in(section("Keywords of `fit`")) == set()


@pytest.mark.parametrize(
    ("title", "make"),
    [
        ("`Fit`", lambda: plumbfit.fit("y ~ x", ROWS)),
        ("`Fits`", lambda: plumbfit.fit_groups("y ~ x", ROWS, "g")),
        ("`Fits`", lambda: plumbfit.fit_rolling("y ~ x", ROWS, 3)),
        ("`Fits`", lambda: plumbfit.fit([1, 2, 3], [[1, 2], [3, 5], [4, 4]])),
        ("`Stream`", lambda: plumbfit.Stream("y ~ x")),
    ],
)
def test_every_attribute_is_listed(title, make):
    assert public(make()) - code_in(section(title)) == set()


def test_every_field_of_the_small_classes_is_listed():
    for name in plumbfit.__all__:
        if dataclasses.is_dataclass(kind := getattr(plumbfit, name)):
            row = "".join(re.findall(rf"^\| [^|]*`{name}`.*", API, re.M))
            assert fields(kind) - code_in(row) == set(), name


def test_calls_are_shown_with_all_their_parameters():
    functions = {name: getattr(plumbfit, name) for name in plumbfit.__all__ if name != "fit"}
    for title, members in (("Functions", functions), ("`Fit`", vars(plumbfit.Fit))):
        for name, member in members.items():
            if inspect.isfunction(member) and not name.startswith("_"):
                call = re.search(rf"`{name}\(.*?\)`", section(title))[0]
                assert parameters(member) - code_in(call) == set(), name


def test_the_page_of_the_command_line_has_every_flag_and_no_other():
    options = [one for command in (app, *app.commands.values()) for one in command.params]
    flags = {flag for one in options for flag in (*one.opts, *one.secondary_opts) if "--" in flag}
    page = (DOCS / "command-line.md").read_text("utf-8")
    assert set(re.findall(r"--[a-z][a-z-]*", page)) == flags | {"--help"}
