"""NRRD and MetaImage through SimpleITK, and conversion from and to its images."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Scan

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read(path: Path) -> Scan:
    return from_image(read_image(path, _image_io(path)))


def read_image(path: Path, image_io: str) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)  # by name, because ITK matches only lower-case endings
    reader.SetFileName(str(path))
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
    header = {
        "metadata": {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()},
        "geometry": (image.GetSpacing(), image.GetOrigin(), image.GetDirection()),
    }
    has_frames = dimensions == 4 or components > 4
    return Scan(voxels, Grid.from_xyz(shape, steps, origin), header, has_frames)


def to_image(voxels: np.ndarray, like: Scan) -> sitk.Image:
    spacing, origin, direction = like.header["geometry"]
    if len(spacing) == 4 and len(voxels) > 1:
        image = sitk.GetImageFromArray(voxels, isVector=False)
    elif len(spacing) == 2:
        image = _from_channels(voxels[:, 0])
    else:
        return on_grid(voxels, like.grid)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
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
    write_image(path, to_image(voxels, like))


def write_image(path: Path, image: sitk.Image) -> None:
    sitk.WriteImage(image, str(path), useCompression=True, imageIO=_image_io(path))
    # ITK's writers do not all notice a full disk.
    if sitk.Hash(read_image(path, _image_io(path))) != sitk.Hash(image):
        raise OSError("the file was not written in full")


def _image_io(path: Path) -> str:
    return "NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO"
