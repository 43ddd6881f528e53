"""Profiles: the keys that describe a scanner, and the files and options that give them."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ctfix.data import FilterName
from ctfix.errors import InputError
from ctfix.geometry import Beam
from ctfix.geometry.angles import MOST_ARC_DEG
from ctfix.resources import shipped
from ctfix.scan import MAX_SIDE, MAX_VIEWS
from ctfix.settings.text_files import read_flat_yaml

MAX_PROFILE_BYTES = 64 << 10
SUFFIXES = (".yaml", ".yml")

Positive = Annotated[float, Field(ge=1e-9, le=1e12)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Values = Literal["counts", "transmission", "line_integrals"]


def _validate_quarter_turns(degrees: int) -> int:
    if degrees % 90 or abs(degrees) > 360:
        raise ValueError("0, 90, 180 or 270")
    return degrees % 360


class Keys(BaseModel):
    """Every profile key with its default; docs/profiles.md gives the meanings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Annotated[int, Field(ge=1, le=1)] = 1
    description: str | None = None

    beam: Beam | None = None
    source_to_axis_mm: Positive | None = None
    source_to_detector_mm: Positive | None = None
    pixel_mm: Positive | tuple[Positive, Positive] | None = None
    columns: Side | None = None
    rows: Side | None = None
    views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] | None = None
    arc_deg: Annotated[float, Field(ge=-MOST_ARC_DEG, le=MOST_ARC_DEG)] | None = None
    start_deg: float = 0.0
    angles_file: Path | None = None
    turn_frames_deg: Annotated[int, AfterValidator(_validate_quarter_turns)] = 0
    detector: Literal["flat", "curved"] = "flat"
    axis_column: float | Literal["auto"] = "auto"
    axis_tilt_deg: Annotated[float, Field(ge=-15, le=15)] | Literal["auto"] = "auto"
    centre_row: float | None = None
    rotation: Literal["clockwise", "counterclockwise"] = "clockwise"
    flip_columns: bool = False
    flip_rows: bool = False

    values: Values | None = None
    white_level: Positive | None = None
    dark_level: Annotated[float, Field(ge=0, le=1e12)] | None = None
    flats: str | None = None
    darks: str | None = None
    kvp: Positive | None = None
    rings: bool | Literal["auto"] = "auto"
    beam_hardening: Annotated[float, Field(ge=0, le=10)] = 0.0

    size: Side | None = None
    voxel_mm: Positive | None = None
    filter: FilterName = "ramp"
    water_per_mm: Positive | None = None
    denoise: bool = False

    sample_diameter_mm: Positive | None = None
    truncation_weights: Path | None = None
    metal_weights: Path | None = None

    limit_noise: Positive | None = None
    limit_blur: Positive | None = None
    limit_cupping: Positive | None = None
    limit_streaks: Positive | None = None
    limit_rings: Positive | None = None
    limit_saturation: Positive | None = None
    limit_starvation: Positive | None = None
    limit_drift: Positive | None = None
    limit_movement: Positive | None = None

    raw_type: Literal["uint8", "uint16", "uint32", "float32"] | None = None
    raw_byte_order: Literal["little", "big"] = "little"
    raw_header_bytes: Annotated[int, Field(ge=0)] = 0
    frames_dataset: str | None = None
    angles_dataset: str | None = None
    series: str | None = None

    @property
    def pitch_mm(self) -> tuple[float, float]:
        """Row and column pitch; 1 when unknown."""
        pixel = self.pixel_mm or 1.0
        return pixel if isinstance(pixel, tuple) else (pixel, pixel)


_PATH_KEYS = ("truncation_weights", "metal_weights", "angles_file")
_FLAT_DARK_KEYS = ("flats", "darks")
_NAME_KEYS = ("description", "frames_dataset", "angles_dataset", "series")
_TEXT_KEYS = (*_PATH_KEYS, *_FLAT_DARK_KEYS, *_NAME_KEYS)  # letter case matters in these


@dataclass(frozen=True)
class Profile:
    """Validated values for some of the keys, usually from a YAML file."""

    name: str
    values: Mapping[str, Any]
    path: Path | None = None

    @property
    def is_shipped(self) -> bool:
        return self.path is not None and self.path.parent == shipped("profiles")


@dataclass(frozen=True)
class UserSettings:
    """What the user said: ``--profile``, ``--set``, and the profile beside the scan."""

    profile: Profile | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # from --set
    own: Profile | None = None  # NAME.yaml beside the scan
    is_profile_first: bool = False  # `profile` is a file given for this one input, and beats `own`

    @property
    def values(self) -> dict[str, Any]:
        """Every key that was given, each from the most specific place that gives it."""
        general, own = (each.values if each else {} for each in (self.profile, self.own))
        return {**general, **own, **self.overrides}

    @property
    def keys(self) -> Keys:
        """The keys as far as they are known before a scan is opened."""
        return Keys(**self.values)

    def without_profile(self) -> "UserSettings":
        """Only what was said about this very scan, and not about its scanner."""
        return replace(self, profile=None)

    def describes(self, profile: Profile, shape: tuple[int, ...]) -> bool:
        """Whether frames of this shape have the profile's ``columns``, as stored or as turned."""
        widths = shape[1:] if self.values.get("turn_frames_deg") in (90, 270) else shape[2:]
        return profile.values.get("columns") in (None, *widths)


def load_user_settings(
    profile: str | Path | None = None, assignments: Iterable[str] = (), *, is_batch: bool = False
) -> UserSettings:
    """Load a profile by name or path, and parse ``KEY=VALUE`` overrides."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set beam=cone.")
        is_pair = text.strip().startswith("[") and key.strip().lower() not in _TEXT_KEYS
        value = text.strip(" []").split(",") if is_pair else text.strip()
        overrides |= validate_keys({key: value}, "--set")
    if not profile:
        return UserSettings(None, overrides)
    is_general = str(profile).lower() in named_profiles() or profile == os.getenv("CTFIX_PROFILE")
    is_first = not (is_general or is_batch)
    return UserSettings(load_profile(profile), overrides, is_profile_first=is_first)


def validate_keys(
    values: Mapping[str, Any], origin: str | Path, folder: Path = Path()
) -> dict[str, Any]:
    """Convert values to their keys' types, or raise an error that names ``origin``.

    Empty values are dropped, and relative paths start at ``folder``.
    """
    cleaned = {}
    for spelling, value in values.items():
        key = spelling.strip().lower()
        if isinstance(value, str) and key not in _TEXT_KEYS:
            value = value.strip().lower()
        if value not in (None, "", "null", "~"):
            cleaned[key] = value
    try:
        keys = Keys(**cleaned)
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe_error(error, cleaned)}") from None
    checked = {key: getattr(keys, key) for key in cleaned}
    for key in checked.keys() & _PATH_KEYS:
        checked[key] = (folder / checked[key].expanduser()).absolute()
    for key in checked.keys() & _FLAT_DARK_KEYS:
        path, dataset = split_dataset_path(checked[key])
        place = path if path.root else (folder / path.expanduser()).absolute()
        checked[key] = f"{place}:{dataset}" if dataset else str(place)
    return checked


def split_dataset_path(text: str) -> tuple[Path, str]:
    """Split ``FILE:/dataset`` into its file and its HDF5 dataset; a plain path has no dataset."""
    match = re.fullmatch(r"(.{2,}):(/.*)|(.+\.(?:h5|hdf5?|nxs?)):(.+)", text, re.IGNORECASE)
    if not match or Path(text).exists():
        return Path(text), ""
    return Path(match[1] or match[3]), match[2] or match[4]


def _describe_error(error: ValidationError, values: Mapping[str, Any]) -> str:
    """Reword pydantic's first error for the user."""
    key = str(error.errors()[0]["loc"][0])
    if key not in Keys.model_fields:
        if close := difflib.get_close_matches(key, Keys.model_fields, n=1):
            return f"unknown key {key!r}. Did you mean {close[0]}?"
        return f"unknown key {key!r}. The keys are {', '.join(Keys.model_fields)}."
    if key == "format_version":
        return f"format_version is {values[key]}, and this release reads 1. Upgrade ctfix."
    wanted = dict.fromkeys(
        problem["msg"]
        .removeprefix("Input should be ")
        .removeprefix("Value error, ")
        .split(", unable")[0]
        for problem in error.errors()
        if problem["loc"][0] == key and problem["type"] != "tuple_type"
    )
    return f"{key} is {values[key]!r}, but should be {' or '.join(wanted)}."


def user_folder() -> Path:
    return platformdirs.user_config_path("ctfix") / "profiles"


def named_profiles() -> dict[str, Path]:
    """The shipped profiles and the user's, which replace those of the same name."""
    return {
        path.stem.lower(): path
        for folder in (shipped("profiles"), user_folder())
        for path in sorted(folder.glob("*"))
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    }


def load_profile(name: str | Path) -> Profile:
    """Load the profile of that name, or else the file at that path."""
    named = named_profiles()
    path = named.get(str(name).lower(), Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"{name}: no such profile. Give a YAML file or one of {', '.join(named)}.")
    values = read_flat_yaml(path, MAX_PROFILE_BYTES)
    return Profile(path.stem, validate_keys(values, path, path.parent), path)


def usable_profiles() -> list[Profile]:
    """The named profiles that can be read; ``ctfix profiles`` says what is wrong with others."""
    profiles = []
    for path in named_profiles().values():
        with suppress(InputError):
            profiles.append(load_profile(path))
    return profiles


def path_to_save(name: str) -> Path:
    """Where to save a profile: at ``name`` if that is a YAML file, else in the user's folder."""
    if Path(name).suffix.lower() in SUFFIXES:
        return Path(name)
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise InputError(f"{name}: give a plain name, or a file that ends in .yaml.")
    return user_folder() / f"{name.lower()}.yaml"


def as_yaml(values: Mapping[str, Any]) -> str:
    plain = Keys(**values).model_dump(mode="json", include={"format_version", *values})
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1000)
