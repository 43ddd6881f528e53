"""Train one of the papers' ablations for a fixed number of steps, and print its score.

python benchmarks/ablations.py NAME [--steps N] [--slices DIR]

Scores are mean PSNR and SSIM over the same fresh examples for every variant of one paper.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from ctfix.corrections.truncation.networks import STACK_EDGES
from ctfix.corrections.truncation.polar import PolarSampler
from ctfix.simulate.objects import radius_grid
from ctfix.training.loop import Plan, train
from ctfix.training.metal.recipes import DualDomainRecipe
from ctfix.training.scores import psnr, ssim
from ctfix.training.truncation.examples import PolarPairs
from ctfix.training.truncation.recipes import PidnetRecipe
from ctfix.training.user_data import read_whole_slices

SIZE = 128  # as many pixels as the polar grid has


class Joint(DualDomainRecipe):
    gpu_batch = 4

    def networks_to_compile(self):
        return []


class UNetAlone(Joint):
    def build(self):
        super().build()
        self.model.image = torch.nn.Identity()


class ResNetAlone(Joint):
    def build(self):
        super().build()
        self.model.rays = torch.nn.Identity()


class Polar(PidnetRecipe):
    def to_cartesian(self, polar):
        y, x = (np.indices((SIZE, SIZE)) + 0.5) / (SIZE / 2) - 1
        sample = PolarSampler(np.arctan2(y, x), np.hypot(y, x), STACK_EDGES, str(self.device))
        return sample(polar) * (radius_grid(SIZE, self.device) < 1)


class NoVariation(Polar):
    def losses(self, examples):
        return {name: v for name, v in super().losses(examples).items() if name != "variation"}


class NoPolar(Polar):
    def examples(self, rng):
        pairs = super().examples(rng)
        return PolarPairs(
            super().to_cartesian(pairs.truncated), super().to_cartesian(pairs.truth), pairs.extent
        )

    def to_cartesian(self, image):
        return image

    def compare(self, examples):
        return super().compare(examples)._replace(weights=None)


VARIANTS = {
    "joint": Joint,
    "unet": UNetAlone,
    "resnet": ResNetAlone,
    "pidnet": Polar,
    "no-tv": NoVariation,
    "no-polar": NoPolar,
}


@torch.no_grad()
def score(trained, fresh):
    figures = []
    for seed in range(24):
        examples = fresh.examples(np.random.default_rng([7, 7, seed]))
        batch = trained.compare(examples)
        images, inside = (batch.before, batch.after, batch.truth), None
        if isinstance(trained, Polar):
            images = [trained.to_cartesian(image) for image in images]
            inside = (radius_grid(SIZE, trained.device) < 0.98).float()
            images = [image * inside for image in images]
        *results, truth = images
        peak = truth.amax((1, 2)).clamp_min(1e-6)
        rows = [
            f for image in results for f in (psnr(image, truth, inside), ssim(image, truth, peak))
        ]
        figures.append(torch.stack(rows, 1))
    figures = torch.cat(figures)
    return figures[figures[:, 0] < 40].mean(0).tolist()  # some objects happen to fit the field


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=VARIANTS)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--slices", type=Path)
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    slices = read_whole_slices([options.slices], None) if options.slices else []
    trained, fresh = (VARIANTS[options.name](device, slices) for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        train(trained, Plan(output=Path(folder) / "model.safetensors", steps=options.steps))
    line = "{:.1f} dB, SSIM {:.3f} before; {:.1f} dB, SSIM {:.3f} after".format(
        *score(trained, fresh)
    )
    print(f"{options.name}, {options.steps} steps: {line}")


if __name__ == "__main__":
    main()
