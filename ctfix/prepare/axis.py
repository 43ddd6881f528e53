"""The column of the rotation axis: the mirror line that makes opposite rays agree."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from ctfix.prepare.conjugates import Pairs

# Widths of the edge filter in columns. Noisy scans match only at the coarser ones.
SCALES = (1.5, 4.0, 10.0)
GOOD_MATCH = 0.8


@dataclass(frozen=True)
class Mirror:
    column: float
    match: float  # 1 when opposite rays agree exactly, 0 when they are unrelated
    scale: float
    is_distinct: bool  # no other column comes close, and it is not at the end of the search


def find_mirror(pairs: Pairs, margin: float, scales: tuple[float, ...]) -> Mirror:
    """Search all but the share ``margin`` at each side, at the finest scale that matches."""
    found = []
    for scale in scales:
        found.append(_search(pairs, margin, scale))
        if found[-1].match > GOOD_MATCH:
            break
    best = max(found, key=lambda mirror: mirror.match - 0.01 * mirror.scale)
    if best.match > GOOD_MATCH or pairs.front.shape[-1] < 40 * best.scale:
        return best
    # Where a sample has no edges, noise makes the peak. A coarser look then finds another.
    rough = _search(pairs, margin, 3 * best.scale)
    is_disputed = rough.match > GOOD_MATCH and abs(rough.column - best.column) > best.scale / 2
    return replace(best, is_distinct=best.is_distinct and not is_disputed)


def _search(pairs: Pairs, margin: float, scale: float) -> Mirror:
    """Compare slopes, which ignore shading. Mirroring about c is convolving at lag 2 c."""
    width = pairs.front.shape[-1]
    length = fft.next_fast_len(2 * width, real=True)
    seen = [mask.astype(np.float32) for mask in (pairs.front_seen, pairs.back_seen)]
    for mask in seen:
        mask[..., : int(scale)] = mask[..., width - int(scale) :] = 0
    front, back = (
        ndimage.gaussian_filter1d(side, scale, order=1, mode="nearest") * mask
        for side, mask in zip((pairs.front, pairs.back), seen, strict=True)
    )

    def convolved(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        product = fft.rfft(one, length) * fft.rfft(other, length)
        return fft.irfft(product.sum(axis=(0, 1), dtype=np.complex128), length)[: 2 * width - 1]

    agreement = -2 * convolved(front, back)
    energy = convolved(np.sum(front**2, axis=1, keepdims=True), seen[1])
    energy += convolved(seen[0], np.sum(back**2, axis=1, keepdims=True))
    if not energy.max() > 1e-12 * np.mean(np.square(pairs.front)):
        return Mirror((width - 1) / 2, 0.0, scale, False)
    match = agreement / (energy + 1e-5 * energy.max())
    # A small overlap can match by chance, so it must hold a fair share of the edges.
    score = agreement / (energy + 0.02 * energy.max())
    first = max(int(2 * margin * width), 2)
    lags = np.arange(first, 2 * width - 1 - first)
    lag = lags[score[lags].argmax()]
    near = lags[np.abs(lags - lag) <= 2 * scale + 2]
    lag = near[match[near].argmax()]
    before, peak, after = match[lag - 1 : lag + 2]
    shift = np.clip((before - after) / (2 * min(before - 2 * peak + after, -1e-12)), -1, 1)
    is_peak = (score == ndimage.maximum_filter1d(score, int(8 * scale)))[lags]
    rivals = score[lags][is_peak & (np.abs(lags - lag) > 4 * scale)]
    # A regular pattern has rivals, but beside a near-perfect match a small lead is decisive.
    lead = min(0.1, 0.02 + 1 - peak)
    is_distinct = lags[0] < lag < lags[-1] and rivals.max(initial=0) < (1 - lead) * score[lag]
    # A centred tube's wall nearly mirrors itself, and an offset detector sees only one wall.
    if abs(lag / width - 1) > 0.3 and _level_mismatch(pairs, lag) > 0.3:
        peak = 0
    return Mirror(float(lag + shift) / 2, float(np.clip(peak, 0, 1)), scale, bool(is_distinct))


def _level_mismatch(pairs: Pairs, lag: int) -> float:
    """How far the values themselves differ, as a share of their spread."""
    width = pairs.front.shape[-1]
    columns = np.arange(max(lag - width + 1, 0), min(lag + 1, width))
    is_seen = pairs.front_seen[..., columns] & pairs.back_seen[..., lag - columns]
    gaps = (pairs.front[..., columns] - pairs.back[..., lag - columns]) * is_seen
    gap = gaps.sum(axis=0).mean(axis=0) / np.maximum(is_seen.sum(axis=(0, 1)), 1)
    return float(np.std(gap) / (pairs.front.std() + 1e-30))
