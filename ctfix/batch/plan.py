"""What to do about each scan in the inbox. Planning writes nothing."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from ctfix.batch.discover import find_scans, read_in_subprocess
from ctfix.batch.flat_dark import find_flats_and_darks
from ctfix.batch.rules import Rule
from ctfix.io.readers import linked_files
from ctfix.io.readers.files import HDF5
from ctfix.io.readers.flat_dark.beside import FolderListing
from ctfix.pipeline.companions import ListFolder, changed_companion
from ctfix.pipeline.job import CorrectionName, Job, Options, Stamp, path_digest
from ctfix.pipeline.snapshot import digest_of, snapshot
from ctfix.settings.profile import load_user_settings

# The batch's own files in the output folder.
INDEX_PAGE, INDEX_TABLE, LOG = "index.html", "index.csv", "batch.log"
# These change how a result is made, not what it is; profile and settings count by their values.
_NOT_COMPARED = ("engine", "memory", "profile", "settings")

State = Literal["due", "done", "made", "waiting", "postponed", "error"]


@dataclass(frozen=True)
class Entry:
    """A scan and its state: ``made`` if this run wrote its result; ``done`` if it had one."""

    scan: str  # its path under the inbox
    state: State
    reason: str = ""
    job: Job | None = None


def plan(
    template: Job, rules: Sequence[Rule], settle_s: float, reports: Mapping[Path, dict[str, Any]]
) -> list[Entry]:
    """List every scan with its state, newest first: an old, slow one must not delay the new.

    ``template`` has the inbox as its source, and ``reports`` are those of the results so far.
    """
    inbox, output = template.source, template.output
    candidates, problems = find_scans(inbox, output)
    names = {path: path.relative_to(inbox).as_posix() for path in (*candidates, *problems)}
    rule_of = {
        path: next((rule for rule in rules if rule.matches(PurePosixPath(name))), None)
        for path, name in names.items()
    }
    wanted = {path for path, rule in rule_of.items() if not (rule and rule.skip)}
    problems = {path: text for path, text in problems.items() if path in wanted}
    stamps = {at: Stamp(**report["batch"]) for at, report in reports.items() if report["batch"]}
    jobs = {
        path: rule.apply(template) if (rule := rule_of[path]) else template
        for path in candidates
        if path in wanted
    }
    flats_darks = find_flats_and_darks({path: job.options for path, job in jobs.items()})
    links = _find_links([path for path in jobs if path not in flats_darks], names, stamps)
    scans = _not_linked_to(links, links)
    folders = _result_folders(output, [names[path] for path in scans], inbox, stamps)

    dated, digest, list_folder = [], cache(_settings_digest), cache(FolderListing.of)
    for path in scans:
        try:
            files = snapshot(path, links[path])
        except OSError as error:
            problems[path] = f"cannot be read: {error.strerror}."
            continue
        job = jobs[path]
        chosen, asked = digest(job.corrections, job.options), " ".join(job.correction_options)
        stamp = Stamp(names[path], files.digest, chosen, links[path], asked)
        job = replace(job, source=path, output=folders[stamp.scan], stamp=stamp)
        is_settled = settle_s == 0 or time.time() - files.changed >= settle_s
        state, reason = _decide_state(job, files.changed, reports.get(job.output), list_folder)
        if state != "done" and not is_settled:
            state, reason = "waiting", f"changed in the last {settle_s:g} s (--settle)"
        dated.append((files.changed, Entry(stamp.scan, state, reason, job)))
    dated.sort(key=lambda pair: pair[0], reverse=True)
    errors = [Entry(names[path], "error", text) for path, text in problems.items()]
    return [*errors, *(entry for _, entry in dated)]


def _settings_digest(corrections: tuple[CorrectionName, ...], options: Options) -> str:
    """A digest of only what the user chose, so that a new release's defaults redo nothing."""
    user = load_user_settings(options.profile, options.settings)
    chosen = {
        field.name: getattr(options, field.name)
        for field in fields(options)
        if field.name not in _NOT_COMPARED and getattr(options, field.name) != field.default
    }
    if profile := user.profile:
        chosen["profile"] = profile.name if profile.is_shipped else dict(profile.values)
    models = (options.weights, user.keys.truncation_weights, user.keys.metal_weights)
    weights = [snapshot(path).digest for path in models if path and path.exists()]
    return digest_of([corrections, chosen, dict(user.overrides), weights])


def _decide_state(
    job: Job, changed: float, report: dict[str, Any] | None, list_folder: ListFolder
) -> tuple[State, str]:
    """A scan's state and the reason, given the report that lies where its result belongs."""
    if not report:
        return "due", "new"
    old, stamp = report["batch"], job.stamp
    if old and stamp and old["scan"] == stamp.scan:
        differing = [name for name in ("files", "settings") if old[name] != getattr(stamp, name)]
        # Results from before 0.4.0 do not say what was asked, but none was made by a named method.
        is_asked_anew = old["asked"] != stamp.asked if "asked" in old else job.method != "auto"
        differing += ["settings"] * is_asked_anew
        if differing:
            return "due", f"its {differing[0]} changed"
        change = changed_companion(job.source, report, list_folder)
        return ("due", f"{change} changed") if change else ("done", "")
    made_from = report["input"]  # a report from release 0.1.0 has the path but not its digest
    digest = made_from.get("path_sha256") or path_digest(Path(made_from["path"]))
    if not old and digest == path_digest(job.source):
        # Someone made it again by hand, most likely with better settings.
        is_newer = datetime.fromisoformat(report["finished"]).timestamp() >= int(changed)
        return ("done", "") if is_newer else ("due", "its files changed")
    return "error", f"{job.output} holds another result. Move it away."


def _find_links(
    scans: list[Path], names: Mapping[Path, str], stamps: Mapping[Path, Stamp]
) -> dict[Path, list[str]]:
    """The files that each HDF5 scan links to; from its stamp if unchanged, as opening is slow."""
    # An earlier result of the same name lies within the current one, and so sorts after it.
    recorded = {stamps[at].scan: stamps[at] for at in sorted(stamps, reverse=True)}
    links: dict[Path, list[str]] = {path: [] for path in scans}
    unknown = []
    for path in (path for path in scans if path.suffix.lower() in HDF5):
        stamp = recorded.get(names[path])
        if stamp and path.exists() and snapshot(path, stamp.linked).digest == stamp.files:
            links[path] = stamp.linked
        else:
            unknown.append(path)
    calls = [(path,) for path in _not_linked_to(unknown, links)]
    for (path,), files in read_in_subprocess(linked_files, calls).items():
        links[path] = sorted(os.path.relpath(file, path.parent) for file in files)
    return links


def _result_folders(
    output: Path, scans: list[str], inbox: Path, stamps: Mapping[Path, Stamp]
) -> dict[str, Path]:
    """Each scan's result folder. An HDF5 suffix is dropped, unless two names would then collide."""
    short = {
        scan: scan.rpartition(".")[0]
        for scan in scans
        if scan.lower().endswith(HDF5) and not (inbox / scan).is_dir()
    }
    parents = {str(parent) for scan in scans for parent in PurePosixPath(scan).parents}
    claims = (*short.values(), *scans, *parents, INDEX_PAGE, INDEX_TABLE, LOG)
    claimants = Counter(name.casefold() for name in claims)
    folders = {scan: output / scan for scan in scans}
    for scan, name in short.items():
        holder = stamps.get(output / name)
        is_free = claimants[name.casefold()] == 1 and folders[scan] not in stamps
        # A result stays where it is when a namesake arrives or leaves.
        if holder.scan == scan if holder else is_free:
            folders[scan] = output / name
    return folders


def _not_linked_to(paths: Iterable[Path], links: Mapping[Path, list[str]]) -> list[Path]:
    """Leave out the files that only hold another HDF5 scan's data."""
    targets = {Path(os.path.normpath(scan.parent / name)) for scan in links for name in links[scan]}
    return [path for path in paths if path not in targets]
