"""Carry out a plan on a problem."""

from __future__ import annotations

import math

from plumbfit.api.plan import Plan, check_sparse
from plumbfit.design.formula_design import FormulaDesign
from plumbfit.design.problem import Problem
from plumbfit.errors import CollinearityError
from plumbfit.inference import sandwich, smearing
from plumbfit.inference.covariance import Covariance
from plumbfit.inference.findings import describe_dependence
from plumbfit.inference.left_out import relation_of
from plumbfit.inference.resolution import refuse_rounded
from plumbfit.inference.wide_findings import describe_left_out
from plumbfit.kernels.block import Combination
from plumbfit.losses import Squared
from plumbfit.results.record import Record, Settings
from plumbfit.solvers.descent_settings import GradientDescent
from plumbfit.solvers.other_losses import solve_loss, with_least_norm
from plumbfit.solvers.routes import is_iterative, solve
from plumbfit.solvers.solution import Solution
from plumbfit.solvers.units import in_safe_units
from plumbfit.solvers.working import Passes


def run(problem: Problem, plan: Plan, pandas: bool) -> Record:
    design = problem.design
    sides = {}
    for role, values in plan.sides.items():
        sides[role.value] = values if isinstance(values, str) else ""
    solver = plan.solver if isinstance(plan.solver, str) else "gradient descent"
    settings = Settings(solver, plan.collinear, sides, pandas)
    if problem.is_sparse:
        check_sparse(plan, is_iterative(problem))
        settings.solver = "iterative" if is_iterative(problem) else solver
    if plan.penalty is not None:
        from plumbfit.solvers.penalised.route import solve_penalised

        solution, penalty = solve_penalised(problem, plan.penalty)
        record = _record(problem, solution, settings)
        df = _nobs(problem, solution) - solution.rank
        record.penalty, record.covariance = penalty, Covariance("none", math.nan, df)
    elif type(design) is FormulaDesign and design.formula.absorbed:
        return _absorbed(problem, plan, settings)
    else:
        record = _unpenalised(problem, plan, settings)
    return _finished(record, problem, record.solution.residual)


def _record(problem: Problem, solution: Solution, settings: Settings) -> Record:
    design, survey = problem.design, problem.survey
    assert survey is not None
    refuse_rounded(problem, solution.extent, survey.ranges)
    return Record(design, solution, survey.dropped, settings, solution.extent.n_rows, survey.ranges)


def _nobs(problem: Problem, solution: Solution) -> int:
    counted = None if problem.survey is None else problem.survey.counted
    return solution.extent.n_rows if counted is None else int(counted[0])


def _finished(record: Record, problem: Problem, residual: Combination) -> Record:
    """`residual` goes by the positions of `problem`."""
    if problem.survey is not None and (counted := problem.survey.counted) is not None:
        extent = record.solution.extent
        extent.n_rows, extent.log_weights = int(counted[0]), float(counted[1])
    if record.design.copies and (log := smearing.logarithm(record.design)):
        # A quantile of the logarithm is the logarithm of the quantile, and needs no correction.
        if record.settings.loss in ("absolute", "quantile"):
            record.smearing = 1.0
        elif problem.has_rows:
            record.smearing = smearing.smearing_factor(problem, residual, log)
        else:
            record.smearing = math.nan
    return record


def _collinear(description: str, can_drop: bool = True) -> CollinearityError:
    choices = 'collinear="drop" or ' * can_drop + 'collinear="min-norm"'
    return CollinearityError(f"{description} Remove the redundant terms, or pass {choices}.")


def _absorbed(problem: Problem, plan: Plan, settings: Settings) -> Record:
    from plumbfit.solvers.absorbed.recovery import effects_of
    from plumbfit.solvers.absorbed.within import Within

    within = Within(problem)
    own, record = within.solution, _record(problem, within.in_full(), settings)
    absorbed = record.design.absorbed = effects_of(within)
    if plan.collinear == "error" and record.solution.dependence is not None:
        raise _collinear(describe_left_out(record.design, record.solution))
    if record.solution.dependence is not None:
        record.relation = relation_of(within, record.solution)
    nobs = _nobs(within.problem, own)
    df = max(0, nobs - own.rank - absorbed.df())
    if plan.cov == "none" or (plan.cov != "classical" and not own.rank):
        record.covariance = Covariance("none", math.nan, df)
    elif plan.cov != "classical":
        passes, taken = Passes.after(within.problem, own), absorbed.df(plan.cov == "cluster")
        record.covariance = sandwich.estimate(passes, own, plan.loss, plan.cov, nobs, 0, taken)
    return _finished(record, within.problem, own.residual)


def _unpenalised(problem: Problem, plan: Plan, settings: Settings) -> Record:
    solver, descent = (plan.solver, None) if isinstance(plan.solver, str) else ("auto", plan.solver)
    is_closed_form = descent is None and isinstance(plan.loss, Squared)
    # Other solvers work on the independent columns, and choose among equal fits afterwards.
    collinear = plan.collinear if is_closed_form else "drop"
    solution = in_safe_units(lambda problem: solve(problem, solver, collinear), problem)
    if plan.collinear == "error" and solution.dependence is not None:
        raise _collinear(
            describe_dependence(problem.design, solution.dependence), not is_iterative(problem)
        )
    record = _record(problem, solution, settings)
    if not is_closed_form or plan.cov != "classical":
        _go_on(problem, plan, record, descent, _nobs(problem, solution))
    return record


def _go_on(
    problem: Problem, plan: Plan, record: Record, descent: GradientDescent | None, nobs: int
) -> None:
    """The passes after least squares: for another loss or solver, and for the covariance."""
    first, df, passes = record.solution, nobs - record.solution.rank, None
    if descent is not None or not isinstance(plan.loss, Squared):
        record.settings.set_loss(plan.loss)
        passes = Passes.after(problem, first)
        record.solution, record.outcome = solve_loss(passes, first, plan.loss, descent)
    if plan.cov == "none" or (record.outcome is not None and not record.outcome.converged):
        record.covariance = Covariance("none", math.nan, df)
    elif plan.cov == "known":
        record.covariance = Covariance("known", 1.0, math.inf)
    elif first.root is None:
        record.covariance = Covariance(plan.cov, math.nan, df)
    elif plan.cov != "classical":
        passes = passes or Passes.after(problem, first)
        loss = record.loss or plan.loss
        record.covariance = sandwich.estimate(
            passes, record.solution, loss, plan.cov, nobs, plan.lags
        )
    if record.outcome is not None and first.dependence is not None:
        is_textbook = descent is not None and not descent.standardize
        record.solution = with_least_norm(
            problem, record.solution, plan.collinear, keep=is_textbook
        )
