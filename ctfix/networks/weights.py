"""Weight files: safetensors in half precision, with a JSON model card in the header."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from safetensors import SafetensorError, safe_open

from ctfix.errors import InputError
from ctfix.resources import shipped
from ctfix.stopping import written_whole

if TYPE_CHECKING:
    from torch import Tensor, nn

FORMAT_VERSION = 1
MODEL_PREFIX = "model/"  # in a checkpoint, which also holds the optimisers' state
Model = TypeVar("Model", bound="nn.Module")


@dataclass(frozen=True)
class Weights:
    """A weight file. Its model card can be read without importing torch."""

    path: Path
    model_card: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                model_card = json.loads((file.metadata() or {})["ctfix"])
            version, _ = int(model_card["format_version"]), model_card["model"]
        except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
            raise InputError(
                f"{path}: not a ctfix weight file ({error}). Give a file written by `ctfix train`."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: weight format {version} is too new. Upgrade ctfix.")
        return cls(path, model_card)

    @classmethod
    def for_model(cls, model: str, chosen: Path | None = None) -> Self:
        """The user's file if it holds ``model``, else the shipped one."""
        if chosen and (weights := cls.open(chosen)).model == model:
            return weights
        return cls.open(shipped("weights") / f"{model}.safetensors")

    @property
    def model(self) -> str:
        return self.model_card["model"]

    def fingerprint(self) -> dict[str, str]:
        """The file's name and its SHA-256."""
        return {self.path.name: hashlib.sha256(self.path.read_bytes()).hexdigest()}

    def tensors(self) -> dict[str, "Tensor"]:
        from safetensors.torch import load_file

        return load_file(self.path)

    def load_into(self, model: Model, device: str = "cpu") -> Model:
        """Load a weight file or checkpoint into ``model``, ready for inference on ``device``."""
        import torch

        prefix = MODEL_PREFIX if "step" in self.model_card else ""  # only checkpoints have a step
        # A file may also hold networks that only training needs, such as discriminators.
        own = tuple({prefix + name.split(".")[0] for name in model.state_dict()})
        tensors = {
            k.removeprefix(prefix): v for k, v in self.tensors().items() if k.startswith(own)
        }
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{self.path}: holds values that are not numbers. Train it again.")
        try:
            model.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(
                f"{self.path}: its tensors are not those of the {self.model} model. "
                "Give a file written by `ctfix train`."
            ) from error
        return model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def save(
    path: Path, tensors: dict[str, "Tensor"], header: dict[str, Any], *, is_result: bool = False
) -> None:
    """Write ``tensors`` and a JSON ``header``, replacing any earlier file in one step."""
    from safetensors.torch import save as serialise

    metadata = {"ctfix": json.dumps({**header, "format_version": FORMAT_VERSION})}
    content = serialise({k: v.cpu().contiguous() for k, v in tensors.items()}, metadata)
    with written_whole(path, is_result=is_result) as partial:
        partial.write_bytes(content)
