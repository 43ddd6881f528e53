"""``ctfix profiles``: list, show, check and create scanner profiles."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ctfix.cli import completion, options
from ctfix.cli.progress import showing_progress
from ctfix.errors import InputError
from ctfix.pipeline.job import Options
from ctfix.stopping import written_whole

app = typer.Typer(rich_markup_mode=None)
Name = Annotated[
    str, Argument(metavar="NAME|FILE", autocompletion=completion.profile_names, show_default=False)
]


@app.callback(invoke_without_command=True)
def profiles(context: typer.Context) -> None:
    """List, show, check and create scanner profiles.

    Example: ctfix profiles create lab scans/bracket --set rotation=counterclockwise
    """
    if context.invoked_subcommand is None:
        list_profiles()


@app.command("list")
def list_profiles() -> None:
    """List the profiles that --profile takes by name.

    Example: ctfix profiles list
    """
    from ctfix.settings.profile import load_profile, named_profiles, user_folder

    for name, path in named_profiles().items():
        try:
            description = load_profile(path).values.get("description", "")
        except InputError as error:
            description = f"unusable: {error}"
        print(f"{name:<14}{'yours' if path.parent == user_folder() else 'shipped':<9}{description}")
    print(f"Your own go in {user_folder()}")


@app.command()
def show(name: Name) -> None:
    """Print a profile as ctfix reads it.

    Example: ctfix profiles show microct > lab.yaml
    """
    from ctfix.settings.profile import as_yaml, load_profile

    print(as_yaml(load_profile(name).values), end="")


@app.command()
def check(
    name: Name,
    source: Annotated[
        Path | None, Argument(metavar="[INPUT]", help="A scan that it should complete.")
    ] = None,
) -> None:
    """Check a profile's keys and values, alone or with a scan.

    Example: ctfix profiles check lab.yaml scans/bracket
    """
    from ctfix.pipeline.inputs import open_sections
    from ctfix.settings.missing_keys import missing_keys
    from ctfix.settings.profile import load_user_settings
    from ctfix.settings.resolve import impossibility

    keys = load_user_settings(name).keys
    if problem := impossibility(keys):
        key, reason = problem
        raise InputError(f"{name}: {key} is {getattr(keys, key)}, but {reason}.")
    if source:
        findings = next(open_sections(source, Options(profile=name))).findings
        print(f"{name}: valid, and the geometry of {source} is complete with it.")
        for finding in findings:
            print(f"{finding.level}: {finding.text}")
    elif lacking := missing_keys(keys):
        print(f"{name}: valid. Each scan must give its own {', '.join(lacking)}.")
    else:
        print(f"{name}: valid and complete.")


@app.command()
def create(
    name: Name,
    source: options.Source,
    profile: options.Profile = None,
    settings: options.Settings = None,
    water: Annotated[
        bool, Option("--water", help="INPUT is a scan of water: measure water_per_mm, for HU.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that profile.")] = False,
) -> None:
    """Save a scan's geometry, and any --set, as a profile of yours or as a .yaml file.

    Example: ctfix profiles create lab-80kv scans/water --water
    """
    from ctfix.pipeline.inputs import open_sections, watch_inputs
    from ctfix.settings.profile import as_yaml, path_to_save

    path = path_to_save(name)
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists. Add --overwrite to replace it.")
    section = next(open_sections(source, Options(profile=profile, settings=tuple(settings or ()))))
    resolved = section.settings
    if water:
        from ctfix.inspection.water import water_per_mm
        from ctfix.pipeline.steps import create_backend

        with showing_progress() as progress, watch_inputs(section):
            measured = water_per_mm(section, create_backend(Options(), None, progress))
        resolved = resolved.updated("--set", water_per_mm=measured)
        print(f"water_per_mm: {measured}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(Path(os.path.realpath(path)), is_result=True) as partial:
        partial.write_text(as_yaml(resolved.reusable()), encoding="utf-8")
    print(f"Wrote {path}")
    for finding in section.findings:
        if finding.level != "info":
            print(f"{finding.level}: {finding.text}")
