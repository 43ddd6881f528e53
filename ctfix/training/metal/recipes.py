"""How the three metal models are trained."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from ctfix.corrections.metal.dual_domain import TRAINING_VOXEL_MM, DualDomain
from ctfix.corrections.metal.networks import IMPLANT_ROUNDS, ImplantModel, PartModel
from ctfix.corrections.metal.trace import metal_images
from ctfix.simulate.parts import PARTS, perforated
from ctfix.simulate.samples import animal, board, foam, grains, implant, rock
from ctfix.training.metal.implant_examples import ImplantScans, simulate_implant_scans
from ctfix.training.metal.part_examples import (
    PartScans,
    simulate_linearised_slices,
    simulate_paper_scans,
)
from ctfix.training.metal.setup import ScanSetup
from ctfix.training.phantoms import BodyPool, DrawingPool, Stacks
from ctfix.training.recipe import Comparison, Examples, Recipe
from ctfix.training.scanners import fbp, project
from ctfix.training.scores import joint_losses, log_error


class MetalRecipe(Recipe[Examples]):
    def __init__(
        self, device: torch.device, stacks: Stacks = (), setup: ScanSetup | None = None
    ) -> None:
        super().__init__(device, stacks)
        self.setup = setup or ScanSetup()
        self.build()

    def user_data(self) -> list[object]:
        return [*self.stacks, self.setup.identity()]

    @abstractmethod
    def build(self) -> None:
        """Create the model and the pools of objects."""


class DualDomainRecipe(MetalRecipe[PartScans]):
    """Generated flawed parts of one or two of iron, aluminium, alloy steel and aluminium alloy;
    260 kV in 30 bins behind 0.2 to 1.6 mm of copper, Poisson-Gaussian noise, 320 fan-beam views
    of 704 columns at magnifications of 1.8 to 3.2."""

    name = "dual-domain"
    preprocessing = "Line integrals as measured; the image as attenuation per 0.1 mm voxel."
    gpu_batch = 8
    model: DualDomain

    def build(self) -> None:
        self.model = DualDomain()
        self._drawings = DrawingPool(PARTS, 1024, self.device)

    def examples(self, rng: np.random.Generator) -> PartScans:
        return simulate_paper_scans(self._drawings, self.random(rng), self.setup)

    def networks_to_compile(self) -> list[nn.Module]:
        return [self.model.rays, self.model.image]

    def correct(self, scans: PartScans) -> Tensor:
        scale = scans.A.grid.voxel_mm / TRAINING_VOXEL_MM
        return self.model.image(fbp(scans.A, self.model.rays(scans.sinograms)) * scale) / scale

    def losses(self, examples: PartScans) -> dict[str, Tensor]:
        return joint_losses(self.correct(examples), examples.truth)

    def compare(self, examples: PartScans) -> Comparison:
        before = fbp(examples.A, examples.sinograms)
        return Comparison(before, self.correct(examples), examples.truth)


class PartRecipe(MetalRecipe[tuple[Tensor, Tensor]]):
    """Generated parts with pores, cracks, inclusions and density variation, of one or two of
    eight metals, at 60 to 450 kV with varied filter, dose, scatter, pitch and view count."""

    name = "metal-parts"
    preprocessing = "Rays linearised by the fitted beam; the slice divided by the main material."
    gpu_batch = 32
    model: PartModel

    def build(self) -> None:
        self.model = PartModel()
        self._drawings = DrawingPool((*PARTS, *PARTS, rock, foam, grains), 1024, self.device)

    def examples(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return simulate_linearised_slices(self._drawings, self.random(rng, 0.5), self.setup)

    def losses(self, examples: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        image, truth = examples
        error = (self.model(image) - truth) / truth.amax((1, 2), keepdim=True).clamp_min(0.5)
        absolute = torch.log(error.abs().mean((1, 2)) + 5e-4).mean()
        return {"square": log_error(error, 2e-3), "absolute": 0.5 * absolute}

    def compare(self, examples: tuple[Tensor, Tensor]) -> Comparison:
        image, truth = examples
        return Comparison(image, self.model(image), truth)


class ImplantRecipe(MetalRecipe[ImplantScans]):
    """One to five generated pieces of titanium, steel, cobalt-chrome, copper, solder or gold in
    generated light bodies, and in real slices if given (80% of examples), at 80 to 150 kV.
    40% are seen as stacks, through a virtual sinogram."""

    name = "metal-implants"
    preprocessing = "Images divided by the body's usual level; rays in voxels of that."
    gpu_batch = 32
    has_fixed_shapes = False
    model: ImplantModel

    def build(self) -> None:
        self.model = ImplantModel()
        families = (animal, animal, board, grains, perforated)
        self._bodies = BodyPool(families, self.stacks, 0.8, self.device)
        self._implants = DrawingPool([implant], 96, self.device, flawed=False)

    def examples(self, rng: np.random.Generator) -> ImplantScans:
        size, share = (256, 1.0) if rng.random() < 0.65 else (512, 0.25)
        rand = self.random(rng, share)
        return simulate_implant_scans(self._bodies, self._implants, size, rand, self.setup)

    def networks_to_compile(self) -> list[nn.Module]:
        return [self.model.image]

    def correct(self, scans: ImplantScans) -> list[Tensor]:
        """Run the model's rounds; each gives an image after inpainting, and one after refining."""
        A, raw, virtual = scans.A, scans.raw, scans.is_virtual
        extent, metal = project(A, torch.cat(metal_images(raw, scans.mask))).chunk(2)
        images: list[Tensor] = []
        for _ in range(IMPLANT_ROUNDS):
            prior = images[-1].detach() if images else None
            prior_sinograms = None if prior is None else project(A, prior)
            change = self.model.ray_change(scans.sinograms, extent, metal, prior_sinograms, virtual)
            repaired = raw + fbp(A, change)
            images += [repaired, self.model.refine(repaired, raw, scans.mask, prior, virtual)]
        return images

    def losses(self, examples: ImplantScans) -> dict[str, Tensor]:
        # Under the metal the prior need only be plausible.
        weights = examples.weights.clamp_min(0.02)
        *early, last = (image - examples.truth for image in self.correct(examples))
        return {
            "image": log_error(last, 4e-3, weights),
            "earlier": 0.4 * log_error(torch.cat(early), 4e-3, weights.repeat(len(early), 1, 1)),
        }

    def compare(self, examples: ImplantScans) -> Comparison:
        after = self.correct(examples)[-1]
        return Comparison(examples.raw, after, examples.truth, examples.weights)


RECIPES: dict[str, type[MetalRecipe]]  # by ``--model``
RECIPES = {"parts": PartRecipe, "implants": ImplantRecipe, "dual-domain": DualDomainRecipe}
