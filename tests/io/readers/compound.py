"""Writes a compound file (MS-CFB, version 4) of up to 446 MB, since no Python library does."""

import struct

import numpy as np

SECTOR, MINI_SECTOR, END, NONE, TABLE = 4096, 64, 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD
STORAGE, STREAM, ROOT = 1, 2, 5


class Sectors:
    def __init__(self, size):
        self.size, self.parts, self.table = size, [], []

    def add(self, data):
        """Its first sector. The second half is stored first, so that no stream is in one piece."""
        count = -(-len(data) // self.size)
        chain = (len(self.table) + np.roll(np.arange(count), -(count // 2))).tolist()
        self.table += np.roll([*chain[1:], END], count // 2).tolist()
        padded = np.frombuffer(data.ljust(count * self.size, b"\0"), np.uint8)
        self.parts.append(np.roll(padded, count // 2 * self.size).tobytes())
        return chain[0]


def write_compound(path, streams):
    """``streams`` maps paths such as ``ImageInfo/Angles`` to NumPy values."""
    large, small = Sectors(SECTOR), Sectors(MINI_SECTOR)
    entries = {"": {"id": 0, "kind": ROOT}}

    def enter(name, **fields):
        folder = name.rpartition("/")[0]
        parent = entries.get(folder) or enter(folder, kind=STORAGE)
        entries[name] = {"id": len(entries), "next": parent.get("child", NONE), **fields}
        parent["child"] = entries[name]["id"]
        return entries[name]

    for name, value in streams.items():
        data = value.tobytes()
        start = (large if len(data) >= SECTOR else small).add(data)
        enter(name, kind=STREAM, start=start, size=len(data))
    mini = b"".join(small.parts)
    entries[""] |= {"start": large.add(mini), "size": len(mini)}
    mini_table = large.add(np.uint32(small.table).tobytes())
    directory = large.add(b"".join(_entry(name, **entry) for name, entry in entries.items()))
    count = len(large.table) // (SECTOR // 4 - 1) + 1
    places = [*range(len(large.table), len(large.table) + count), *[NONE] * (109 - count)]
    table = np.uint32(large.table + [TABLE] * count).tobytes().ljust(count * SECTOR, b"\xff")
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x9I109I",
        *(62, 4, 0xFFFE, 12, 6, -(-len(entries) * 128 // SECTOR), count, directory, 0, SECTOR),
        *(mini_table, -(-len(small.table) * 4 // SECTOR), END, 0, *places),
    )
    with path.open("wb") as file:
        file.writelines([header.ljust(SECTOR, b"\0"), *large.parts, table])
    return path


def _entry(path, id, kind, next=NONE, child=NONE, start=0, size=0):
    name = (path.rpartition("/")[2] or "Root Entry").encode("utf-16-le")
    return struct.pack(
        "<64sH2B3I36xIQ", name, len(name) + 2, kind, 1, NONE, next, child, start, size
    )


def write_txrm(path, images, angles_deg, **more):
    """A cone-beam scan at twofold magnification; ``more`` are further streams."""
    views, rows, columns = images.shape
    whole = {"NoOfImages": views, "ImageWidth": columns, "ImageHeight": rows, "XrayGeometry": 1}
    whole["DataType"] = 10 if images.dtype.kind == "f" else 5
    real = {"Angles": angles_deg, "StoRADistance": -100, "DtoRADistance": 100, "PixelSize": 500}
    return write_compound(
        path,
        {f"ImageInfo/{name}": np.uint32(value) for name, value in whole.items()}
        | {f"ImageInfo/{name}": np.float32(value) for name, value in real.items()}
        | {f"ImageData{i // 100 + 1}/Image{i + 1}": image for i, image in enumerate(images)}
        | more,
    )
