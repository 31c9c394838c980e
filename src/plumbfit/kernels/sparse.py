"""Combinations and moments of a block whose terms are a sparse matrix. They are never shifted."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plumbfit.kernels.block import Block, Combination, Precision
from plumbfit.kernels.compiled import scattered
from plumbfit.kernels.doubled import Array, Doubled, Indices
from plumbfit.kernels.moments import Moments, Recipe, moments
from plumbfit.kernels.threads import ordered_map, thread_count

_MOST_PLAIN_TERMS = 20_000  # in a sum that float64 is trusted with
_NONE = np.empty(0)


def _arrays(matrix: Any) -> tuple[Any, ...]:
    return tuple(
        np.require(part, requirements=["C", "W"])
        for part in (matrix.indptr, matrix.indices, matrix.data)
    )


def _values(block: Block, line: Combination) -> Doubled:
    """`line` on each row, with its low-order part if it is exact."""
    coef, shift = line.coef, line.shift
    columns = zip(block.dense_positions, block.dense_columns()[1:], strict=True)
    constant = coef[0]
    if shift[1 : 1 + block.sparse.shape[1]].any():
        terms = slice(1, 1 + block.sparse.shape[1])
        constant = constant - coef[terms] @ shift[terms]
    if line.exact:
        total = Doubled.zeros(block.n_rows) + constant
        for j, column in columns:
            total = total + (Doubled.of(column) - shift[j]) * coef[j]
    else:
        total = Doubled(np.full(block.n_rows, constant.hi), _NONE)
        for j, column in columns:
            column -= shift[j]
            total.hi += column * coef.hi[j]
    hi, lo = coef.hi.copy(), coef.lo.copy()
    scattered.add_products(_arrays(block.sparse), hi, lo, line.exact, total.hi, total.lo)
    return total


def combine(block: Block, line: Combination, out: Array) -> Array:
    out[:] = _values(block, line).hi
    return out


def group_totals(
    block: Block, shift: Array, codes: Indices, n_groups: int, factors: Array
) -> Array:
    """Each group's sum of factors[i] * z[i]."""
    from scipy.sparse import csr_array

    members = csr_array((factors, (codes, np.arange(len(codes)))), (n_groups, len(codes)))
    return np.column_stack([members.sum(axis=1), (members @ block.sparse).toarray()])


def sparse_moments(block: Block, shift: Array, recipe: Recipe) -> tuple[Moments, Indices]:
    width, n_sparse = block.width, block.sparse.shape[1]
    is_exact, guess = recipe.precision is Precision.EXACT, recipe.guess
    if guess is None:
        guess = np.append(np.zeros(width - 1), 1.0)
    last = _values(block, Combination(shift, Doubled.of(guess), recipe.precision > 0))
    dense, at = block.dense_columns()[1:], np.append(0, block.dense_positions)
    response = dense[-1].copy()
    dense -= shift[at[1:], None]
    dense[-1] = last.hi
    lows = [(len(dense) - 1, last.lo)] if is_exact else []
    own = Block(block.n_rows, len(at), [dense.T], block.weights, lows=lows)
    precision = Precision.EXACT if is_exact else Precision.PLAIN
    corner, skipped = moments(own, Recipe(shift=np.zeros(len(at)), precision=precision), True)

    weights = _NONE if block.weights is None else block.weights.astype(np.float64)
    if len(skipped):
        weights = weights if len(weights) else np.ones(block.n_rows)
        weights[skipped], response = 0.0, np.delete(response, skipped)
    matrix, products = _arrays(block.sparse), Doubled.zeros(width, width)
    borders, seen = Doubled.zeros(n_sparse, len(dense) + 2), np.zeros((n_sparse, len(dense) + 5))
    seen[:, 1:3] = np.inf, -np.inf
    is_long = not recipe.last_only and _longest_sum(block.sparse) > _MOST_PLAIN_TERMS

    def work(columns: range | None) -> None:
        if columns is None:
            low, sums = last.lo if is_exact else _NONE, (borders.hi, borders.lo)
            scattered.add_borders(matrix, weights, dense, low, seen, sums)
            return
        first, stop, hi, lo = columns.start, columns.stop, products.hi, products.lo
        scattered.add_pairs(matrix, weights, first, stop, is_exact or is_long, hi, lo)
        for part in (hi, lo) if is_exact or is_long else (hi,):
            scattered.mirror(part, first + 1, stop + 1)

    # Each sum belongs to one task and runs in the order of the rows, however many tasks there are.
    parts = 0 if recipe.last_only else max(1, 2 * thread_count() - 1)
    cuts = [round(n_sparse * math.sqrt(k / max(parts, 1))) for k in range(parts + 1)]
    list(ordered_map(work, [None, *map(range, cuts, cuts[1:])]))

    terms, edge = np.arange(1, n_sparse + 1), borders[:, [0, *range(3, len(dense) + 2), 2]]
    # In float64, writing low-order parts would only touch every page of their square.
    for part, name in zip((products.hi, products.lo), ("hi", "lo")[: 1 + is_exact], strict=False):
        part[terms, terms] = getattr(borders, name)[:, 1]
        part[terms[:, None], at] = part[at[None, :], terms[:, None]] = getattr(edge, name)
        part[at[:, None], at] = getattr(corner.products, name)

    minimum, maximum = np.empty(width), np.empty(width)
    minimum[at], maximum[at] = corner.minimum + shift[at], corner.maximum + shift[at]
    minimum[-1], maximum[-1] = response.min(initial=np.inf), response.max(initial=-np.inf)
    zero = np.where(seen[:, 0] < corner.n_rows, 0.0, np.nan)
    minimum[terms], maximum[terms] = np.fmin(seen[:, 1], zero), np.fmax(seen[:, 2], zero)
    return Moments(products, shift, minimum, maximum, corner.n_rows, corner.log_weights), skipped


def _longest_sum(matrix: Any) -> float:
    """About the most rows that any two columns share, at the worst."""
    step = max(1, matrix.nnz // 200_000) | 1
    counts = np.bincount(matrix.indices[::step], minlength=2)
    return float(np.partition(counts, -2)[-2] * step)
