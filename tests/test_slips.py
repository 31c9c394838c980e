"""Calls that people make by habit, and the way out that each is given."""

import pandas as pd
import pytest

import plumbfit

PANEL = pd.DataFrame({"firm": [*"aabb"], "t": [1, 2, 1, 2], "x": [1, 2, 4, 3], "y": [1, 3, 2, 5]})


def test_a_column_in_the_index_is_pointed_out():
    with pytest.raises(plumbfit.DataError, match=r"'firm'.*reset_index"):
        plumbfit.fit("y ~ x | firm", PANEL.set_index(["firm", "t"]))
    with pytest.raises(plumbfit.DataError, match=r"'t'.*reset_index"):
        plumbfit.fit_rolling("y ~ x", PANEL.set_index("t"), 3, on="t")


@pytest.mark.parametrize(
    ("keyword", "way"), [("by", "fit_groups"), ("window", "fit_rolling"), ("alpha", "ridge")]
)
def test_a_keyword_from_elsewhere_leads_to_its_place(keyword, way):
    with pytest.raises(plumbfit.ArgumentTypeError, match=way):
        plumbfit.fit("y ~ x", PANEL, **{keyword: 1})
