"""Copy rows from the caller's arrays, whatever their layout and type, into a float64 tile.

Arrays arrive as addresses and strides, so that one compiled kernel serves them all.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from plumbfit.kernels.block import DIRECT_TYPES
from plumbfit.kernels.compiled.jit import helper
from plumbfit.kernels.compiled.vector import LANES, VECTOR, address, store, transposed, vector

# A row of the table of parts.
ADDRESS, ROW_STEP, COLUMN_STEP, N_COLUMNS, KIND, TILE_ROW = range(6)

KINDS = {dtype: kind for kind, dtype in enumerate(DIRECT_TYPES)}
_ELEMENTS = [ir.DoubleType(), ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.IntType(8)]


def _read(builder: Any, kind: int, where: Any, lanes: int) -> Any:
    """Emit a load of one value, or of a vector of them, widened to float64."""
    element = _ELEMENTS[kind]
    stored = element if lanes == 1 else ir.VectorType(element, lanes)
    value = builder.load(builder.inttoptr(where, stored.as_pointer()), align=1)
    wide = ir.DoubleType() if lanes == 1 else VECTOR
    if isinstance(element, ir.IntType):
        return builder.sitofp(value, wide)
    return value if stored == wide else builder.fpext(value, wide)


@intrinsic
def prefetch(_: Any, where: Any) -> Any:
    """Start loading a cache line. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], byte), *map(number, (0, 2, 1))])

    return numba.void(numba.intp), lower


def _copier(kind: int, size: int) -> Any:
    """The copying loops for one element type."""

    def reader(result: Any, lanes: int) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _read(builder, kind, args[0], lanes)

        return intrinsic(lambda _, where: (result(numba.intp), lower))

    read_one, read_vector = reader(numba.float64, 1), reader(vector, LANES)

    @intrinsic
    def transpose(_: Any, where: Any, step: Any, tile: Any, row: Any, at: Any, count: Any) -> Any:
        """Turn LANES rows of LANES adjacent values, and store the first `count` columns."""

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            where, step, array, row, at, count = args
            starts = (builder.add(where, builder.mul(step, step.type(i))) for i in range(LANES))
            square = [_read(builder, kind, start, LANES) for start in starts]
            for j, column in enumerate(transposed(builder, square)):
                with builder.if_then(builder.icmp_signed(">", count, count.type(j))):
                    target = builder.add(row, row.type(j))
                    builder.store(column, address(context, builder, tile, array, target, at), 8)

        return numba.void(numba.intp, numba.intp, tile, numba.intp, numba.intp, numba.intp), lower

    def copy(part: Any, start: int, count: int, n_rows: int, tile: Any) -> None:
        row_step, column_step, n_columns = part[ROW_STEP], part[COLUMN_STEP], part[N_COLUMNS]
        first, target = part[ADDRESS] + start * row_step, part[TILE_ROW]
        done = 0
        if row_step == size:
            done = count - count % LANES
            for j in range(n_columns):
                for i in range(0, done, LANES):
                    prefetch(first + j * column_step + (count + i // 2) * size)
                    store(tile, target + j, i, read_vector(first + j * column_step + i * size))
        elif column_step == size and row_step >= n_columns * size:
            # A vector may reach into the following rows, so the array's last ones are left out.
            safe = max(0, min(count, n_rows - start - LANES))
            done = safe - safe % LANES
            for i in range(0, done, LANES):
                for line in range(0, n_columns * size * LANES // 2, 64):
                    prefetch(first + (count + i // 2) * row_step + line)
                for j in range(0, n_columns, LANES):
                    where = first + i * row_step + j * size
                    transpose(where, row_step, tile, target + j, i, n_columns - j)
        for i in range(done, count):
            for j in range(n_columns):
                tile[target + j, i] = read_one(first + i * row_step + j * column_step)

    # Compiled code is linked by name and a counter. Kernels that different processes cached have
    # different counters, so under one name, one type's loop could stand in for another's.
    copy.__name__ = copy.__qualname__ = f"copy_{DIRECT_TYPES[kind].name}"
    return helper(copy)


_copy_f8, _copy_f4, _copy_i8, _copy_i4, _copy_bool = (
    _copier(kind, dtype.itemsize) for dtype, kind in KINDS.items()
)


@helper
def gather(parts: Any, start: int, count: int, n_rows: int, tile: Any, ahead: Any) -> None:
    """Put rows `start` to `start + count` of each part's columns into rows of the tile.

    Each tile row is also given, in `ahead`, a stretch of memory to prefetch (an address and bytes
    per row), so that arithmetic and reading overlap. Those make up the second half of the next
    tile; the first is prefetched here.
    """
    for part in parts:
        step, across = part[ROW_STEP], part[COLUMN_STEP]
        following = part[ADDRESS] + (start + count + count // 2) * step
        if 0 < across < step:
            step, across = across, across * count // 2
        for j in range(part[N_COLUMNS]):
            ahead[part[TILE_ROW] + j, 0] = following + j * across
            ahead[part[TILE_ROW] + j, 1] = step // 2
        if part[KIND] == 0:
            _copy_f8(part, start, count, n_rows, tile)
        elif part[KIND] == 1:
            _copy_f4(part, start, count, n_rows, tile)
        elif part[KIND] == 2:
            _copy_i8(part, start, count, n_rows, tile)
        elif part[KIND] == 3:
            _copy_i4(part, start, count, n_rows, tile)
        else:
            _copy_bool(part, start, count, n_rows, tile)
