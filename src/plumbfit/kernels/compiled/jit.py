"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Kernels allocate nothing, so they go without reference counts, which would be atomic.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_DIGEST = f"_{zlib.crc32(b''.join(path.read_bytes() for path in _SOURCES)):08x}"


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. numba caches it beside the source or, failing that, in the user's cache."""
    # numba would notice a change only in the entry point's own file, and keep stale helpers.
    function.__qualname__ += _SOURCE_DIGEST
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder can be written
        return numba.njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is called for every row, where passing its arrays would cost the most."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
