"""The CPU engine's inner loops, as vector instructions that Numba's loops would not become.

Both add to a line of sums along z a list of *taps*. A tap is a weighted blend of two neighbouring
lines of a source array. In cone beam the blend is also resampled, at ``start + step * z``: one
vector of it is permuted into as many samples as lie within that vector.

Positions are fixed-point numbers: addresses then come from integer arithmetic, well ahead of the
vectors that need them, and every slab rounds alike.
"""

from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

intrinsic: Callable[..., Any] = numba.extending.intrinsic

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _FEATURE_LIST.split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8
UNROLLS = 4, 2, 1  # vectors of sums held in registers while the taps go by

FRACTION_BITS = 23  # those of a float32
ONE = 1 << FRACTION_BITS

# The rows of the two tables that describe the taps.
NEAR, FAR = range(2)
START, STEP = range(2)
MOST_TAPS = 128

FLOAT, INT, LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
LANE_NUMBERS = INTS(list(range(LANES)))

_Reading = Callable[["_Tap", ir.Value], ir.Value]


class _Vectors:
    """Vector arithmetic on an LLVM builder."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def call(self, name: str, *arguments: ir.Value) -> ir.Value:
        """An intrinsic whose result has the type of its first argument."""
        kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"fmuladd.v{LANES}f32", a, b, c)

    def add_in_order(self, total: ir.Value, term: ir.Value) -> ir.Value:
        """With a flag of its own, Numba's fast mathematics cannot chain the term into the total."""
        return self.builder.fadd(total, term, flags=["nsz"])

    def splat(self, value: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(value.type, LANES), None)
        one = self.builder.insert_element(empty, value, INT(0))
        return self.builder.shuffle_vector(one, empty, INTS(0))

    def address(self, line: ir.Value, offset: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(line, [offset]), FLOATS.as_pointer())

    def load(self, line: ir.Value, offset: ir.Value) -> ir.Value:
        return self.builder.load(self.address(line, offset), align=4)

    def permute(self, values: ir.Value, index: ir.Value) -> ir.Value:
        """``values[index % LANES]``."""
        if "+avx512f" in _FEATURES:
            return self.call("x86.avx512.permvar.sf.512", values, index)
        if "+avx2" in _FEATURES:
            return self.call("x86.avx2.permps", values, index)
        index = self.builder.and_(index, INTS(LANES - 1))
        is_arm = _TRIPLE.startswith(("aarch64", "arm64"))
        return (self._permute_bytes if is_arm else self._permute_in_memory)(values, index)

    def _permute_bytes(self, values: ir.Value, index: ir.Value) -> ir.Value:
        """Arm looks bytes up in a table of two registers, one register at a time."""
        builder, both = self.builder, ir.VectorType(ir.IntType(8), 32)

        def shuffled(one: ir.Value, other: ir.Value, lanes: range) -> ir.Value:
            return builder.shuffle_vector(one, other, ir.VectorType(INT, len(lanes))(list(lanes)))

        def halves(vector: ir.Value) -> list[ir.Value]:
            vector = builder.bitcast(vector, both)
            return [shuffled(vector, vector, range(start, start + 16)) for start in (0, 16)]

        places = builder.add(builder.mul(index, INTS(0x04040404)), INTS(0x03020100))
        low, high = (
            self.call("aarch64.neon.tbl2.v16i8", *halves(values), half) for half in halves(places)
        )
        return builder.bitcast(shuffled(low, high, range(32)), FLOATS)

    def _permute_in_memory(self, values: ir.Value, index: ir.Value) -> ir.Value:
        builder, stored = self.builder, cgutils.alloca_once(self.builder, FLOAT, LANES)
        builder.store(values, self.address(stored, LONG(0)), align=4)
        for lane in map(INT, range(LANES)):
            value = builder.load(builder.gep(stored, [builder.extract_element(index, lane)]))
            values = builder.insert_element(values, value, lane)
        return values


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

    def straight(self, z: ir.Value) -> ir.Value:
        """What the tap adds to the vector of sums at ``z``."""
        return self._blend(self.builder.add(self.start, z))

    def resampled(self, z: ir.Value) -> ir.Value:
        """The same in cone beam, where the lanes beyond the last sample hold nonsense."""
        builder = self.builder
        first = builder.add(self.start, builder.mul(self.step, z))
        blend = self._blend(builder.ashr(first, LONG(FRACTION_BITS)))
        positions = builder.add(
            self.splat(builder.and_(builder.trunc(first, INT), INT(ONE - 1))),
            builder.mul(self.splat(builder.trunc(self.step, INT)), LANE_NUMBERS),
        )
        index = builder.lshr(positions, INTS(FRACTION_BITS))
        above, below = (self.permute(blend, builder.add(index, INTS(n))) for n in (0, 1))
        # Under the exponent of 1.0, the bits of a fraction are the float 1 + fraction.
        bits = builder.or_(builder.and_(positions, INTS(ONE - 1)), INTS(127 * ONE))
        fraction = builder.fsub(builder.bitcast(bits, FLOATS), FLOATS(1))
        return self.multiply_add(fraction, builder.fsub(below, above), above)

    def _blend(self, offset: ir.Value) -> ir.Value:
        near, far = (self.load(line, offset) for line in self.lines)
        return self.multiply_add(self.near, near, self.builder.fmul(self.far, far))


@intrinsic
def add_taps(_: Any, *kinds: Any) -> Any:
    """``add_taps(sums, at, depth, source, apart, weights, places, count, samples)``.

    Adds ``count`` taps, whose two lines are ``apart`` in ``source``, to ``sums[at : at + depth]``.
    A vector of the source holds that many ``samples``; 0 reads it straight, from a plain index.
    Up to a vector is written past the sums, and two are read past the last sample.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> None:
        sums, at, depth, source, apart, weights, places, count, samples = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, numba.types.Array)
            else value
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        )
        vectors, line = _Vectors(builder), builder.gep(sums, [at])
        lines = [source, builder.gep(source, [apart])]

        def add_vectors(first: ir.Value, unroll: int, used: ir.Value, read: _Reading) -> None:
            heights = [builder.add(first, builder.mul(used, LONG(n))) for n in range(unroll)]
            before = [vectors.load(line, z) for z in heights]
            totals = [cgutils.alloca_once_value(builder, value) for value in before]
            with cgutils.for_range(builder, count) as loop:
                tap = _Tap(builder, lines, [weights, places], loop.index)
                for z, total in zip(heights, totals, strict=True):
                    builder.store(vectors.add_in_order(builder.load(total), read(tap, z)), total)
            # Unused lanes overlap the next vector, whose sums are therefore stored later.
            is_used = builder.icmp_signed(
                "<", LANE_NUMBERS, vectors.splat(builder.trunc(used, INT))
            )
            for z, old, total in zip(heights, before, totals, strict=True):
                new = builder.select(is_used, builder.load(total), old)
                builder.store(new, vectors.address(line, z), align=4)

        def add_line(used: ir.Value, read: _Reading) -> None:
            done = cgutils.alloca_once_value(builder, LONG(0))
            for unroll in UNROLLS:
                stop = builder.sub(depth, builder.mul(used, LONG(unroll - 1)))
                stride = builder.mul(used, LONG(unroll))
                with cgutils.for_range_slice(builder, builder.load(done), stop, stride) as (z, _):
                    add_vectors(z, unroll, used, read)
                    builder.store(builder.add(z, stride), done)

        with builder.if_else(builder.icmp_signed("==", samples, LONG(0))) as (straight, resampled):
            with straight:
                add_line(LONG(LANES), _Tap.straight)
            with resampled:
                add_line(samples, _Tap.resampled)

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
