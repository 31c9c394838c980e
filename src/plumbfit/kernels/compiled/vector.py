"""A numba type for one of the host's vector registers, and the operations on it."""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _register_file() -> tuple[int, int]:
    """Doubles per vector register, and the number of registers."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    flags = features.split(",")
    if "+avx512f" in flags:
        return 8, 32
    if "+avx" in flags:
        return 4, 16
    return 2, 32 if triple.startswith(("aarch64", "arm64")) else 16


LANES, REGISTERS = _register_file()
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)


class _Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("plumbfit_vector")


vector = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def _define_operator(python_operator: Any, instruction: str, arity: int) -> None:
    @type_callable(python_operator)
    def _type(context: Any) -> Any:
        if arity == 1:
            return lambda a: vector if a == vector else None
        return lambda a, b: vector if a == b == vector else None

    @lower_builtin(python_operator, *[vector] * arity)
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)


_define_operator(operator.add, "fadd", 2)
_define_operator(operator.sub, "fsub", 2)
_define_operator(operator.mul, "fmul", 2)
_define_operator(operator.truediv, "fdiv", 2)
_define_operator(operator.neg, "fneg", 1)


def call(builder: Any, name: str, *args: Any) -> Any:
    """Emit a call of an LLVM intrinsic on doubles or on vectors."""
    kind = args[0].type
    suffix = f"v{LANES}f64" if kind == VECTOR else "f64"
    signature = ir.FunctionType(kind, [kind] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def deinterleave(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Emit the even lanes of a then b, and their odd lanes."""
    index = ir.VectorType(ir.IntType(32), LANES)
    even, odd = (ir.Constant(index, list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd)


def transposed(builder: Any, square: list[Any]) -> list[Any]:
    """Emit the columns of a square of LANES vectors."""
    for _ in range(LANES.bit_length() - 1):
        pairs = [deinterleave(builder, *square[i : i + 2]) for i in range(0, LANES, 2)]
        square = [even for even, _ in pairs] + [odd for _, odd in pairs]
    return square


def address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    """Emit a pointer to the vector that starts at `array[row, column]`."""
    view = context.make_array(kind)(context, builder, array)
    stride = builder.extract_value(view.shape, 1)
    element = builder.gep(view.data, [builder.add(builder.mul(row, stride), column)])
    return builder.bitcast(element, VECTOR.as_pointer())


def _lanewise(emit: Callable[..., Any]) -> Any:
    """Turn `emit(builder, *values)` into a function of doubles, or of vectors."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)

    typers = {
        1: lambda _, a: (a(a), lower),
        2: lambda _, a, b: (a(a, a), lower),
        3: lambda _, a, b, c: (a(a, a, a), lower),
    }
    return intrinsic(typers[emit.__code__.co_argcount - 1])


def _with_bits(builder: Any, v: Any, instruction: str, constant: int) -> Any:
    return getattr(builder, instruction)(builder.bitcast(v, _BITS), _BITS([constant] * LANES))


fma = _lanewise(lambda builder, a, b, c: call(builder, "fma", a, b, c))
# Fused only where the processor can; elsewhere a true fma is a slow library call.
multiply_add = _lanewise(lambda builder, a, b, c: call(builder, "fmuladd", a, b, c))
sqrt = _lanewise(lambda builder, a: call(builder, "sqrt", a))
# These two keep their second argument when the first is NaN.
lesser = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where_positive = _lanewise(
    lambda builder, test, a, b: builder.select(builder.fcmp_ordered(">", test, VECTOR(None)), a, b)
)
even_lanes = _lanewise(lambda builder, a, b: deinterleave(builder, a, b)[0])
odd_lanes = _lanewise(lambda builder, a, b: deinterleave(builder, a, b)[1])
biased_exponent = _lanewise(
    lambda builder, a: builder.sitofp(_with_bits(builder, a, "lshr", 52), VECTOR)
)
mantissa = _lanewise(
    lambda builder, a: builder.bitcast(
        _with_bits(builder, _with_bits(builder, a, "and_", 2**52 - 1), "or_", 1023 << 52), VECTOR
    )
)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return vector(numba.float64), lower


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return numba.float64(vector, numba.intp), lower


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, *args), align=8)

    return vector(array, numba.intp, numba.intp), lower


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], address(context, builder, array, *args[:3]), align=8)

    return numba.void(array, numba.intp, numba.intp, vector), lower


@intrinsic
def turn(_: Any, array: Any, row: Any, column: Any, target: Any, target_column: Any) -> Any:
    """Copy the square at `array[row, column]`, transposed, to `target[column, target_column]`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, row, column, into, at = args

        def vectors(kind: Any, matrix: Any, first: Any, start: Any) -> list[Any]:
            rows = (builder.add(first, first.type(i)) for i in range(LANES))
            return [address(context, builder, kind, matrix, i, start) for i in rows]

        square = [builder.load(where, align=8) for where in vectors(array, source, row, column)]
        for value, where in zip(
            transposed(builder, square), vectors(target, into, column, at), strict=True
        ):
            builder.store(value, where, align=8)

    return numba.void(array, numba.intp, numba.intp, target, numba.intp), lower
