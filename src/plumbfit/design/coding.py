"""Decide which factors in each term give up a reference level, so that no column is redundant.

A term spans one subspace for each subset of its factors, all taken without their reference
levels. Those that earlier terms span are left out, and the rest are joined where they can be.
This is the rule of patsy and formulaic.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeAlias

from plumbfit.design.formula import MAX_TERMS, Term
from plumbfit.errors import FormulaError, printable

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
        whole = tuple((name, name in factors) for name in term)
        if sum(is_factor for _, is_factor in whole) > MAX_FACTORS:
            raise FormulaError(
                f"{printable(':'.join(term))} has more than {MAX_FACTORS} factors. "
                "Combine some of them into one column."
            )
        coded.append(_claim(whole, spanned))
        if len(spanned) > MAX_TERMS + 1:
            raise FormulaError(
                f"The interactions of factors need more than {MAX_TERMS:,} columns. Use fewer."
            )
    return list(map(_joined, coded))


def _claim(whole: Piece, spanned: set[frozenset[Part]]) -> list[Piece]:
    """Add to `spanned` the subspaces of a term that it lacks, and give those."""
    found, waiting = [], [whole]
    while waiting:
        piece = waiting.pop()
        if frozenset(piece) not in spanned:  # else all that lie within it are spanned too
            spanned.add(frozenset(piece))
            found.append(piece)
            waiting += [piece[:j] + piece[j + 1 :] for j, part in enumerate(piece) if part[1]]
    return sorted(found, key=lambda piece: [part not in piece for part in whole])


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
