"""Each reader's processor time in ms, beside its library's plain call that reads the same files.

Run it from a checkout as ``python -m benchmarks.speed_readers [WORD]``, where WORD picks formats.
The files are in the page cache. "4 rows" is one band of every frame, as a trial slice needs it;
"all" follows it, as the main pass follows the measuring ones, and includes making float32.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import hdf5plugin
import imagecodecs
import numpy as np
import olefile
import pydicom
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame

from ctfix.compute.backend import Backend
from ctfix.io.readers import open_input
from ctfix.prepare.passes import read_to_array
from ctfix.settings.profile import load_user_settings
from tests.io.readers.compound import write_txrm

SHAPES = [(2000, 64, 128), (8, 2000, 2000)]

# Each of these writes `data` into `folder`, and returns the library's call that reads it back.


def hdf5(folder, data, chunks=None, **filters):
    chunks = chunks and tuple(map(min, chunks, data.shape))
    with h5py.File(folder / "scan.h5", "w") as file:
        file.create_dataset("exchange/data", data=data, chunks=chunks, **filters)
    return lambda: h5py.File(folder / "scan.h5", locking=False)["exchange/data"][:]


def virtual_nxtomo(folder, data, files):
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    for views in np.array_split(np.arange(len(data)), min(files, len(data))):
        with h5py.File(folder / f"{views[0]}.h5", "w") as file:
            part = file.create_dataset(
                "data", data=data[views], chunks=(1, *data.shape[1:]), **GZIP
            )
            layout[views[0] : views[-1] + 1] = h5py.VirtualSource(part)
    with h5py.File(folder / "scan.nx", "w") as file:
        name = file.create_virtual_dataset("entry/instrument/detector/data", layout).name
        file["entry/instrument/detector/image_key"] = np.zeros(len(data), int)
    return lambda: h5py.File(folder / "scan.nx", locking=False)[name][:]


def series(folder, data, name, write, read):
    paths = [folder / name.format(number + 1) for number in range(len(data))]
    for path, image in zip(paths, data, strict=True):
        write(path, image)
    return lambda: [read(path) for path in paths]


def tiffs(folder, data, name="p_{:04}.tif", **how):
    return series(folder, data, name, partial(tifffile.imwrite, **how), tifffile.imread)


def sinograms(folder, data):
    return tiffs(folder, data.swapaxes(0, 1), "sino_{:04}.tif")


def pages(folder, data, **how):
    tifffile.imwrite(folder / "scan.tif", data, **how)
    return lambda: tifffile.imread(folder / "scan.tif")


def raw(folder, data):
    return series(folder, data, "p{}.raw", lambda path, image: image.tofile(path), np.fromfile)


def png(folder, data):
    def write(path, image):
        Image.fromarray(image).save(path, compress_level=1)

    return series(folder, data, "p{}.png", write, lambda path: np.asarray(Image.open(path)))


def nikon(folder, data):
    """The other makers' folders go through the same code."""
    views, rows, columns = data.shape
    (folder / "p.xtekct").write_text(
        f"[XTekCT]\nName=p\nProjections={views}\nDetectorPixelsX={columns}\nDetectorPixelsY={rows}\n"
        "DetectorPixelSizeX=1\nDetectorPixelSizeY=1\nSrcToObject=1\nSrcToDetector=2\nAngularStep=1"
    )
    return tiffs(folder, data)


def zeiss(folder, data):
    def read():
        with olefile.OleFileIO(path) as file:
            return [file.openstream(name).read() for name in file.listdir()]

    path = write_txrm(folder / "scan.txrm", data, np.arange(len(data)))
    return read


def dataset(**attributes):
    made = pydicom.Dataset()
    made.update(attributes)
    return made


def ct_header():
    """With about as many attributes as a scanner writes."""
    header = dataset(SOPClassUID=uid.CTImageStorage, SeriesInstanceUID="1.2", RescaleIntercept=-9)
    header.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]})
    for tag, (kind, *_) in pydicom.datadict.DicomDictionary.items():
        if 0x180000 < tag < 0x181200 and kind == "DS":
            header.add_new(tag, kind, 1)
            header.private_block(0x19, "maker", create=True).add_new(tag & 0xFF, kind, 1)
    return header


def dicom(folder, data, is_compressed=False):
    def write(path, image):
        header.ImagePositionPatient = [0, 0, int(path.stem)]
        header.set_pixel_data(image, "MONOCHROME2", 16)
        if is_compressed:
            jpeg = imagecodecs.jpeg8_encode(image, lossless=True, bitspersample=16)
            header.PixelData = encapsulate([bytes(jpeg)])
            header.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        header.save_as(path, enforce_file_format=True)
        del header.file_meta, header.PixelData

    def read(path):
        found = pydicom.dcmread(path)
        if is_compressed:  # for which pydicom has no decoder of its own
            return imagecodecs.jpeg8_decode(get_frame(found.PixelData, 0))
        return found.pixel_array

    header = ct_header()
    return series(folder, data, "{}.dcm", write, read)


def enhanced(folder, data):
    header = ct_header()
    header.SOPClassUID = uid.EnhancedCTImageStorage
    header.PerFrameFunctionalGroupsSequence = [
        dataset(PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, z])])
        for z in range(len(data))
    ]
    header["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    header.set_pixel_data(data, "MONOCHROME2", 16)
    header.save_as(folder / "scan.dcm", enforce_file_format=True)
    return lambda: pydicom.dcmread(folder / "scan.dcm").pixel_array


FRAME, SINOGRAM, CUBE = (1, 9999, 9999), (9999, 1, 9999), (64, 64, 64)
GZIP = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
DEFLATE = {"compression": "zlib", "compressionargs": {"level": 1}}
FORMATS = {
    "HDF5, contiguous": hdf5,
    "HDF5, by frame": partial(hdf5, chunks=FRAME),
    "HDF5, by cube": partial(hdf5, chunks=CUBE),
    "HDF5, gzip by frame": partial(hdf5, chunks=FRAME, **GZIP),
    "HDF5, gzip by sinogram": partial(hdf5, chunks=SINOGRAM, **GZIP),
    "HDF5, gzip by cube": partial(hdf5, chunks=CUBE, **GZIP),
    "HDF5, LZF by frame": partial(hdf5, chunks=FRAME, compression="lzf"),
    "HDF5, Blosc by frame": partial(hdf5, chunks=FRAME, **hdf5plugin.Blosc()),
    "HDF5, bitshuffle by frame": partial(hdf5, chunks=FRAME, **hdf5plugin.Bitshuffle()),
    "NXtomo, virtual over 4 gzip files": partial(virtual_nxtomo, files=4),
    "NXtomo, virtual over 500 gzip files": partial(virtual_nxtomo, files=500),
    "TIFF series": tiffs,
    "TIFF series, LZW strips": partial(tiffs, compression="lzw", rowsperstrip=16),
    "TIFF series, deflate tiles": partial(tiffs, tile=(64, 128), **DEFLATE),
    "TIFF sinograms": sinograms,
    "TIFF pages": pages,
    "TIFF pages, deflate strips": partial(pages, rowsperstrip=16, **DEFLATE),
    "Raw series": raw,
    "PNG series": png,
    "Nikon folder": nikon,
    "Zeiss .txrm": zeiss,
    "DICOM series": dicom,
    "DICOM series, lossless JPEG": partial(dicom, is_compressed=True),
    "DICOM, enhanced": enhanced,
}


def timed(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return result, 1000 * (time.process_time() - began)


def measure(write, data):
    _, rows, columns = data.shape
    choices = load_user_settings(None, ["raw_type=uint16", f"rows={rows}", f"columns={columns}"])
    with tempfile.TemporaryDirectory() as name:
        plain = write(folder := Path(name), data)
        source = next(folder.glob("scan.*"), folder)
        (found,), opening = timed(open_input, source, choices, "projections", True)
        frames = found.frames if hasattr(found, "frames") else found.volume.data
        read = partial(read_to_array, "", frames, backend=Backend())
        few = timed(read, slice(rows // 2, rows // 2 + 4))[1]
        # The better of two, since memory that the system hands out for the first time is slow.
        whole = min(timed(read, slice(0, rows))[1] for _ in range(2))
        return opening, few, whole, min(timed(plain)[1] for _ in range(2))


def main():
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        shade = 20_000 + 9_000 * np.cos(np.linspace(0, 6, shape[2]))
        data = rng.integers(0, 256, shape, np.uint16) + shade.astype(np.uint16)
        print("\n| {} frames of {} x {} | Open | 4 rows | All | Library |".format(*shape))
        print("|---|--:|--:|--:|--:|")
        for name, write in FORMATS.items():
            if all(word.lower() in name.lower() for word in sys.argv[1:]):
                measure(write, data[:8, :16, :16])  # imports are not timed
                print("|", name, *(f"| {ms:.0f}" for ms in measure(write, data)), "|", flush=True)


if __name__ == "__main__":
    main()
