"""PIDNet (doi:10.3390/e26020101): truncation removal learned from unpaired polar images."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctfix.networks.unet import PolarConv, reduced_precision, silenced

LOSS_WEIGHTS = {"adversarial": 1, "artifact": 5, "reconstruction": 5, "cycle": 10, "variation": 100}
MEAN_LEVEL = 0.1  # of a slice whose 12-bit range spans 0 to 1; the loss weights depend on it
_WIDTHS = (24, 48, 64, 96, 96)

# The image and the encoder's five feature maps. Sums and differences apply to each.
Latent = list[Tensor]


def scale_of(rings: Tensor) -> Tensor:
    return rings.abs().mean((-2, -1), keepdim=True).clamp_min(1e-12) / MEAN_LEVEL


def _views(rings: Tensor) -> Tensor:
    """A scaled image, and a view that magnifies how far its air is from zero."""
    relative = rings / MEAN_LEVEL
    return torch.stack([2 * torch.asinh(relative / 2) - 1, torch.tanh(6 * relative)], 1)


class Encoder(nn.Module):
    """Five convolutions, three of which halve the size."""

    def __init__(self) -> None:
        super().__init__()
        # The last is spread around the ring: the whole rim sets the level in the middle.
        shapes = (3, 1, 1), (4, 2, 1), (4, 2, 1), (4, 2, 1), (5, 1, 6)
        layers = zip(pairwise((2, *_WIDTHS)), shapes, strict=True)
        self.layers = nn.ModuleList(PolarConv(*widths, *shape) for widths, shape in layers)

    def forward(self, rings: Tensor) -> Latent:
        latent = [rings[:, None]]
        features = _views(rings)
        with reduced_precision(rings):
            for layer in self.layers:
                features = functional.leaky_relu(layer(features), 0.2)
                latent.append(features)
        return latent


class Decoder(nn.Module):
    """Five convolutions, three of which follow a doubling of the size."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(PolarConv(b, a) for a, b in pairwise(_WIDTHS))
        self.head = silenced(PolarConv(_WIDTHS[0], 1))

    def forward(self, latent: Latent) -> Tensor:
        image, *skips, features = latent
        with reduced_precision(image):
            for layer, skip in zip(self.layers[::-1], skips[::-1], strict=True):
                features = functional.interpolate(features, skip.shape[2:], mode="nearest")
                features = functional.leaky_relu(layer(features), 0.2) + skip
            return (image + 2 * MEAN_LEVEL * self.head(features).float())[:, 0]


class PatchDiscriminator(nn.Module):
    """A few logits per patch. It divides by the mean, so brightness alone gives nothing away."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(PolarConv(a, b, 4, 2) for a, b in pairwise((2, 32, 64, 96)))
        self.head = PolarConv(96, 8, 5)

    def forward(self, rings: Tensor) -> Tensor:
        features = _views(rings / scale_of(rings))
        with reduced_precision(rings):
            for layer in self.layers:
                features = functional.leaky_relu(layer(features), 0.2)
            return self.head(features).float()


@dataclass(frozen=True)
class Images:
    """The paper's images for one unpaired couple."""

    truncated: Tensor  # I^t
    clean: Tensor  # J
    corrected: Tensor  # G(E(I^t))
    spoiled: Tensor  # J with the artifact of I^t
    truncated_again: Tensor  # G^t(E(I^t))
    clean_again: Tensor  # G(E(J))
    cycled: Tensor  # G(E(spoiled))


class Pidnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.clean_decoder, self.truncated_decoder = Decoder(), Decoder()
        self.clean_judge, self.truncated_judge = PatchDiscriminator(), PatchDiscriminator()

    def forward(self, rings: Tensor) -> Tensor:
        """The corrected image, in the input's unit."""
        scale = scale_of(rings)
        return self.clean_decoder(self.encoder(rings / scale)) * scale

    def images(self, truncated: Tensor, clean: Tensor) -> Images:
        truncated = truncated / scale_of(truncated)
        whole = self.encoder(truncated)
        corrected = self.clean_decoder(whole)
        # The artifact suits content as dense as that which it came from.
        clean = clean / scale_of(clean) * scale_of(corrected.detach()).clamp(0.2, 1.2)
        content, other = self.encoder(corrected), self.encoder(clean)
        moved = [a - b + c for a, b, c in zip(whole, content, other, strict=True)]
        spoiled = self.truncated_decoder(moved)
        return Images(
            truncated=truncated,
            clean=clean,
            corrected=corrected,
            spoiled=spoiled,
            truncated_again=self.truncated_decoder(whole),
            clean_again=self(clean),
            cycled=self(spoiled),
        )

    def losses(self, truncated: Tensor, clean: Tensor) -> dict[str, Tensor]:
        """The generators' weighted losses and the discriminators', each reaching only its own."""
        made = self.images(truncated, clean)
        contests = (
            (self.clean_judge, made.clean, made.corrected),
            (self.truncated_judge, made.truncated, made.spoiled),
        )
        fooling, judging = [], []
        for judge, real, fake in contests:
            frozen = {name: value.detach() for name, value in judge.named_parameters()}
            fooling.append(adversarial_loss(torch.func.functional_call(judge, frozen, fake), True))
            on_real, on_fake = judge(torch.cat([real, fake.detach()])).chunk(2)
            judging += [adversarial_loss(on_real, True), adversarial_loss(on_fake, False)]
        terms = {"adversarial": torch.stack(fooling).sum(), **consistency_losses(made)}
        weighted = {name: LOSS_WEIGHTS[name] * term for name, term in terms.items()}
        return {**weighted, "discriminators": torch.stack(judging).sum()}


def adversarial_loss(logits: Tensor, real: bool) -> Tensor:
    """-log D for images that should pass as real, -log(1 - D) for the others."""
    return functional.softplus(-logits if real else logits).mean()


def consistency_losses(made: Images) -> dict[str, Tensor]:
    """Equations 10 to 13, as means. The variation is taken along the angle."""
    distance = functional.l1_loss
    artifact = made.truncated - made.corrected
    return {
        "artifact": distance(artifact, made.spoiled - made.clean),
        "reconstruction": distance(made.truncated_again, made.truncated)
        + distance(made.clean_again, made.clean),
        "cycle": distance(made.cycled, made.clean),
        "variation": distance(artifact, artifact.roll(1, 1)),
    }
