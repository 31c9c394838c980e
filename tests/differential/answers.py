"""Least squares to 150 digits, with the textbook's formulas for its standard errors."""

import numpy as np
from flint import arb_mat, ctx

EPS = np.finfo(float).eps


def precise(array):
    return arb_mat(*array.reshape(len(array), -1).shape, array.ravel().tolist())


def rounded(matrix):
    return np.array(list(map(float, matrix.entries()))).reshape(matrix.nrows(), matrix.ncols())


def column_of(matrix, j):
    return arb_mat(matrix.nrows(), 1, [matrix[i, j] for i in range(matrix.nrows())])


def side_by_side(vectors, length):
    return arb_mat(len(vectors), length, [v for one in vectors for v in one.entries()]).transpose()


class Answer:
    """Gram-Schmidt on the exact products, leaving out columns by the documented rank rule.

    Attributes:
        basis: Columns that span those of X, orthonormal under the weights. In this basis, float64
            is enough for whatever follows.
        back: Takes coefficients of `basis` to those of X.
        coef: With 0 for the columns that are not `kept`.
        shortest: The coefficients of least norm.
    """

    @ctx.workprec(500)
    def __init__(self, X, y, weights, intercept):
        self.X, self.y, self.weights, p = X, y, weights, X.shape[1]
        both = precise(np.column_stack([X, y]))
        weighted = both
        if (weights != 1).any():
            repeated = weights.repeat(p + 1).tolist()
            entries = [v * w for v, w in zip(both.entries(), repeated, strict=True)]
            weighted = arb_mat(len(y), p + 1, entries)
        gram, identity = (weighted.transpose() * both).mid(), precise(np.eye(p + 1))
        lengths = np.sqrt(rounded(gram).diagonal())
        units, relations, self.kept = [], [], np.zeros(p, bool)
        for j in range(p + 1):
            back = side_by_side(units, p + 1)
            left = (column_of(identity, j) - back * (back.transpose() * column_of(gram, j))).mid()
            length = abs((left.transpose() * gram * left)[0, 0].mid()).sqrt()
            if j == p:
                break
            self.kept[j] = float(length) > 8 * EPS * np.abs(rounded(left)[:, 0]) @ lengths
            if self.kept[j]:
                units.append((left / length).mid())
            else:
                relations.append(left)
        self.basis, self.back = rounded(both * back), rounded(back)[:p]
        self.residuals, self.coef = rounded(both * left)[:, 0], -rounded(left)[:p, 0]
        self.shortest, self.is_open = self.coef, np.zeros(p, bool)
        if relations:
            null = side_by_side(relations, p + 1)
            slopes = null.transpose() * precise(np.diag([not intercept] + [1.0] * (p - 1) + [0]))
            shift = null * (slopes * null).solve(slopes * left, algorithm="approx")
            self.shortest = rounded(shift - left)[:p, 0]
            parts = np.abs(rounded(null) * lengths[:, None])[:p]
            self.is_open = (parts > 1e-14 * parts.max(axis=0)).any(axis=1) | ~self.kept
        self.rank, self.reach = len(units), np.linalg.norm(self.back, axis=1)
        self.centred = X - np.average(X, axis=0, weights=weights) * intercept
        self.spreads = np.sqrt(weights @ self.centred**2)
        self.condition = max(1, (self.reach * self.spreads).max())

    def norm(self, values):
        return np.sqrt(self.weights @ values**2)

    def variances(self, middle):
        """From the covariance in `basis`: variances, and the scale of their rounding."""
        variances = np.einsum("ij,jk,ik->i", self.back, middle, self.back)
        return variances, self.reach**2 * np.abs(middle).max(initial=0)


def clustered(scores, labels):
    """The sum of the outer products of the clusters' scores, and the count of clusters."""
    codes = np.unique(labels, return_inverse=True)[1]
    sums = np.zeros((codes.max() + 1, scores.shape[1]))
    np.add.at(sums, codes, scores)
    return sums.T @ sums, len(sums)


def meat(scores, counts, leverage, clusters, options, n, k, is_absorbed=False):
    """`scores` and `leverage` are those of one copy of each row, and `counts` the copies."""
    kind = options.get("cov")
    if kind == "HAC":
        lags, found = options["lags"], scores.T @ scores
        for lag in range(1, lags + 1):
            products = scores[lag:].T @ scores[:-lag]
            found += (1 - lag / (lags + 1)) * (products + products.T)
        return found
    if not clusters:
        shrink = (1 - leverage) ** {"HC2": 1, "HC3": 2}.get(kind, 0)
        return (scores.T * counts / shrink) @ scores * (n / (n - k) if kind == "HC1" else 1)
    if len(clusters) == 2:
        clusters = [*clusters, clusters[0] * 100 + clusters[1]]
    parts = [clustered(scores * counts[:, None], labels) for labels in clusters]
    if is_absorbed:
        parts = [(part, min(size for _, size in parts)) for part, _ in parts]
    signed = zip([1, 1, -1], parts, strict=False)
    return sum(s * part * size / (size - 1) for s, (part, size) in signed) * (n - 1) / (n - k)
