"""Least squares in rational arithmetic, as an independent answer."""

import math
from dataclasses import dataclass

import numpy as np
from flint import fmpq, fmpq_mat


def rational(array):
    rows = np.asarray(array, dtype=float).reshape(len(array), -1).tolist()
    return fmpq_mat([[fmpq(*value.as_integer_ratio()) for value in row] for row in rows])


def floats(matrix):
    return np.array([[int(v.p) / int(v.q) for v in row] for row in matrix.tolist()])


@dataclass
class Exact:
    coef: np.ndarray
    stderr: np.ndarray
    sigma: float
    scales: list  # ways to weigh the coefficients: by spread, and by raw size

    def digits(self, coef):
        """The worse of the two weighted measures."""
        error = max(
            np.linalg.norm((coef - self.coef) * scale) / np.linalg.norm(self.coef * scale)
            for scale in self.scales
        )
        return -math.log10(max(error, 1e-17))


def with_ones(X, intercept=True):
    X = np.asarray(X, dtype=float).reshape(len(X), -1)
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def scales(A, intercept):
    raw = np.sqrt((A**2).mean(axis=0))
    return [raw, np.append(1.0, A[:, 1:].std(axis=0)) if intercept else raw]


def solve(X, y, weights=None, intercept=True):
    A = with_ones(X, intercept)
    n, p = A.shape
    w = rational(np.ones(n) if weights is None else weights).entries()
    a, b = rational(A), rational(y)
    weighted = fmpq_mat([[v * wi for v in row] for row, wi in zip(a.tolist(), w, strict=True)])
    inverse = (weighted.transpose() * a).inv()
    coef = inverse * (weighted.transpose() * b)
    rss = sum(wi * r * r for wi, r in zip(w, (b - a * coef).entries(), strict=True))
    variance = rss / max(n - p, 1)
    stderr = np.sqrt(floats(fmpq_mat([[inverse[j, j] * variance for j in range(p)]]))[0])
    sigma = math.sqrt(int(variance.p) / int(variance.q))
    return Exact(floats(coef)[:, 0], stderr, sigma, scales(A, intercept))


def least_norm(X, y, intercept=True):
    """The shortest slopes among all least squares solutions, after the intercept."""
    a, b = rational(X), rational(y)
    n = a.nrows()
    mean = fmpq_mat([[fmpq(1, n)] * n])
    ones = fmpq_mat([[1]] * n)
    centred = a - ones * (mean * a) if intercept else a
    reduced, rank = centred.rref()
    basis = fmpq_mat(reduced.tolist()[:rank]).transpose()  # of the row space
    spanned = centred * basis
    slopes = basis * (spanned.transpose() * spanned).solve(spanned.transpose() * b)
    coef = floats(slopes)[:, 0]
    return np.append(floats(mean * (b - a * slopes))[0], coef) if intercept else coef


def hard_problem(seed, n=None, most_condition=9):
    """A design of known condition, with unequal units, offsets, and noise of any size."""
    rng = np.random.default_rng(seed)
    n, p = n or int(rng.integers(15, 200)), int(rng.integers(1, 9))
    left = np.linalg.qr(rng.standard_normal((n, p)))[0] * math.sqrt(n)
    right = np.linalg.qr(rng.standard_normal((p, p)))[0]
    log_condition = rng.uniform(0, most_condition) * (rng.random() < 0.7)
    X = left * np.logspace(0, -log_condition, p) @ right
    # Offsets stop where they would bring the problem within 100 times of the rank rule.
    X += 10 ** rng.uniform(-1, 11 - log_condition, p) * (rng.random(p) < 0.3)
    units = 10 ** rng.uniform(-8, 8, p) if rng.random() < 0.7 else np.ones(p)
    noise = 10 ** rng.uniform(-8, 4) if rng.random() < 0.7 else 1.0
    y = 1 + (X - X.mean(axis=0) * rng.integers(2)) @ rng.standard_normal(p)
    y += max(noise, 1e-11 * np.abs(X).max()) * rng.standard_normal(n)
    weights = 10 ** rng.uniform(-2, 2, n) if rng.random() < 0.3 else None
    return X * units, y, weights


def agreement(values, answers):
    """The digits of the worst entry, absolute where the answer is 0."""
    answers = np.asarray(answers, dtype=float)
    errors = np.abs(values - answers) / np.where(answers == 0, 1, np.abs(answers))
    return -math.log10(np.max(errors) + 1e-17)


def weighted_digits(coef, answer, X, intercept=True):
    """`Exact.digits`, for an answer found in another way."""
    return Exact(answer, None, None, scales(with_ones(X, intercept), intercept)).digits(coef)


def independent_columns(A):
    """The columns that do not depend on earlier ones."""
    reduced, rank = rational(A).rref()
    return [next(j for j, v in enumerate(row) if v != 0) for row in reduced.tolist()[:rank]]


def undetermined(A):
    """Which columns depend on the others."""
    rank = rational(A).rank()
    return np.array([rational(np.delete(A, j, 1)).rank() == rank for j in range(A.shape[1])])


def singular_problem(seed):
    """Tall or wide, with exact relations among columns that may have offsets and unequal units."""
    rng = np.random.default_rng(seed)
    n, p = (
        (rng.integers(3, 14), rng.integers(14, 40)) if seed % 2 else rng.integers([12, 3], [40, 10])
    )
    rank, intercept = rng.integers(1, min(n, p)), bool(rng.integers(2))
    mixing = rng.integers(-3, 4, (rank, p)) * (rng.random((rank, p)) < 0.6)
    mixing[0, 0] = 1
    X = (rng.integers(-9, 10, (n, rank)) @ mixing).astype(float)
    if seed % 4 == 3:
        X = rng.integers(-99, 99, (n, p)).astype(float)
    if intercept and rng.random() < 0.3:
        X += np.round(10 ** rng.uniform(0, 9, p)) * (rng.random(p) < 0.4)
    if rng.random() < 0.5:
        X *= 2.0 ** rng.integers(-26, 27, p)
    return X, rng.standard_normal(n), intercept
