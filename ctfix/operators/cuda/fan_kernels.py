"""Fan and parallel beam in Triton, with the names and units of `ctfix.operators.kernel_geometry`.

Arrays are ``[group, ..., 4]``: a thread serves four slices with one 16-byte load. A ray and a voxel
are coupled by a tent function of their distance, whose width is a column in backprojection and a
voxel in Joseph's projection. Each kernel gathers with either tent, which gives both operators and
their exact transposes without atomic additions.
"""

import triton
import triton.language as tl

SIZES = ["views", "columns", "size"]  # never specialised on, so that nothing is compiled twice


@triton.jit
def tent(distance):
    """The weight of linear interpolation."""
    return tl.maximum(1.0 - tl.abs(distance), 0.0)


@triton.jit
def scale_at(behind, divergence):
    """The magnification of a voxel, relative to the axis."""
    return tl.fdiv(1.0, tl.maximum(1.0 + divergence * behind, 1e-3))  # finite at the source


@triton.jit
def tile(block, width, across: tl.constexpr, down: tl.constexpr):
    """Rows and columns of the ``block``-th tile of a plane."""
    lane, tiles = tl.arange(0, across * down), tl.cdiv(width, across)
    return block // tiles * down + lane // across, block % tiles * across + lane % across


@triton.jit
def squared_radius(row, column, size):
    y, x = 2 * row + 1 - size, 2 * column + 1 - size  # in half voxels
    return y * y + x * x


@triton.jit
def trace(cos, sin, along, divergence, half):
    """A ray as ``start + slope * plane``, in the planes of voxels that it crosses most steeply.

    Returns whether those are columns, the start, the slope, the ray's advance across the planes
    per voxel of depth, and the plane in which it passes the axis.
    """
    tan_fan = along * divergence
    row, column = half - along * sin, half + along * cos
    down, right = -cos - tan_fan * sin, tan_fan * cos - sin
    sideways = tl.abs(right) > tl.abs(down)
    ahead = tl.where(sideways, right, down)
    slope = tl.where(sideways, down, right) / ahead
    passing = tl.where(sideways, column, row)
    return sideways, tl.where(sideways, row, column) - slope * passing, slope, ahead, passing


@triton.jit(do_not_specialize=[*SIZES, "field_limit"])
def to_voxels(
    sinograms, images, cos_sin, views, columns, size, field_limit,
    axis_column, columns_per_voxel, divergence, voxel_mm,
    joseph: tl.constexpr, across: tl.constexpr, down: tl.constexpr,
):  # fmt: skip
    """``[group, view, column, 4]`` to ``[group, row, column, 4]``."""
    row, column = tile(tl.program_id(0), size, across, down)
    row, column, item = row[:, None], column[:, None], tl.arange(0, 4)[None, :]
    group, half = tl.program_id(1).to(tl.int64), (size - 1) * 0.5
    x, y = column - half, half - row
    sinograms += group * views * columns * 4
    total = tl.zeros((across * down, 4), tl.float32)
    on_grid, radius = (row < size) & (column < size), squared_radius(row, column, size)
    if joseph:
        # No ray further than this from a voxel's projection comes within a voxel of it.
        near = divergence * (tl.sqrt(tl.max(tl.where(on_grid, radius, 0)) * 0.25) + 1.0)
        bound = tl.maximum((1.0 - near) * tl.sqrt(tl.maximum(1.0 - near * near, 0.0)), 1e-9)
        reach = columns_per_voxel / bound
        taps = tl.minimum(2.0 * reach + 1.0, columns * 1.0).to(tl.int32)
        for view in range(views):
            cos, sin = tl.load(cos_sin + view), tl.load(cos_sin + views + view)
            along, behind = x * cos + y * sin, y * cos - x * sin
            distance = 1.0 + divergence * behind
            projected = axis_column + columns_per_voxel * along * scale_at(behind, divergence)
            first = tl.clamp(tl.floor(projected - reach) + 1.0, 0.0, columns * 1.0)
            for tap in range(taps):
                ray = (first + tap - axis_column) * (1.0 / columns_per_voxel)
                tan_fan = ray * divergence
                ahead = tl.maximum(tl.abs(cos + tan_fan * sin), tl.abs(tan_fan * cos - sin))
                steep, secant = tl.fdiv(1.0, ahead), tl.sqrt(1.0 + tan_fan * tan_fan)
                weight = tent((along - ray * distance) * steep) * steep * secant
                index = first.to(tl.int32) + tap
                hit = (index < columns) & (distance > 0)
                total += weight * tl.load(sinograms + (view * columns + index) * 4 + item, hit, 0.0)
        total *= voxel_mm
    else:
        seen = radius <= field_limit
        for view in range(views * tl.max(seen.to(tl.int32))):
            cos, sin = tl.load(cos_sin + view), tl.load(cos_sin + views + view)
            scale = scale_at(y * cos - x * sin, divergence)
            projected = axis_column + columns_per_voxel * scale * (x * cos + y * sin)
            left = tl.clamp(tl.floor(projected), 0.0, columns - 2.0)
            pair = sinograms + (view * columns + left.to(tl.int32)) * 4 + item
            total += scale * scale * tent(projected - left) * tl.load(pair)
            total += scale * scale * tent(projected - left - 1.0) * tl.load(pair + 4)
        total = tl.where(seen, total, 0.0)
    tl.store(images + ((group * size + row) * size + column) * 4 + item, total, on_grid)


@triton.jit(do_not_specialize=[*SIZES, "field_limit"])
def to_rays(
    images, sinograms, cos_sin, views, columns, size, field_limit,
    axis_column, columns_per_voxel, divergence, voxel_mm,
    joseph: tl.constexpr, across: tl.constexpr, down: tl.constexpr,
):  # fmt: skip
    """``[group, 2, row, column, 4]`` (image and transpose) to ``[group, view, column, 4]``."""
    view, column = tile(tl.program_id(0), columns, across, down)
    view, column, item = view[:, None], column[:, None], tl.arange(0, 4)[None, :]
    group, half = tl.program_id(1).to(tl.int64), (size - 1) * 0.5
    known = tl.minimum(view, views - 1)
    cos, sin = tl.load(cos_sin + known), tl.load(cos_sin + views + known)
    along = (column - axis_column) / columns_per_voxel
    sideways, start, slope, ahead, passing = trace(cos, sin, along, divergence, half)
    images += group * 2 * size * size * 4
    copy = tl.where(sideways, size * size, 0)
    total = tl.zeros((across * down, 4), tl.float32)
    if joseph:
        widening = divergence / ahead
        for plane in range(size):
            crossing = start + slope * plane
            line = tl.floor(crossing)
            index, crossed = line.to(tl.int32), 1.0 + widening * (plane - passing) > 0
            pair = images + (copy + plane * size + index) * 4 + item
            near = tl.load(pair, crossed & (index >= 0) & (index < size), 0.0)
            far = tl.load(pair + 4, crossed & (index >= -1) & (index < size - 1), 0.0)
            total += (1.0 - (crossing - line)) * near + (crossing - line) * far
        total *= voxel_mm * tl.sqrt(1.0 + slope * slope)
    else:
        # No voxel of the field further than this from the ray projects to within a column of it.
        spread = columns_per_voxel * tl.abs(ahead)
        reach = (1.0 + divergence * tl.sqrt(tl.maximum(field_limit, 0) * 0.25)) / spread
        taps = tl.minimum(2.0 * tl.max(reach) + 1.0, size * 1.0).to(tl.int32)
        per_plane, per_line = tl.where(sideways, sin, cos), tl.where(sideways, cos, sin)
        for plane in range(size):
            crossing = start + slope * plane
            first = tl.maximum(tl.floor(crossing - reach) + 1.0, 0.0)
            for tap in range(taps):
                line, index = first + tap, first.to(tl.int32) + tap
                scale = scale_at((half - plane) * per_plane + (half - line) * per_line, divergence)
                weight = scale * scale * tent((line - crossing) * spread * scale)
                hit = (index < size) & (squared_radius(plane, index, size) <= field_limit)
                voxel = images + (copy + plane * size + index) * 4 + item
                total += weight * tl.load(voxel, hit, 0.0)
    place = ((group * views + view) * columns + column) * 4 + item
    tl.store(sinograms + place, total, (view < views) & (column < columns))
