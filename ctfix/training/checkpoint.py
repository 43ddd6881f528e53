"""Checkpoints, which only the run that wrote them may resume."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from ctfix.errors import CtfixError, InputError
from ctfix.networks import weights
from ctfix.networks.weights import MODEL_PREFIX, Weights
from ctfix.training.recipe import Recipe

Optimisers = list[torch.optim.Optimizer]


@dataclass(frozen=True)
class Checkpoint:
    """The file that holds an unfinished run's model and optimisers."""

    path: Path
    run: dict[str, Any]  # what identifies the run, under the names that messages use

    def open(self) -> Weights | None:
        """Open the file, if there is one. Another run's is refused and left as it is."""
        if not self.path.exists():
            return None
        try:
            stored = Weights.open(self.path)
        except InputError:
            raise InputError(
                f"{self.path}: is damaged, or no checkpoint. Move it, or give another --output."
            ) from None
        run = stored.model_card.get("run")
        if run == self.run:
            return stored
        if isinstance(run, dict):
            differing = ", ".join(name for name in self.run if run.get(name) != self.run[name])
            cause = f"is of another run (other {differing}). That run's command resumes it"
        else:
            cause = "is from an earlier release, which did not record what run it belongs to"
        raise InputError(
            f"{self.path}: {cause}.\nTo start afresh, delete it or give another --output. "
            f"To build on it, give another --output and --start {self.path}"
        )

    def save(self, recipe: Recipe, optimisers: Optimisers, step: int, seconds: float) -> None:
        tensors = {MODEL_PREFIX + name: value for name, value in recipe.model.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
        header = {"model": recipe.name, "step": step, "seconds": seconds, "run": self.run}
        weights.save(self.path, tensors, header)

    def resume(self, recipe: Recipe, optimisers: Optimisers) -> tuple[int, float]:
        """Restore the model and the optimisers, and return the steps and seconds spent so far."""
        if not (stored := self.open()):
            return 0, 0.0
        states: dict[str, dict[str, torch.Tensor]] = {}
        for key, value in stored.tensors().items():
            owner, name = key.rsplit("/", 1)
            states.setdefault(f"{owner}/", {})[name] = value
        recipe.model.load_state_dict(states.pop(MODEL_PREFIX))
        for number, optimiser in enumerate(optimisers):
            own = {int(k.split("/")[1]): v for k, v in states.items() if k.startswith(f"{number}/")}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": own})
        return stored.model_card["step"], stored.model_card["seconds"]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs off the file. An unwritable folder also shows here, before training."""
        path = self.path.with_name(f".{self.path.name}.lock")
        try:
            lock = FileLock(path, blocking=False).acquire()
        except Timeout:
            raise CtfixError(
                f"another ctfix is training with {self.path}. Wait, or give another --output."
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path.parent}: {error.strerror}. Give another --output."
            ) from None
        try:
            with lock:
                yield
        finally:
            with suppress(OSError):
                path.unlink()


def content_digest(content: object) -> str:
    """Hash arrays, tensors and plain values, at any depth in lists and tuples, with SHA-256."""
    if isinstance(content, torch.Tensor):
        content = content.cpu().numpy()
    if isinstance(content, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(content).data).hexdigest()
    if isinstance(content, list | tuple):
        content = [content_digest(item) for item in content]
    return hashlib.sha256(repr(content).encode()).hexdigest()
