"""What the user asked for, as plain values that can be sent to another process."""

import hashlib
import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from ctfix.errors import InputError

Command = Literal["reconstruct", "truncation", "metal", "batch"]
CorrectionName = Literal["truncation", "metal"]
Format = Literal["tiff", "tiff16", "dicom"]
InputKind = Literal["projections", "stack"]
Span = tuple[int | None, int | None]

CORRECTIONS: tuple[CorrectionName, ...] = ("truncation", "metal")  # in the order they are applied


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that ``reconstruct``, ``truncation``, ``metal`` and ``batch`` share."""

    profile: str | None = None
    settings: tuple[str, ...] = ()  # each KEY=VALUE
    formats: tuple[Format, ...] = ("tiff", "dicom")
    window: tuple[float, float] | None = None
    engine: str = "auto"
    slices: Span | None = None
    region: tuple[Span, Span] | None = None  # rows and columns of the unbinned slices
    binning: int = 1
    memory: str | None = None
    input_kind: InputKind | None = None
    weights: Path | None = None

    def region_in(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The region of interest (ROI): the rows and columns that ``--region`` chooses, binned."""
        spans = self.region or ((None, None), (None, None))
        rows, columns = (
            range(count)[(start or 0) // self.binning : stop and -(-stop // self.binning)]
            for count, (start, stop) in zip(shape[1:], spans, strict=True)
        )
        if not rows or not columns:
            size = f"{shape[1] * self.binning} rows and {shape[2] * self.binning} columns"
            raise InputError(f"--region lies outside the slices' {size}.")
        return slice(rows.start, rows.stop), slice(columns.start, columns.stop)

    def with_absolute_paths(self) -> Self:
        """The same options, valid from any working folder."""
        profile = self.profile
        if profile and Path(profile).is_file():
            profile = str(Path(profile).absolute())
        return replace(self, profile=profile, weights=self.weights and self.weights.absolute())

    def arguments(self) -> list[str]:
        """The options as the words of a command line; defaults are left out."""
        formats = self.formats if self.formats != Options.formats else ()
        pairs = [
            ("--profile", self.profile),
            *(("--set", setting) for setting in self.settings),
            *(("--format", name) for name in formats),
            ("--window", self.window and _span_text(self.window)),
            ("--engine", self.engine != "auto" and self.engine),
            ("--slices", self.slices and _span_text(self.slices)),
            ("--region", self.region and ",".join(map(_span_text, self.region))),
            ("--bin", self.binning > 1 and self.binning),
            ("--memory", self.memory),
            ("--input", self.input_kind),
            ("--weights", self.weights),
        ]
        return [word for option, value in pairs if value for word in (option, str(value))]


@dataclass(frozen=True)
class Stamp:
    """What a batch made a result from. The report keeps it, so a later run knows what is done."""

    scan: str  # its path under the inbox
    files: str  # a digest of its files' names, sizes and times
    settings: str  # a digest of what the user chose
    linked: list[str]  # the files that hold an HDF5 scan's data, relative to its folder
    asked: str | None = None  # `Job.correction_options`; None in results from before 0.4.0


@dataclass(frozen=True, kw_only=True)
class Job:
    """One input, and the result to make of it."""

    command: Command
    source: Path
    output: Path
    corrections: tuple[CorrectionName, ...] = ()
    automatic: tuple[CorrectionName, ...] = ()  # those that only ``--correct auto`` asked for
    method: str = "auto"  # of the correction that has it; any other keeps its default
    options: Options = field(default_factory=Options)
    overwrite: bool = False
    stamp: Stamp | None = None

    @property
    def bare_tiffs(self) -> InputKind | None:
        """What TIFFs without metadata are taken for, unless ``--input`` says. A batch refuses."""
        if self.command == "batch":
            return None
        return "projections" if self.command == "reconstruct" else "stack"

    def with_corrections(self, asked: Collection[str]) -> Self:
        """The job with the corrections that these values of ``--correct`` ask for."""
        automatic = tuple(name for name in corrections_for(asked) if name not in asked)
        return replace(self, corrections=corrections_for(asked), automatic=automatic)

    @property
    def correction_options(self) -> list[str]:
        """``--correct`` and ``--method``, as far as the command's name does not say them."""
        named = [name for name in self.corrections if name not in self.automatic]
        asked = [] if self.command in CORRECTIONS else named + ["auto"] * bool(self.automatic)
        words = [word for name in asked for word in ("--correct", name)]
        return words if self.method == "auto" else [*words, "--method", self.method]

    def command_line(self, paths: tuple[str, str] | None = None) -> str:
        """The command that makes this result again; ``paths`` stand in for input and output."""
        from ctfix.io.readers.sidecar import sidecar_path  # too slow to import for --help

        command = "reconstruct" if self.command == "batch" else self.command
        own = self.correction_options
        source, output = paths or (str(self.source.absolute()), str(self.output.absolute()))
        options, prefix = self.options.with_absolute_paths(), ""
        profile = options.profile or ""
        if self.command == "batch" and Path(profile).is_absolute() and sidecar_path(self.source):
            # In a batch the scan's own profile wins. With --profile FILE, that file would.
            prefix = f"CTFIX_PROFILE={shlex.quote(profile)} "
            options = replace(options, profile=None)
        words = ["ctfix", command, source, *own, *options.arguments(), "-o", output, "--overwrite"]
        return prefix + shlex.join(words)


def name_of(source: Path) -> str:
    """A file's name without its suffix, or a folder's whole name: ``bone_0.5mm`` has no suffix."""
    path = Path(os.path.normpath(source.absolute()))
    return path.name if path.is_dir() else path.stem


def path_digest(source: Path) -> str:
    """A digest that identifies an input's path without revealing it."""
    return hashlib.sha256(os.fsencode(source.resolve())).hexdigest()


def corrections_for(asked: Collection[str]) -> tuple[CorrectionName, ...]:
    """The corrections to run, in their order. ``auto`` has each of them look for its artifact."""
    return tuple(name for name in CORRECTIONS if name in asked or "auto" in asked)


def _span_text(span: tuple[float | None, float | None]) -> str:
    return ":".join("" if end is None else str(end) for end in span)
