"""Writing small datasets, and saying in short how they were read."""

import os
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from pydicom import uid

import semiseg
from helpers.dicom import box, write_rtstruct, write_slices
from helpers.files import disc, nifti

SIDE = 32


def save(path, array):
    """A picture, or a volume of four such slices."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith((".nii", ".nii.gz")):
        nifti(path, np.stack([array] * 4))
    else:
        Image.fromarray(array).save(path)


def noise(path, shape=(SIDE, SIDE)):
    return np.random.default_rng(zlib.crc32(os.fsencode(path))).integers(30, 200, shape, np.uint8)


def spot(place=0, value=255):
    """One of four discs that do not touch."""
    return disc((9 + 14 * (place // 2), 9 + 14 * (place % 2)), 5, (SIDE, SIDE)) * np.uint8(value)


def write_case(scans, masks=""):
    """Paths are separated by |. Each mask has a disc of its own."""
    for path in scans.split("|"):
        save(path, noise(path))
    for place, path in enumerate(filter(None, masks.split("|"))):
        save(path, spot(place))


def write_pairs(*names, mask=spot):
    for name in names:
        write_case(f"i/{name}.png")
        save(f"l/{name}.png", mask())


def write_pet_ct(folder, patient, regions):
    """A CT, a coarser PET in its frame of reference, and square regions on three of the CT's slices."""
    ct = write_slices(
        f"{folder}/a", 8 * noise(folder, (8, SIDE, SIDE)).astype(int) - 1240, range(0, 16, 2), PatientID=patient
    )
    pet = {"Modality": "PT", "kind": uid.PositronEmissionTomographyImageStorage, "PixelSpacing": [2, 2]}
    shared = {key: ct[key] for key in ("PatientID", "FrameOfReferenceUID")}
    write_slices(f"{folder}/b", noise(patient, (8, 17, 17)), range(0, 16, 2), **pet, **shared)
    contours = {name: [box(*edges, z) for z in (4, 6, 8)] for name, edges in regions.items()}
    write_rtstruct(f"{folder}/structures.dcm", ct, contours)


def check_here(**options):
    """Of i/ and l/, or else of d/, which holds both."""
    return semiseg.check(*(("i", "l") if Path("i").exists() else ("d", "d")), **options)


def files_of(checked):
    """Each scan's files with those of its masks."""

    def paths(sources):
        return frozenset(file.relative_to(Path.cwd()).as_posix() for source in sources for file in source.files)

    return {paths([case.image]): paths(case.masks) for case in checked.dataset.cases}


def voxels_of(checked):
    return [dict(zip((label.title for label in mask.labels), mask.voxels)) for _, mask in checked.masks()]
