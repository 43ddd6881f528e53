"""Tells the flats and darks in an inbox from its scans."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ctfix.batch.discover import read_in_subprocess
from ctfix.errors import InputError
from ctfix.io.readers import is_flat_dark_file, vendors
from ctfix.io.readers.files import HDF5, files_in, fold_case
from ctfix.io.readers.flat_dark.beside import images_in
from ctfix.io.readers.flat_dark.names import (
    MAX_FLAT_DARK_FRAMES,
    identifying_words,
    is_flat_dark_name,
)
from ctfix.io.readers.sidecar import own_profile
from ctfix.pipeline.job import Options
from ctfix.settings.profile import load_user_settings, split_dataset_path

# `reference`, `blank` and `air` may as well name samples, which a batch must never pass over.
_PLAIN_WORD = re.compile("flat|dark|open.?beam|(white|bright).?field")


def find_flats_and_darks(found: Mapping[Path, Options]) -> set[Path]:
    """Those of an inbox's files and folders, each with its options, that only calibrate others."""
    general = cache(lambda options: load_user_settings(options.profile, options.settings).values)
    named = set()
    for path, options in found.items():
        layers: list[Mapping[str, Any]] = [general(options)]
        with suppress(InputError):  # the scan's own run will say what is wrong with it
            layers += [own.values] if (own := own_profile(path)[0]) else []
        texts = (values[key] for values in layers for key in values.keys() & {"flats", "darks"})
        named |= {split_dataset_path(text)[0].resolve() for text in texts}
    is_named = {path: path.resolve() in named for path in found}
    doubtful = [path for path in found if is_named[path] or is_flat_dark_name(fold_case(path.stem))]
    # An HDF5 file may be a scan whose flats another scan borrows, so its contents decide.
    files = [path for path in doubtful if path.suffix.lower() in HDF5 and path.is_file()]
    contents = read_in_subprocess(_holds_no_scan, [(path, is_named[path]) for path in files])
    images = [path for path in doubtful if path not in files]
    return {path for (path, _), is_so in contents.items() if is_so} | {
        path for path in images if _are_flats_or_darks(path, is_named[path], found)
    }


def _holds_no_scan(candidate: tuple[Path, bool]) -> bool:
    return is_flat_dark_file(*candidate)


def _are_flats_or_darks(path: Path, is_named: bool, found: Mapping[Path, Options]) -> bool:
    """A few images that a key names; ``flats`` or ``dark_01.tif``; ``rod_flat`` beside ``rod``."""
    images = images_in(path)
    if not 0 < len(images) <= MAX_FLAT_DARK_FRAMES:
        return False
    if is_named:  # unless the key names the flats among a scan's views
        return len({is_flat_dark_name(fold_case(image.stem)) for image in images}) == 1
    if not _PLAIN_WORD.search(fold_case(path.stem)) or vendors.claims(
        path, [each.name for each in files_in(path)]
    ):
        return False
    words = identifying_words(fold_case(path.stem))
    beside = (each for each in found if each.parent == path.parent)
    scans = (
        identifying_words(name)
        for each in beside
        if not is_flat_dark_name(name := fold_case(each.stem))
    )
    return all(map(str.isdigit, words)) or words in scans
