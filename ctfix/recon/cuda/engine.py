"""The Triton operators behind the `Engine` interface."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ctfix.blocks.spans import split
from ctfix.blocks.workspace import Store, Workspace
from ctfix.data import Array, Blocks, FilterName, unmoved
from ctfix.geometry import Geometry
from ctfix.recon.cuda import card, cones, stacks
from ctfix.recon.cuda.transfers import Transfers
from ctfix.recon.filters import RowFilter
from ctfix.recon.rays import field_limits
from ctfix.recon.tensors import place

FILTERED_AT_ONCE = 1 << 25  # samples
FILTERING_SHARE, SAMPLE_BYTES = 1 / 4, 32  # with their spectra and the transform's own memory


class CudaEngine:
    slab_depth = 64
    chunk_bytes = 256 << 20
    concatenate = staticmethod(torch.cat)

    def __init__(self) -> None:
        self._transfers = Transfers()
        self._samples = min(
            FILTERED_AT_ONCE, int(FILTERING_SHARE * card.free_bytes()) // SAMPLE_BYTES
        )

    def close(self) -> None:
        self._transfers.close()

    def drop_slab(self) -> None:
        """There is room for it."""

    def room(self, work: Workspace) -> int:
        """A third of what is free: slabs are copied, and one downloads while the next is made."""
        return card.free_bytes() // 3

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cuda")

    def row_filter(self, geometry: Geometry, name: FilterName) -> RowFilter:
        on_gpu = partial(place, device=torch.device("cuda"))
        return RowFilter.create(geometry, name, on_gpu, torch.fft)

    def filter(self, scan: Blocks, rows: slice, row_filter: RowFilter, out: Array) -> None:
        block = unmoved(scan, np.s_[:, rows])
        for views in split(len(block), self._samples // (block.shape[1] * row_filter.length)):
            filtered = row_filter.take(views, rows)(self._transfers.upload(block[views]))
            if isinstance(out, Tensor):
                out[views] = filtered
            else:
                self._transfers.download(filtered.contiguous(), out, views.start)
                self._transfers.wait()

    def backproject(
        self, chunks: Iterable[tuple[slice, Array]], geometry: Geometry, volume: Store, slab: slice
    ) -> None:
        on_gpu = ((views, self._transfers.upload(chunk)) for views, chunk in chunks)
        if isinstance(volume, card.Resident):
            backproject(on_gpu, geometry, volume.tensor[slab])
            return
        sums = self.empty(geometry.volume_shape)
        backproject(on_gpu, geometry, sums)
        self._transfers.download(sums, volume, slab.start)

    def project(self, volume: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
        self._transfers.download(project(self._transfers.upload(volume), geometry), out)
        self._transfers.wait()


def backproject(chunks: Iterable[tuple[slice, Tensor]], geometry: Geometry, out: Tensor) -> None:
    out.zero_()
    for views, filtered in chunks:
        part = replace(geometry, angles_rad=geometry.angles_rad[views])
        if geometry.beam == "cone":
            cones.backproject(filtered, part, out)
        else:
            out += stacks.to_voxels(filtered.swapaxes(0, 1), part, joseph=False)
    limits = field_limits(geometry)
    squares = torch.arange(1 - geometry.size, geometry.size, 2, device=out.device).square()
    radii = squares[:, None] + squares
    for index in np.flatnonzero(limits < limits.max()):
        out[index].masked_fill_(radii > int(limits[index]), 0)


def project(volume: Tensor, geometry: Geometry) -> Tensor:
    if geometry.beam == "cone":
        return cones.project(volume, geometry)
    return stacks.to_rays(volume, geometry, joseph=True).swapaxes(0, 1).contiguous()
