"""DICOM as scanners write it."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers.dicom import AXIAL, CORONAL, SAGITTAL, grouped, item, new_series, write_image, write_slices
from helpers.files import source
from PIL import Image
from pydicom import uid

from semiseg.errors import SemisegError
from semiseg.images.dicom_export import write_rtstruct, write_seg
from semiseg.images.io import read_mask, read_scan, write_mask
from semiseg.images.types import Label, Source

VOXELS = np.random.default_rng(0).integers(0, 200, (6, 16, 12)).astype(np.int16)
PICTURE = VOXELS[0].astype(np.uint8)


def only_scan(folder="scans"):
    (found,) = grouped(folder).scans
    return read_scan(found)


def test_what_is_no_scan_is_passed_over_and_named():
    series = write_slices("scans", VOXELS, range(6))
    study = {"StudyInstanceUID": series["StudyInstanceUID"]}
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": CORONAL}
    write_image("scans/DIRFILE", None, kind=uid.MediaStorageDirectoryStorage)
    write_image("scans/XX_0001", None, **new_series(kind="1.3.46.670589.11.0.0.12.2"))
    write_image("scans/dose", VOXELS[0], **new_series(kind=uid.RTDoseStorage))
    write_image("scans/shot", PICTURE, **new_series(kind=uid.SecondaryCaptureImageStorage, **study))
    write_image("scans/a/scout", VOXELS[0], **new_series(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), **place)
    write_image("scans/b/stray", VOXELS[0], **series, **place)
    three_planes = new_series(kind=uid.MRImageStorage, Modality="MR")
    for number, plane in enumerate([AXIAL, CORONAL, SAGITTAL] * 3):
        place = {"ImagePositionPatient": [number] * 3, "ImageOrientationPatient": plane}
        write_image(f"scans/c/planes{number}", VOXELS[0], **three_planes, **place)
    found = grouped("scans")
    assert not found.problems and (only_scan().voxels == VOXELS).all()
    assert all(name in " ".join(found.notes) for name in ("DIRFILE", "XX_", "dose", "shot", "scout", "stray", "planes"))
    assert found.scans[0].modality == "CT" and found.scans[0].frame_of_reference == series["FrameOfReferenceUID"]


@pytest.mark.parametrize("keyword", ["EchoNumbers", "TemporalPositionIdentifier", "TriggerTime", "AcquisitionNumber"])
def test_echoes_and_time_points_stay_apart(keyword):
    series = new_series(ImageOrientationPatient=AXIAL)
    for name, (z, frame) in zip(np.random.default_rng(1).permutation(18), np.ndindex(6, 3)):
        fields = {keyword: 1 + 5 * frame, "InstanceNumber": int(name), "ImagePositionPatient": [0, 0, z]}
        write_image(f"scans/{name}", VOXELS[z] + frame, **series, **fields)
    scan = only_scan()
    assert scan.has_frames and (scan.voxels == [VOXELS + frame for frame in range(3)]).all()


def write_enhanced(path, frames):
    """`frames` are (slice, time point). Each has a slope of its own."""
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 3 * z])],
            FrameContentSequence=[item(TemporalPositionIndex=time + 1)],
            PixelValueTransformationSequence=[item(RescaleSlope=z + 1, RescaleIntercept=-time, RescaleType="US")],
        )
        for z, time in frames
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.7], SliceThickness=3)],
    )
    fields = new_series(kind=uid.EnhancedMRImageStorage, Modality="MR", PixelSpacing=None)
    pixels = VOXELS[[z for z, _ in frames]]
    write_image(
        path, pixels, PerFrameFunctionalGroupsSequence=groups, SharedFunctionalGroupsSequence=[shared], **fields
    )


@pytest.mark.parametrize("times", [1, 2])
def test_enhanced_frames_are_placed_and_scaled_one_by_one(times):
    write_enhanced("scans/a", np.random.default_rng(2).permutation(list(np.ndindex(6, times))).tolist())
    scan = only_scan()
    assert (scan.voxels == [VOXELS * np.arange(1, 7)[:, None, None] - time for time in range(times)]).all()
    assert scan.grid.spacing.tolist() == [3, 0.5, 0.7] and scan.has_frames == (times > 1)


@pytest.mark.parametrize("colour", [False, True])
def test_ultrasound_cine_is_calibrated_frames(colour):
    region = item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.03, PhysicalDeltaY=0.02)
    fields = new_series(kind=uid.UltrasoundMultiFrameImageStorage, Modality="US", PixelSpacing=None, FrameTime=33)
    pixels = np.stack([VOXELS] * 3, -1) if colour else VOXELS
    write_image("scans/a", pixels.astype(np.uint8), SequenceOfUltrasoundRegions=[region], **fields)
    scan = only_scan()
    assert scan.has_frames and (scan.voxels[:, 0] == VOXELS).all() and scan.grid.unit == "mm"
    np.testing.assert_allclose(scan.grid.spacing, [1, 0.2, 0.3])
    write_mask(Path("m.nii.gz"), (scan.voxels[:1] > 99).astype(np.uint8), [Label(1)], scan)
    sitk.WriteImage(sitk.GetImageFromArray((VOXELS[:1] > 99).astype(np.uint8)), "viewed.nrrd")  # ITK takes 1 mm
    for name in ("m.nii.gz", "viewed.nrrd"):
        assert (read_mask(source(name), scan.grid).indices == (VOXELS[0] > 99)).all()
    np.testing.assert_allclose(read_mask(source("m.nii.gz")).grid.spacing, [1, 0.2, 0.3])


def test_views_are_separate_pictures_and_a_seg_knows_its_own():
    series = new_series(kind=uid.ComputedRadiographyImageStorage, Modality="CR", PixelSpacing=None)
    series |= {"FrameOfReferenceUID": None, "PatientOrientation": ["L", "F"]}
    write_image("scans/front.dcm", PICTURE, **series), write_image("scans/side.dcm", PICTURE.T.copy(), **series)
    front, side = grouped("scans").scans
    scan, inside = read_scan(side), (PICTURE.T > 99).astype(np.uint8)
    assert (front.name, side.name, scan.grid.unit) == ("front", "side", "px") and (scan.voxels == PICTURE.T).all()
    Image.fromarray(inside).save("m.png")
    write_mask(Path("m.nii"), inside[None, None], [Label(1)], scan)
    assert read_mask(source("m.nii")).grid.unit == "px"
    write_seg(Path("scans/seg.dcm"), [inside[None]], [Label(1, "Läsion 肺")], side)
    (seg,) = grouped("scans").structures
    assert seg.series == side.series != front.series and read_mask(seg).labels[0].name == "Läsion 肺"
    assert all((read_mask(mask, scan.grid).indices == inside).all() for mask in (seg, source("m.png"), source("m.nii")))


def test_a_mosaic_is_refused():
    write_slices("scans", VOXELS[:1], [0], ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])
    with pytest.raises(SemisegError, match=r"mosaic.*dcm2niix"):
        only_scan()


@pytest.mark.parametrize("step, digits", [(0.625, 1), (1.25, 1), (2.5, 0), (0.004, 4)])
def test_rounded_positions(step, digits):
    write_slices("scans", [*VOXELS, *VOXELS], np.round(step * np.arange(12), digits), PixelSpacing=[step, step])
    grid = only_scan().grid
    assert grid.shape[0] == 12 and grid.spacing[0] == pytest.approx(step, rel=0.02) and not grid.acquired


@pytest.mark.parametrize("missing", [[1], [5], [8], [3, 4], [3, 5, 7]])
def test_missing_slices_are_no_change_of_distance(missing):
    write_slices("scans", [VOXELS[0]] * 10, range(0, 20, 2))
    for number in missing:
        Path(f"scans/{number + 1}.dcm").unlink()
    with pytest.raises(SemisegError, match="a slice is missing"):
        only_scan()


def centre(inside, to_world):
    return np.mean([to_world(index) for index in np.argwhere(inside).tolist()], 0)


@pytest.mark.parametrize("degrees", [0, -18.5, 25])
@pytest.mark.parametrize("depths", [np.arange(0, 45, 5.0), np.array([0, 4, 8, 12, 16, 23, 30, 37, 44.0])])
def test_tilted_and_uneven_slices_keep_their_place_in_the_world(degrees, depths):
    down = np.array([0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]).round(6)
    drawn = np.zeros((9, 24, 20), np.uint8)
    drawn[5:8, 8:16, 4:10] = 1
    write_slices("scans", 100 * drawn, depths, [1, 0, 0, *down])
    (series,) = grouped("scans").scans
    scan = read_scan(series)
    found = (scan.voxels > 50).astype(np.uint8)
    assert (scan.grid.shape[0] - 1) * scan.grid.spacing[0] == pytest.approx(depths[-1] * down[1])

    write_mask(Path("m.nii.gz"), found, [Label(1)], scan)
    by_itk, by_nibabel = sitk.ReadImage("m.nii.gz"), nibabel.load("m.nii.gz").affine
    true = centre(drawn, lambda zyx: [zyx[2], 0, depths[zyx[0]]] + zyx[1] * down)
    assert abs(centre(found[0].T, by_itk.TransformIndexToPhysicalPoint) - true).max() < 1
    assert abs(centre(found[0].T, lambda xyz: by_nibabel[:3] @ [*xyz, 1] * [-1, -1, 1]) - true).max() < 1
    assert (read_mask(source("m.nii.gz"), scan.grid).indices == found).all()

    viewed = sitk.GetImageFromArray(drawn)  # as a viewer stacks the slices
    viewed.SetDirection(np.stack([[1, 0, 0], down, np.cross([1, 0, 0], down)], 1).ravel())
    viewed.SetSpacing([1, 1, depths[-1] / 8])
    sitk.WriteImage(sitk.Flip(viewed, [False, True, False]), "viewed.nrrd")
    write_seg(Path("m.dcm"), [found[0]], [Label(1)], series)
    write_rtstruct(Path("r.dcm"), [found[0]], [Label(1)], series)
    for mask in (source("viewed.nrrd"), *(Source("m", (Path(name),), dicom=True) for name in ("m.dcm", "r.dcm"))):
        assert (read_mask(mask, scan.grid).indices != found).sum() < 0.15 * found.sum()


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_a_mask_of_an_enhanced_file_reads_back(write):
    write_enhanced("scans/a", [(z, 0) for z in (3, 0, 5, 1, 4, 2)])
    (series,), inside = grouped("scans").scans, (VOXELS > 150).astype(np.uint8)
    write(Path("scans/m.dcm"), [inside], [Label(1)], series)
    assert (read_mask(grouped("scans").structures[0], read_scan(series).grid).indices == inside).all()


def test_channels_are_resampled_to_the_first_ones_grid():
    def ramp(shape, steps):
        return np.tensordot(np.multiply(steps, [1, 2, 3]), np.indices(shape), 1)

    write_slices("scans/ct", ramp((9, 16, 16), (2, 1, 1)), range(0, 18, 2))
    write_slices("scans/pet", ramp((5, 9, 9), (4, 2, 2)), range(0, 20, 4), Modality="PT", PixelSpacing=[2, 2])
    write_slices("scans/thigh", VOXELS, range(500, 506))
    ct, pet, thigh = grouped("scans").scans
    both = read_scan(Source.of_channels("a", [ct, pet]))
    assert both.is_ct and both.voxels.shape == (2, 9, 16, 16) and np.allclose(*both.voxels)
    with pytest.raises(SemisegError, match=r"thigh.*lies outside"):
        read_scan(Source.of_channels("a", [ct, thigh]))
