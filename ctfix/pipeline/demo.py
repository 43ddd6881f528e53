"""The demonstration: simulated scans, each corrected, in one result."""

from pathlib import Path
from typing import Any

from ctfix.compute.backend import Progress
from ctfix.io.readers import open_input
from ctfix.pipeline import record, steps
from ctfix.pipeline.job import CORRECTIONS, Job, Options
from ctfix.pipeline.publish import staged
from ctfix.pipeline.results import REPORT
from ctfix.pipeline.section import process_section
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import resolve
from ctfix.simulate.demo import write_demo_scans


def run_demo(
    output: Path, options: Options, overwrite: bool, progress: Progress
) -> dict[str, dict[str, Any]]:
    """Each correction's report, by the name of its folder."""
    names = [REPORT, "report.html", "scans", *CORRECTIONS]
    with staged(output, names, overwrite=overwrite, durable=False) as stage:
        backend = steps.workspace(options, stage.scratch, progress)
        (stage.result / "scans").mkdir()
        scans = write_demo_scans(stage.result / "scans")
        kept = {name: f"scans/{path.name}" for name, path in scans.items()}
        reports: dict[str, dict[str, Any]] = {}
        for name in CORRECTIONS:
            job = Job(
                command=name,
                source=output / kept[name],
                output=output / name,
                corrections=(name,),
                options=options,
            )
            [scan] = open_input(scans[name], UserSettings())
            reports[name] = process_section(
                job, scan, *resolve(scan, UserSettings()), stage.result / name, backend
            )
        record.write_summary(stage.result, "demo", reports, list(kept.values()))
    return reports
