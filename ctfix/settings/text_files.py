"""Reading the small text files in which people and scanners write settings."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ctfix.errors import InputError

MAX_TEXT_BYTES = 32 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: over {max_bytes >> 10} KiB, too large for a settings file.")
    return read_start(path, max_bytes)


def read_yaml_text(path: Path, max_bytes: int) -> str:
    """A YAML file's text, with plain spaces for the tabs and no-break spaces that YAML rejects."""
    text = re.sub("[\u200b\ufeff]", "", read_text(path, max_bytes))
    return re.sub("[\u00a0\u2000-\u200a\u202f\u3000]", " ", text).expandtabs(2)


def read_flat_yaml(path: Path, max_bytes: int) -> dict[str, Any]:
    """Read lines of ``key: value``. Values stay text, since YAML would read 0360 as octal."""
    try:
        root = yaml.compose(read_yaml_text(path, max_bytes), yaml.BaseLoader)
    except (yaml.YAMLError, OSError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InputError(f"{path}: cannot be read as YAML: {reason[:200]}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: a profile is lines of `key: value`, such as `beam: cone`.")
    values: dict[str, Any] = {}
    for name, node in root.value:
        where = f"{path}, line {name.start_mark.line + 1}"
        is_list = isinstance(node, yaml.SequenceNode)
        items = node.value if is_list else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in (name, *items)):
            raise InputError(f"{where}: profiles are flat. Write one `key: value` on each line.")
        if name.value.lower() in values:
            raise InputError(f"{where}: {name.value} is given twice. Remove one.")
        values[name.value.lower()] = [item.value for item in items] if is_list else node.value
    return values


def read_start(path: Path, size: int = 64 << 10) -> str:
    """The start of a text file in any Unicode encoding; undecodable bytes are replaced."""
    with path.open("rb") as file:
        data = file.read(size)
    return data.decode(json.detect_encoding(data), "replace")
