"""The dark field and the flat fields: averaged, cleaned, and checked against the views."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from ctfix.data import Finding
from ctfix.errors import InputError
from ctfix.prepare import zingers
from ctfix.prepare.averaging import Average, FrameSummaries, average
from ctfix.prepare.frame_sample import FrameSample
from ctfix.scan import Frames, Scan

# As shares of the open beam.
LIT_DARK = 0.005  # a dark frame this far above the darkest one was lit
NO_BEAM = 0.05  # a flat this dim was taken without beam
DIM_FLAT = 0.85  # in a few patches: the beam was weak, or the sample was still in it
MANY_SATURATED = 0.01  # of a flat's pixels
_NEW_DARKS = "Take new darks with the beam off, or set dark_level to the counts without beam."


def read_dark_and_gains(
    scan: Scan,
    dark_level: float | None,
    sample: FrameSample,
    across_rows: bool,
    findings: list[Finding],
) -> tuple[np.ndarray, dict[float, np.ndarray]]:
    """The dark field, and each flat field minus it, by the view at which the flat was taken.

    The gains are scaled to the views' exposure time. Faulty frames are left out with a finding.
    """
    size = scan.frames.shape[1:]
    for frames in filter(None, (scan.darks, *scan.flats.values())):
        if frames.shape[1:] != size:
            raise InputError(
                f"{scan.path}: its flats or darks are {frames.shape[2]} x {frames.shape[1]} "
                f"pixels, but its projections are {size[1]} x {size[0]}."
            )
    brightest = float(np.percentile(sample.values, 98))
    darks = _average_darks(scan.darks, dark_level, sample, brightest, across_rows, findings)
    offset = _percentile(darks.image, sample) if darks else dark_level or 0.0
    beam = max(brightest - offset, 0.0)
    flats = _average_flats(scan, sample, offset, beam, findings)
    first_flat = next(iter(flats.values()), None)
    if darks and first_flat and (share := _beam_share_in_darks(darks, first_flat, sample)):
        note = f"The darks are as bright and as noisy as {share:.0%} of the beam would make them."
        if dark_level is None:
            note += f" If it was on, values are too high. {_NEW_DARKS}"
            findings.append(Finding("warn", note))
        else:
            darks = None

    dark = darks.image if darks else np.full(size, dark_level or 0, np.float32)
    gains = {}
    for view, flat in flats.items():
        gain = np.nan_to_num(flat.image - dark, copy=False, posinf=0, neginf=0)
        gain = _remove_zingers(gain, _percentile(gain, sample), sample.mean - dark, across_rows)
        gains[view] = gain / np.float32(scan.flat_exposure)
    return dark, gains


def _percentile(image: np.ndarray, sample: FrameSample, percentile: float = 50) -> float:
    """The median, or another percentile, of the finite values in the sampled rows."""
    values = image[sample.rows]
    values = values[np.isfinite(values)]
    return float(np.percentile(values, percentile)) if values.size else 0.0


def _average_darks(
    frames: Frames | None,
    dark_level: float | None,
    sample: FrameSample,
    brightest: float,
    across_rows: bool,
    findings: list[Finding],
) -> Average | None:
    """Average the unlit darks. None if there are none, or only placeholders full of zeros."""

    def select_unlit(summaries: FrameSummaries) -> np.ndarray:
        levels, is_sound = summaries.levels, summaries.are_finite
        # A frame of zeros among others was never read out.
        if np.sum(is_sound & (levels == 0)) <= is_sound.sum() / 2:
            is_sound = is_sound & (levels != 0)
        lowest = levels[is_sound].min(initial=np.inf)
        return is_sound & (levels <= lowest + LIT_DARK * abs(brightest - lowest))

    darks = None if frames is None else average(frames, select_unlit)
    if frames is None or (darks and not darks.image.any()):
        return None
    if darks:
        level = np.float32(_percentile(darks.image, sample))
        image = np.where(np.isfinite(darks.image), darks.image, level)
        image = _remove_zingers(image, float(brightest - level), sample.lowest, across_rows)
        darks = replace(darks, image=image)
        if not _is_brighter_than_views(darks, sample, brightest):
            note = f"{darks.left_out} of {len(frames)} darks were lit or invalid; left out."
            findings += [Finding("info", note)] if darks.left_out else []
            return darks
    cause = "are brighter than the views, so the beam was on" if darks else "are not numbers"
    if dark_level is None:
        note = f"The darks {cause}. They were not used, so values may be too low. {_NEW_DARKS}"
        findings.append(Finding("warn", note))
    else:
        findings.append(Finding("info", f"The darks {cause}; dark_level was used instead."))
    return None


def _is_brighter_than_views(darks: Average, sample: FrameSample, brightest: float) -> bool:
    """Whether many rays read less than the darks, beyond noise and drift. Then those were lit."""
    signal = sample.values - darks.image[sample.rows]
    is_read = (sample.values != 0) & np.isfinite(signal)  # zero is a dead pixel or a lost view
    beam = max(brightest - _percentile(darks.image, sample), 0)
    is_below = is_read & (signal < -0.02 * beam - 4 * darks.noise - 2 * sample.is_integer)
    is_below = is_below[..., :-1] & is_below[..., 1:]
    return bool(np.median(is_below.mean(axis=(1, 2))) > 0.01) or beam < 0.002 * brightest


def _beam_share_in_darks(darks: Average, flats: Average, sample: FrameSample) -> float:
    """The share of the open beam that lit the darks, from their photon noise; 0 if unlit."""
    if not 0.2 * flats.noise < darks.noise < flats.noise:
        return 0.0
    dark, share = _percentile(darks.image, sample), (darks.noise / flats.noise) ** 2
    beam = _percentile(flats.image, sample) - dark
    # Most of the darks' level must be light, and their noise no more than all of it would make.
    is_light = 0.6 * dark < share * (beam + 0.6 * dark) and share * (beam + dark) < 1.3 * dark
    return share if is_light else 0.0


def _average_flats(
    scan: Scan, sample: FrameSample, offset: float, beam: float, findings: list[Finding]
) -> dict[float, Average]:
    """Average each group of flats, and keep those that saw the beam. ``offset`` is the dark's."""
    select = partial(_select_open_beam, offset)
    groups = {view: average(scan.flats[view], select) for view in sorted(scan.flats)}
    levels = {
        view: (_percentile(group.image, sample, 80) - offset) / scan.flat_exposure
        for view, group in groups.items()
        if group and group.saturated < 0.99
    }
    least = max(NO_BEAM * beam, 4 * NO_BEAM * max(levels.values(), default=0))
    flats = {view: group for view, group in groups.items() if group and levels.get(view, 0) > least}
    if groups and not flats:
        findings.append(_no_flats_finding([group for group in groups.values() if group]))
        return {}
    count = sum(map(len, scan.flats.values()))
    used = sum(len(scan.flats[view]) - group.left_out for view, group in flats.items())
    if unused := count - used:
        note = f"{unused} of {count} flats were dim, shadowed, overexposed or invalid; left out."
        findings.append(Finding("info", note))
    if (share := max((flat.saturated for flat in flats.values()), default=0)) > MANY_SATURATED:
        note = f"{share:.0%} of the flat's pixels are saturated, so values are too low."
        findings.append(Finding("warn", f"{note} Shorten the exposure."))
    return flats


def _select_open_beam(offset: float, summaries: FrameSummaries) -> np.ndarray:
    """Mask of the flats that are neither dim, shadowed, overexposed nor invalid."""
    levels, is_sound = summaries.levels - offset, summaries.are_finite
    if not is_sound.any():
        return is_sound
    is_sound &= levels >= 4 * NO_BEAM * levels[is_sound].max().clip(0)
    least_saturated = summaries.saturated[is_sound].min(initial=1)
    is_sound &= summaries.saturated <= least_saturated + 5 * MANY_SATURATED
    if is_sound.sum() < 2:
        return is_sound | (summaries.are_finite & ~is_sound.any())
    method: Literal["nearest", "higher"] = "nearest" if is_sound.sum() > 2 else "higher"
    typical = np.percentile(levels[is_sound], 70, method=method)
    patches = summaries.patches - offset
    best = patches[np.argmin(np.where(is_sound, np.abs(levels - typical), np.inf))]
    is_lit = best > 0.2 * typical
    is_dim = (patches[:, is_lit] < DIM_FLAT * best[is_lit]).mean(axis=1) > 0.04
    return is_sound & ~is_dim & (DIM_FLAT * levels <= typical)


def _no_flats_finding(groups: list[Average]) -> Finding:
    if not groups:
        cause = "are not numbers"
    elif max(group.saturated for group in groups) >= 0.99:
        cause = "are saturated"
    elif all(np.ptp(group.image) == 0 for group in groups):
        return Finding("info", "The flats are placeholders of one value, and were not used.")
    else:
        cause = "show next to no beam"
    return Finding(
        "warn",
        f"The flats {cause} and were not used, so the detector's pattern stays in as rings. "
        "Take new flats with the views' exposure, and name them with the key flats.",
    )


def _remove_zingers(
    image: np.ndarray, level: float, views: np.ndarray, across_rows: bool
) -> np.ndarray:
    """Replace a flat's or dark's bright spots, in place, unless the ``views`` have them too."""
    if not level > 0:
        return image
    rows, columns = zingers.find_spots(image, level, across_rows)
    if not rows.size:
        return image
    beside = columns[:, None] + zingers.WIDEST * np.array([-2, -1, 1, 2])
    around = rows[:, None], beside.clip(0, image.shape[1] - 1)
    usual, usual_in_views = np.median(image[around], axis=1), np.median(views[around], axis=1)
    # In the views, a pixel of high gain is brighter by a factor, and a hot one by an amount.
    excess = image[rows, columns] - usual
    expected = excess * np.minimum(usual_in_views / np.maximum(usual, 1e-30), 1)
    is_stray = views[rows, columns] - usual_in_views < expected / 3
    image[rows[is_stray], columns[is_stray]] = usual[is_stray]
    return image
