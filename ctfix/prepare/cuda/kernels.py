"""`ctfix.prepare.kernels.to_transmission` and `ctfix.prepare.resample` in Triton.

A program takes ``width`` consecutive pixels of a block that has fewer than 2³¹.
"""

import math

import triton
import triton.language as tl

from ctfix.prepare import kernels

HOT_FACTOR = tl.constexpr(float(kernels.HOT_FACTOR))
HOT_MARGIN = tl.constexpr(float(kernels.HOT_MARGIN))
HOT_SIGMAS = tl.constexpr(kernels.HOT_SIGMAS)
LIT_COUNTS = tl.constexpr(kernels.LIT_COUNTS)
LIT_TRANSMISSION = tl.constexpr(kernels.LIT_TRANSMISSION)
INFINITY = tl.constexpr(math.inf)
SIZES = ["pixels", "rows", "columns"]  # never specialised on, so that nothing is compiled twice


@triton.jit
def locate(pixels, rows, columns, width: tl.constexpr):
    """This program's pixels, with their views, rows and columns. The last pixel pads them."""
    place = tl.program_id(0) * width + tl.arange(0, width)
    pixel = tl.minimum(place, pixels - 1)
    line = pixel // columns
    return place, pixel, line // rows, line % rows, pixel % columns


@triton.jit
def measure(stored, dark, earlier, later, share, flux, shift, wanted):
    """The transmission ``shift`` pixels on, and what one stored unit stands for there."""
    before, after = tl.load(earlier + shift, wanted, 1.0), tl.load(later + shift, wanted, 1.0)
    per_value = 1.0 / (flux * (before + share * (after - before)))
    signal = tl.load(stored + shift, wanted, 0.0) - tl.load(dark + shift, wanted, 0.0)
    return signal * per_value, per_value


@triton.jit(do_not_specialize=[*SIZES, "first_row", "height"])
def to_transmission(
    block, out, dark, gains, per_view, counts, pixels, rows, columns, first_row, height,
    one_count, least_counts, ceiling, across_rows: tl.constexpr, width: tl.constexpr,
):  # fmt: skip
    """Flat-field correct, with dead and hot pixels as infinity; count starved and saturated ones.

    ``per_view`` holds each view's earlier and later flat, the later one's share, and the flux.
    """
    place, pixel, view, row, column = locate(pixels, rows, columns, width)
    exists, on_detector = place < pixels, (first_row + row) * columns + column
    stored, dark = block + pixel, dark + on_detector
    earlier = gains + tl.load(per_view + 4 * view).to(tl.int64) * height * columns + on_detector
    later = gains + tl.load(per_view + 4 * view + 1).to(tl.int64) * height * columns + on_detector
    share, flux = tl.load(per_view + 4 * view + 2), tl.load(per_view + 4 * view + 3)
    value, per_value = measure(stored, dark, earlier, later, share, flux, 0, exists)
    aside = tl.where(column > 0, -1, tl.minimum(columns - 1, 1))
    beside, _ = measure(stored, dark, earlier, later, share, flux, aside, exists)
    count = per_value * one_count
    is_empty = exists & (value <= least_counts * count)
    is_suspect = is_empty | (exists & (value > beside * HOT_FACTOR + HOT_MARGIN))

    darkest, brightest = tl.full((width,), INFINITY, tl.float32), tl.zeros((width,), tl.float32)
    for down in tl.static_range(-1, 2):
        for right in tl.static_range(-1, 2):
            if (down == 0 and right != 0) or (down != 0 and across_rows):
                wanted = is_suspect & (row + down >= 0) & (row + down < rows)
                wanted &= (column + right >= 0) & (column + right < columns)
                shift = down * columns + right
                near, _ = measure(stored, dark, earlier, later, share, flux, shift, wanted)
                wanted &= tl.abs(near) < INFINITY
                darkest = tl.where(wanted & (near < darkest), near, darkest)
                brightest = tl.where(wanted & (near > brightest), near, brightest)

    is_dead = is_empty & (darkest > tl.maximum(count * LIT_COUNTS, LIT_TRANSMISSION))
    noise = tl.sqrt(tl.maximum(brightest, count) * count) * HOT_SIGMAS
    is_hot = is_suspect & (value > brightest * HOT_FACTOR + HOT_MARGIN + noise)
    if not across_rows:
        is_hot &= value > HOT_FACTOR
    value = tl.where(is_dead | is_hot, INFINITY, tl.where(is_empty, count * 0.5, value))
    tl.store(out + pixel, value, exists)
    tl.atomic_add(counts, tl.sum(is_empty.to(tl.int32) - is_dead.to(tl.int32)), sem="relaxed")
    is_saturated = exists & (tl.load(stored) >= ceiling)
    tl.atomic_add(counts + 1, tl.sum(is_saturated.to(tl.int32)), sem="relaxed")


@triton.jit
def catmull_rom(distance):
    far = tl.abs(distance)
    inner = (1.5 * far - 2.5) * far * far + 1.0
    outer = -0.5 * (far - 1.0) * (far - 2.0) * (far - 2.0)
    return tl.where(far < 1.0, inner, outer)


@triton.jit
def mapped(matrix_row, x, y):
    return tl.load(matrix_row) * x + tl.load(matrix_row + 1) * y + tl.load(matrix_row + 2)


@triton.jit(do_not_specialize=[*SIZES, "source_rows", "source_columns"])
def resample(
    block, out, matrices, xs, ys, squeeze, pixels, rows, columns, source_rows, source_columns,
    width: tl.constexpr,
):  # fmt: skip
    place, pixel, view, row, column = locate(pixels, rows, columns, width)
    x, y = tl.load(xs + column), tl.load(squeeze + column) * tl.load(ys + row)
    matrix = matrices + 9 * view
    scale = 1.0 / mapped(matrix + 6, x, y)
    u = tl.clamp(mapped(matrix, x, y) * scale, 0.0, source_columns - 1.0)
    v = tl.clamp(mapped(matrix + 3, x, y) * scale, 0.0, source_rows - 1.0)
    left, top = u.to(tl.int32), v.to(tl.int32)
    total = tl.zeros((width,), tl.float32)
    for down in tl.static_range(-1, 3):
        line = view * source_rows + tl.minimum(tl.maximum(top + down, 0), source_rows - 1)
        along = tl.zeros((width,), tl.float32)
        for right in tl.static_range(-1, 3):
            tap = tl.minimum(tl.maximum(left + right, 0), source_columns - 1)
            along += catmull_rom(u - (left + right)) * tl.load(block + line * source_columns + tap)
        total += catmull_rom(v - (top + down)) * along
    tl.store(out + pixel, total, place < pixels)
