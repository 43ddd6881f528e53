import math

import pytest
import torch
from skimage.metrics import structural_similarity

from ctfix.corrections.truncation.pidnet import Pidnet
from ctfix.networks.weights import Weights
from ctfix.training.scores import joint_losses
from ctfix.training.truncation.pidnet import Images, PidnetGan, adversarial_loss, consistency_losses


def image(*rows):
    return torch.tensor([rows], dtype=torch.float32)


def test_each_loss_has_the_value_worked_out_by_hand():
    made = Images(
        truncated=image([4, 6], [4, 9]),
        corrected=image([3, 3], [3, 4]),  # the artifact is 1 3 / 1 5
        clean=image([1, 1], [2, 2]),
        transferred=image([2, 4], [4, 4]),  # and here 1 3 / 2 2
        truncated_again=image([4, 6], [4, 7]),
        clean_again=image([2, 1], [2, 2]),
        cycled=image([1, 4], [2, 0]),
    )
    assert {name: loss.item() for name, loss in consistency_losses(made).items()} == {
        "artifact": (1 + 3) / 4,
        "reconstruction": 2 / 4 + 1 / 4,
        "cycle": (3 + 2) / 4,
        "variation": (2 + 2) / 4,
    }


def test_the_adversarial_loss_is_the_cross_entropy():
    three_to_one = torch.tensor([math.log(3)])
    assert adversarial_loss(three_to_one, real=True).item() == pytest.approx(-math.log(0.75))
    assert adversarial_loss(three_to_one, real=False).item() == pytest.approx(-math.log(0.25))


def test_losses_have_the_papers_weights_and_reach_only_their_own_networks():
    torch.manual_seed(0)
    model, (truncated, clean) = PidnetGan(), torch.rand(2, 2, 128, 16)
    for decoder in (model.clean_decoder, model.truncated_decoder):
        torch.nn.init.normal_(decoder.head.weight, std=0.05)
    losses, plain = (
        model.losses(truncated, clean),
        consistency_losses(model.images(truncated, clean)),
    )
    for name, weight in {"artifact": 5, "reconstruction": 5, "cycle": 10, "variation": 100}.items():
        assert losses[name].item() == pytest.approx(weight * plain[name].item())

    def reached(loss):
        model.zero_grad()
        loss.backward(retain_graph=True)
        return {name.split(".")[0] for name, p in model.named_parameters() if p.grad is not None}

    assert reached(losses["adversarial"]) == {"encoder", "clean_decoder", "truncated_decoder"}
    assert reached(losses["discriminators"]) == {"clean_judge", "truncated_judge"}


def test_the_correcting_half_of_pidnet_loads_from_the_whole_networks_file():
    polar = torch.rand(1, 128, 16, generator=torch.Generator().manual_seed(0))
    half, whole = (Weights.for_model("pidnet").load_into(kind()) for kind in (Pidnet, PidnetGan))
    assert torch.equal(half(polar), whole(polar)) and not torch.allclose(half(polar), polar)


def test_the_joint_loss_is_the_papers():
    truth = torch.rand(1, 20, 20, generator=torch.Generator().manual_seed(0)).double()
    truth[0, 0, 0] = 2
    losses = joint_losses(truth + 0.2, truth)
    similarity = structural_similarity(truth[0].numpy() + 0.2, truth[0].numpy(), data_range=2)
    expected = [0.8 * 0.1**2, 0.1 * 0.1, 0.1 * (1 - similarity)]
    assert [loss.item() for loss in losses.values()] == pytest.approx(expected)
