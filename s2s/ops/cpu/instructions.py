"""The multiply-add at the heart of each precision's product, in what the processor has for it.

Each takes words of four bytes, and adds to a lane of sums the dot product of two words' values.
Where the processor has no such instruction, plain vector arithmetic gives the same sums.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from s2s.ops.cpu.memory import address
from s2s.ops.cpu.vectors import (
    FLOAT_LANES,
    INT,
    INT_LANES,
    INTS,
    LANE_NUMBERS,
    LANES,
    Typed,
    broadcast,
    call,
    halves,
    lanewise,
)

_TARGET = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _TARGET is None else _TARGET).split(",")
_AVX2, _AVX512 = "+avx2" in _FEATURES, "+avx512bw" in _FEATURES
_VNNI = ("+avx512vnni" if _AVX512 else "+avxvnni") in _FEATURES

SHORT_SUMS = _AVX2 and not _VNNI
"""Whether products of bytes are summed as two int16 in each lane, which `widen` then joins."""
TILE = 12 if _AVX512 else 6
"""Rows that are computed together, with a vector of sums for each in 12 registers."""


def _retyped(builder: Any, vector: Any, bits: int) -> Any:
    count = vector.type.count * vector.type.element.width // bits
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), count))


def _x86(builder: Any, names: tuple[str, str], result_bits: int, bits: int, *words: Any) -> Any:
    """An instruction on lanes of `bits`, by its names for 256-bit and 512-bit registers."""

    def apply(name: str, operands: Any) -> Any:
        result = ir.VectorType(ir.IntType(result_bits), operands[0].type.count * 32 // result_bits)
        operands = [_retyped(builder, operand, bits) for operand in operands]
        return _retyped(builder, call(builder, f"llvm.x86.{name}", result, *operands), 32)

    if _AVX512:
        return apply(names[1], words)
    parts = zip(*(halves(builder, operand) for operand in words), strict=True)
    return builder.shuffle_vector(*(apply(names[0], part) for part in parts), LANE_NUMBERS)


def _field(builder: Any, words: Any, place: int, bits: int, signed: bool = True) -> Any:
    top = builder.shl(words, broadcast(builder, INT(32 - bits - place * bits)))
    return (builder.ashr if signed else builder.lshr)(top, broadcast(builder, INT(32 - bits)))


def _plain_integers(builder: Any, sums: Any, a: Any, b: Any, bits: int) -> Any:
    for place in range(32 // bits):
        left = _field(builder, a, place, bits, signed=bits > 8)
        sums = builder.add(sums, builder.mul(left, _field(builder, b, place, bits)))
    return sums


def _int16(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if _VNNI:
        return _x86(builder, ("avx512.vpdpwssd.256", "avx512.vpdpwssd.512"), 32, 32, sums, a, b)
    if _AVX2:
        names = "avx2.pmadd.wd", "avx512.pmaddw.d.512"
        return builder.add(sums, _x86(builder, names, 32, 16, a, b))
    return _plain_integers(builder, sums, a, b, 16)


def _int8(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """The bytes of `a` are unsigned, and those of `b` are signed."""
    if _VNNI:
        return _x86(builder, ("avx512.vpdpbusd.256", "avx512.vpdpbusd.512"), 32, 32, sums, a, b)
    if _AVX2:
        products = _x86(builder, ("avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"), 16, 8, a, b)
        return _retyped(
            builder, builder.add(*(_retyped(builder, v, 16) for v in (sums, products))), 32
        )
    return _plain_integers(builder, sums, a, b, 8)


def _float32(builder: Any, *words: Any) -> Any:
    sums, a, b = (builder.bitcast(vector, FLOAT_LANES) for vector in words)
    return builder.bitcast(call(builder, "llvm.fmuladd.v16f32", sums.type, a, b, sums), INT_LANES)


def _bfloat16(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if "+avx512bf16" in _FEATURES:
        name, floats = "llvm.x86.avx512bf16.dpbf16ps.512", builder.bitcast(sums, FLOAT_LANES)
        return builder.bitcast(call(builder, name, FLOAT_LANES, floats, a, b), INT_LANES)
    for take, operand in [(builder.and_, -1 << 16), (builder.shl, 16)]:
        sums = _float32(builder, sums, *(take(v, broadcast(builder, INT(operand))) for v in (a, b)))
    return sums


_MULTIPLY_ADD: dict[Any, Callable[..., Any]] = {
    types.int8: _int8,
    types.int16: _int16,
    types.uint16: _bfloat16,
    types.float32: _float32,
}

add_byte_products = lanewise(INTS, INTS, _int8)


@intrinsic
def gain(
    typing: Any, sums: Any, left: Any, row: Any, last: Any, step: Any, word: Any, right: Any
) -> Typed:
    """Each `sums[i]`, plus the products of `right` with word number `word` of row `row + i`.

    Rows past `last` repeat that one. `step` is 1 if the rows are those of `left`, or LANES if they
    are in panels. The type of `left` says what the words hold.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix = context.make_array(left)(context, builder, values[1])
        first, final, apart, offset = values[2:6]
        index, in_rows = first.type, builder.icmp_signed("==", apart, apart.type(1))
        gained = []
        for i, before in enumerate(cgutils.unpack_tuple(builder, values[0])):
            own = builder.add(first, index(i))
            own = builder.select(builder.icmp_signed("<", own, final), own, final)
            line = builder.select(in_rows, own, builder.udiv(own, index(LANES)))
            lane = builder.select(in_rows, index(0), builder.urem(own, index(LANES)))
            start = address(builder, matrix, line, lane, INT, INT)
            words = broadcast(
                builder, builder.load(builder.gep(start, [builder.mul(offset, apart)]))
            )
            gained.append(_MULTIPLY_ADD[left.dtype](builder, before, words, values[6]))
        return context.make_tuple(builder, sums, gained)

    return sums(sums, left, *[types.intp] * 4, INTS), generate


def _gaining_lanes(unsigned: bool) -> Any:
    def define(typing: Any, sums: Any, left: Any, row: Any, word: Any, right: Any) -> Typed:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            matrix = context.make_array(left)(context, builder, values[1])
            start, gained = address(builder, matrix, values[2], values[3], INT, INT), []
            for i, before in enumerate(cgutils.unpack_tuple(builder, values[0])):
                pair = broadcast(builder, builder.load(builder.gep(start, [INT(i)]))), values[4]
                operands = pair if unsigned else pair[::-1]
                gained.append(_MULTIPLY_ADD[left.dtype](builder, before, *operands))
            return context.make_tuple(builder, sums, gained)

        return sums(sums, left, types.intp, types.intp, INTS), generate

    return intrinsic(define)


gain_unsigned_lanes = _gaining_lanes(True)
"""`(sums, left, row, word, right)`: as `gain`, with word number `word + i` of the one row."""
gain_signed_lanes = _gaining_lanes(False)
"""The same, where it is the bytes of `right` that are unsigned."""


@intrinsic
def repeat(typing: Any, words: Any, like: Any) -> Typed:
    """A tuple of the same words, as long as the tuple `like`."""
    result = types.UniTuple(INTS, len(like))
    return result(INTS, like), lambda c, b, _, values: c.make_tuple(
        b, result, values[:1] * len(like)
    )


@intrinsic
def widen(typing: Any, sums: Any, short_sums: Any) -> Typed:
    """Each of `sums`, plus both int16 in each lane of the matching `short_sums`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ones = broadcast(builder, INT(0x00010001))
        pairs = zip(*(cgutils.unpack_tuple(builder, value) for value in values), strict=True)
        return context.make_tuple(builder, sums, [_int16(builder, a, b, ones) for a, b in pairs])

    return sums(sums, short_sums), generate
