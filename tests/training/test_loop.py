import errno
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ctfix.errors import CtfixError, InputError
from ctfix.networks import unet, weights
from ctfix.networks.unet import UNet
from ctfix.networks.weights import Weights
from ctfix.resources import shipped
from ctfix.training import loop
from ctfix.training.loop import Plan, train
from ctfix.training.muon import orthogonalise
from ctfix.training.recipe import Comparison, Recipe


class Halving(Recipe):
    """Noise, to be halved."""

    name, preprocessing, gpu_batch, learning_rate = "halving", "None.", 32, 0.03

    def __init__(self):
        super().__init__(torch.device("cpu"))
        torch.manual_seed(0)
        self.model = UNet(1, 1, (8, 8))

    def examples(self, rng):
        return torch.from_numpy(rng.random((self.batch, 10, 14), np.float32))

    def compare(self, examples):
        return Comparison(examples, examples + self.model(examples[:, None])[:, 0], examples / 2)

    def losses(self, examples):
        batch = self.compare(examples)
        return {"square": (batch.after - batch.truth).square().mean()}


def test_training_learns_and_writes_a_model_card_and_a_preview(tmp_path):
    plan = Plan(output=tmp_path / "m.safetensors", steps=150)
    train(Halving(), plan)
    model_card = Weights.open(plan.output).model_card
    assert model_card["scores"]["after_db"] > model_card["scores"]["before_db"] + 10
    assert model_card["training"][0]["steps"] == 150
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.png", "m.safetensors"]


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    whole, broken = (Plan(output=tmp_path / f"{name}.safetensors", steps=8) for name in "ab")
    train(Halving(), whole)

    def interrupt(step, *_):
        if step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Halving(), broken, interrupt)
    assert not broken.output.exists()
    steps = []
    train(Halving(), broken, lambda step, *_: steps.append(step))
    assert steps == [6, 7, 8]
    torch.testing.assert_close(*(Weights.open(p.output).tensors() for p in (whole, broken)))


@pytest.mark.parametrize("shape", [(2, 12, 40), (3, 40, 12)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = torch.from_numpy(np.random.default_rng(0).normal(size=shape)).float()
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalise(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert ((diagonal > 0.6) & (diagonal < 1.3)).all()
    assert (values - torch.diag_embed(diagonal)).abs().max() < 1e-3


def test_a_polar_network_turns_with_its_input():
    torch.manual_seed(0)
    network, rings = UNet(1, 1, (4, 4), polar=True), torch.rand(1, 1, 16, 8)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    torch.testing.assert_close(network(rings.roll(4, 2)), network(rings).roll(4, 2))


def test_tiles_give_the_result_of_one_piece(monkeypatch):
    torch.manual_seed(0)
    network, image = UNet(1, 2, (2, 2, 2, 2)).double(), torch.rand(1, 1, 470, 421).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    whole = network(image)
    monkeypatch.setattr(unet, "TILE", 128)
    torch.testing.assert_close(network(image), whole)


def test_only_ctfix_weight_files_are_opened(tmp_path):
    torch.save({"a": torch.ones(1)}, tmp_path / "pickle.pt")
    save_file({"a": torch.ones(1)}, tmp_path / "bare.safetensors")
    for version in (1, 2):
        model_card = {"ctfix": json.dumps({"model": "halving", "format_version": version})}
        save_file({"a": torch.ones(1)}, tmp_path / f"v{version}.safetensors", model_card)
    for name, cause in {
        "pickle.pt": "not a ctfix weight file",
        "bare.safetensors": "not a ctfix weight file",
        "v1.safetensors": "tensors are not those",
        "v2.safetensors": "Upgrade ctfix",
    }.items():
        with pytest.raises(InputError, match=cause):
            Weights.open(tmp_path / name).load_into(Halving().model)


def test_each_shipped_model_has_a_model_card_that_shows_a_gain():
    paths = list(shipped("weights").glob("*.safetensors"))
    assert len(paths) == 6
    for path in paths:
        model_card = Weights.open(path).model_card
        assert model_card["model"] == path.stem
        assert all(run["data"] and run["minutes"] > 0 for run in model_card["training"])
        assert model_card["scores"]["after_db"] > model_card["scores"]["before_db"] + 5


def interrupted(recipe, plan, monkeypatch):
    """The bytes of the checkpoint that it leaves."""
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(SystemExit):
        train(recipe, plan, lambda *_: sys.exit())
    return plan.checkpoint.read_bytes()


@pytest.mark.parametrize("differing", ["model", "start weights", "data", "--seed", "--rate"])
def test_another_runs_checkpoint_is_neither_resumed_nor_lost(tmp_path, monkeypatch, differing):
    train(Halving(), first := Plan(output=tmp_path / "start.safetensors", steps=1))
    plan, recipe = Plan(output=tmp_path / "m.safetensors", steps=3), Halving()
    recipe.stacks = [np.zeros((1, 40, 40))]
    stored = interrupted(recipe, plan, monkeypatch)
    changes = {
        "start weights": {"start": Weights.open(first.output)},
        "--seed": {"seed": 1},
        "--rate": {"rate_factor": 0.5},
    }
    recipe.name += "s" * (differing == "model")
    recipe.stacks[0][0, 20, 20] = differing == "data"
    with pytest.raises(InputError, match=f"other {differing}"):
        train(recipe, replace(plan, **changes.get(differing, {})))
    assert plan.checkpoint.read_bytes() == stored and not plan.output.exists()


def test_a_resumed_run_may_have_another_budget(tmp_path, monkeypatch):
    interrupted(Halving(), plan := Plan(output=tmp_path / "m.safetensors", steps=9), monkeypatch)
    steps = []
    train(Halving(), replace(plan, steps=3), lambda step, *_: steps.append(step))
    assert steps == [2, 3]


def test_a_checkpoint_that_names_no_run_is_refused_but_can_be_built_on(tmp_path):
    plan = Plan(output=tmp_path / "m.safetensors", steps=1)
    tensors = {name: value + 1 for name, value in Halving().model.state_dict().items()}
    stored = {f"model/{name}": value for name, value in tensors.items()} | {"0/0/m": torch.ones(1)}
    weights.save(plan.checkpoint, stored, {"model": "halving", "step": 5, "seconds": 60})
    with pytest.raises(InputError, match="earlier release"):
        train(Halving(), plan)
    model = Weights.open(plan.checkpoint).load_into(Halving().model)
    torch.testing.assert_close(model.state_dict(), tensors)


def test_two_runs_cannot_share_a_checkpoint(tmp_path):
    plan = Plan(output=tmp_path / "m.safetensors", steps=1)
    with pytest.raises(CtfixError, match="another ctfix"):
        train(Halving(), plan, lambda *_: train(Halving(), replace(plan, seed=1)))


@pytest.mark.parametrize("seconds_between_checkpoints", [0, 60])
def test_a_full_disk_leaves_no_part_of_a_file(tmp_path, monkeypatch, seconds_between_checkpoints):
    def write_half(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", seconds_between_checkpoints)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(CtfixError, match=r"cannot write .*m\..*No space"):
        train(Halving(), Plan(output=tmp_path / "m.safetensors", steps=1))
    assert {path.name for path in tmp_path.iterdir()} <= {"m.png"}
