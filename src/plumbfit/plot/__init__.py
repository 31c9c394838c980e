"""Pictures of fits, on matplotlib. Each function takes `ax=`, and returns the axes it drew on."""

from plumbfit.extras import require

require("matplotlib", extra="plot")

from plumbfit.plot.checks import diagnostics, leverage, qq, residuals, scale_location  # noqa: E402
from plumbfit.plot.curves import effect, fitted  # noqa: E402
from plumbfit.plot.estimates import coefficients, cross_validation, rolling  # noqa: E402
from plumbfit.plot.objectives import convergence, losses, surface  # noqa: E402

__all__ = [
    "coefficients",
    "convergence",
    "cross_validation",
    "diagnostics",
    "effect",
    "fitted",
    "leverage",
    "losses",
    "qq",
    "residuals",
    "rolling",
    "scale_location",
    "surface",
]
