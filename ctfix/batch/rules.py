"""Rules that choose a scan's profile, corrections and settings by its folder or name."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ctfix.errors import InputError
from ctfix.pipeline.job import Format, InputKind, Job, corrections_for
from ctfix.pipeline.steps import check_request, correction_with
from ctfix.settings.profile import load_user_settings
from ctfix.settings.text_files import read_yaml_text

MAX_RULES_BYTES = 256 << 10

OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Rule(BaseModel):
    """One entry of a rules file. What it leaves out stays as the command line gave it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    match: str
    skip: bool = False
    profile: str | None = None
    correct: Annotated[list[Literal["truncation", "metal", "auto", "none"]], OneOrMany] = []
    method: str | None = None
    denoise: bool | None = None
    format: Annotated[list[Format], OneOrMany] = []
    input: InputKind | None = None
    set: dict[str, str | list[str]] = {}

    @property
    def settings(self) -> tuple[str, ...]:
        values = self.set | ({} if self.denoise is None else {"denoise": str(self.denoise).lower()})
        return tuple(
            f"{key}={value if isinstance(value, str) else '[' + ','.join(value) + ']'}"
            for key, value in values.items()
        )

    def matches(self, scan: PurePosixPath) -> bool:
        """Whether the pattern fits the path or the name of the scan, or of a folder above it."""
        pattern = self.match.casefold().replace("\\", "/").strip("/")
        return any(
            fnmatchcase(text.casefold(), pattern)
            for path in (scan, *scan.parents[:-1])
            for text in (str(path), path.name)
        )

    def apply(self, job: Job) -> Job:
        options = replace(
            job.options,
            profile=self.profile or job.options.profile,
            settings=(*job.options.settings, *self.settings),
            formats=tuple(dict.fromkeys(self.format)) or job.options.formats,
            input_kind=self.input or job.options.input_kind,
        )
        job = replace(job, options=options, method=self.method or job.method)
        job = job.with_corrections(self.correct) if self.correct else job
        owner = correction_with(job.method)
        if owner is None or owner in job.corrections:
            return job
        if self.method:  # a rule's method adds the correction that it belongs to
            return replace(job, corrections=corrections_for([*job.corrections, owner]))
        return replace(job, method="auto")  # this rule drops the correction of --method


class _RulesFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: Literal["1"] = "1"
    rules: list[Rule]


def load_rules(path: Path) -> list[Rule]:
    """Read the rules in their order, with their profiles and settings checked."""
    try:
        # The base loader keeps values as text, where YAML would read 0360 as octal.
        content: Any = yaml.load(read_yaml_text(path, MAX_RULES_BYTES), yaml.BaseLoader)
        if not isinstance(content, dict):
            raise InputError(f"{path}: should hold `rules:` and under it lines like `- match: a*`.")
        rules = _RulesFile.model_validate(content).rules
    except (OSError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: cannot be read as YAML: {reason}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = " ".join(str(at + 1 if isinstance(at, int) else at) for at in problem["loc"])
        raise InputError(f"{path}: {where}: {problem['msg']}.") from None
    return [_validate_rule(rule, path) for rule in rules]


def _validate_rule(rule: Rule, path: Path) -> Rule:
    """Validate a rule. Its profile is sought beside the rules, since cron may start anywhere."""
    if rule.profile and (beside := path.parent / rule.profile).is_file():
        rule = rule.model_copy(update={"profile": str(beside.absolute())})
    try:
        load_user_settings(rule.profile, rule.settings)
        check_request(corrections_for(rule.correct or ["auto"]), rule.method or "auto", None)
    except InputError as error:
        raise InputError(f"{path}, rule {rule.match!r}: {error}") from None
    return rule
