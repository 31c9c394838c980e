import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """The folder of NIST's and R's answers, which are not part of this repository."""
    folder = os.environ.get("PLUMBFIT_REFERENCE")
    if not folder:
        pytest.skip("Set PLUMBFIT_REFERENCE to the folder of reference answers.")
    return Path(folder)
