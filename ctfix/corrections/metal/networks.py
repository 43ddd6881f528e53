"""The default metal models."""

import torch
from torch import Tensor, nn

from ctfix.corrections.metal.trace import dilate, in_trace, inpaint_trace
from ctfix.networks.unet import UNet

IMPLANT_ROUNDS = 2


class PartModel(nn.Module):
    """Clears noise and streaks from a linearised slice in which the main material is 1."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(1, 1, (64, 96, 112, 128))

    def forward(self, image: Tensor) -> Tensor:
        return image + 0.2 * self.unet(3 * torch.asinh(image[:, None]) - 1)[:, 0]


class ImplantModel(nn.Module):
    """Repairs the metal's trace, then the image, which is the next round's prior.

    Images are relative to the body's usual level, and rays are in voxels of that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rays = UNet(8, 2, (24, 48, 64, 80))
        self.image = UNet(7, 2, (48, 72, 96, 112))

    def ray_change(
        self, rays: Tensor, extent: Tensor, metal: Tensor, prior: Tensor | None, virtual: Tensor
    ) -> Tensor:
        """What to add to ``rays`` to take the metal out; zero outside its trace.

        ``extent``, ``metal`` and ``prior`` are projections. ``virtual`` marks rays that were
        projected from a slice rather than measured.
        """
        trace = in_trace(extent)
        residual = rays if prior is None else rays - prior
        bridged = inpaint_trace(residual, trace)
        excess = residual - bridged
        # Rays through metal still carry the tissue's detail, under the metal's own shadow.
        detail = excess - fitted_shadow(excess, extent, metal, rays - excess) * trace
        planes = [
            torch.asinh(bridged.diff(dim=2, prepend=bridged[..., :1])),
            torch.asinh(detail / 2),
            torch.asinh(excess / 50),
            torch.asinh(metal / 50),
            torch.asinh(extent / 3),
            (rays - excess) / 200,
            trace * (-1.0 if prior is None else 1.0),
            virtual.float().expand_as(rays),
        ]
        trust, amendment = self.rays(torch.stack(planes, 1)).unbind(1)
        return (trust * 2 * planes[1] + 2 * amendment - excess) * trace

    def refine(
        self, repaired: Tensor, raw: Tensor, mask: Tensor, prior: Tensor | None, virtual: Tensor
    ) -> Tensor:
        """The body without its metal."""
        streaks = torch.asinh(4 * (raw - repaired)) * (1 - mask)
        planes = [
            torch.asinh(4 * (repaired - 1)),
            repaired.clamp(-1, 4),
            streaks,
            torch.zeros_like(raw) if prior is None else torch.asinh(8 * (prior - repaired)),
            mask * torch.asinh(raw / 4),
            dilate(mask, 1) - (1.0 if prior is None else 0.0),
            virtual.float().expand_as(raw),
        ]
        stacked = torch.stack(planes, 1)
        del planes  # over 100 MB for a large slice
        trust, amendment = self.image(stacked).unbind(1)
        return repaired + trust * streaks / 4 + 0.1 * amendment


def fitted_shadow(excess: Tensor, extent: Tensor, metal: Tensor, body: Tensor) -> Tensor:
    """The part of ``excess`` that a hardening beam through the metal explains, slice by slice."""
    length, mass, behind = (
        values / values.abs().amax((1, 2), keepdim=True).clamp_min(1e-6)
        for values in (extent, metal.relu(), body)
    )
    curves = [mass, mass * mass, mass * torch.exp(-4 * mass), mass * torch.exp(-16 * mass)]
    terms = [*curves, mass * behind, curves[2] * behind, length, length * mass]
    basis = torch.stack(terms, 1).flatten(2)
    moments = (basis @ torch.cat([basis, excess.flatten(1)[:, None]], 1).mT).double()
    gram, target = moments[..., :-1], moments[..., -1:]
    ridge = torch.diag_embed(1e-4 * gram.diagonal(dim1=1, dim2=2) + 1e-9)
    factors = torch.linalg.solve_ex(gram + ridge, target).result.float()
    return (factors.mT @ basis).view_as(excess)
