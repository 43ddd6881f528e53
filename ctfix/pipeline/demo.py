"""The demonstration: simulated scans, each corrected, in one result."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ctfix.compute.backend import Progress
from ctfix.pipeline import record, steps
from ctfix.pipeline.inputs import open_sections
from ctfix.pipeline.job import CORRECTIONS, Job, Options
from ctfix.pipeline.publish import staged
from ctfix.pipeline.results import REPORT
from ctfix.pipeline.section import process_section
from ctfix.simulate.demo import write_demo_scans


def run_demo(
    output: Path, options: Options, overwrite: bool, progress: Progress
) -> dict[str, dict[str, Any]]:
    """Write the demonstration, and return each correction's report by the name of its folder."""
    names = [REPORT, "report.html", "scans", *CORRECTIONS]
    with staged(output, names, overwrite=overwrite, durable=False) as stage:
        backend = steps.create_backend(options, stage.scratch, progress)
        (stage.result / "scans").mkdir()
        scans = write_demo_scans(stage.result / "scans")
        kept = {name: f"scans/{path.name}" for name, path in scans.items()}
        reports: dict[str, dict[str, Any]] = {}
        for name in CORRECTIONS:
            job = Job(command=name, source=output / kept[name], output=output / name)
            job = replace(job, corrections=(name,), options=options)
            [section] = open_sections(scans[name], options)
            reports[name] = process_section(job, section, stage.result / name, backend)
        record.write_summary(stage.result, "demo", reports, list(kept.values()))
    return reports
