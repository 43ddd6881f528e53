"""Each vendor's folder for one small scanner, in the shape of the real files."""

from dataclasses import replace
from functools import cache

import numpy as np
import tifffile

from tests.prepare.scenes import Rig, chord

VIEWS, WHITE = 90, 50_000
RIG = Rig(angles_deg=np.arange(VIEWS) * 4.0, rows=24, columns=48, pixel_mm=1.0, shift=1.5)
BALL = (5.0, 2.0, 1.5, 3.0, 0.1)


@cache
def counts(clockwise=True):
    """As seen from the source, with row 0 at the top."""
    rig = RIG if clockwise else replace(RIG, angles_deg=-RIG.angles_deg)
    return np.rint(WHITE * np.exp(-rig.project([BALL]))).astype(np.uint16)


def _frames(folder, pattern, first=0, images=None):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(counts() if images is None else images):
        path = folder / pattern.format(first + index)
        image.tofile(path) if path.suffix == ".raw" else tifffile.imwrite(path, image)


def _text(path, text):
    """Lines are separated by ``|`` here, for brevity."""
    path.write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
    return path


def nikon(folder, images=None):
    _frames(folder, "Lego [a]_1_{:04}.tif", 1, np.flip(counts() if images is None else images, 2))
    _frames(folder, "Lego [a]_1_Flat_{:04}.tif", 1, counts()[:2])
    text = (
        "[XTekCT]|Name=Lego [a]_1|InputSeparator=_|InputFolderName=|SrcToObject=100|"
        "SrcToDetector=200|DetectorPixelsX=48|DetectorPixelsY=24|DetectorPixelSizeX=1.0|"
        "DetectorPixelSizeY=1.0|Units=mm|Projections=90|InitialAngle=0|AngularStep=4|"
        "WhiteLevel=50000.0|ObjectOffsetX=-0.75|ObjectTilt=0|[Xrays]|XraykV=90"
    )
    _text(folder / "Lego [a]_1_01.xtekct", text)
    return _text(folder / "Lego [a]_1.xtekct", text)


def bruker(folder, prefix="Control01", parts=1):
    _frames(folder, prefix + "{:04}.tif")
    _frames(folder, prefix + "_arc.tif", images=counts()[:1])
    return _text(
        folder / f"{prefix}.log",
        "[System]|Scanner=SkyScan1272|Camera Pixel Size (um)=9.0|[Acquisition]|"
        f"Filename Prefix={prefix}|Number Of Files=   90|Number Of Rows=24|Number Of Columns=48|"
        "Partial Width= 80%|Camera to Source (mm)=200.0|Object to Source (mm)=100.0|"
        "Image Pixel Size (um)=500.0|Rotation Step (deg)=4.000|Rotation Direction=CW|"
        f"Optical Axis (line)=12|Scanning Trajectory=ROUND|Number of connected scans={parts}|"
        "Number Of Horizontal Offset Positions=1|[Reconstruction]|Pixel Size (um)=500.0",
    )


def waygate(folder):
    _frames(folder, "FEG_413{:05}.tif", 1, [*counts(), counts()[0]])
    _frames(folder, "FEG_413_Dark_{}.tif", 1000, counts()[:1])
    rows = "|".join(f"{view + 1}\t0\t237.6\t-100\t{4 * view}\t0.2\t" for view in range(91))
    _text(folder / "FEG_413.pcj", f"[Info]|NumImages=90|[Data]|;ImgNr\tXS\tYS\tZS\tRS\tXD|{rows}")
    return _text(
        folder / "FEG_413.pca",
        "[Geometry]|FDD=200.0|FOD=100.0|VoxelSizeX=0.5|CalibValue=1.5|[CT]|NumberImages=90|"
        "RotationSector=360|[CalibValue]|NumberImages=18|[Image]|DimX=48|DimY=24|FreeRay=50000|"
        "[Trajectory]|Active=0|[VSensor]|NumTiles=1",
    )


def tescan(folder):
    gain = np.random.default_rng(0).uniform(0.5, 1, counts().shape[1:])
    _frames(folder, "scan_{:06}.tif", images=np.rint(counts(False) * gain + 300).astype(np.uint16))
    _frames(folder, "io{:06}.tif", images=[np.rint(WHITE * gain + 300).astype(np.uint16)])
    _frames(folder, "di{:06}.tif", images=[np.full(gain.shape, 300, np.uint16)])
    return _text(
        folder / "data settings XRE.txt",
        '[Camera settings]|Columns = 48|Rows = 24|[Acquisition settings]|File base name = "scan_"|'
        'projs_per_360 = 90|total projections = 90|[CT-parameters IN]|Start angle = "0.0"|'
        'Last angle = "360.0"|SOD = "100.0"|SDD = "200.0"|COR = "25.5"|Pixel size = "1.0"',
    )


def rx(folder):
    """A detector that is raised, rolled and leaning. Y is up, and z is towards the first source."""
    lines, images = [], []
    for view, angle in enumerate(np.radians(RIG.angles_deg)):
        back = np.array([np.sin(angle), 0, np.cos(angle)])
        side, above = np.array([np.cos(angle), 0, -np.sin(angle)]), np.array([0, 1.0, 0])
        right, up = side + 0.02 * above, above - 0.02 * side + 0.03 * back
        source, centre = 100 * back - 150 * above, -100 * back - 148 * above + 2 * side
        row, column = np.mgrid[11.5:-12:-1, -23.5:24]
        x, y, z = np.moveaxis(
            centre + column[..., None] * right + row[..., None] * up - source, -1, 0
        )
        # The grid is centred on the middle row, which sees the axis 1 mm above the source.
        path = chord((source[0], -source[2], -1), (x, -z, y), BALL)
        images.append(np.rint(WHITE * np.exp(-path)).astype(np.uint16))
        pose = np.concatenate([source, centre, centre + 12 * up, centre + 24 * right])
        lines.append(rf"G:\Tomo\Proj\img_{view:05}.tif;" + "".join(f"{n:.5f};" for n in pose))
    _frames(folder / "Proj", "img_{:05}.tif", images=images)
    _text(folder / "geom.csv", "name;;source;;|;x;y;z|" + "|".join(lines))
    return _text(
        folder / "unireconstruction.xml",
        '<?xml version="1.0"?>|<unireconstruction><conebeam><volume><voxelSize X="0.5"/></volume>|'
        '<acquisitionInfo><geometry sdd="200" sod="100"/></acquisitionInfo>|'
        "</conebeam></unireconstruction>",
    )


def yxlon(folder):
    _frames(folder / "Projektionen", "Projektion_{:04}.raw", images=counts(False)[:, ::-1])
    return _text(
        folder / "ScanParameter.xml",
        '<Scan xmlns:xsi="urn:example"><ConeBeamScanParameter>|<PixelSize><Width>1</Width>'
        "<Height>1</Height></PixelSize>|<ProjectionSize><Width>48</Width><Height>24</Height>"
        '</ProjectionSize>|<ScanTrajectory xsi:type="CircleTrajectory"><Fdd>400</Fdd>|'
        "<Fod>200</Fod><PixelPitch>0,5</PixelPitch><NumberOfProjections>90</NumberOfProjections>|"
        "<Rotation>360</Rotation></ScanTrajectory></ConeBeamScanParameter></Scan>",
    )


def diondo(folder):
    _frames(folder / "Projection", "_0012,50_{:04}.raw", images=counts(False))
    return _text(
        folder / "part.xml",
        "<Scan><Geometrie><SourceObjectDist>100</SourceObjectDist>|<SourceDetectorDist>200"
        "</SourceDetectorDist></Geometrie>|<Recon><ProjectionDimX>48</ProjectionDimX>"
        "<ProjectionDimY>24</ProjectionDimY>|<ProjectionPixelSizeX>1</ProjectionPixelSizeX>"
        "<ProjectionPixelSizeY>1</ProjectionPixelSizeY>|<ProjectionCount>90</ProjectionCount>"
        "</Recon>|<ScanParameter><HelixMode>False</HelixMode></ScanParameter></Scan>",
    )


VENDORS = (nikon, bruker, waygate, tescan, rx, yxlon, diondo)
