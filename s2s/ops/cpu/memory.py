"""Moving vectors to and from matrices, inside kernels. Nothing here checks a row's number.

NumPy has no bfloat16, so a matrix of uint16 stands for one. Whatever a matrix holds, `load` gives
float32 values, and `load_words` gives its bits, four bytes to a lane.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from s2s.ops.cpu.vectors import (
    FLOAT_LANES,
    FLOATS,
    INT,
    INT_LANES,
    INTS,
    LANE_NUMBERS,
    LANES,
    Typed,
    broadcast,
    call,
    halves,
)

_PAIR = types.UniTuple(FLOATS, 2)


def address(builder: Any, matrix: Any, row: Any, column: Any, unit: Any, pointee: Any) -> Any:
    """A pointer to `pointee`, at `column` values of the type `unit` into a row."""
    row_bytes = builder.mul(row, builder.extract_value(matrix.strides, 0))
    start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [row_bytes])
    first = builder.gep(builder.bitcast(start, unit.as_pointer()), [column])
    return builder.bitcast(first, pointee.as_pointer())


class _Place:
    """Where an intrinsic's first arguments, (matrix, row, column), point."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder, self.dtype = builder, signature.args[0].dtype
        self.matrix = context.make_array(signature.args[0])(context, builder, values[0])
        self.row, self.column = (
            context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)
        )
        self.lanes = ir.VectorType(self.matrix.data.type.pointee, LANES)

    def pointer(self, lanes: Any) -> Any:
        return address(self.builder, self.matrix, self.row, self.column, lanes.element, lanes)

    def extent(self) -> tuple[Any, Any]:
        """Whether the row has a whole vector from here, and which lanes it has if not."""
        builder = self.builder
        left = builder.sub(builder.extract_value(self.matrix.shape, 1), self.column)
        mask = builder.icmp_signed("<", LANE_NUMBERS, broadcast(builder, builder.trunc(left, INT)))
        return builder.icmp_signed(">=", left, left.type(LANES)), mask

    def masked(self, action: str) -> str:
        return f"llvm.masked.{action}.v{LANES}{self.lanes.element.intrinsic_name}.p0"

    def widened(self, stored: Any) -> Any:
        builder = self.builder
        if self.dtype == types.uint16:
            bits = builder.shl(builder.zext(stored, INT_LANES), broadcast(builder, INT(16)))
            return builder.bitcast(bits, FLOAT_LANES)
        return stored if self.dtype == types.float32 else builder.sitofp(stored, FLOAT_LANES)

    def narrowed(self, values: Any) -> Any:
        builder = self.builder
        if self.dtype == types.float32:
            return values
        assert self.dtype == types.uint16
        bits = builder.add(builder.bitcast(values, INT_LANES), broadcast(builder, INT(0x8000)))
        return builder.trunc(builder.lshr(bits, broadcast(builder, INT(16))), self.lanes)


@intrinsic
def load_whole(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """`matrix[row, column : column + LANES]`, which must all exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        return place.widened(builder.load(place.pointer(place.lanes), align=1))

    return FLOATS(matrix, row, column), generate


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """`matrix[row, column : column + LANES]`, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        pointer, (whole, mask) = place.pointer(place.lanes), place.extent()
        result, zeros = cgutils.alloca_once(builder, place.lanes), ir.Constant(place.lanes, None)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(pointer, align=1), result)
            with otherwise:
                part = call(builder, place.masked("load"), zeros.type, pointer, INT(1), mask, zeros)
                builder.store(part, result)
        return place.widened(builder.load(result))

    return FLOATS(matrix, row, column), generate


@intrinsic
def load_clamped(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """As `load`, from any column of float32. A row's first and last values go on outside it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        width, zero = builder.extract_value(place.matrix.shape, 1), place.column.type(0)
        columns = builder.add(broadcast(builder, builder.trunc(place.column, INT)), LANE_NUMBERS)
        inside = builder.icmp_unsigned("<", columns, broadcast(builder, builder.trunc(width, INT)))
        lane = FLOAT_LANES.element
        ends = [
            broadcast(
                builder, builder.load(address(builder, place.matrix, place.row, j, lane, lane))
            )
            for j in (zero, builder.sub(width, zero.type(1)))
        ]
        outside = builder.select(builder.icmp_signed("<", columns, INT_LANES(None)), *ends)
        pointer = place.pointer(FLOAT_LANES)
        return call(builder, place.masked("load"), FLOAT_LANES, pointer, INT(1), inside, outside)

    return FLOATS(matrix, row, column), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Typed:
    """Write `matrix[row, column : column + LANES]`, up to the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _Place(context, builder, signature, values)
        pointer, (whole, mask) = place.pointer(place.lanes), place.extent()
        stored = place.narrowed(values[3])
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(stored, pointer, align=1)
            with otherwise:
                call(builder, place.masked("store"), ir.VoidType(), stored, pointer, INT(1), mask)

    return types.none(matrix, row, column, FLOATS), generate


@intrinsic
def store_whole(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _Place(context, builder, signature, values)
        builder.store(place.narrowed(values[3]), place.pointer(place.lanes), align=1)

    return types.none(matrix, row, column, FLOATS), generate


@intrinsic
def store_totals(typing: Any, matrix: Any, row: Any, column: Any, vectors: Any) -> Typed:
    """Write the sum of each of four vectors, side by side, sharing the work of adding lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        parts = cgutils.unpack_tuple(builder, values[3])
        for _ in range(2):
            parts = [builder.fadd(*halves(builder, part)) for part in parts]
        picks = [ir.Constant(ir.VectorType(INT, 4), list(range(n, 8, 2))) for n in (0, 1)]
        while len(parts) > 1:
            first, second, *parts = parts
            parts.append(builder.fadd(*(builder.shuffle_vector(first, second, p) for p in picks)))
        pointer = _Place(context, builder, signature, values).pointer(parts[0].type)
        builder.store(parts[0], pointer, align=1)

    return types.none(matrix, row, column, types.UniTuple(FLOATS, 4)), generate


@intrinsic
def load_pair(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """Two vectors' worth from `column`, which must all exist, in the order that loads fastest.

    For bfloat16, that is the even places and then the odd ones.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _Place(context, builder, signature, values)
        pointer = place.pointer(place.lanes)
        if matrix.dtype == types.float32:
            pair = [builder.load(builder.gep(pointer, [INT(i)]), align=1) for i in (0, 1)]
        else:
            words = builder.load(builder.bitcast(pointer, INT_LANES.as_pointer()), align=1)
            even = builder.shl(words, broadcast(builder, INT(16)))
            odd = builder.and_(words, broadcast(builder, INT(-1 << 16)))
            pair = [builder.bitcast(bits, FLOAT_LANES) for bits in (even, odd)]
        return context.make_tuple(builder, _PAIR, pair)

    return _PAIR(matrix, row, column), generate


def _reordering(order: list[int]) -> Any:
    def define(typing: Any, like: Any, first: Any, second: Any) -> Typed:
        picks = order if like.dtype == types.uint16 else list(range(2 * LANES))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            masks = (ir.Constant(INT_LANES, picks[n : n + LANES]) for n in (0, LANES))
            pair = [builder.shuffle_vector(*values[1:], mask) for mask in masks]
            return context.make_tuple(builder, _PAIR, pair)

        return _PAIR(like, FLOATS, FLOATS), generate

    return intrinsic(define)


to_pair_order = _reordering([*range(0, 2 * LANES, 2), *range(1, 2 * LANES, 2)])
"""`to_pair_order(matrix, first, second)`: two vectors, as `load_pair` would give them from it."""
from_pair_order = _reordering([i // 2 + i % 2 * LANES for i in range(2 * LANES)])


@intrinsic
def load_words(typing: Any, matrix: Any, row: Any, word: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_Place(context, builder, signature, values).pointer(INT_LANES), align=4)

    return INTS(matrix, row, word), generate


@intrinsic
def store_words(typing: Any, matrix: Any, row: Any, word: Any, words: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _Place(context, builder, signature, values).pointer(INT_LANES)
        builder.store(values[3], pointer, align=4)

    return types.none(matrix, row, word, INTS), generate


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Typed:
    """Start to bring a value into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _Place(context, builder, signature, values)
        pointer = builder.bitcast(place.pointer(place.lanes), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(3), INT(1))

    return types.none(matrix, row, column), generate


@intrinsic
def per_word(typing: Any, matrix: Any) -> Typed:
    """How many of a matrix's values fill four bytes. The compiler sees a constant."""
    return types.intp(matrix), lambda *_: ir.IntType(64)(32 // matrix.dtype.bitwidth)


@intrinsic
def is_integral(typing: Any, matrix: Any) -> Typed:
    return types.boolean(matrix), lambda *_: ir.IntType(1)(matrix.dtype in types.signed_domain)
