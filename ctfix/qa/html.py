"""Renders the pages in templates/, in which whatever comes from a file stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ctfix.qa import charts


def render(template: str, **context: Any) -> bytes:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["brief"] = _brief
    environment.globals |= {"chart_width": charts.WIDTH, "chart_height": charts.HEIGHT}
    # A file's name need not be valid UTF-8.
    return environment.get_template(template).render(context).encode(errors="replace")


def _brief(value: Any, digits: int = 6) -> str:
    match value:
        case float():
            return f"{float(f'{value:.{digits}g}'):g}"
        case list() | tuple():
            return ", ".join(_brief(item, digits) for item in value)
        case dict():
            return ", ".join(f"{key} {_brief(item, digits)}" for key, item in value.items())
    return "unknown" if value is None else str(value)
