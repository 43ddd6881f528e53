"""YAML that is only lines of ``key: value``, as a profile is."""

from pathlib import Path
from typing import Any

import yaml

from ctfix.errors import InputError
from ctfix.settings.text_files import read_yaml_text


def read_flat_yaml(path: Path, max_bytes: int) -> dict[str, Any]:
    """Values stay text for `Keys` to convert: YAML itself would read 0360 as octal."""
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
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in (name, *items)):
            raise InputError(f"{where}: profiles are flat. Write one `key: value` on each line.")
        if name.value.lower() in values:
            raise InputError(f"{where}: {name.value} is given twice. Remove one.")
        is_list = isinstance(node, yaml.SequenceNode)
        values[name.value.lower()] = [item.value for item in items] if is_list else node.value
    return values
