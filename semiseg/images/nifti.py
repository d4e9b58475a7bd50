"""NIfTI through nibabel, which reads sheared affines, notices truncation and lets a mask keep its image's header."""

import gzip
import io
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.companions import analyze_data
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.stamp import find_stamp
from semiseg.images.types import Scan
from semiseg.images.units import shown_unit

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns, by NIfTI's codes

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def read(path: Path) -> Scan:
    is_pair = path.suffix.lower() == ".hdr"
    data = analyze_data(path) if is_pair else path
    with data.open("rb") as raw, gzip.open(raw) if data.suffix.lower() == ".gz" else raw as file:
        header = _header(io.BytesIO(path.read_bytes()) if is_pair else file, is_pair)
        refuse_oversized(header.get_data_shape())
        array = np.asarray(nibabel.arrayproxy.ArrayProxy(file, header, mmap=False))
        file.read(1)  # gzip verifies its checksum at the end of the stream
    if array.dtype.names:  # RGB
        array = np.stack([array[name] for name in array.dtype.names[:3]], -1).reshape(*_xyz(array), 1, 3)
    if sum(size > 1 for size in array.shape[3:]) > 1:
        raise SemisegError(f"it has {array.ndim} dimensions. Save it with at most four.")
    voxels = array.reshape(*_xyz(array), -1).T
    if not isinstance(header, nibabel.Nifti1Header):
        return Scan(voxels, _analyze_grid(path, voxels.shape[1:]), has_frames=array.ndim == 4)
    return Scan(voxels, _grid(header, voxels.shape[1:]), header, array.ndim == 4, stamp=find_stamp(header["descrip"]))


def _header(file: Any, is_pair: bool) -> nibabel.AnalyzeHeader:
    start = file.read(540)
    file.seek(0)
    if nibabel.Nifti2Header.may_contain_header(start):
        return (nibabel.nifti2.Nifti2PairHeader if is_pair else nibabel.Nifti2Header).from_fileobj(file)
    if is_pair and not nibabel.Nifti1Header.may_contain_header(start):
        return nibabel.Spm2AnalyzeHeader.from_fileobj(file)
    return (nibabel.nifti1.Nifti1PairHeader if is_pair else nibabel.Nifti1Header).from_fileobj(file)


def _analyze_grid(path: Path, shape: tuple[int, ...]) -> Grid:
    """Programs disagree about Analyze's axes. Masks are drawn in those that use ITK."""
    from semiseg.images import itk

    return replace(itk.from_image(itk.read_image(path, "NiftiImageIO")).grid, shape=shape, oriented=False)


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
    spacing = abs(header["pixdim"][1:4])
    oriented = bool(header["sform_code"] or header["qform_code"])
    says_nothing = not (header["xyzt_units"] or oriented) and (spacing == 1).all()
    grid = Grid.from_xyz(shape, directions * spacing * mm, affine[:3, 3] * mm, "px" if says_nothing else shown_unit(mm))
    return replace(grid, oriented=oriented)


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    array = voxels.T if len(voxels) > 1 else voxels[0].T
    if like.header is None and like.grid.unit == "px" and (like.grid.affine[:, [2, 1, 0, 3]] == np.eye(4)).all():
        image = nibabel.Nifti1Image(array, None, dtype=array.dtype)  # it claims no more than its scan does
    elif like.header is None:
        affine = _RAS_TO_LPS @ like.grid.affine[:, [2, 1, 0, 3]]
        image = nibabel.Nifti1Image(array, affine, dtype=array.dtype)
        image.set_qform(affine, code=1)
        image.header.set_xyzt_units("mm")
    else:
        kind = nibabel.Nifti2Image if isinstance(like.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        header = kind.header_class.from_header(like.header)
        header.set_data_offset(0)
        header.set_slope_inter(None, None)
        header.set_data_dtype(array.dtype)
        header.set_intent("none")
        header.extensions.clear()
        header["cal_min"] = header["cal_max"] = 0
        shape = header.get_data_shape()
        image = kind(array.reshape(shape) if np.prod(shape) == array.size else array, None, header)
    if like.stamp:
        image.header["descrip"] = like.stamp
    content = image.to_bytes()
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix.lower() == ".gz" else content)
