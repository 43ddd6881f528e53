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
from ctfix.io.readers.files import files_in, folded_stem, images_in, is_hdf5_file
from ctfix.io.readers.flat_dark import names
from ctfix.io.readers.sidecar import own_profile
from ctfix.pipeline.job import Options
from ctfix.settings.profile import load_user_settings, split_dataset_path

# `reference`, `blank` and `air` may as well name samples, which a batch must never pass over.
_CLEAR_WORD = re.compile("flat|dark|open.?beam|(white|bright).?field")


def find_flats_and_darks(found: Mapping[Path, Options]) -> set[Path]:
    """Pick out the flats and darks among an inbox's candidate scans, each with its options."""
    general = cache(lambda options: load_user_settings(options.profile, options.settings).values)
    named = set()
    for path, options in found.items():
        layers: list[Mapping[str, Any]] = [general(options)]
        with suppress(InputError):  # the scan's own run will say what is wrong with it
            layers += [own.values] if (own := own_profile(path)[0]) else []
        texts = (values[key] for values in layers for key in values.keys() & {"flats", "darks"})
        named |= {split_dataset_path(text)[0].resolve() for text in texts}
    is_named = {path: path.resolve() in named for path in found}  # by the key `flats` or `darks`
    doubtful = [path for path in found if is_named[path] or _has_flat_dark_name(path)]
    # An HDF5 file may be a scan whose flats another scan borrows, so its contents decide.
    files = [path for path in doubtful if is_hdf5_file(path)]
    contents = read_in_subprocess(is_flat_dark_file, [(path, is_named[path]) for path in files])
    images = [path for path in doubtful if path not in files]
    return {path for (path, _), is_flat_dark in contents.items() if is_flat_dark} | {
        path for path in images if _are_flats_or_darks(path, is_named[path], found)
    }


def _has_flat_dark_name(path: Path) -> bool:
    return names.kind_in_name(folded_stem(path)) is not None


def _are_flats_or_darks(path: Path, is_named: bool, found: Mapping[Path, Options]) -> bool:
    """Whether a few images calibrate others, as ``dark_01.tif`` or ``rod_flat`` beside ``rod``."""
    images, stem = images_in(path), folded_stem(path)
    if not 0 < len(images) <= names.MAX_FLAT_DARK_FRAMES:
        return False
    if is_named:  # unless the key names the flats among a scan's views
        return len(set(map(_has_flat_dark_name, images))) == 1
    if not _CLEAR_WORD.search(stem) or vendors.claims(path, [one.name for one in files_in(path)]):
        return False
    beside = (one for one in found if one.parent == path.parent and not _has_flat_dark_name(one))
    scans = (names.identifying_words(folded_stem(one)) for one in beside)
    words = names.identifying_words(stem)
    return all(map(str.isdigit, words)) or words in scans
