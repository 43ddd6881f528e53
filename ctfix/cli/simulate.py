"""``ctfix simulate``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from ctfix.cli.options import Engine, EngineChoice, Memory, Profile, Settings
from ctfix.cli.progress import showing_progress
from ctfix.errors import InputError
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
    material: Annotated[str | None, Option(metavar="NAME", help="What it is made of.")] = None,
    insert: Annotated[str | None, Option(metavar="NAME", help="Its second material.")] = None,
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
    from ctfix.pipeline.evaluation import is_simulated
    from ctfix.profile import read_choices
    from ctfix.simulate.objects import FAMILIES
    from ctfix.simulate.physics import check_beam
    from ctfix.simulate.scan import Exposure
    from ctfix.simulate.specimen import Specimen
    from ctfix.training.material import whole_slices

    if family not in FAMILIES:
        raise BadParameter(f"give one of {', '.join(FAMILIES)}.", param_hint="--object")
    if output.exists() and not (overwrite and is_simulated(output)):
        raise InputError(f"{output}: exists. --overwrite replaces only an earlier simulation.")
    if source and (material or insert):
        raise BadParameter("slices are read as water and bone.", param_hint="--material, --insert")
    if source and source.resolve() == output.resolve():
        raise InputError(f"{output}: is the input, which ctfix never changes. Give another name.")
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such folder. Create it first.")
    keys = read_choices(profile or "industrial", settings or ()).keys
    geometry = simulation.described_geometry(keys)
    check_beam(keys.kvp, filter(None, (material, insert)))
    specimen = (
        simulation.specimen_of(whole_slices([source], None))
        if source
        else Specimen.generated(family, seed, material, insert)
    )
    exposure = Exposure(
        kvp=keys.kvp or 260, copper_mm=copper_mm, photons=photons, bins=bins, seed=seed
    )
    with showing_progress() as progress:
        work = steps.workspace(Options(engine=engine.value, memory=memory), None, progress)
        simulation.simulate(output, specimen, keys, exposure, truncate, work)
    views, rows, columns = geometry.projection_shape
    print(f"Wrote {output}: {geometry.beam} beam, {views} views of {rows} x {columns}.")
