"""How the three metal models are trained."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ctfix.corrections.metal.dual_domain import TRAINING_VOXEL_MM, DualDomain, joint_losses
from ctfix.corrections.metal.networks import IMPLANT_ROUNDS, ImplantModel, PartModel
from ctfix.corrections.metal.trace import metal_images
from ctfix.networks.scores import log_error
from ctfix.recon.differentiable import fbp, project
from ctfix.simulate.objects import Bodies, Dice, Drawings
from ctfix.simulate.parts import PARTS, perforated
from ctfix.simulate.samples import animal, board, foam, grains, implant, rock
from ctfix.training.metal.implant_examples import ImplantScans, implant_scans
from ctfix.training.metal.part_examples import Lab, PartScans, linearised_slices, paper_scans
from ctfix.training.recipe import Recipe, Trial


class MetalRecipe(Recipe):
    def __init__(
        self, device: torch.device, slices: Sequence[np.ndarray] = (), lab: Lab | None = None
    ) -> None:
        super().__init__(device, slices)
        self.lab = lab or Lab()
        self.prepare()

    def material(self) -> list[object]:
        return [*self.slices, self.lab]

    @abstractmethod
    def prepare(self) -> None:
        """Build the model and the sources of objects."""


class DualDomainRecipe(MetalRecipe):
    """Generated flawed parts of one or two of iron, aluminium, alloy steel and aluminium alloy;
    260 kV in 30 bins behind 0.2 to 1.6 mm of copper, Poisson-Gaussian noise, 320 fan-beam views
    of 704 columns at magnifications of 1.8 to 3.2."""

    name = "dual-domain"
    preprocessing = "Line integrals as measured; the image as attenuation per 0.1 mm voxel."
    gpu_batch = 8
    model: DualDomain

    def prepare(self) -> None:
        self.model = DualDomain()
        self._drawings = Drawings(PARTS, 1024, self.device)

    def examples(self, rng: np.random.Generator) -> PartScans:
        return paper_scans(self._drawings, Dice(rng, self.batch, self.device), self.lab)

    def worth_compiling(self) -> list[nn.Module]:
        return [self.model.rays, self.model.image]

    def corrected(self, scans: PartScans) -> Tensor:
        scale = scans.geometry.voxel_mm / TRAINING_VOXEL_MM
        return self.model.image(fbp(self.model.rays(scans.rays), scans.geometry) * scale) / scale

    def losses(self, examples: PartScans) -> dict[str, Tensor]:
        return joint_losses(self.corrected(examples), examples.truth)

    def trial(self, examples: PartScans) -> Trial:
        before = fbp(examples.rays, examples.geometry)
        return Trial(before, self.corrected(examples), examples.truth)


class PartRecipe(MetalRecipe):
    """Generated parts with pores, cracks, inclusions and density variation, of one or two of
    eight metals, at 60 to 450 kV with varied filter, dose, scatter, pitch and view count."""

    name = "metal-parts"
    preprocessing = "Rays linearised by the fitted beam; the slice divided by the main material."
    gpu_batch = 32
    model: PartModel

    def prepare(self) -> None:
        self.model = PartModel()
        self._drawings = Drawings((*PARTS, *PARTS, rock, foam, grains), 1024, self.device)

    def examples(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        dice = Dice(rng, self.batch // 2, self.device)
        return linearised_slices(self._drawings, dice, self.lab, repeats=2)

    def losses(self, examples: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        image, truth = examples
        error = (self.model(image) - truth) / truth.amax((1, 2), keepdim=True).clamp_min(0.5)
        flatness = torch.log(error.abs().mean((1, 2)) + 5e-4).mean()
        return {"square": log_error(error, 2e-3), "absolute": 0.5 * flatness}

    def trial(self, examples: tuple[Tensor, Tensor]) -> Trial:
        image, truth = examples
        return Trial(image, self.model(image), truth)


class ImplantRecipe(MetalRecipe):
    """One to five generated pieces of titanium, steel, cobalt-chrome, copper, solder or gold in
    generated light bodies, and in real slices if given (80% of examples), at 80 to 150 kV.
    40% are seen as stacks, through a virtual sinogram."""

    name = "metal-implants"
    preprocessing = "Images divided by the body's usual level; rays in voxels of that."
    gpu_batch = 32
    has_fixed_shapes = False
    model: ImplantModel

    def prepare(self) -> None:
        self.model = ImplantModel()
        families = (animal, animal, board, grains, perforated)
        self._bodies = Bodies(families, self.slices, 0.8, self.device)
        self._implants = Drawings([implant], 96, self.device, flawed=False)

    def examples(self, rng: np.random.Generator) -> ImplantScans:
        size, share = (256, 1.0) if rng.random() < 0.65 else (512, 0.25)
        dice = Dice(rng, max(1, round(self.batch * share)), self.device)
        return implant_scans(self._bodies, self._implants, size, dice, self.lab)

    def worth_compiling(self) -> list[nn.Module]:
        return [self.model.image]

    def rounds(self, scans: ImplantScans) -> list[Tensor]:
        """The repaired and the refined image of each round."""
        geometry, raw, virtual = scans.geometry, scans.raw, scans.virtual
        extent, metal = project(torch.cat(metal_images(raw, scans.mask)), geometry).chunk(2)
        images: list[Tensor] = []
        for _ in range(IMPLANT_ROUNDS):
            prior = images[-1].detach() if images else None
            prior_rays = None if prior is None else project(prior, geometry)
            change = self.model.ray_change(scans.rays, extent, metal, prior_rays, virtual)
            repaired = raw + fbp(change, geometry)
            images += [repaired, self.model.refine(repaired, raw, scans.mask, prior, virtual)]
        return images

    def losses(self, examples: ImplantScans) -> dict[str, Tensor]:
        # Under the metal the prior need only be plausible.
        weights = examples.counted.clamp_min(0.02)
        *early, last = (image - examples.truth for image in self.rounds(examples))
        return {
            "image": log_error(last, 4e-3, weights),
            "earlier": 0.4 * log_error(torch.cat(early), 4e-3, weights.repeat(len(early), 1, 1)),
        }

    def trial(self, examples: ImplantScans) -> Trial:
        return Trial(examples.raw, self.rounds(examples)[-1], examples.truth, examples.counted)
