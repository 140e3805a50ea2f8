"""Vectors of 16 float32 or int32 lanes, as values inside Numba kernels.

LLVM maps each one onto the registers that the processor has: one with AVX-512, two with AVX2,
four with NEON. Arithmetic and bit operators work on them, and a scalar operand is broadcast.

>>> store(out, row, column, load(x, row, column) * 2.0 + 1.0)
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float32's low bits.

# To Python's type checker, everything here is what Numba and LLVM say it is.
Vector = Any
_Typed = tuple[Any, Callable[..., Any]]

_INT = ir.IntType(32)
_LANE_NUMBERS = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


_FLOATS = _VectorType(types.float32)
_INTS = _VectorType(types.int32)


def _broadcast(builder: Any, lane: Any) -> Any:
    blank = ir.Constant(ir.VectorType(lane.type, LANES), None)
    first = builder.insert_element(blank, lane, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(_LANE_NUMBERS.type, None))


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any, dtype: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, _VectorType)
        else _broadcast(builder, context.cast(builder, value, kind, dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lanewise(vector: _VectorType, result: Any, emit: Callable[..., Any]) -> Any:
    """A function of values that are each a `vector` or a scalar, from the code that emits it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature.args, values, vector.dtype))

    typers: dict[int, Callable[..., _Typed]] = {
        1: lambda typing, a: (result(a), generate),
        2: lambda typing, a, b: (result(a, b), generate),
        4: lambda typing, a, b, c, d: (result(a, b, c, d), generate),
    }
    return intrinsic(typers[emit.__code__.co_argcount - 1])


def _define(name: str, vector: _VectorType, instruction: str, *flags: str) -> None:
    apply = _lanewise(vector, vector, lambda b, x, y: getattr(b, instruction)(x, y, flags=flags))

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if vector in (a, b) else None

    for method in (f"__{name}__", f"__i{name}__"):
        overload(getattr(operator, method), jit_options={"forceinline": True}, strict=False)(choose)


for _name in ("add", "sub", "mul"):
    _define(_name, _FLOATS, f"f{_name}", "contract")
    _define(_name, _INTS, _name)
for _name, _instruction in [
    ("and", "and_"),
    ("or", "or_"),
    ("xor", "xor"),
    ("lshift", "shl"),
    ("rshift", "lshr"),
]:
    _define(_name, _INTS, _instruction)

_FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes pairwise, in the same order on every processor."""
    while vector.type.count > 1:
        vector = combine(*_halves(builder, vector))
    return builder.extract_element(vector, _INT(0))


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = [ir.Constant(ir.VectorType(_INT, half), list(range(n, n + half))) for n in (0, half)]
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _add_pairs(builder: Any, a: Any, b: Any) -> Any:
    shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
    return builder.bitcast(builder.add(*(builder.bitcast(v, shorts) for v in (a, b))), a.type)


def _retyped(builder: Any, vector: Any, bits: int) -> Any:
    count = vector.type.count * vector.type.element.width // bits
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), count))


def _multiply_neighbours(builder: Any, name: str, bits: int, a: Any, b: Any) -> Any:
    """An AVX2 instruction that multiplies integers of `bits`, and adds the products in twos."""
    result = ir.VectorType(ir.IntType(2 * bits), 128 // bits)
    low, high = (
        _retyped(
            builder, _call(builder, name, result, *(_retyped(builder, v, bits) for v in half)), 32
        )
        for half in zip(_halves(builder, a), _halves(builder, b), strict=True)
    )
    return builder.shuffle_vector(low, high, _LANE_NUMBERS)


floats = _lanewise(_FLOATS, _FLOATS, lambda b, x: x)
"""A scalar in every lane."""
ints = _lanewise(_INTS, _INTS, lambda b, x: x)
counting_from = _lanewise(_INTS, _INTS, lambda b, x: b.add(x, _LANE_NUMBERS))
to_floats = _lanewise(_INTS, _FLOATS, lambda b, x: b.sitofp(x, _FLOAT_LANES))
bits_of = _lanewise(_FLOATS, _INTS, lambda b, x: b.bitcast(x, _LANE_NUMBERS.type))
from_bits = _lanewise(_INTS, _FLOATS, lambda b, x: b.bitcast(x, _FLOAT_LANES))
maximum = _lanewise(_FLOATS, _FLOATS, _larger)
"""`maximum(a, b)` is `b` where either is NaN."""
if_greater = _lanewise(
    _FLOATS, _FLOATS, lambda b, x, y, yes, no: b.select(b.fcmp_ordered(">", x, y), yes, no)
)
"""`if_greater(x, y, yes, no)` is `yes if x > y else no`, in each lane."""
total = _lanewise(_FLOATS, types.float32, lambda b, x: _fold(b, x, b.fadd))
largest = _lanewise(_FLOATS, types.float32, lambda b, x: _fold(b, x, lambda *v: _larger(b, *v)))
add_pairs = _lanewise(_INTS, _INTS, _add_pairs)
"""Each lane holds two int16, which are added separately."""
add_pairs = _lanewise(
    _INTS, _INTS, lambda b, x, y: _retyped(b, b.add(_retyped(b, x, 16), _retyped(b, y, 16)), 32)
)
"""Each lane holds two int16, which are added apart."""
byte_products = _lanewise(
    _INTS, _INTS, lambda b, x, y: _multiply_neighbours(b, "llvm.x86.avx2.pmadd.ub.sw", 8, x, y)
)
"""Each lane holds four bytes, unsigned in a and signed in b. Their products are added in twos,
to give two int16. Needs AVX2."""
pair_products = _lanewise(
    _INTS, _INTS, lambda b, x, y: _multiply_neighbours(b, "llvm.x86.avx2.pmadd.wd", 16, x, y)
)
"""Each lane holds two int16: `a.low * b.low + a.high * b.high`, as int32. Needs AVX2."""


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """For (matrix, row, column): the vector's address, if it is whole, and its lanes if not."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    row_bytes = builder.mul(row, builder.extract_value(matrix.strides, 0))
    start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [row_bytes])
    first = builder.gep(builder.bitcast(start, matrix.data.type), [column])
    vector = context.get_value_type(_VectorType(signature.args[0].dtype))
    left = builder.sub(builder.extract_value(matrix.shape, 1), column)
    mask = builder.icmp_signed("<", _LANE_NUMBERS, _broadcast(builder, builder.trunc(left, _INT)))
    whole = builder.icmp_signed(">=", left, left.type(LANES))
    return builder.bitcast(first, vector.as_pointer()), whole, mask


def _masked(action: str, dtype: Any) -> str:
    return f"llvm.masked.{action}.v{LANES}{'f32' if dtype == types.float32 else 'i32'}.p0"


@intrinsic
def load_whole(typing: Any, matrix: Any, row: Any, column: Any) -> _Typed:
    """`matrix[row, column : column + LANES]`, which must all exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_locate(context, builder, signature, values)[0], align=4)

    return _VectorType(matrix.dtype)(matrix, row, column), generate


@intrinsic
def load_one(typing: Any, matrix: Any, row: Any, column: Any) -> _Typed:
    """`matrix[row, column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _locate(context, builder, signature, values)[0]
        lane = context.get_value_type(matrix.dtype).as_pointer()
        return _broadcast(builder, builder.load(builder.bitcast(address, lane)))

    return _VectorType(matrix.dtype)(matrix, row, column), generate


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> _Typed:
    """`matrix[row, column : column + LANES]`, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, mask = _locate(context, builder, signature, values)
        zeros = ir.Constant(context.get_value_type(signature.return_type), None)
        result = cgutils.alloca_once(builder, zeros.type)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=4), result)
            with otherwise:
                name = _masked("load", matrix.dtype)
                builder.store(
                    _call(builder, name, zeros.type, address, _INT(4), mask, zeros), result
                )
        return builder.load(result)

    return _VectorType(matrix.dtype)(matrix, row, column), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> _Typed:
    """Write `matrix[row, column : column + LANES]`, up to the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, whole, mask = _locate(context, builder, signature, values)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(values[3], address, align=4)
            with otherwise:
                name = _masked("store", matrix.dtype)
                _call(builder, name, ir.VoidType(), values[3], address, _INT(4), mask)

    return types.none(matrix, row, column, _VectorType(matrix.dtype)), generate
