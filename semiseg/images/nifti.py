"""NIfTI through nibabel, which reads sheared affines, notices truncation and lets a mask keep its image's header."""

import gzip
import logging
from pathlib import Path

import nibabel
import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Scan

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns, by NIfTI's codes

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def read(path: Path) -> Scan:
    with path.open("rb") as raw, gzip.open(raw) if path.suffix.lower() == ".gz" else raw as file:
        is_second_version = int.from_bytes(file.read(4), "little") == 540
        file.seek(0)
        image = (nibabel.Nifti2Image if is_second_version else nibabel.Nifti1Image).from_stream(file)
        refuse_oversized(image.shape)
        array = np.array(image.dataobj) if file is raw else np.asarray(image.dataobj)  # never a map of the file
        file.read(1)  # gzip verifies its checksum at the end of the stream
    if array.dtype.names:  # RGB
        array = np.stack([array[name] for name in array.dtype.names[:3]], -1).reshape(*_xyz(array), 1, 3)
    if sum(size > 1 for size in array.shape[3:]) > 1:
        raise SemisegError(f"it has {array.ndim} dimensions. Save it with at most four.")
    voxels = array.reshape(*_xyz(array), -1).T
    return Scan(voxels, _grid(image.header, voxels.shape[1:]), image.header, has_frames=array.ndim == 4)


def _xyz(array: np.ndarray) -> tuple[int, ...]:
    return (*array.shape, 1, 1)[:3]


def _grid(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> Grid:
    """As ITK, and so 3D Slicer and ITK-SNAP, place the image. The spacing is pixdim's, whatever the affine's scale."""
    if header["sform_code"] == 1 or (header["sform_code"] and not header["qform_code"]):
        affine = _RAS_TO_LPS @ header.get_sform()
    else:
        affine = _RAS_TO_LPS @ header.get_qform() if header["qform_code"] else np.eye(4)
    mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0).clip(1e-12)
    return Grid.from_xyz(shape, directions * abs(header["pixdim"][1:4]) * mm, affine[:3, 3] * mm)


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    array = voxels.T if len(voxels) > 1 else voxels[0].T
    if like.header is None:
        affine = _RAS_TO_LPS @ like.grid.affine[:, [2, 1, 0, 3]]
        image = nibabel.Nifti1Image(array, affine, dtype=array.dtype)
        image.set_qform(affine, code=1)
        image.header.set_xyzt_units("mm")
    else:
        header = like.header.copy()
        header.set_data_dtype(array.dtype)
        header.set_intent("none")
        header.extensions.clear()
        header["cal_min"] = header["cal_max"] = 0
        shape = header.get_data_shape()
        kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        image = kind(array.reshape(shape) if np.prod(shape) == array.size else array, None, header)
    content = image.to_bytes()
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix.lower() == ".gz" else content)
