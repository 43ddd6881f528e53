"""The CPU engine's inner loops, as vector instructions that Numba's loops would not become.

Both add to a line of sums along z a list of *taps*. A tap is a weighted blend of two neighbouring
lines of a source array. In cone beam the blend is also resampled, at ``start + step * z``.
Positions are fixed-point numbers: addresses then come from integer arithmetic, well ahead of the
vectors that need them, and every slab rounds alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba.extending
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

intrinsic: Callable[..., Any] = numba.extending.intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
UNROLL = 4  # vectors of sums held in registers while the taps go by

FRACTION_BITS = 23  # those of a float32
ONE = 1 << FRACTION_BITS

# How the blend is read. Up to these steps, the samples of one vector lie within two vectors of the
# source: even if those start at a multiple of half a vector, which loads faster, or else anywhere.
STRAIGHT, ALIGNED, PERMUTED, GATHERED = range(4)
LARGEST_ALIGNED_STEP, LARGEST_PERMUTED_STEP = 1.5, 2.0

# The rows of the two tables that describe the taps.
NEAR, FAR = range(2)
START, STEP = range(2)
MOST_TAPS = 128

FLOAT, INT, LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


class _Vectors:
    """Vector arithmetic on an LLVM builder."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def call(self, name: str, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(FLOATS, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"fmuladd.v{LANES}f32", a, b, c)

    def splat(self, value: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(value.type, LANES), None)
        one = self.builder.insert_element(empty, value, INT(0))
        return self.builder.shuffle_vector(one, empty, INTS([0] * LANES))

    def address(self, offset: ir.Value, line: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(line, [offset]), FLOATS.as_pointer())

    def load(self, offset: ir.Value, line: ir.Value) -> ir.Value:
        return self.builder.load(self.address(offset, line), align=4)

    def gather(self, offsets: list[ir.Value], line: ir.Value) -> ir.Value:
        result = ir.Constant(FLOATS, None)
        for lane, offset in enumerate(offsets):
            value = self.builder.load(self.builder.gep(line, [offset]))
            result = self.builder.insert_element(result, value, INT(lane))
        return result

    def permute(self, low: ir.Value, high: ir.Value, index: ir.Value) -> ir.Value:
        """Lanes of two vectors laid end to end."""
        if LANES == 16:
            return self.call("x86.avx512.vpermi2var.ps.512", low, index, high)
        in_high = self.builder.icmp_signed(">", index, INTS([LANES - 1] * LANES))
        halves = (self.call("x86.avx2.permps", half, index) for half in (high, low))
        return self.builder.select(in_high, *halves)


class _Tap(_Vectors):
    """One tap, inside the loop over them."""

    def __init__(
        self, builder: ir.IRBuilder, lines: list[ir.Value], tables: list[ir.Value], index: ir.Value
    ) -> None:
        super().__init__(builder)
        near, far, self.start, self.step = (
            builder.load(builder.gep(table, [builder.add(index, LONG(row * MOST_TAPS))]))
            for table in tables
            for row in range(2)
        )
        self.lines, self.near, self.far = lines, self.splat(near), self.splat(far)

    def blend(self, read: Callable[[ir.Value], ir.Value]) -> ir.Value:
        near, far = map(read, self.lines)
        return self.multiply_add(self.near, near, self.builder.fmul(self.far, far))

    def sample(self, z: ir.Value, reading: int) -> ir.Value:
        """What the tap adds to the vector of sums at ``z``."""
        builder = self.builder
        if reading == STRAIGHT:
            return self.blend(partial(self.load, builder.add(self.start, z)))
        first = builder.add(self.start, builder.mul(self.step, z))
        rises = builder.mul(self.splat(builder.trunc(self.step, INT)), INTS(list(range(LANES))))
        alignment = ONE * (LANES // 2 if reading == ALIGNED else 1)
        past = builder.add(
            self.splat(builder.and_(builder.trunc(first, INT), INT(alignment - 1))), rises
        )
        if reading == GATHERED or LANES == 4:
            above, below = self._gathered(first)
        else:
            above, below = self._permuted(builder.and_(first, LONG(-alignment)), past)
        # Under the exponent of 1.0, the bits of a fraction are the float 1 + fraction.
        bits = builder.or_(builder.and_(past, INTS([ONE - 1] * LANES)), INTS([127 * ONE] * LANES))
        fraction = builder.fsub(builder.bitcast(bits, FLOATS), FLOATS([1.0] * LANES))
        return self.multiply_add(fraction, builder.fsub(below, above), above)

    def _permuted(self, first: ir.Value, past: ir.Value) -> list[ir.Value]:
        builder = self.builder
        base = builder.ashr(first, LONG(FRACTION_BITS))
        low, high = (self.blend(partial(self.load, builder.add(base, LONG(n)))) for n in (0, LANES))
        index = builder.lshr(past, INTS([FRACTION_BITS] * LANES))
        return [self.permute(low, high, builder.add(index, INTS([n] * LANES))) for n in (0, 1)]

    def _gathered(self, first: ir.Value) -> list[ir.Value]:
        builder = self.builder
        positions = [builder.add(first, builder.mul(self.step, LONG(n))) for n in range(LANES)]
        above = [builder.ashr(position, LONG(FRACTION_BITS)) for position in positions]
        below = [builder.add(offset, LONG(1)) for offset in above]
        return [self.blend(partial(self.gather, offsets)) for offsets in (above, below)]


@intrinsic
def add_taps(_: Any, *kinds: Any) -> Any:
    """``add_taps(sums, at, depth, source, apart, weights, places, count, reading)``.

    Adds ``count`` taps to ``sums[at : at + depth]``, where ``depth`` is a multiple of `LANES`.
    A tap's two lines are ``apart`` in ``source``. Its start is a plain index if the ``reading`` is
    `STRAIGHT`. Two vectors past its last sample must be readable.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> None:
        sums, at, depth, source, apart, weights, places, count, chosen = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, numba.types.Array)
            else value
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        )
        vectors, line = _Vectors(builder), builder.gep(sums, [at])
        lines = [source, builder.gep(source, [apart])]

        def add_vectors(first_z: ir.Value, unroll: int, reading: int) -> None:
            heights = [builder.add(first_z, LONG(n * LANES)) for n in range(unroll)]
            totals = [cgutils.alloca_once_value(builder, vectors.load(z, line)) for z in heights]
            with cgutils.for_range(builder, count) as loop:
                tap = _Tap(builder, lines, [weights, places], loop.index)
                for z, total in zip(heights, totals, strict=True):
                    builder.store(builder.fadd(builder.load(total), tap.sample(z, reading)), total)
            for z, total in zip(heights, totals, strict=True):
                builder.store(builder.load(total), vectors.address(z, line), align=4)

        rest = builder.sub(depth, builder.urem(depth, LONG(UNROLL * LANES)))
        for reading in (STRAIGHT, ALIGNED, PERMUTED, GATHERED):
            with builder.if_then(builder.icmp_signed("==", chosen, LONG(reading))):
                for start, stop, unroll in ((LONG(0), rest, UNROLL), (rest, depth, 1)):
                    stride = LONG(unroll * LANES)
                    with cgutils.for_range_slice(builder, start, stop, stride) as (z, _):
                        add_vectors(z, unroll, reading)

    return numba.void(numba.types.StarArgTuple(kinds)), generate


@intrinsic
def new_table(_: Any, number: Any) -> Any:
    """A table on the stack. The compiler knows that nothing overlaps it, and vectorises."""
    kind = numba.types.Array(number.dtype, 2, "C")

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        table, size = context.make_array(kind)(context, builder), number.dtype.bitwidth // 8
        data = cgutils.alloca_once(builder, context.get_data_type(number.dtype), 2 * MOST_TAPS)
        shape, strides = [LONG(2), LONG(MOST_TAPS)], [LONG(size * MOST_TAPS), LONG(size)]
        context.populate_array(
            table, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
        )
        return table._getvalue()

    return kind(number), generate
