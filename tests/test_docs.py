"""The examples in the documentation run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    pyplot.switch_backend("agg")
    try:
        for block in EXAMPLES[page]:
            exec(compile(block, page.name, "exec"), namespace)
    finally:
        pyplot.close("all")
    if page.name == "guide.md":  # its code draws just the pictures that are kept
        kept = (ROOT / "docs" / "images").glob("*.png")
        assert {path.name for path in tmp_path.glob("*.png")} == {path.name for path in kept}


def test_links_lead_to_files_and_the_readme_lists_every_page():
    targets = {
        page: {
            (page.parent / link).resolve()
            for link in re.findall(r"\]\(([\w./-]+\.(?:md|png))", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [link for links in targets.values() for link in links if not link.exists()] == []
    assert targets[PAGES[0]] >= {page.resolve() for page in PAGES[1:]}
