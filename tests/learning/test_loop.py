import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ctfix.errors import InputError
from ctfix.learning import loop, unet
from ctfix.learning.loop import Plan, train
from ctfix.learning.muon import orthogonalised
from ctfix.learning.recipe import Recipe, Trial
from ctfix.learning.unet import UNet
from ctfix.learning.weights import Weights
from ctfix.resources import shipped


class Halving(Recipe):
    """Noise, to be halved."""

    name, preprocessing, gpu_batch, learning_rate = "halving", "None.", 32, 0.03

    def __init__(self):
        super().__init__(torch.device("cpu"))
        torch.manual_seed(0)
        self.model = UNet(1, 1, (8, 8))

    def examples(self, rng):
        return torch.from_numpy(rng.random((self.batch, 10, 14), np.float32))

    def trial(self, examples):
        return Trial(examples, examples + self.model(examples[:, None])[:, 0], examples / 2)

    def losses(self, examples):
        trial = self.trial(examples)
        return {"square": (trial.after - trial.truth).square().mean()}


def test_training_learns_and_writes_a_card_and_a_preview(tmp_path):
    plan = Plan(output=tmp_path / "m.safetensors", steps=150)
    train(Halving(), plan)
    card = Weights.open(plan.output).card
    assert card["scores"]["after_db"] > card["scores"]["before_db"] + 10
    assert card["training"][0]["steps"] == 150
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
    values = left.mT @ orthogonalised(matrices) @ right.mT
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
        card = {"ctfix": json.dumps({"model": "halving", "format_version": version})}
        save_file({"a": torch.ones(1)}, tmp_path / f"v{version}.safetensors", card)
    for name, cause in {
        "pickle.pt": "not a ctfix weight file",
        "bare.safetensors": "not a ctfix weight file",
        "v1.safetensors": "tensors are not those",
        "v2.safetensors": "Upgrade ctfix",
    }.items():
        with pytest.raises(InputError, match=cause):
            Weights.open(tmp_path / name).load_into(Halving().model)


def test_each_shipped_model_has_a_card_that_shows_a_gain():
    paths = list(shipped("weights").glob("*.safetensors"))
    assert len(paths) == 6
    for path in paths:
        card = Weights.open(path).card
        assert card["model"] == path.stem
        assert all(run["data"] and run["minutes"] > 0 for run in card["training"])
        assert card["scores"]["after_db"] > card["scores"]["before_db"] + 5
