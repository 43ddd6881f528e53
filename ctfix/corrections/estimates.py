"""Saving a correction's estimate and loading it again, to apply it elsewhere or later.

The file is in the safetensors format: the estimate's arrays, and its other values as JSON in the
header. Nothing in it is executed.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from pydantic import ConfigDict, TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialise

from ctfix.errors import InputError
from ctfix.stopping import written_whole

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Estimate = TypeVar("Estimate", bound="DataclassInstance")


def save(path: Path, estimate: "DataclassInstance") -> None:
    """Write a dataclass of plain values, paths, NumPy arrays and further such dataclasses."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: np.ndarray | np.generic | Path) -> object:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value.copy(order="C")
            return {"$array": name}
        return str(value) if isinstance(value, Path) else value.item()

    header = {"estimate": json.dumps(asdict(estimate), default=encode)}
    with written_whole(path) as partial:
        partial.write_bytes(serialise(arrays, header))


def load(path: Path, kind: type[Estimate]) -> Estimate:
    """Read what `save` wrote, as an instance of ``kind``, such as ``metal.Estimate``."""
    # pydantic takes a config for a container of dataclasses, but not for a dataclass itself.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    adapter = TypeAdapter(list[kind], config=config)  # type: ignore[valid-type]
    try:
        with safe_open(path, "numpy") as file:
            values = json.loads(
                (file.metadata() or {})["estimate"],
                object_hook=lambda one: file.get_tensor(one["$array"]) if "$array" in one else one,
            )
        return adapter.validate_python([values])[0]
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path}: not an estimate of this correction. Estimate again.") from error
