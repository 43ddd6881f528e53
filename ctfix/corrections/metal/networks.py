"""The networks of the default metal methods."""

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
    """One network that inpaints the metal's trace, and one that refines the image.

    Images ``[batch, row, column]`` are scaled so that the body is 1, and sinograms
    ``[batch, view, column]`` are in voxels of the body. A ``prior`` is the last round's result.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rays = UNet(8, 2, (24, 48, 64, 80))
        self.image = UNet(7, 2, (48, 72, 96, 112))

    def ray_change(
        self,
        measured: Tensor,
        extent: Tensor,
        metal: Tensor,
        prior: Tensor | None,
        is_stack: Tensor,
    ) -> Tensor:
        """What to add to the ``measured`` sinograms to take the metal out; 0 outside its trace.

        ``extent`` and ``metal`` are the projections of `metal_images`, and ``prior`` is projected
        too. ``is_stack`` says that the sinograms are virtual ones.
        """
        trace = in_trace(extent)
        residual = measured if prior is None else measured - prior
        inpainted = inpaint_trace(residual, trace)
        excess = residual - inpainted
        # Rays through metal still carry the tissue's detail, under the metal's own shadow.
        detail = excess - _fit_metal_shadow(excess, extent, metal, measured - excess) * trace
        planes = [
            torch.asinh(inpainted.diff(dim=2, prepend=inpainted[..., :1])),
            torch.asinh(detail / 2),
            torch.asinh(excess / 50),
            torch.asinh(metal / 50),
            torch.asinh(extent / 3),
            (measured - excess) / 200,
            trace * (-1.0 if prior is None else 1.0),
            is_stack.float().expand_as(measured),
        ]
        trust, offset = self.rays(torch.stack(planes, 1)).unbind(1)
        return (trust * 2 * planes[1] + 2 * offset - excess) * trace

    def refine(
        self, repaired: Tensor, raw: Tensor, mask: Tensor, prior: Tensor | None, is_stack: Tensor
    ) -> Tensor:
        """The body without metal or streaks, from the slices with and without a repaired trace."""
        streaks = torch.asinh(4 * (raw - repaired)) * (1 - mask)
        planes = [
            torch.asinh(4 * (repaired - 1)),
            repaired.clamp(-1, 4),
            streaks,
            torch.zeros_like(raw) if prior is None else torch.asinh(8 * (prior - repaired)),
            mask * torch.asinh(raw / 4),
            dilate(mask, 1) - (1.0 if prior is None else 0.0),
            is_stack.float().expand_as(raw),
        ]
        stacked = torch.stack(planes, 1)
        del planes  # over 100 MB for a large slice
        trust, offset = self.image(stacked).unbind(1)
        return repaired + trust * streaks / 4 + 0.1 * offset


def _fit_metal_shadow(excess: Tensor, extent: Tensor, metal: Tensor, body: Tensor) -> Tensor:
    """Fit each sinogram's ``excess`` by least squares, with beam-hardening curves of the metal."""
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
