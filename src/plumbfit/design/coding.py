"""Decide which factors in each term give up a reference level, so that no column is redundant.

A term spans one subspace for each subset of its factors, all taken without their reference
levels. Those that earlier terms span are left out, and the rest are joined where they can be.
This is the rule of patsy and formulaic.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import product
from typing import TypeAlias

from plumbfit.design.formula import Term
from plumbfit.errors import FormulaError

MAX_FACTORS = 8  # in one term

Part: TypeAlias = tuple[str, bool]  # a variable, and whether it drops its reference level
Piece: TypeAlias = tuple[Part, ...]  # the product of its parts


def code_terms(
    terms: Iterable[Term], factors: Collection[str], intercept: bool
) -> list[list[Piece]]:
    """The pieces of each term."""
    spanned: set[frozenset[Part]] = {frozenset()} if intercept else set()
    coded = []
    for term in terms:
        if sum(name in factors for name in term) > MAX_FACTORS:
            raise FormulaError(f"{':'.join(term)} has more than {MAX_FACTORS} factors.")
        choices = [[(name, True), None] if name in factors else [(name, False)] for name in term]
        span = [tuple(filter(None, choice)) for choice in product(*choices)]
        coded.append(_joined([piece for piece in span if frozenset(piece) not in spanned]))
        spanned.update(map(frozenset, span))
    return coded


def _joined(pieces: list[Piece]) -> list[Piece]:
    """A piece, and the same piece times a reduced factor, are that piece times the full factor."""
    done: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for smaller in done:
            extra = set(piece).difference(smaller)
            if len(smaller) + 1 == len(piece) and len(extra) == 1 and min(extra)[1]:
                full = tuple((part[0], False) if part in extra else part for part in piece)
                done = _joined([other for other in done if other != smaller] + [full])
                break
        else:
            done.append(piece)
    return done
