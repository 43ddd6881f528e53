"""Arrays as pictures that are small enough to embed."""

from base64 import b64encode
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

LONGEST_SIDE = 720
BLUE, WHITE, RED = (33, 102, 172), (250, 250, 250), (178, 24, 43)


@dataclass(frozen=True)
class Picture:
    jpeg: bytes
    aspect: float  # width over height, as it should be shown

    @property
    def uri(self) -> str:
        return f"data:image/jpeg;base64,{b64encode(self.jpeg).decode()}"


def grey(
    image: np.ndarray,
    low: float,
    high: float,
    pixel_aspect: float = 1,
    longest_side: int = LONGEST_SIDE,
) -> Picture:
    """Black at ``low`` and white at ``high``; a pixel is ``pixel_aspect`` times as wide as high."""
    levels = _to_8_bits(image, low, high, longest_side)
    return _encode(levels, pixel_aspect * image.shape[1] / len(image))


def signed(image: np.ndarray, reach: float, pixel_aspect: float = 1) -> Picture:
    """Blue at ``-reach``, white at 0 and red at ``reach``."""
    levels = _to_8_bits(image, -reach, reach, LONGEST_SIDE)
    channels = zip(BLUE, WHITE, RED, strict=True)
    palette = np.array([np.interp(range(256), (0, 127.5, 255), stops) for stops in channels])
    levels.putpalette(palette.T.astype(np.uint8).tobytes())
    return _encode(levels.convert("RGB"), pixel_aspect * image.shape[1] / len(image))


def _to_8_bits(image: np.ndarray, low: float, high: float, longest_side: int) -> Image.Image:
    scaled = (image - low) * (255 / (high - low) if high > low else 0)
    levels = Image.fromarray(np.clip(np.rint(scaled), 0, 255).astype(np.uint8))
    levels.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR)
    return levels


def _encode(image: Image.Image, aspect: float) -> Picture:
    file = BytesIO()
    image.save(file, "JPEG", quality=92)
    return Picture(file.getvalue(), aspect)
