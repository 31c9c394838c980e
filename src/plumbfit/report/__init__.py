"""One self-contained web page about a fit. `Fit.report` is the way to call it."""

from plumbfit.extras import require

require("jinja2", extra="plot")
require("matplotlib", extra="plot")

from plumbfit.report.page import write  # noqa: E402

__all__ = ["write"]
