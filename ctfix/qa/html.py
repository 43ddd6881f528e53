"""Renders the pages in templates/, escaping all values, which may come from a scan's files."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def render(template: str, **context: Any) -> bytes:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["brief"] = _brief
    # A file's name need not be valid UTF-8.
    return environment.get_template(template).render(context).encode(errors="replace")


def _brief(value: object, digits: int = 6) -> str:
    """Format a value of the report, with numbers rounded to significant ``digits``."""
    match value:
        case float():
            return f"{float(f'{value:.{digits}g}'):g}"
        case list() | tuple():
            return ", ".join(_brief(item, digits) for item in value)
        case dict():
            return ", ".join(f"{key} {_brief(item, digits)}" for key, item in value.items())
    return "unknown" if value is None else str(value)
