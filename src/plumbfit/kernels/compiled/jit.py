"""How kernels are compiled and cached."""

import contextlib
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

# Kernels allocate nothing, so they go without reference counts, which would be atomic.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_DIGEST = f"_{zlib.crc32(b''.join(path.read_bytes() for path in _SOURCES)):08x}"

if hasattr(os, "register_at_fork"):  # a child would wait for ever for a compiler that it lacks
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    """A full disk or a damaged file costs a compilation, and does not end the fit."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            # numba's own method would first import all that compiling needs, which takes 0.2 s.
            return self._load_overload(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. numba caches it beside the source or, failing that, in the user's cache."""
    # numba would notice a change only in the entry point's own file, and keep stale helpers.
    function.__qualname__ += _SOURCE_DIGEST
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written
        compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is called for every row, where passing its arrays would cost the most."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def plain(array: Any) -> Any:
    """Contiguous and writable, since numba compiles again for any other kind of array."""
    return array if array.flags.carray else array.copy()
