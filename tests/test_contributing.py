"""The recipes for contributors work."""

import re
from pathlib import Path

from processes import python


def test_the_recipes_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text("utf-8")
    recipes = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    monkeypatch.chdir(tmp_path)
    assert len(recipes) == 3
    for recipe in recipes:
        python(recipe)  # in a process of its own, since one adds to the built-in bases
