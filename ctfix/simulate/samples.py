"""Random cross-sections of what micro-CT labs scan, and of the metal found in light bodies."""

import numpy as np

from ctfix.simulate.canvas import Canvas, Label, regular_polygon


def animal(canvas: Canvas) -> None:
    """A small animal in a tube: organs, gas, spine, ribs and limbs."""
    if canvas.chance(0.75):
        _add_tube(canvas)
    radius = canvas.uniform(0.55, 0.88)
    centre = (0.88 - radius) * canvas.direction()
    skin = canvas.ellipse(radius, canvas.uniform(0.65, 1), 0.15)
    canvas.fill(centre + skin, Label.BODY)
    for _ in range(canvas.integer(2, 8)):
        organ = canvas.ellipse(radius * canvas.uniform(0.15, 0.5), canvas.uniform(0.5, 1), 0.4)
        density = canvas.uniform(0.3, 0.5) if canvas.chance(0.15) else canvas.uniform(0.85, 1.12)
        canvas.set_density(centre + canvas.point(0.45 * radius) + organ, density)
    for _ in range(canvas.integer(0, 5)):
        gas = canvas.ellipse(canvas.log_uniform(0.01, 0.1), 0.7, 0.4)
        canvas.fill(centre + canvas.point(0.5 * radius) + gas, Label.AIR)
    for index, site in enumerate(canvas.rng.choice(skin, canvas.integer(2, 14))):
        size = 0.14 * radius if index == 0 else canvas.log_uniform(0.015, 0.08)
        place = centre + site * (0.65 if index == 0 else 0.82)
        shape = canvas.ellipse(size, canvas.uniform(0.5, 1), 0.5)
        canvas.fill(place + shape, Label.INSERT)
        canvas.fill(place + shape * canvas.uniform(0, 0.7), Label.BODY)


def rock(canvas: Canvas) -> None:
    outline = _add_core(canvas)
    grain = canvas.log_uniform(0.015, 0.2)
    canvas.speckle(Label.BODY, Label.INSERT, grain, canvas.log_uniform(0.005, 0.3))
    pores = Label.FILLER if canvas.chance(0.3) else Label.AIR
    canvas.speckle(Label.BODY, pores, grain, canvas.log_uniform(0.005, 0.35))
    for _ in range(canvas.integer(0, 3)):
        ends = canvas.rng.choice(outline, 2)
        canvas.line(ends, canvas.log_uniform(0.003, 0.03), Label.AIR)


def foam(canvas: Canvas) -> None:
    _add_core(canvas)
    canvas.speckle(Label.BODY, Label.AIR, canvas.log_uniform(0.02, 0.2), canvas.uniform(0.4, 0.85))


def grains(canvas: Canvas) -> None:
    """Beads or fibres, loose in a tube or bound in a matrix."""
    _add_tube(canvas)
    if canvas.chance(0.5):
        canvas.disc(0, 0.9, Label.FILLER)
    size = canvas.log_uniform(0.025, 0.15)
    for _ in range(int(canvas.uniform(0.15, 0.6) / size**1.8)):
        radius = size * canvas.uniform(0.6, 1.2)
        label = Label.INSERT if canvas.chance(0.08) else Label.BODY
        canvas.disc(canvas.point(0.9 - radius), radius, label)


def bone(canvas: Canvas) -> None:
    """A cortex around trabeculae, dry or in soft tissue."""
    around = Label.FILLER if canvas.chance(0.5) else Label.AIR
    canvas.fill(canvas.ellipse(0.98, canvas.uniform(0.85, 1)), around)
    reach = 0.98 if around == Label.AIR else canvas.uniform(0.4, 0.8)
    cortex = canvas.ellipse(reach, canvas.uniform(0.6, 1), 0.35)
    canvas.fill(cortex, Label.BODY)
    canvas.fill(cortex * canvas.uniform(0.6, 0.93), Label.INSERT)
    canvas.speckle(Label.INSERT, around, canvas.log_uniform(0.02, 0.1), canvas.uniform(0.5, 0.9))
    canvas.speckle(Label.INSERT, Label.BODY, 1, 1)  # the trabeculae are of the cortex's material


def board(canvas: Canvas) -> None:
    """A circuit board seen edge on, with packages and solder."""
    thickness = canvas.uniform(0.03, 0.12)
    for _ in range(canvas.integer(1, 8)):
        half = complex(canvas.uniform(0.05, 0.3), canvas.uniform(0.03, 0.2))
        side = canvas.rng.choice([-1j, 1j])
        foot = canvas.uniform(-0.55, 0.55) + side * (thickness + 0.015)
        canvas.box(foot + side * (half.imag + 0.015), half, Label.FILLER)
        for along in np.linspace(-0.85, 0.85, canvas.integer(2, 7)):
            canvas.disc(foot + along * half.real, 0.02, Label.INSERT)
    canvas.box(0, complex(0.96, thickness), Label.BODY)


def implant(canvas: Canvas) -> None:
    """One piece of metal: a pin, a plate, a screw, a stem, a cup or a cluster of clips."""
    kind = canvas.rng.random()
    if kind < 0.45:
        wobble = canvas.uniform(0, 0.7) if canvas.chance(0.5) else 0
        canvas.fill(canvas.ellipse(0.95, canvas.log_uniform(0.2, 1), wobble), Label.BODY)
    elif kind < 0.6:
        canvas.box(0, 0.95 * np.exp(1j * canvas.log_uniform(0.06, 0.78)), Label.BODY)
    elif kind < 0.72:
        along = np.linspace(-0.9, 0.9, 25)
        thread = along + 1j * canvas.uniform(0.08, 0.16) * (1 + 0.4 * (-1) ** np.arange(25))
        canvas.fill(np.concatenate([thread, thread[::-1].conj()]), Label.BODY)
        canvas.box(0.75, 0.15 + 0.28j, Label.BODY)
    elif kind < 0.87:
        canvas.disc(0, 0.95, Label.BODY)
        canvas.disc(canvas.point(0.35), canvas.uniform(0.3, 0.85), Label.AIR)
    else:
        for _ in range(canvas.integer(2, 6)):
            canvas.fill(
                canvas.point(0.7) + canvas.ellipse(0.25, canvas.uniform(0.3, 1)), Label.BODY
            )


def _add_tube(canvas: Canvas) -> None:
    canvas.disc(0, 0.98, Label.FILLER)
    canvas.disc(0, canvas.uniform(0.88, 0.96), Label.AIR)


def _add_core(canvas: Canvas) -> np.ndarray:
    """Fill a drilled, sawn or broken piece, perhaps in a sleeve, and return its outline."""
    kind = canvas.rng.random()
    if kind < 0.25:
        _add_tube(canvas)
        outline = regular_polygon(200, 0.88)
    elif kind < 0.6:
        outline = regular_polygon(200, 0.98)
    elif kind < 0.8:
        outline = regular_polygon(4, 0.98)
    else:
        outline = canvas.ellipse(0.98, canvas.uniform(0.5, 1), 0.4)
    canvas.fill(outline, Label.BODY)
    return outline


SAMPLES = (animal, rock, foam, grains, bone, board)
