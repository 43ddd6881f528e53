"""Cone beam in Triton, with the names and units of `ctfix.operators.kernel_geometry`."""

import triton
import triton.language as tl

from ctfix.operators.cuda.fan_kernels import SIZES, scale_at, squared_radius, tent, tile, trace

# Adding this float rounds to a whole number, which its low bits then hold: faster than converting.
ROUNDER, ROUNDER_BITS = tl.constexpr(1.5 * 2**23), tl.constexpr(0x4B400000)


@triton.jit(do_not_specialize=["per_view", "per_row", "rows", "columns", "first_row", "last_row"])
def make_cells(
    filtered, cells, per_view, per_row, rows, columns, first_row, last_row, width: tl.constexpr
):
    """For each pixel and its right neighbour, the value half way to the next row and the rise.

    One load then serves one interpolation. Rows beyond the detector repeat its end rows.
    """
    view, row = tl.program_id(0).to(tl.int64) // rows, tl.program_id(0) % rows
    column = tl.program_id(1) * width + tl.arange(0, width)[:, None]
    item = tl.arange(0, 4)[None, :]
    pixels, exists = filtered + view * per_view + column + item // 2, column + item // 2 < columns
    above = tl.load(
        pixels + tl.minimum(tl.maximum(first_row + row, 0), last_row) * per_row, exists, 0.0
    )
    below = tl.load(
        pixels + tl.minimum(tl.maximum(first_row + row + 1, 0), last_row) * per_row, exists, 0.0
    )
    place = cells + ((view * rows + row) * columns + column) * 4 + item
    tl.store(place, tl.where(item % 2 == 0, (above + below) * 0.5, below - above), column < columns)


@triton.jit(do_not_specialize=[*SIZES, "rows", "slices", "first_k", "level_row", "field_limit"])
def backproject(
    cells, volume, cos_sin, views, rows, columns, slices, size, field_limit, first_k, level_row,
    slice_fraction, row_fraction, rows_per_slice, axis_column, columns_per_voxel, divergence,
    across: tl.constexpr, down: tl.constexpr, depth: tl.constexpr,
):  # fmt: skip
    """Add ``cells[view, row, column, 4]`` to ``volume``; a thread sums ``depth`` slices.

    The cells cover every row that is reached. Slices and rows are counted from the source's level,
    split into whole numbers and fractions, so that all slabs round alike.
    """
    row, column = tile(tl.program_id(0), size, across, down)
    half, top = (size - 1) * 0.5, tl.program_id(1) * depth
    seen = squared_radius(row, column, size) <= field_limit
    x, y = tl.where(seen, column - half, 0.0), tl.where(seen, half - row, 0.0)
    sums = (tl.zeros((across * down,), tl.float32),) * depth
    for view in range(views * tl.max(seen.to(tl.int32))):
        cos, sin = tl.load(cos_sin + view), tl.load(cos_sin + views + view)
        scale = scale_at(y * cos - x * sin, divergence)
        projected = axis_column + columns_per_voxel * scale * (x * cos + y * sin)
        left = tl.clamp(tl.floor(projected), 0.0, columns - 1.0)
        near = scale * scale * tent(projected - left)
        far = scale * scale * tent(projected - left - 1.0)
        step = rows_per_slice * scale
        level = row_fraction - 0.5 - step * slice_fraction
        first = level_row * columns + left.to(tl.int32)
        added = ()
        for z in tl.static_range(depth):
            position = level + step * (first_k + top + z)
            rounded = position + ROUNDER
            index = first + (rounded.to(tl.int32, bitcast=True) - ROUNDER_BITS) * columns
            start = cells + index.to(tl.uint32).to(tl.int64) * 4
            cell = tl.load(start[:, None] + tl.arange(0, 4)[None, :])
            values, rises = tl.split(tl.reshape(cell, (across * down, 2, 2)))
            near_value, far_value = tl.split(values)
            near_rise, far_rise = tl.split(rises)
            total = sums[z] + near * near_value + far * far_value
            rise = near * near_rise + far * far_rise
            added += (total + (position - (rounded - ROUNDER)) * rise,)
        sums = added
        cells += rows * columns * 4
    inside = seen & (row < size) & (column < size)
    for z in tl.static_range(depth):
        if top + z < slices:
            place = volume + ((top + z).to(tl.int64) * size + row) * size + column
            tl.store(place, tl.load(place, inside) + sums[z], inside)


@triton.jit(do_not_specialize=[*SIZES, "rows", "slices", "first_k", "level_slice"])
def project(
    volume, projections, cos_sin, views, rows, columns, slices, size, first_k, level_slice,
    row_fraction, slice_fraction, rows_per_slice, axis_column, columns_per_voxel, divergence,
    voxel_mm, adjoint: tl.constexpr, across: tl.constexpr, down: tl.constexpr,
):  # fmt: skip
    """Project ``volume[y, x, slice]`` to ``projections[view, row, column]``, or the adjoint."""
    column, row = tile(tl.program_id(1), rows, across, down)
    view, half = tl.program_id(0), (size - 1) * 0.5
    cos, sin = tl.load(cos_sin + view), tl.load(cos_sin + views + view)
    along = (column - axis_column) / columns_per_voxel
    sideways, start, slope, ahead, passing = trace(cos, sin, along, divergence, half)
    per_plane, per_line = tl.where(sideways, 1, size), tl.where(sideways, size, 1)
    widening, height = divergence / ahead, (first_k + row - row_fraction) / rows_per_slice
    place = projections + (view.to(tl.int64) * rows + row) * columns + column
    length, exists = voxel_mm * tl.sqrt(1.0 + slope * slope), (row < rows) & (column < columns)
    total = tl.zeros((across * down,), tl.float32)
    if adjoint:
        total = tl.load(place, exists, 0.0) * length
    for plane in range(size):
        crossing, distance = start + slope * plane, 1.0 + widening * (plane - passing)
        position = slice_fraction + height * distance
        line, above = tl.floor(crossing).to(tl.int32), tl.floor(position).to(tl.int32)
        upper = tl.minimum(tl.maximum(above + level_slice, 0), slices - 1)
        lower = tl.minimum(tl.maximum(above + level_slice + 1, 0), slices - 1)
        for side in tl.static_range(2):
            hit = (line + side >= 0) & (line + side < size) & (distance > 0)
            voxels = volume + (plane * per_plane + (line + side) * per_line).to(tl.int64) * slices
            weight, fraction = tent(crossing - (line + side)), position - above
            if adjoint:
                share = weight * total
                tl.atomic_add(voxels + upper, share * (1 - fraction), hit & exists, "relaxed")
                tl.atomic_add(voxels + lower, share * fraction, hit & exists, "relaxed")
            else:
                top, bottom = tl.load(voxels + upper, hit, 0.0), tl.load(voxels + lower, hit, 0.0)
                total += weight * (top + fraction * (bottom - top))
    if not adjoint:
        tl.store(place, total * length, exists)
