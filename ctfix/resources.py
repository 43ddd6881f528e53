"""Where the shipped profiles and weights lie."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["profiles", "weights"]) -> Path:
    """The path of that data folder: inside an installed wheel, or at the top of a checkout."""
    package = Path(__file__).parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder
