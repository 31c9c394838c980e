"""Judge what plumbfit found for some rows of a draw."""

import numpy as np
from scipy.optimize import linprog

import plumbfit
from differential.answers import EPS, Answer, meat
from differential.draws import is_cornered
from differential.entries import matrix_of
from plumbfit import errors

TOLERANCE = 1e-11  # of least squares, relative to the length of the response
OPTIMALITY = 1e-7  # of the gradient of other objectives, relative to its terms


def assert_within(found, expected, limit, what):
    excess = np.abs(found - expected) - limit
    assert (excess <= 0).all(), f"{what}: {found} is not {expected} within {limit}"


class Case:
    """The answer for some rows of a draw. Absorbed factors become the first columns."""

    def __init__(self, draw, rows, sign=1):
        self.draw, self.rows, self.options = draw, rows, draw.options
        X, self.levels = matrix_of(draw)[rows], [draw.data[name][rows] for name in draw.absorbed]
        indicators = [(v[:, None] == np.unique(v)) * 1.0 for v in self.levels]
        if indicators:
            X = np.column_stack([X[:, :1], *indicators, X[:, 1:]])
        self.own = slice(sum(part.shape[1] for part in indicators) + bool(indicators), None)
        y, self.counts = (sign * draw.response - draw.offsets)[rows], draw.side("frequency")[rows]
        answer = self.answer = Answer(X, y, draw.weights[rows], draw.intercept)
        self.size = answer.norm(y) + answer.norm(draw.offsets[rows]) + draw.logged
        self.is_dependent = not answer.kept[self.own].all()
        solver = self.options.get("solver")
        self.condition = answer.condition
        if solver == "normal" and draw.source in ("csr", "csc"):  # these cannot be centred
            self.condition = (answer.reach * np.sqrt(answer.weights @ X**2)).max()
        self.tolerance = TOLERANCE + 100 * EPS * self.condition ** (2 if solver else 1)
        if isinstance(solver, plumbfit.GradientDescent):
            self.tolerance += 1e-8

    def refusal(self):
        """The errors that are called for, and whether a fit would do as well."""
        solver, condition = self.options.get("solver"), self.condition
        is_wide = self.answer.X.shape[1] > self.rows.sum()
        is_remote = (self.draw.source, self.draw.entry) == ("dask", "formula") and not self.levels
        if is_remote and (solver in ("qr", "svd") or (is_wide and not self.draw.is_penalised)):
            return errors.SolverError, False
        if self.is_dependent and solver in ("normal", "qr"):
            return (errors.SolverError, errors.CollinearityError), False
        if self.is_dependent and self.options.get("collinear") == "error":
            return errors.CollinearityError, bool(self.levels)
        if solver == "normal" and condition > 1e6:
            return errors.SolverError, True
        if isinstance(solver, plumbfit.GradientDescent) and condition > 1e3:
            return errors.ConvergenceError, True
        return (), True

    def check(self, found):
        draw, answer = self.draw, self.answer
        if draw.has_formula:
            assert list(found.names) == list(draw.columns())[bool(self.levels) :]
        if found.fit is None and self.counts.sum() < len(found.coef):
            assert np.isnan(found.coef).all()
            return
        is_single = self.singletons()
        assert found.nobs == self.counts[~is_single].sum()
        is_known = ~answer.is_open
        if found.fit is not None and (self.levels or self.options.get("collinear") == "drop"):
            is_known = answer.kept
        is_shortest = found.fit is not None and is_known is not answer.kept
        assert (np.isnan(found.coef) == ~(is_known | is_shortest)[self.own]).all(), "NaN"
        coef = answer.coef.copy()
        coef[self.own] = np.where(np.isnan(found.coef), coef[self.own], found.coef)
        # What rounding the coefficients to float64 does to the fitted values.
        self.rounding = 16 * EPS * answer.norm(np.abs(answer.X) @ np.abs(coef)) + EPS * self.size
        residuals = answer.residuals
        if found.predicted is not None:
            residuals = answer.y - (found.predicted - draw.offsets)[self.rows]
        if not self.levels and (found.fit is not None or not self.is_dependent):
            gap = answer.norm(answer.y - answer.X @ coef - residuals)
            limit = self.rounding + self.tolerance * self.size
            assert_within(gap, 0, limit, "predictions against coefficients")
        if draw.is_penalised:
            self.check_penalised(coef, residuals)
        elif "loss" in self.options:
            self.check_loss(found, residuals, is_known)
        else:
            self.check_squares(coef, residuals, is_known, is_shortest)
            self.check_errors(found, is_known, answer.residuals, np.ones(len(residuals)))

    def check_squares(self, coef, residuals, is_known, is_shortest):
        answer, limit = self.answer, self.tolerance * self.size
        gap = answer.norm(residuals - answer.residuals)
        assert_within(gap, 0, limit + self.rounding, "predictions")
        assert_within(coef[is_known], answer.coef[is_known], limit * answer.reach[is_known], "coef")
        if is_shortest and self.is_dependent:
            slopes = slice(int(self.draw.intercept), None)
            reach = np.linalg.norm(answer.reach[slopes])
            assert_within(coef[slopes], answer.shortest[slopes], limit * reach, "shortest")

    def singletons(self):
        is_single = np.zeros(len(self.counts), bool)
        for _ in range(20):
            for codes in self.levels:
                is_single |= np.bincount(codes, self.counts * ~is_single)[codes] == 1
        return is_single

    def check_errors(self, found, is_known, slopes, curvatures):
        answer, options, rest = self.answer, self.options, ~self.singletons()
        Q, weights, n, k = answer.basis, answer.weights, self.counts[rest].sum(), answer.rank
        names = np.atleast_1d(options.get("cluster", [])).tolist()
        clusters = [self.draw.data[name][self.rows] for name in names]
        if self.levels:  # as fixest counts, without the factors that are clusters
            counted = [self.draw.data[f][self.rows] for f in self.draw.absorbed if f not in names]
            k = 1 + answer.kept[self.own].sum() + sum(len(set(f[rest])) - 1 for f in counted)
        if options.get("cov") == "none" or (n <= k and "sigma" not in options):
            assert np.isnan(found.stderr).all()
            return
        leverage = weights / self.counts * (Q**2).sum(axis=1)
        is_alone = (leverage > 1 - 1e-9) & (options.get("cov") in ("HC2", "HC3"))
        influence = np.abs(Q[is_alone] @ answer.back.T) * np.sqrt(weights[is_alone, None])
        may_lack = (influence > 1e-13 * answer.reach).any(axis=0)
        tolerance = self.tolerance + (1e-5 if "loss" in options else 1e-9)
        if "sigma" in options:
            middle = np.eye(answer.rank)
        elif not (clusters or "cov" in options or isinstance(options.get("loss"), plumbfit.Power)):
            mean = curvatures.mean()  # Huber's correction, as in MASS::rlm, is 1 for least squares
            correction = (1 + k / n * curvatures.var(ddof=1) / mean**2) / mean
            middle = np.eye(answer.rank) * (correction * answer.norm(slopes)) ** 2 / (n - k)
        else:
            scores = (Q * (weights / self.counts * slopes * ~is_alone)[:, None])[rest]
            inner = meat(
                scores, self.counts[rest], (leverage * ~is_alone)[rest],
                [labels[rest] for labels in clusters], options, n, k, bool(self.levels),
            )  # fmt: skip
            hessian = (Q.T * weights * curvatures) @ Q
            if np.linalg.cond(hessian) > 1e4:  # a term rests on rows where the loss is flat
                return
            middle = np.linalg.solve(hessian, np.linalg.solve(hessian, inner).T)
        variances, scale = answer.variances(middle)
        unsolved = self.tolerance * self.size * ("solver" in options)
        noise = 10 * answer.reach * (self.rounding + unsolved)
        limit = (tolerance * scale + noise * (noise + 2 * np.sqrt(scale)))[self.own]
        variances, is_known, has = variances[self.own], is_known[self.own], ~np.isnan(found.stderr)
        may_lack = may_lack[self.own] | ((variances < limit) & (len(clusters) == 2))
        assert (has <= is_known).all() and (has | may_lack | ~is_known).all(), "NaN errors"
        assert_within(found.stderr[has] ** 2, variances[has], limit[has], "variances")

    def check_loss(self, found, r, is_known):
        answer, loss = self.answer, self.options["loss"]
        Q, weights, noise = answer.basis, answer.weights, self.rounding + TOLERANCE * self.size
        if answer.norm(r) <= noise:
            return
        if is_cornered(self.options):  # no feasible point of the dual exceeds the least loss
            tau, unit = getattr(loss, "tau", 0.5), np.abs(answer.residuals).mean()
            bounds = np.outer(weights, [tau - 1, tau])
            method = "highs-ipm" if len(r) > 1000 else "highs"
            dual = linprog(-r / unit, A_eq=Q.T, b_eq=0 * Q[0], bounds=bounds, method=method)
            reached = weights @ (r * (tau - (r < 0)))
            limit = OPTIMALITY * reached + noise * np.sqrt(weights.sum())
            assert_within(reached, -dual.fun * unit, limit, "loss")
            return
        if isinstance(loss, plumbfit.Power):
            slope = lambda r: np.sign(r) * np.abs(r) ** (loss.k - 1)  # noqa: E731
            curvatures = (loss.k - 1) * np.maximum(np.abs(r), 1e-300) ** (loss.k - 2)
        else:
            delta = loss.delta if loss != "huber" else self.huber_threshold(found, r, noise)
            if not delta:
                return
            slope, curvatures = lambda r: np.clip(r, -delta, delta), np.abs(r) <= delta
        doubt = self.rounding / np.sqrt(weights.sum())
        limit = OPTIMALITY * answer.norm(slope(r)) + answer.norm(
            slope(r + doubt) - slope(r - doubt)
        )
        assert_within(Q.T @ (weights * slope(r)), 0, limit, "gradient")
        is_sandwich = isinstance(loss, plumbfit.Power) or {"cov", "cluster"} & set(self.options)
        if (is_sandwich or (weights == 1).all()) and np.abs(r).min() > 1e6 * doubt:
            self.check_errors(found, is_known, slope(r), curvatures)

    def huber_threshold(self, found, r, noise):
        """1.345 times a weighted median of the residuals' sizes, over 0.6745."""
        if found.fit is None:
            return None
        median, weights = found.fit.scale * 0.6745, self.answer.weights
        slack = 1e-4 * median + noise / np.sqrt(weights.min())
        half = weights.sum() / 2 + weights.max() * (np.ptp(weights) > 0)
        for side in (np.abs(r) < median - slack, np.abs(r) > median + slack):
            assert weights[side].sum() <= half, "scale"
        return 1.345 * found.fit.scale

    def check_penalised(self, coef, r):
        """The conditions of Karush, Kuhn and Tucker."""
        answer, options, first = self.answer, self.options, int(self.draw.intercept)
        weights, b, spreads = answer.weights, coef[first:], answer.spreads[first:]
        limit = OPTIMALITY * self.size + self.rounding
        if first:
            assert_within(weights @ r, 0, limit * np.sqrt(weights.sum()), "intercept")
        units = spreads / np.sqrt(weights.sum()) if "standardize" in options else 1
        pull = 2 * (weights * r) @ answer.centred[:, first:]
        pull -= 2 * options.get("ridge", 0) * units**2 * b
        lasso = options.get("lasso", 0) * units
        highest = np.where(b < 0, -lasso, lasso)
        lowest = np.where(b > 0, lasso, -np.inf if "positive" in options else -lasso)
        assert "positive" not in options or (b >= 0).all()
        floor = EPS * np.sqrt(weights @ answer.X[:, first:] ** 2) * self.size
        assert_within(
            pull, np.clip(pull, lowest, highest), 2 * limit * spreads + floor, "optimality"
        )
