"""``ctfix simulate``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from ctfix.cli.completion import materials
from ctfix.cli.options import Engine, EngineChoice, Memory, Profile, Settings
from ctfix.cli.progress import showing_progress
from ctfix.pipeline.job import Options


def simulate(
    output: Annotated[Path, Argument(metavar="OUTPUT.h5", dir_okay=False, show_default=False)],
    family: Annotated[
        str, Option("--object", metavar="NAME", help="A generated object, such as rock or animal.")
    ] = "gear",
    source: Annotated[
        Path | None,
        Option("--from", metavar="STACK", exists=True, help="Scan these slices instead."),
    ] = None,
    material: Annotated[
        str | None, Option(metavar="NAME", autocompletion=materials, help="What it is made of.")
    ] = None,
    insert: Annotated[
        str | None, Option(metavar="NAME", autocompletion=materials, help="Its second material.")
    ] = None,
    truncate: Annotated[
        float, Option(min=0, max=0.8, help="The share of its width outside the field of view.")
    ] = 0.0,
    photons: Annotated[float, Option(min=10, max=1e9, help="Per pixel and view, in air.")] = 5e4,
    copper_mm: Annotated[float, Option(min=0, max=20, help="The tube's filter.")] = 0.5,
    bins: Annotated[int, Option(min=1, max=200, help="Energy bins; 1 is monochromatic.")] = 30,
    seed: Annotated[int, Option(min=0, help="Chooses the object and the noise.")] = 0,
    profile: Profile = None,
    settings: Settings = None,
    engine: Engine = EngineChoice.auto,
    memory: Memory = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier simulation.")
    ] = False,
) -> None:
    """Simulate a polychromatic scan, with its geometry and ground truth inside the file.

    The scanner is the profile's; without one it is 'industrial', and without kvp 260 kV.

    Example: ctfix simulate sino.h5 --object casting --material aluminium --insert iron
    """
    from ctfix.pipeline import simulation, steps
    from ctfix.settings.profile import load_user_settings
    from ctfix.simulate.scan import Exposure
    from ctfix.simulate.specimen import Specimen

    if source and (material or insert):
        raise BadParameter("slices are read as water and bone.", param_hint="--material, --insert")
    simulation.check_output(output, overwrite, source)
    keys = load_user_settings(profile or "industrial", settings or ()).keys
    geometry = simulation.described_scanner(keys).geometry
    if source:
        from ctfix.training.user_data import read_whole_slices

        specimen = Specimen.from_stacks(read_whole_slices([source], None))
    else:
        specimen = Specimen.generated(family, seed, material, insert)
    exposure = Exposure(
        kvp=keys.kvp or 260, copper_mm=copper_mm, photons=photons, bins=bins, seed=seed
    )
    with showing_progress() as progress:
        backend = steps.create_backend(Options(engine=engine.value, memory=memory), None, progress)
        simulation.simulate(output, specimen, keys, exposure, truncate, backend)
    views, rows, columns = geometry.projection_shape
    print(f"Wrote {output}: {geometry.beam} beam, {views} views of {rows} x {columns}.")
