import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.dicom import box, instance, write_rtstruct
from helpers.runs import SHARED, needs_data
from pydicom.uid import MRImageStorage, generate_uid

import semiseg
from semiseg.datasets.folders import read_folders
from semiseg.datasets.phantom import phantom
from semiseg.errors import SemisegError
from semiseg.images.discovery import list_folder
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Source

IMAGE, MASK = phantom(50, (4, 32, 32))


def write_series(folder, image=IMAGE, number=1):
    """Files without endings, whose names and instance numbers are not in slice order."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    uids = {key: generate_uid() for key in ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")}
    paths = []
    for z, name in enumerate([2, 0, 3, 1]):
        geometry = {"ImagePositionPatient": [0, 0, 8 * z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        dataset = instance(MRImageStorage, Modality="MR", SeriesNumber=number, InstanceNumber=name, **uids, **geometry)
        dataset.PixelSpacing, dataset.SliceThickness = [1.5, 1.5], 8
        dataset.set_pixel_data(image[z], "MONOCHROME2", 16)
        paths.append(Path(folder, f"IM{number}{name}"))
        dataset.save_as(paths[-1], enforce_file_format=True)
    return uids["SeriesInstanceUID"], paths


def test_series_in_one_folder_are_separate_cases_sorted_by_position():
    write_series("scans"), write_series("scans", IMAGE + 1, 2)
    first, second = list_folder(Path("scans")).scans
    assert first.name != second.name
    assert (read_scan(first).voxels[0] == IMAGE).all() and (read_scan(second).voxels[0] == IMAGE + 1).all()
    assert read_scan(first).grid.spacing.tolist() == [8, 1.5, 1.5]


@pytest.mark.parametrize("damage, message", [("missing", "a slice is missing"), ("cut", "cut short")])
def test_damaged_series(damage, message):
    _, paths = write_series("scans")
    paths[1].unlink() if damage == "missing" else paths[1].write_bytes(paths[1].read_bytes()[:-500])
    with pytest.raises(SemisegError, match=message):
        read_scan(list_folder(Path("scans")).scans[0])


def test_rtstruct_with_a_hole_goes_to_the_series_it_refers_to():
    write_series("scans/a")
    uid, _ = write_series("scans/b")
    write_rtstruct("labels/a.dcm", {"SeriesInstanceUID": uid}, {"wall": [box(5.25, 20.25, 16), box(9.75, 14.25, 16)]})
    (case,) = [case for case in read_folders(Path("scans"), Path("labels")).cases if case.masks]
    mask, expected = case.read_mask(read_scan(case.image).grid), np.zeros(IMAGE.shape)
    expected[2, 4:14, 4:14], expected[2, 7:10, 7:10] = 1, 0
    assert case.name == "b" and mask.labels[0].name == "wall" and (mask.indices == expected).all()


def test_predicted_dicom_seg_reads_back_as_a_label(trained):
    write_series("scans/a")
    assert not semiseg.predict("scans", "out", [trained], dicom_seg=True).problems
    Path("labels").mkdir()
    shutil.move("out/a.seg.dcm", "labels/anything.dcm")
    (case,) = read_folders(Path("scans"), Path("labels")).cases
    grid = read_scan(case.image).grid
    nifti = read_mask(Source("a", (Path("out/a.nii.gz"),)), grid)
    assert (case.read_mask(grid).indices == nifti.indices).all()
    assert (nifti.indices == MASK).mean() > 0.97


@needs_data
def test_real_series_and_rtstruct_match_their_nifti_copy():
    folder = SHARED / "sarcoma-mr"
    (case,) = read_folders(folder / "dicom", folder / "rtstruct.dcm").cases
    scan, copy = read_scan(case.image), read_scan(Source("copy", (folder / "image.nii.gz",)))
    np.testing.assert_allclose(scan.grid.affine, copy.grid.affine, atol=0.01)
    np.testing.assert_allclose(scan.voxels, copy.voxels, atol=0.51)
    ours = case.read_mask(scan.grid).indices > 0
    theirs = read_mask(Source("copy", (folder / "mask.nii.gz",)), scan.grid).indices > 0
    assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) >= 0.97
