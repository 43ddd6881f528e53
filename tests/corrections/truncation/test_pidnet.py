import math

import pytest
import torch

from ctfix.corrections.truncation.pidnet import Images, Pidnet, adversarial_loss, consistency_losses


def image(*rows):
    return torch.tensor([rows], dtype=torch.float32)


def test_each_loss_has_the_value_worked_out_by_hand():
    made = Images(
        truncated=image([4, 6], [4, 9]),
        corrected=image([3, 3], [3, 4]),  # the artifact is 1 3 / 1 5
        clean=image([1, 1], [2, 2]),
        spoiled=image([2, 4], [4, 4]),  # and here 1 3 / 2 2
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
    model, (truncated, clean) = Pidnet(), torch.rand(2, 2, 128, 16)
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
