"""A file as users save it gives the same result as its clean twin, or an error that names it."""

import gzip
import itertools
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers.files import GRID, source, write_segments
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from semiseg.errors import SemisegError
from semiseg.files import atomic
from semiseg.images import itk
from semiseg.images.geometry import Grid, Orientation
from semiseg.images.io import read_mask, read_scan, write_mask
from semiseg.images.regridding import regrid
from semiseg.images.resampling import resample_image, resample_labels
from semiseg.images.types import Label

RANDOM = np.random.default_rng(0)
VOXELS = RANDOM.integers(1, 999, (5, 12, 9)).astype(np.int16)


def save(path, array=VOXELS, grid=GRID):
    sitk.WriteImage(itk.on_grid(array[None], grid), "temporary" + "".join(Path(path).suffixes).lower(), True)
    return source(Path("temporary" + "".join(Path(path).suffixes).lower()).rename(path))


def values(mask):
    return np.array([0, *(label.value for label in mask.labels)])[mask.indices]


def stored_otherwise(array, grid, order, flips):
    affine = grid.affine.copy()
    for axis in flips:
        affine[:, 3] += affine[:, axis] * (array.shape[axis] - 1)
        affine[:, axis] *= -1
    moved = np.flip(array, flips).transpose(order)
    return moved, Grid(moved.shape, affine[:, [*order, 3]])


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "Bé 1.NII.GZ", "é.NRRD", "A.MHA"])
def test_formats_agree_and_masks_keep_their_geometry(name):
    scan = read_scan(save(name))
    assert scan.voxels[0].tolist() == VOXELS.tolist()
    np.testing.assert_allclose(scan.grid.affine, GRID.affine, atol=1e-4)
    with atomic(Path(f"mask {name}")) as partial:
        write_mask(partial, (VOXELS[None] > 500).astype(np.uint8), [Label(40)], scan)
    mask = read_mask(source(f"mask {name}"))
    assert (values(mask) == 40 * (VOXELS > 500)).all()
    np.testing.assert_allclose(mask.grid.affine, GRID.affine, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_storage_order_does_not_matter(seed):
    turn = Rotation.random(random_state=seed) if seed else Rotation.from_euler("z", 45, degrees=True)
    grid = Grid.from_xyz(VOXELS.shape, turn.as_matrix() * [1, 1.5, 6 if seed % 2 else 1], np.zeros(3))
    expected = Orientation.slices_first(grid, 0).apply(VOXELS)
    for order, flips in itertools.product(itertools.permutations(range(3)), [(), (0,), (1, 2), (0, 1, 2)]):
        array, other = stored_otherwise(VOXELS, grid, order, flips)
        orientation = Orientation.slices_first(other, 0)
        assert np.array_equal(orientation.apply(array), expected)
        assert np.array_equal(orientation.undo(expected), array)
        assert np.array_equal(regrid(array, other, grid), VOXELS)


def test_cropped_mask_is_placed_and_shifted_mask_is_refused():
    labels = np.zeros(VOXELS.shape, np.uint8)
    labels[1:3, 4:8, 2:5] = 1
    shifted = GRID.affine.copy()
    shifted[:, 3] = GRID.affine @ [1, 4, 2, 1]
    assert (read_mask(save("m.nrrd", labels[1:3, 4:8, 2:5], Grid((2, 4, 3), shifted)), GRID).indices == labels).all()
    with pytest.raises(SemisegError, match=r"m.nii.*origin.*against.*origin \[3.0, 4.0, 5.0\]"):
        read_mask(save("m.nii", labels, Grid(labels.shape, shifted)), GRID)


def test_shear_and_a_disagreeing_pixdim():
    affine = np.eye(4)
    affine[0, 1] = 1e-3
    image = nibabel.Nifti1Image(VOXELS.T, affine)
    image.header["pixdim"][1:4] = 1.5, 1.5, 10
    nibabel.save(image, "a.nii.gz")
    scan = read_scan(source("a.nii.gz"))
    np.testing.assert_allclose(scan.grid.spacing, [10, 1.5, 1.5])
    write_mask(Path("m.nii.gz"), np.ones((1, *VOXELS.shape), np.uint8), [Label(1)], scan)
    written = nibabel.load("m.nii.gz").header
    for field in ("pixdim", "srow_x", "srow_y", "srow_z", "sform_code", "qform_code", "quatern_b"):
        assert (written[field] == scan.header[field]).all()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.png", "a.jpg", "a.bmp"])
@pytest.mark.parametrize("kept", [0, 0.6, 0.9])
def test_truncated_files_are_named(name, kept):
    noise = RANDOM.integers(0, 255, (6, 60, 60)).astype(np.uint8)
    if name == "a.tif":
        pages = [Image.fromarray(page) for page in noise]
        pages[0].save(name, save_all=True, append_images=pages[1:])
    elif name[2:] in ("png", "jpg", "bmp"):
        Image.fromarray(noise[0]).save(name)
    else:
        save(name, noise)
    read_scan(source(name))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(SemisegError, match=f"{name}: it cannot be read"):
        read_scan(source(name))


def test_oversized_headers_are_refused_before_allocation():
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    header["vox_offset"] = 352
    Path("a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    Path("a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 3000 3000 3000\nendian: little\nencoding: raw\n\n"
    )
    Path("a.mha").write_text("NDims = 3\nDimSize = 3000 3000 3000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n")
    for name in ("a.nii.gz", "a.nrrd", "a.mha"):
        with pytest.raises(SemisegError, match=r"2\^31"):
            read_scan(source(name))
    with pytest.raises(SemisegError, match="more than 255 classes"):
        read_mask(save("m.nii"))


def test_non_finite_voxels_become_background():
    voxels = VOXELS.astype(np.float32)
    voxels[0, 0, :2] = np.nan, np.inf
    scan = read_scan(save("a.nrrd", voxels))
    assert scan.voxels[0, 0, 0, :2].tolist() == [0, 0] and "2 NaN" in scan.notes[0]


def test_float_masks():
    labels = (VOXELS % 3).astype(np.float32)
    assert (values(read_mask(save("m.nii", np.choose(VOXELS % 3, [0, 0.9999, 2.024])))) == labels).all()
    with pytest.raises(SemisegError, match=r"0\.5, which is no class"):
        read_mask(save("m.nii", labels / 2))


def discs():
    y, x = np.mgrid[:64, :64]
    return np.select([np.hypot(y - 20, x - 20) < 10, np.hypot(y - 44, x - 44) < 12], [1, 2])


@pytest.mark.parametrize("palette", [[0, 255, 255], [0, 10, 40], [(0, 0, 0), (255, 0, 0), (255, 255, 255)]])
@pytest.mark.parametrize("ending", [".png", ".bmp", ".tif"])
def test_predictions_come_back_in_the_users_values(palette, ending):
    pixels = np.array(palette, np.uint8)[discs()]
    Image.fromarray(pixels).save(f"m{ending}")
    mask = read_mask(source(f"m{ending}"))
    assert len(mask.labels) == len(set(palette)) - 1
    write_mask(Path(f"out{ending}"), mask.indices[None], mask.labels, read_scan(source(f"m{ending}")))
    assert np.array_equal(Image.open(f"out{ending}"), pixels)


@pytest.mark.parametrize("colour", [(255,), (0, 200, 30)])
@pytest.mark.parametrize("name", ["m.png", "m.jpg"])
def test_blended_edges_are_snapped(name, colour):
    inside = discs() > 0
    soft = gaussian_filter(inside * 1.0, 0.5) if name == "m.png" else inside
    Image.fromarray((soft[..., None] * colour).round().astype(np.uint8).squeeze()).save(name)
    mask = read_mask(source(name))
    assert len(mask.labels) == 1 and "snapped" in mask.notes[0]
    assert np.count_nonzero(mask.indices[0] != inside) <= (0 if name == "m.png" else 25)
    assert np.abs(np.subtract(mask.labels[0].value, colour)).max() < (1 if len(colour) == 1 else 9)


def test_thin_and_tiny_classes_are_not_snapped():
    y, x = np.mgrid[:64, :64]
    radius = np.hypot(y - 32, x - 32)
    pixels = np.select([radius < 10, radius < 11.2], [255, 128]).astype(np.uint8)
    pixels[2, 2:4] = 60
    Image.fromarray(pixels).save("m.png")
    assert (values(read_mask(source("m.png")))[0] == pixels).all()


def test_an_image_is_not_taken_for_a_mask_and_numbered_classes_are_kept():
    Image.fromarray(gaussian_filter(RANDOM.normal(128, 200, (64, 64)), 2).clip(0, 255).astype(np.uint8)).save("m.png")
    with pytest.raises(SemisegError, match="not an image"):
        read_mask(source("m.png"))
    ramp = (np.arange(VOXELS.size).reshape(VOXELS.shape) // 3).astype(np.uint8)
    assert (values(read_mask(save("m.nii", ramp))) == ramp).all()


def test_channels():
    grey = RANDOM.integers(0, 255, (8, 8)).astype(np.uint8)
    Image.fromarray(grey).convert("RGBA").save("grey.png")
    assert (read_scan(source("grey.png")).with_channels(1).voxels[0, 0] == grey).all()
    Image.fromarray(np.stack([grey, grey.T, grey], -1)).save("colour.png")
    with pytest.raises(SemisegError, match=r"3 channel.*takes 1"):
        read_scan(source("colour.png")).with_channels(1)
    nibabel.save(nibabel.Nifti1Image(np.stack([VOXELS.T, 2 * VOXELS.T], -1), np.eye(4)), "two.nii")
    assert (read_scan(source("two.nii")).voxels[1] == 2 * VOXELS).all()


def test_calibrated_tiff_stack():
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": 4.0}
    tifffile.imwrite("a.tif", VOXELS.astype(np.uint16), imagej=True, resolution=(2, 2), metadata=metadata)
    scan = read_scan(source("a.tif"))
    write_mask(Path("m.tif"), (VOXELS[None] > 500).astype(np.uint8), [Label(1)], scan)
    mask = read_mask(source("m.tif"))
    assert scan.grid.spacing.tolist() == mask.grid.spacing.tolist() == [4, 0.5, 0.5]
    assert (mask.indices == (VOXELS > 500)).all()


def test_turned_photograph_is_not_paired_with_an_upright_mask():
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(discs().astype(np.uint8)).save("a.jpg", exif=exif)
    Image.fromarray(discs().astype(np.uint8)).save("m.png")
    with pytest.raises(SemisegError, match="EXIF"):
        read_mask(source("m.png"), read_scan(source("a.jpg")).grid)


def test_slicer_layers_overlap_by_size():
    organ, lesion = np.zeros((2, *VOXELS.shape))
    organ[1:4], lesion[2, :2, :2] = 1, 1
    mask = read_mask(write_segments("m.seg.nrrd", [lesion, organ], [("lesion", 0, 1), ("organ", 1, 1)]))
    assert [label.name for label in mask.labels] == ["lesion", "organ"]
    assert (mask.indices == np.where(lesion, 1, 2 * organ)).all() and "4 voxels" in mask.notes[0]


@pytest.mark.parametrize("spacing, shape", [((1.0, 1.0, 1.0), (9, 17, 6)), ((8.0, 1.0, 1.0), (7, 20, 11))])
def test_resampling_in_pieces_is_nnunets(spacing, shape, monkeypatch):
    from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet

    monkeypatch.setattr("semiseg.images.resampling._PIECE_VALUES", 300)
    image, thick = VOXELS[None].astype(np.float32), spacing[0] > 3
    expected = resample_torch_fornnunet(image, shape, spacing, spacing)
    np.testing.assert_allclose(resample_image(image, shape, thick), expected, atol=0.01)
    labels = (VOXELS % 3 * 2).astype(np.uint8)
    one_hot = resample_torch_fornnunet(np.stack([labels == k for k in range(5)]) * 1.0, shape, spacing, spacing)
    assert (resample_labels(labels, shape, thick) == one_hot.argmax(0)).mean() > 0.98  # ties may differ
