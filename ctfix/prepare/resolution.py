"""Resolves a scan's keys so that a refusal names, at once, everything that the user must give."""

from dataclasses import replace

import numpy as np

from ctfix.errors import InputError
from ctfix.prepare import exposure
from ctfix.scan import Scan, Stack
from ctfix.settings.missing_keys import MissingKeysError
from ctfix.settings.profile import UserSettings
from ctfix.settings.resolve import Settings, resolve


def resolve_fully(found: Scan | Stack, choices: UserSettings) -> Settings:
    """As `resolve`. If geometry is lacking, a few frames are read to see if ``values`` is too."""
    try:
        return resolve(found, choices)
    except MissingKeysError as error:
        if _shows_its_values(error.scan, error.choices):
            raise
        raise error.with_key("values") from None


def _shows_its_values(scan: Scan, choices: UserSettings) -> bool:
    present = np.delete(np.arange(len(scan.frames)), scan.absent_views)
    if "values" in {**scan.hints, **scan.metadata, **choices.values} or not present.size:
        return True
    scan = replace(scan, frames=scan.frames.take(present))
    sample = exposure.take_sample(scan.frames)
    try:
        exposure.with_values(scan, Settings(choices.keys, {}), sample)
    except InputError:
        return False
    return True
