"""The joint network of doi:10.3390/app14083261: a sinogram UNet, FBP, and an image ResNet."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from ctfix.corrections import Request
from ctfix.corrections.metal.consistency import Corrected
from ctfix.corrections.metal.scene import Scene
from ctfix.data import Finding, Outcome
from ctfix.networks.blockwise import map_rows, map_slices
from ctfix.networks.unet import (
    ResidualBlock,
    convolution,
    pad_to_multiple,
    reduced_precision,
    zero_initialise,
)
from ctfix.networks.weights import Weights

REFERENCE_KEV = 100.0
# The paper's voxel. Attenuation per voxel of this size is what the ResNet sees, at any scale.
TRAINING_VOXEL_MM = 0.1
_LEVEL = 0.3  # per mm: iron at the reference energy
_WIDTHS = (16, 32, 48, 64, 64, 96)


def correct_by_dual_domain(scene: Scene, request: Request) -> Corrected:
    """Run the sinogram network, reconstruct, and run the image network."""
    weights, backend = Weights.for_model("dual-domain", request.weights), scene.backend
    model = weights.load_into(DualDomain(), backend.model_device)
    scale = scene.grid.voxel_mm / TRAINING_VOXEL_MM

    def refine(images: Tensor, field: Tensor) -> Tensor:
        return model.image(images * scale) / scale * field

    images = scene.reconstruct(map_rows("Correcting rays", model.rays, backend, scene.sinograms))
    images = map_slices("Correcting slices", refine, backend, images, scene.field_mask())
    notes = (Finding("info", f"The part was corrected to attenuation at {REFERENCE_KEV:.0f} keV."),)
    measures, used = {"kev": REFERENCE_KEV}, weights.fingerprint()
    return images, Outcome("metal", weights.model, True, notes, measures, used, denoised=True)


class SinogramUNet(nn.Module):
    """Five strided 3 x 3 steps down, five 1 x 1 steps up, and a residual output."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.stem = convolution(1, _WIDTHS[0])
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.SiLU(), ResidualBlock(b)) for a, b in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps)
        self.up = nn.ModuleList(ResidualBlock(a) for a, _ in steps)
        self.head = zero_initialise(convolution(_WIDTHS[0], 1))

    def forward(self, sinograms: Tensor) -> Tensor:
        with reduced_precision(sinograms):
            inputs = pad_to_multiple(sinograms[:, None], 2 ** len(self.down)) - 1
            features = functional.silu(self.stem(inputs))
            skips = []
            for down in self.down:
                skips.append(features)
                features = down(features)
            for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
                features = functional.interpolate(narrow(features), scale_factor=2)
                features = up(features + skips.pop())
            change = self.head(features)[:, 0, : sinograms.shape[1], : sinograms.shape[2]]
        # Small steps, because the ramp filter magnifies their rounding.
        return sinograms + 0.25 * change.float()


class ImageResNet(nn.Module):
    """Four residual blocks, and a residual output."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(convolution(1, 32), *(ResidualBlock(32) for _ in range(4)))
        self.head = zero_initialise(convolution(32, 1))

    def forward(self, image: Tensor) -> Tensor:
        with reduced_precision(image, also_on_cpu=True):
            change = self.head(self.body(image[:, None] * (4 / _LEVEL)))[:, 0]
        return image + change.float() * (_LEVEL / 4)


class DualDomain(nn.Module):
    """The sinogram network (``rays`` in the weight files) and the image network."""

    def __init__(self) -> None:
        super().__init__()
        self.rays, self.image = SinogramUNet(), ImageResNet()
