"""NRRD and MetaImage through SimpleITK, and conversion from and to its images."""

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.staging import readable, writable
from semiseg.images.stamp import find_stamp
from semiseg.images.types import Scan
from semiseg.images.units import millimetres, shown_unit

_STAMP_KEY = "semiseg"
_LAST_LINE = re.compile(rb"\s*$|ElementDataFile")
_SPACING = re.compile(rb"^(space ?directions:|spacings:|Element(Spacing|Size)\s*=)", re.MULTILINE | re.IGNORECASE)
_AXES = re.compile(rb"^(space:\s*[lr]|(TransformMatrix|Orientation|Rotation)\s*=)", re.MULTILINE | re.IGNORECASE)
_UNIT = re.compile(rb'^(?:space ?)?units:(?:\s*"")*\s*"([^"]+)"', re.MULTILINE | re.IGNORECASE)

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@dataclass
class ItkHeader:
    metadata: dict[str, str]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    unit: bytes | None = None  # NRRD's, which ITK neither reads nor writes


def read(path: Path) -> Scan:
    scan = from_image(read_image(path, _image_io(path)))
    with path.open("rb") as file:
        text = b"".join(itertools.takewhile(lambda line: not _LAST_LINE.match(line), file))
    scan.grid = replace(scan.grid, oriented=bool(_AXES.search(text)))
    if not _SPACING.search(text):
        return replace(scan, grid=replace(scan.grid, unit="px"))
    if (unit := _UNIT.search(text)) and (mm := millimetres(unit[1].decode(errors="replace"))) and mm != 1:
        scan.header.unit = unit[1]
        affine = np.diag([mm, mm, mm, 1]) @ scan.grid.affine
        return replace(scan, grid=replace(scan.grid, affine=affine, unit=shown_unit(mm), viewed=scan.grid))
    return scan


def read_image(path: Path, image_io: str) -> sitk.Image:
    with readable(path) as name:
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)  # by name, because ITK matches only lower-case endings
        reader.SetFileName(name)
        reader.ReadImageInformation()
        refuse_oversized((*reader.GetSize(), reader.GetNumberOfComponents()))
        return reader.Execute()


def from_image(image: sitk.Image) -> Scan:
    dimensions, components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    array = sitk.GetArrayFromImage(image)
    shape = (*image.GetSize(), 1)[2::-1]
    voxels = (np.moveaxis(array, -1, 0) if components > 1 else array).reshape(-1, *shape)
    spatial = min(dimensions, 3)
    steps, origin = np.eye(3), np.zeros(3)
    scaled = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    steps[:spatial, :spatial], origin[:spatial] = scaled[:spatial, :spatial], image.GetOrigin()[:spatial]
    metadata = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    header = ItkHeader(metadata, image.GetSpacing(), image.GetOrigin(), image.GetDirection())
    has_frames = dimensions == 4 or components > 4
    stamp = find_stamp(image.GetMetaData(_STAMP_KEY)) if image.HasMetaDataKey(_STAMP_KEY) else None
    return Scan(voxels, Grid.from_xyz(shape, steps, origin), header, has_frames, stamp=stamp)


def to_image(voxels: np.ndarray, like: Scan) -> sitk.Image:
    header: ItkHeader = like.header
    if len(header.spacing) == 4 and len(voxels) > 1:
        image = sitk.GetImageFromArray(voxels, isVector=False)
    elif len(header.spacing) == 2:
        image = _from_channels(voxels[:, 0])
    else:
        return on_grid(voxels, like.grid.as_viewed)
    image.SetSpacing(header.spacing)
    image.SetOrigin(header.origin)
    image.SetDirection(header.direction)
    return image


def on_grid(voxels: np.ndarray, grid: Grid) -> sitk.Image:
    image = _from_channels(voxels)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing)[:, ::-1].ravel().tolist())
    return image


def _from_channels(voxels: np.ndarray) -> sitk.Image:
    several = len(voxels) > 1
    return sitk.GetImageFromArray(np.moveaxis(voxels, 0, -1) if several else voxels[0], isVector=several)


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    image = to_image(voxels, like)
    if like.stamp:
        image.SetMetaData(_STAMP_KEY, like.stamp)
    write_image(path, image)
    if like.header.unit and _image_io(path) == "NrrdImageIO":
        units = b"\nspace units:" + (b' "%b"' % like.header.unit) * image.GetDimension()
        path.write_bytes(path.read_bytes().replace(b"\nencoding:", units + b"\nencoding:", 1))


def write_image(path: Path, image: sitk.Image) -> None:
    with writable(path) as name:
        sitk.WriteImage(image, name, useCompression=True, imageIO=_image_io(path))
    # ITK's writers do not all notice a full disk.
    if sitk.Hash(read_image(path, _image_io(path))) != sitk.Hash(image):
        raise OSError("the file was not written in full")


def _image_io(path: Path) -> str:
    return "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"
