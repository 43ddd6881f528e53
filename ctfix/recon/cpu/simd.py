"""The CPU engine's inner loops, as vector instructions that Numba's loops would not become.

Both add to a line of sums along z a list of *taps*. A tap is a weighted blend of two neighbouring
lines of a source array. In cone beam the blend is also resampled, at ``first + step * k``.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
UNROLL = 4  # vectors of sums held in registers while the taps go by

# Up to this step, the samples of one vector lie within two vectors of the source.
LARGEST_PERMUTED_STEP = 1.99 if LANES > 4 else -1.0

# The rows of a table of taps.
NEAR, FAR, FIRST, STEP = range(4)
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

    def address(self, pointer: ir.Value, vectors: int) -> ir.Value:
        start = self.builder.gep(pointer, [LONG(vectors * LANES)])
        return self.builder.bitcast(start, FLOATS.as_pointer())

    def load(self, pointer: ir.Value, vectors: int = 0) -> ir.Value:
        return self.builder.load(self.address(pointer, vectors), align=4)

    def clip(self, value: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        for worse, limit in (("<", low), (">", high)):
            outside = self.builder.fcmp_unordered(worse + "=", value, limit)
            value = self.builder.select(outside, limit, value)
        return value

    def permute(self, low: ir.Value, high: ir.Value, index: ir.Value) -> ir.Value:
        """Lanes of two vectors laid end to end."""
        if LANES == 16:
            return self.call("x86.avx512.vpermi2var.ps.512", low, index, high)
        in_high = self.builder.icmp_signed("<", self.builder.shl(index, INTS([28] * 8)), INTS(None))
        return self.builder.select(
            in_high, *(self.call("x86.avx2.permps", half, index) for half in (high, low))
        )

    def gather(self, pointer: ir.Value, index: ir.Value) -> ir.Value:
        result = ir.Constant(FLOATS, None)
        for lane in map(INT, range(LANES)):
            source = self.builder.gep(pointer, [self.builder.extract_element(index, lane)])
            result = self.builder.insert_element(result, self.builder.load(source), lane)
        return result


class _Tap(_Vectors):
    """One tap, inside the loop over them."""

    def __init__(self, builder: ir.IRBuilder, lines: list[ir.Value], entry: ir.Value) -> None:
        super().__init__(builder)
        self.lines, self.entry = lines, entry

    def field(self, row: int) -> ir.Value:
        return self.splat(self.builder.load(self.builder.gep(self.entry, [LONG(row * MOST_TAPS)])))

    def blend(self, read: Callable[[ir.Value], ir.Value], plus: ir.Value | None = None) -> ir.Value:
        near, far = map(read, self.lines)
        if plus is None:
            return self.multiply_add(
                self.field(NEAR), near, self.builder.fmul(self.field(FAR), far)
            )
        return self.multiply_add(
            self.field(NEAR), near, self.multiply_add(self.field(FAR), far, plus)
        )

    def add_straight(self, total: ir.Value, at: ir.Value) -> ir.Value:
        return self.blend(lambda line: self.load(self.builder.gep(line, [at])), total)

    def add_resampled(
        self, total: ir.Value, k: ir.Value, ends: list[ir.Value], permuted: bool
    ) -> ir.Value:
        builder, one = self.builder, INTS([1] * LANES)
        position = self.clip(self.multiply_add(self.field(STEP), k, self.field(FIRST)), *ends)
        whole = self.call(f"floor.v{LANES}f32", position)
        index = builder.fptosi(whole, INTS)
        if permuted:
            base = builder.extract_element(index, INT(0))
            low, high = (
                self.blend(lambda line, half=half: self.load(builder.gep(line, [base]), half))  # type: ignore[misc]
                for half in (0, 1)
            )
            index = builder.sub(index, self.splat(base))
            above, below = (self.permute(low, high, i) for i in (index, builder.add(index, one)))
        else:
            above, below = (
                self.blend(lambda line, i=i: self.gather(line, i))  # type: ignore[misc]
                for i in (index, builder.add(index, one))
            )
        fraction, rise = builder.fsub(position, whole), builder.fsub(below, above)
        return builder.fadd(total, self.multiply_add(fraction, rise, above))


@intrinsic
def add_taps(  # type: ignore[no-untyped-def]
    _, sums, at, depth, source, shift, starts, apart, table, count, resampling
):
    """Add ``count`` taps to ``sums[at : at + depth]``; ``depth`` is a multiple of `LANES`.

    Tap ``t`` blends the lines at ``starts[t]`` and ``starts[t] + apart`` of ``source[shift:]``.
    ``resampling`` is ``(k of the first sum, lowest position, highest position, largest step)``,
    and a largest step of 0 means none. Two vectors past a line's end must be readable.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        sums, at, depth, source, shift, starts, apart, table, count, resampling = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, numba.types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vectors, source = _Vectors(builder), builder.gep(source, [shift])
        origin, *ends, largest_step = cgutils.unpack_tuple(builder, resampling)
        ends = [vectors.splat(end) for end in ends]

        def add_vectors(z: ir.Value, unroll: int, kind: str) -> None:
            line = builder.gep(sums, [builder.add(at, z)])
            totals = [
                cgutils.alloca_once_value(builder, vectors.load(line, v)) for v in range(unroll)
            ]
            first_k = vectors.splat(builder.fadd(origin, builder.sitofp(z, FLOAT)))
            with cgutils.for_range(builder, count) as loop:
                near = builder.gep(source, [builder.load(builder.gep(starts, [loop.index]))])
                lines = [near, builder.gep(near, [apart])]
                tap = _Tap(builder, lines, builder.gep(table, [loop.index]))
                for v, total in enumerate(totals):
                    if kind == "straight":
                        added = tap.add_straight(
                            builder.load(total), builder.add(z, LONG(v * LANES))
                        )
                    else:
                        lanes = FLOATS([float(v * LANES + lane) for lane in range(LANES)])
                        k = builder.fadd(first_k, lanes)
                        added = tap.add_resampled(builder.load(total), k, ends, kind == "permuted")
                    builder.store(added, total)
            for v, total in enumerate(totals):
                builder.store(builder.load(total), vectors.address(line, v), align=4)

        def add_line(kind: str) -> None:
            split = builder.sub(depth, builder.urem(depth, LONG(UNROLL * LANES)))
            for start, stop, unroll in ((LONG(0), split, UNROLL), (split, depth, 1)):
                with cgutils.for_range_slice(builder, start, stop, LONG(unroll * LANES)) as (z, _):
                    add_vectors(z, unroll, kind)

        def step_at_most(limit: float) -> Any:
            return builder.if_else(builder.fcmp_ordered("<=", largest_step, FLOAT(limit)))

        with step_at_most(0.0) as (straight, resampled):
            with straight:
                add_line("straight")
            with resampled, step_at_most(LARGEST_PERMUTED_STEP) as (permuted, gathered):
                with permuted:
                    add_line("permuted" if LANES > 4 else "gathered")
                with gathered:
                    add_line("gathered")

    long, four = numba.int64, numba.types.UniTuple(numba.float32, 4)
    return numba.void(sums, long, long, source, long, starts, long, table, long, four), generate
