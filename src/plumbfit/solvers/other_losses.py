"""From the least squares fit, which settles the rows, levels and rank, to that of another loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plumbfit.design.problem import Problem
from plumbfit.errors import ArgumentTypeError
from plumbfit.kernels.block import Combination
from plumbfit.kernels.doubled import Array
from plumbfit.losses import BUILT_IN, Absolute, Huber, Loss, Quantile, SmoothLoss, Squared
from plumbfit.solvers.descent import Descent
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.routes import solve
from plumbfit.solvers.smooth import HUBER_THRESHOLD, Optimum, solve_smooth
from plumbfit.solvers.solution import Outcome, Solution, digits_of
from plumbfit.solvers.units import in_safe_units
from plumbfit.solvers.working import Passes, Rows, with_line


def solve_loss(
    passes: Passes, first: Solution, loss: Loss, descent: GradientDescent | None
) -> tuple[Solution, Outcome]:
    """`first` is the least squares solution, with dependent columns dropped."""
    at, line, history, converged = passes.coordinates, first.residual, None, True
    line = Combination(line.shift, line.coef, at.whitens)
    if not isinstance(loss, BUILT_IN):
        _try_out(loss, first)
    if (
        isinstance(loss, Squared)
        or not at.rank
        or (isinstance(loss, BUILT_IN) and not first.residual_norm)
    ):
        found = Optimum(first.residual, 0.0, 0.0 if loss == Huber() else math.nan)
    elif isinstance(loss, Quantile | Absolute):
        from plumbfit.solvers.quantile import solve_quantile

        found = solve_quantile(passes, loss.tau, line)
    elif descent is None or loss == Huber():
        found = solve_smooth(passes, loss, line)
    else:
        found = Optimum(line, 0.0)
    scale = found.scale
    if scale > 0:
        loss = Huber(HUBER_THRESHOLD * scale)
    if descent is not None and loss != Huber():
        assert not isinstance(loss, Quantile | Absolute)
        found, history, converged = Descent(passes, loss, descent, first).run()

    solution = with_line(first, found.line)
    unit = first.residual_norm / math.sqrt(at.total_weight) or 1.0

    def work(rows: Rows, r: Array) -> Array:
        value = 0.0 if loss == Huber() else rows.total(loss(r))
        return np.array([value, rows.total(np.square(r / unit))])

    value, squares = passes.sum(found.line, work) * at.mean_weight
    is_exact = not first.residual_norm and converged and isinstance(loss, BUILT_IN)
    solution.residual_norm = 0.0 if is_exact else unit * math.sqrt(squares)
    # An offset is no part of the size: it would hide the error of the slopes.
    size = max(at.size(found.line), found.usual) or abs(solution.coef[0]) + 1e-300
    spread = math.sqrt(1.0 if at.whitens else at.amplification)
    solution.digits = min(
        first.digits + 1, digits_of(spread * (found.error / size + 4 * math.ulp(1)))
    )
    outcome = Outcome(0.0 if is_exact else float(value), scale, found.is_unique, converged, history)
    return solution, outcome


def _try_out(loss: SmoothLoss, first: Solution) -> None:
    """Check the user's own loss on residuals of the size that it will meet."""
    unit = first.residual_norm / math.sqrt(first.extent.total_weight) or 1.0
    r = unit * np.array([-2.3, -1.1, -0.37, -0.052, 0.043, 0.41, 1.3, 2.1])
    step = 1e-5 * unit
    names = ["the loss", "slope", "curvature"]
    functions: list[Callable[[Array], Array]] = [loss, loss.slope, loss.curvature]
    values = [function(r.copy()) for function in functions]
    for name, found in zip(names, values, strict=True):
        if (
            not isinstance(found, np.ndarray)
            or found.shape != r.shape
            or not np.isfinite(found).all()
        ):
            raise ArgumentTypeError(
                f"Of your loss, {name} must give an array with one finite value for each residual, "
                f"but it does not for residuals of about {unit:.3g}."
            )
    if (values[2] < 0).any():
        raise ArgumentTypeError("Your loss is not convex: its curvature must never be negative.")
    for order in (1, 2):
        function = functions[order - 1]
        numeric = (function(r + step) - function(r - step)) / (2 * step)
        allowed = 1e-3 * np.abs(numeric).max() + 1e-9 * np.abs(values[order - 1]) / unit
        allowed += 4 * math.ulp(1) / step  # the likes of log(cosh(r)) cancel against 1 near 0
        if (np.abs(numeric - values[order]) > allowed).sum() > 1:  # one may sit on a corner
            raise ArgumentTypeError(
                f"Of your loss, {names[order]} is not the derivative of {names[order - 1]} with "
                "respect to the residual, which is y minus the prediction."
            )


def with_least_norm(problem: Problem, solution: Solution, collinear: str, keep: bool) -> Solution:
    """Choose among equal fits, given the one with 0 for each dependent column, or `keep` it."""
    assert solution.dependence is not None
    if collinear == "drop" and not keep:
        solution.coef[solution.dependence.undetermined] = np.nan
        return solution
    # The shortest slopes with these fitted values are a least squares fit to them.
    refit = in_safe_units(
        lambda p: solve(p, "auto", "min-norm"), problem.with_response(solution.predictor)
    )
    # The refit chose its own shifts, but the root and the covariance go by the first fit's.
    shift, dependence = solution.residual.shift[:-1], refit.dependence
    if dependence is not None:
        dependence.probes = [probe.about(shift) for probe in dependence.probes]
        if dependence.null is not None:
            dependence.null[:, 0] += dependence.null @ (shift - refit.residual.shift[:-1])
    solution = replace(solution, unit_stderr=refit.unit_stderr, dependence=dependence)
    if keep:
        return solution
    return replace(
        solution,
        coef=refit.coef,
        residual=refit.residual.about(np.append(shift, refit.residual.shift[-1])),
        exact_predictions=refit.exact_predictions,
    )
