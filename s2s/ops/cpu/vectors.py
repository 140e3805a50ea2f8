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
Typed = tuple[Any, Callable[..., Any]]

INT = ir.IntType(32)
LANE_NUMBERS = ir.Constant(ir.VectorType(INT, LANES), list(range(LANES)))


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"{dtype}x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


FLOATS = VectorType(types.float32)
INTS = VectorType(types.int32)


def broadcast(builder: Any, lane: Any) -> Any:
    blank = ir.Constant(ir.VectorType(lane.type, LANES), None)
    first = builder.insert_element(blank, lane, INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(LANE_NUMBERS.type, None))


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any, dtype: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, VectorType)
        else broadcast(builder, context.cast(builder, value, kind, dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def lanewise(vector: VectorType, result: Any, emit: Callable[..., Any]) -> Any:
    """A function of values that are each a `vector` or a scalar, from the code that emits it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature.args, values, vector.dtype))

    typers: dict[int, Callable[..., Typed]] = {
        1: lambda typing, a: (result(a), generate),
        2: lambda typing, a, b: (result(a, b), generate),
        3: lambda typing, a, b, c: (result(a, b, c), generate),
        4: lambda typing, a, b, c, d: (result(a, b, c, d), generate),
    }
    return intrinsic(typers[emit.__code__.co_argcount - 1])


def _define(name: str, vector: VectorType, instruction: str, *flags: str) -> None:
    apply = lanewise(vector, vector, lambda b, x, y: getattr(b, instruction)(x, y, flags=flags))

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if vector in (a, b) else None

    for method in (f"__{name}__", f"__i{name}__"):
        overload(getattr(operator, method), jit_options={"forceinline": True}, strict=False)(choose)


for _name in ("add", "sub", "mul"):
    _define(_name, FLOATS, f"f{_name}", "contract")
    _define(_name, INTS, _name)
_define("truediv", FLOATS, "fdiv")
for _name, _instruction in [
    ("and", "and_"),
    ("or", "or_"),
    ("xor", "xor"),
    ("lshift", "shl"),
    ("rshift", "lshr"),
]:
    _define(_name, INTS, _instruction)

FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)
INT_LANES = LANE_NUMBERS.type


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes pairwise, in the same order on every processor."""
    while vector.type.count > 1:
        vector = combine(*halves(builder, vector))
    return builder.extract_element(vector, INT(0))


def halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = [ir.Constant(ir.VectorType(INT, half), list(range(n, n + half))) for n in (0, half)]
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


floats = lanewise(FLOATS, FLOATS, lambda b, x: x)
"""A scalar in every lane."""
ints = lanewise(INTS, INTS, lambda b, x: x)
counting_from = lanewise(INTS, INTS, lambda b, x: b.add(x, LANE_NUMBERS))
to_floats = lanewise(INTS, FLOATS, lambda b, x: b.sitofp(x, FLOAT_LANES))
bits_of = lanewise(FLOATS, INTS, lambda b, x: b.bitcast(x, INT_LANES))
from_bits = lanewise(INTS, FLOATS, lambda b, x: b.bitcast(x, FLOAT_LANES))
maximum = lanewise(FLOATS, FLOATS, _larger)
"""`maximum(a, b)` is `b` where either is NaN."""
minimum = lanewise(FLOATS, FLOATS, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
if_greater = lanewise(
    FLOATS, FLOATS, lambda b, x, y, yes, no: b.select(b.fcmp_ordered(">", x, y), yes, no)
)
"""`if_greater(x, y, yes, no)` is `yes if x > y else no`, in each lane."""
multiply_add = lanewise(
    FLOATS, FLOATS, lambda b, x, y, z: call(b, "llvm.fmuladd.v16f32", x.type, x, y, z)
)
"""`x * y + z`, rounded the same way wherever it stands, which the operators are not."""
square_root = lanewise(FLOATS, FLOATS, lambda b, x: call(b, "llvm.sqrt.v16f32", x.type, x))
total = lanewise(FLOATS, types.float32, lambda b, x: _fold(b, x, b.fadd))
largest = lanewise(FLOATS, types.float32, lambda b, x: _fold(b, x, lambda *v: _larger(b, *v)))


def _as_bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(LANES)), ir.IntType(64))


lanes_unequal = lanewise(
    FLOATS, types.uint64, lambda b, x, y: _as_bits(b, b.fcmp_unordered("!=", x, y))
)
"""A bit for each lane, with the first lane's lowest."""
lanes_greater = lanewise(
    FLOATS, types.uint64, lambda b, x, y: _as_bits(b, b.fcmp_ordered(">", x, y))
)


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Typed:
    return types.int64(types.uint64), lambda _, b, __, values: b.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def population(typing: Any, bits: Any) -> Typed:
    return types.int64(types.uint64), lambda _, b, __, values: b.ctpop(values[0])
