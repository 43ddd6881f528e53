"""The networks and losses that train PIDNet (doi:10.3390/e26020101) on unpaired polar images."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctfix.corrections.truncation.pidnet import Decoder, Pidnet, input_channels, scale_of
from ctfix.networks.unet import PolarConv, reduced_precision

LOSS_WEIGHTS = {"adversarial": 1, "artifact": 5, "reconstruction": 5, "cycle": 10, "variation": 100}


class PatchDiscriminator(nn.Module):
    """Gives logits per patch. It divides by the mean, so brightness alone gives nothing away."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(PolarConv(a, b, 4, 2) for a, b in pairwise((2, 32, 64, 96)))
        self.head = PolarConv(96, 8, 5)

    def forward(self, polar: Tensor) -> Tensor:
        features = input_channels(polar / scale_of(polar))
        with reduced_precision(polar):
            for layer in self.layers:
                features = functional.leaky_relu(layer(features), 0.2)
            return self.head(features).float()


class Images(NamedTuple):
    """The paper's images. E is the encoder, G the clean decoder and G^t the truncated one."""

    truncated: Tensor  # I^t
    clean: Tensor  # J
    corrected: Tensor  # G(E(I^t))
    transferred: Tensor  # J with the artifact of I^t
    truncated_again: Tensor  # G^t(E(I^t))
    clean_again: Tensor  # G(E(J))
    cycled: Tensor  # G(E(transferred))


class PidnetGan(Pidnet):
    """PIDNet with a decoder that adds the artifact, and a discriminator for each kind of image."""

    def __init__(self) -> None:
        super().__init__()
        self.truncated_decoder = Decoder()
        # Weight files hold the discriminators under these names.
        self.clean_judge, self.truncated_judge = PatchDiscriminator(), PatchDiscriminator()

    def images(self, truncated: Tensor, clean: Tensor) -> Images:
        truncated = truncated / scale_of(truncated)
        latent = self.encoder(truncated)
        corrected = self.clean_decoder(latent)
        # The artifact suits content as dense as that which it came from.
        clean = clean / scale_of(clean) * scale_of(corrected.detach()).clamp(0.2, 1.2)
        levels = zip(latent, self.encoder(corrected), self.encoder(clean), strict=True)
        transferred = self.truncated_decoder([both - own + other for both, own, other in levels])
        again = self.truncated_decoder(latent), self(clean)
        return Images(truncated, clean, corrected, transferred, *again, self(transferred))

    def losses(self, truncated: Tensor, clean: Tensor) -> dict[str, Tensor]:
        """The generators' weighted losses and the discriminators'; each trains only its own."""
        images = self.images(truncated, clean)
        generating, discriminating = [], []
        for judge, real, fake in (
            (self.clean_judge, images.clean, images.corrected),
            (self.truncated_judge, images.truncated, images.transferred),
        ):
            frozen = {name: value.detach() for name, value in judge.named_parameters()}
            logits = torch.func.functional_call(judge, frozen, fake)
            generating.append(adversarial_loss(logits, True))
            on_real, on_fake = judge(torch.cat([real, fake.detach()])).chunk(2)
            discriminating += [adversarial_loss(on_real, True), adversarial_loss(on_fake, False)]
        terms = {"adversarial": torch.stack(generating).sum(), **consistency_losses(images)}
        weighted = {name: LOSS_WEIGHTS[name] * term for name, term in terms.items()}
        return {**weighted, "discriminators": torch.stack(discriminating).sum()}


def adversarial_loss(logits: Tensor, real: bool) -> Tensor:
    """-log D for images that should pass as real, -log(1 - D) for the others."""
    return functional.softplus(-logits if real else logits).mean()


def consistency_losses(images: Images) -> dict[str, Tensor]:
    """The paper's equations 10 to 13, as means. The total variation is taken along the angle."""
    distance = functional.l1_loss
    artifact = images.truncated - images.corrected
    return {
        "artifact": distance(artifact, images.transferred - images.clean),
        "reconstruction": distance(images.truncated_again, images.truncated)
        + distance(images.clean_again, images.clean),
        "cycle": distance(images.cycled, images.clean),
        "variation": distance(artifact, artifact.roll(1, 1)),
    }
