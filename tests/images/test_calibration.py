"""Spacing, units and axes, and the files and names that carry them."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers.files import source
from PIL import Image

from semiseg.errors import SemisegError
from semiseg.images.io import ending, mask_ending, read_mask, read_scan, write_mask
from semiseg.images.types import Label
from semiseg.images.units import Spacing

VOXELS = np.random.default_rng(0).integers(1, 4000, (5, 12, 9)).astype(np.uint16)
INSIDE = (VOXELS > 2000).astype(np.uint8)


def check(file, shown_spacing, unit):
    """The scan has this calibration, and a mask that is written for it has too."""
    scan, path = read_scan(file), Path("mask" + mask_ending(file))
    write_mask(path, INSIDE[None], [Label(1)], scan)
    mask = replace(file, files=(path,))
    assert (scan.voxels == VOXELS).all() and (read_mask(mask, scan.grid).indices == INSIDE).all()
    for grid in (scan.grid, read_mask(mask).grid):
        assert grid.unit == unit and grid.shown_spacing == pytest.approx(shown_spacing)
    return scan


@pytest.mark.parametrize("name", ["a.ome.tif", "A.OME.TIFF", "a.tif"])
def test_ome_tiff(name):
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3, "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite(name, VOXELS, ome=True, metadata={"axes": "ZYX", **sizes})
    assert check(source(name), [2, 0.3, 0.2], "µm").grid.spacing[0] == pytest.approx(0.002)
    assert ending(Path(name)) == name[1:].lower()


@pytest.mark.parametrize(
    "spelling, size, unit",
    [(name, 1, "µm") for name in ("um", "micron", "microns", "Micrometer", "\\u00B5m", "\\u03BCm", "µm")]
    + [("nm", 1e-3, "µm"), ("cm", 10, "mm"), ("millimeter", 1, "mm")],
)
def test_imagej_units(spelling, size, unit):
    description = f"ImageJ=1.54f\nimages=5\nslices=5\nunit={spelling}\nspacing=4\n".encode("latin-1")
    tifffile.imwrite("a.tif", VOXELS, resolution=(2, 4), description=description, metadata=None)
    check(source("a.tif"), size * np.array([4, 0.25, 0.5]), unit)


def test_nnunets_sidecar():
    tifffile.imwrite("a_0000.tif", VOXELS)
    file = source("a_0000.tif")
    plain = file.signature()
    Path("a.json").write_text('{"shapes": []}')
    check(file, [1, 1, 1], "px")
    Path("a.json").write_text('{"spacing": [4, 0.5, 0.25]}')
    check(file, [4, 0.5, 0.25], "mm")
    assert file.signature() != plain
    Path("a.json").write_text('{"spacing": [4, 0]}')
    with pytest.raises(SemisegError, match=r"a\.json should read"):
        read_scan(file)


def nrrd(name, *lines):
    lines = ("NRRD0004", "type: ushort", "dimension: 3", "sizes: 9 12 5", "endian: little", "encoding: raw", *lines)
    Path(name).write_bytes("\n".join([*lines, "\n"]).encode() + VOXELS.tobytes())
    return source(name)


def test_nrrd_units():
    space = "space dimension: 3", "space directions: (0.2,0,0) (0,0.3,0) (0,0,2)", "space origin: (4,5,6)"
    scan = check(nrrd("a.nrrd", *space, 'space units: "microns" "microns" "microns"'), [2, 0.3, 0.2], "µm")
    assert sitk.ReadImage("mask.nrrd").GetSpacing() == sitk.ReadImage("a.nrrd").GetSpacing()
    sitk.WriteImage(sitk.ReadImage("mask.nrrd"), "edited.nrrd")  # which drops the unit
    assert (read_mask(source("edited.nrrd"), scan.grid).indices == INSIDE).all()
    check(nrrd("a.nrrd", "spacings: 0.2 0.3 2", 'units: "cm" "cm" "cm"'), [20, 3, 2], "mm")
    assert read_scan(nrrd("a.nrrd")).grid.unit == "px"


@pytest.mark.parametrize("name", ["a.tif", "a.nii.gz", "a.nrrd"])
def test_the_users_spacing_applies_only_where_the_file_has_none(name):
    image, file = sitk.GetImageFromArray(VOXELS), replace(source(name), spacing=Spacing.parse("0.2x0.3x2um"))
    tifffile.imwrite(name, VOXELS) if name == "a.tif" else sitk.WriteImage(image, name)
    check(file, [2, 0.3, 0.2], "µm")
    image.SetSpacing([1, 2, 3])
    sitk.WriteImage(image, "own.nrrd")
    check(replace(file, files=(Path("own.nrrd"),)), [3, 2, 1], "mm")


def test_spacing_as_users_type_it():
    assert Spacing.parse("0.5mm") == Spacing((0.5, 0.5, 0.5), "mm")
    assert Spacing.parse(" 1, 2, 3 CM") == Spacing((30, 20, 10), "mm")
    assert Spacing.parse("2×2×4 µm") == Spacing((0.004, 0.002, 0.002), "µm")
    for text in ("0.5", "mm", "0x1mm", "1x1x1x1mm", "-1mm", "1 furlong"):
        with pytest.raises(SemisegError, match="--spacing"):
            Spacing.parse(text)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bit_colour_keeps_its_depth(name):
    def save(pixels):
        Path(name).write_bytes(imagecodecs.png_encode(pixels)) if name == "a.png" else tifffile.imwrite(name, pixels)

    save(np.dstack(VOXELS[:3]))
    assert (read_scan(source(name)).voxels[:, 0] == VOXELS[:3]).all()
    save(INSIDE[0, ..., None] * np.array([65535, 0, 0], np.uint16))
    assert read_mask(source(name)).labels == [Label((255, 0, 0))]


@pytest.mark.parametrize("options", [{"photometric": "rgb"}, {"photometric": "minisblack", "planarconfig": "contig"}])
def test_a_fourth_channel_is_kept_unless_it_is_opacity(options):
    tifffile.imwrite("a.tif", np.dstack(VOXELS[:4]), **options)
    assert (read_scan(source("a.tif")).voxels[:, 0] == VOXELS[:4]).all()
    Image.fromarray(np.dstack(VOXELS[:3]).astype(np.uint8)).convert("RGBA").save("a.tif")
    assert read_scan(source("a.tif")).channels == 3


def test_time_and_channels_stay_apart():
    series = np.stack([[VOXELS + 10 * time + channel for channel in range(2)] for time in range(3)])
    tifffile.imwrite("a.tif", series.swapaxes(1, 2), imagej=True, metadata={"axes": "TZCYX"})
    scan = read_scan(source("a.tif"))
    assert (np.array([frame.voxels for frame in scan.frames(2)]) == series).all()
    with pytest.raises(SemisegError, match="2 channel"):
        scan.frames(1)
    write_mask(Path("m.tif"), np.stack([INSIDE] * 3), [Label(1)], scan)
    with tifffile.TiffFile("m.tif") as file:
        assert file.series[0].axes == "TZYX"
    assert (read_scan(replace(source("a.tif"), picked=(1,))).voxels == series[0, 1]).all()


@pytest.mark.parametrize("kind", [nibabel.AnalyzeImage, nibabel.Nifti1Pair])
def test_pairs_of_header_and_image(kind):
    kind(VOXELS.T.astype(np.int16), np.diag([0.5, 0.75, 3, 1])).to_filename("a.hdr")
    check(source("a.hdr"), [3, 0.75, 0.5], "mm")
    assert sitk.ReadImage("mask.nii.gz").GetDirection() == pytest.approx(sitk.ReadImage("a.hdr").GetDirection())
    Path("a.img").write_bytes(Path("a.img").read_bytes()[:-50])
    with pytest.raises(SemisegError, match=r"a\.hdr: it cannot be read"):
        read_scan(source("a.hdr"))


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr"])
def test_a_signature_follows_detached_data_without_listing_the_folder(name, monkeypatch):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), name)
    Path(name).write_bytes(Path(name).read_bytes().replace(b"a.raw", b"other name.bin"))
    data = Path("a.raw").rename("other name.bin")
    for lister in ("scandir", "listdir"):
        monkeypatch.delattr(os, lister)
    before = source(name).signature()
    data.write_bytes(data.read_bytes() + bytes(2))
    after = source(name).signature()
    monkeypatch.undo()
    assert before != after


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".nii.gz", ".hdr", ".tif"])
def test_names_that_are_long_or_not_utf_8(suffix):
    Path("plain").mkdir()
    image = sitk.GetImageFromArray(VOXELS)
    tifffile.imwrite("plain/a.tif", VOXELS) if suffix == ".tif" else sitk.WriteImage(image, f"plain/a{suffix}")
    folder = Path("plain").rename(os.fsdecode(b"M\xfcller"))
    path = folder / f"a{suffix}"
    path = path if suffix == ".hdr" else path.rename(folder / ("é" * 100 + suffix.rjust(55, "x")))
    scan, written = read_scan(source(path)), folder / f"é{mask_ending(source(path))}"
    write_mask(written, INSIDE[None], [Label(1)], scan)
    assert (scan.voxels == VOXELS).all() and (read_mask(source(written), scan.grid).indices == INSIDE).all()
    assert source(path).signature() != source(written).signature()
