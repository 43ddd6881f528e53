"""Random cross-sections of manufactured parts, with the flaws that inspectors look for."""

import numpy as np

from ctfix.simulate.canvas import Canvas, Label, regular_polygon


def gear(canvas: Canvas) -> None:
    teeth, depth = int(canvas.log_uniform(6, 50)), canvas.log_uniform(0.05, 0.25)
    crest, flank = canvas.uniform(0.15, 0.45), canvas.uniform(0.03, 0.25)
    phase = np.array([0, flank, flank + crest, 2 * flank + crest])
    angle = 2 * np.pi / teeth * (np.arange(teeth)[:, None] + phase)
    reach = 0.98 - depth * np.array([1, 0, 0, 1])
    canvas.fill((reach * np.exp(1j * angle)).ravel(), Label.BODY)
    _add_bolt_holes(canvas, 0.95 - depth)
    _add_hub(canvas)


def flange(canvas: Canvas) -> None:
    sides = canvas.rng.choice([4, 6, 8, 200, 200])
    canvas.fill(regular_polygon(sides, 0.98), Label.BODY)
    _add_bolt_holes(canvas, 0.95 * np.cos(np.pi / sides))
    _add_hub(canvas)


def machined(canvas: Canvas) -> None:
    """A block with slots, steps and bores."""
    half = 0.98 * np.exp(1j * canvas.uniform(0.3, np.pi / 4))
    canvas.box(0, half, Label.BODY)
    for _ in range(canvas.integer(0, 4)):
        cut = complex(canvas.log_uniform(0.03, 0.4), canvas.log_uniform(0.08, 0.6))
        canvas.box(canvas.point(0.8), cut, Label.AIR, 1j ** canvas.rng.integers(2))
    _add_bores(canvas, 8)


def perforated(canvas: Canvas) -> None:
    """A round blank with openings of any shape."""
    outline = canvas.ellipse(0.98, 1.0 if canvas.chance(0.7) else canvas.uniform(0.6, 1))
    canvas.fill(outline, Label.BODY)
    for _ in range(canvas.integer(0, 16)):
        radius = canvas.log_uniform(0.04, 0.35)
        shape = canvas.ellipse(radius, canvas.log_uniform(0.15, 1), canvas.uniform(0, 0.7))
        corners = shape[:: canvas.rng.choice([1, 1, len(shape) // 4])]
        canvas.fill(canvas.point(0.93 - radius) + corners, Label.AIR)


def casting(canvas: Canvas) -> None:
    """A free-form housing with cavities and ribs."""
    outline = canvas.ellipse(0.98, canvas.uniform(0.5, 1), canvas.uniform(0.1, 0.6))
    canvas.fill(outline, Label.BODY)
    if canvas.chance(0.6):
        canvas.fill(outline * canvas.uniform(0.4, 0.9), Label.AIR)
        for _ in range(canvas.integer(1, 6)):
            ends = canvas.rng.choice(outline, 2) * 0.93
            canvas.line(ends, canvas.log_uniform(0.02, 0.25), Label.BODY)
            canvas.disc(0.8 * ends[0], canvas.uniform(0.05, 0.22), Label.BODY)
    _add_bores(canvas, 6)


def lattice(canvas: Canvas) -> None:
    pitch = canvas.log_uniform(0.08, 0.45)
    width, directions = pitch * canvas.uniform(0.08, 0.4), canvas.rng.integers(2, 4)
    for turn in np.exp(1j * np.pi * np.arange(directions) / directions):
        for offset in np.arange(-1, 1, pitch):
            canvas.line((offset + np.array([-1j, 1j])) * turn, width, Label.BODY)
    outline = regular_polygon(canvas.rng.choice([4, 6, 100]), 0.93)
    canvas.trim(outline)
    if canvas.chance(0.6):
        canvas.line(np.append(outline, outline[:2]), canvas.uniform(0.02, 0.08), Label.BODY)


def thin_walls(canvas: Canvas) -> None:
    """Nested tubes and profiles."""
    outline = regular_polygon(canvas.rng.choice([3, 4, 6, 200, 200]), 0.98)
    for _ in range(canvas.integer(1, 4)):
        canvas.fill(outline, Label.INSERT if canvas.chance(0.25) else Label.BODY)
        outline = outline * (1 - canvas.log_uniform(0.015, 0.3))
        canvas.fill(outline, Label.AIR)
        outline = outline * canvas.rng.choice([1, canvas.uniform(0.5, 0.98)])
    for _ in range(canvas.integer(0, 4)):
        canvas.line(np.array([0, 0.6 * canvas.direction()]), canvas.uniform(0.01, 0.06), Label.BODY)


def assembly(canvas: Canvas) -> None:
    """Loose or touching nuts, pins and bars."""
    for index in range(canvas.integer(3, 12)):
        radius = canvas.log_uniform(0.08, 0.5)
        centre = canvas.point(0.98 - radius)
        label = Label.INSERT if index and canvas.chance(0.35) else Label.BODY
        if canvas.chance(0.3):
            half = radius * np.exp(1j * canvas.uniform(0.08, 0.7))
            canvas.box(centre, half, label, canvas.direction())
            continue
        sides = canvas.rng.choice([4, 6, 6, 100, 100])
        canvas.fill(centre + regular_polygon(sides, radius) * canvas.direction(), label)
        if canvas.chance(0.5):
            canvas.disc(centre, radius * canvas.uniform(0.2, 0.65), Label.AIR)


def add_flaws(canvas: Canvas) -> None:
    """Add pores, cracks, inclusions, porous zones and patches of another density."""
    for label in (Label.BODY, Label.INSERT):
        most = int(canvas.log_uniform(1, 40 if label == Label.BODY else 4))
        for centre in canvas.points_in(label, most):
            radius, kind = canvas.log_uniform(0.004, 0.035), canvas.rng.random()
            if kind < 0.6:
                shape = canvas.ellipse(radius, canvas.uniform(0.5, 1), canvas.uniform(0, 0.4))
                canvas.fill(centre + shape, Label.INSERT if kind < 0.05 else Label.AIR)
            elif kind < 0.95:
                _add_crack(canvas, centre)
            else:
                for _ in range(canvas.integer(5, 25)):
                    canvas.disc(centre + canvas.point(0.1), canvas.uniform(0.002, 0.008), Label.AIR)
    for centre in canvas.points_in(Label.BODY, canvas.integer(0, 6)):
        shape = canvas.ellipse(canvas.log_uniform(0.02, 0.25), canvas.uniform(0.5, 1), 0.2)
        change = canvas.log_uniform(0.02, 0.3) * (1 if canvas.chance(0.3) else -1)
        canvas.set_density(centre + shape, 1 + change)


def _add_crack(canvas: Canvas, start: complex) -> None:
    bends = np.cumsum(canvas.rng.normal(0, canvas.uniform(0, 0.5), 6))
    steps = canvas.log_uniform(0.03, 0.35) / 6 * canvas.direction() * np.exp(1j * bends)
    canvas.line(start + np.cumsum([0, *steps]), canvas.log_uniform(0.002, 0.014), Label.AIR)


def _choose_bore_filling(canvas: Canvas) -> Label:
    return Label.INSERT if canvas.chance(0.6) else Label.AIR


def _add_bolt_holes(canvas: Canvas, within: float) -> None:
    count, label = canvas.integer(2, 10), _choose_bore_filling(canvas)
    circle = within * canvas.uniform(0.5, 0.8)
    radius = min(within - circle, 2.5 * circle / count) * canvas.uniform(0.3, 0.9)
    for centre in regular_polygon(count, circle) if canvas.chance(0.85) else ():
        canvas.disc(centre, radius, label)


def _add_hub(canvas: Canvas) -> None:
    radius = canvas.uniform(0.05, 0.4)
    if canvas.chance(0.25):
        canvas.disc(0, radius, Label.INSERT)
        radius *= canvas.uniform(0, 0.85)
    canvas.disc(0, radius, Label.AIR)
    if canvas.chance(0.3):
        canvas.box(radius, radius * (0.25 + 0.25j), Label.AIR)


def _add_bores(canvas: Canvas, most: int) -> None:
    label = _choose_bore_filling(canvas)
    for centre in canvas.points_in(Label.BODY, canvas.integer(0, most)):
        radius = canvas.log_uniform(0.03, 0.2)
        canvas.disc(centre * (1 - radius), radius, label if canvas.chance(0.8) else Label.AIR)


PARTS = (gear, flange, machined, perforated, casting, lattice, thin_walls, assembly)
