"""What a mask's values mean."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.files import disc, source
from helpers.runs import SHARED, needs_data
from PIL import Image
from scipy.ndimage import gaussian_filter

from semiseg.errors import SemisegError
from semiseg.images.cells import are_cells, numbering
from semiseg.images.content import looks_like_mask
from semiseg.images.geometry import Grid
from semiseg.images.io import read_mask, read_scan, read_segments, write_mask
from semiseg.images.types import Label, Mask

DISC, OTHER = disc((20, 22), 11), disc((46, 44), 12)


def saved(picture, name="m.png", **options):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture.astype(np.uint8))
    picture.save(name, **options)
    return source(name)


def compressed(pixels, quality):
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(file))


def vessels(seed, straight=False):
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:96, :96]
    angles = random.integers(0, 2, 8) * np.pi / 2 if straight else random.uniform(0, np.pi, 8)
    lines = [abs((y - 48) * np.cos(a) + (x - 48) * np.sin(a) - random.integers(-40, 40)) < 0.6 for a in angles]
    return np.any(lines, 0)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


@pytest.mark.parametrize("quality", [50, 75, 90, 95, 100])
@pytest.mark.parametrize("drawn", [DISC, ~DISC, disc((9, 9), 3), vessels(0)], ids=["disc", "inverse", "dot", "lines"])
def test_a_mask_that_was_once_a_jpeg_has_one_class(quality, drawn):
    mask = read_mask(saved(compressed(255 * drawn, quality)))
    assert mask.labels == [Label(255)] and dice(mask.indices[0] > 0, drawn) > 0.98


@pytest.mark.parametrize("colours", [[0, 128, 255], [(0, 0, 0), (255, 0, 0), (0, 255, 0)]])
def test_several_classes_survive_a_jpeg(colours):
    mask = read_mask(saved(compressed(np.array(colours)[DISC + 2 * OTHER], 92)))
    assert len(mask.labels) == 2 and dice(mask.indices[0] == mask.indices[0, 20, 22], DISC) > 0.95


def test_numbered_classes_in_a_jpeg_are_refused():
    for step in (1, 20):
        with pytest.raises(SemisegError, match="JPEG compression"):
            read_mask(saved(step * (DISC + 2 * OTHER), "m.jpg"))


def test_numbered_classes_beside_white_are_no_ripple():
    pixels = np.select([DISC, OTHER, disc((50, 10), 1), disc((8, 50), 5), disc((20, 22), 13)], [1, 2, 3, 254, 255])
    assert [label.value for label in read_mask(saved(pixels)).labels] == [1, 2, 3, 254, 255]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sigma, gain", [(0.5, 255), (0.8, 400), (0.8, 255), (1.2, 600)])
def test_blurred_vessels_are_one_class(seed, sigma, gain):
    lines = vessels(seed, straight=seed % 2)
    mask = read_mask(saved((gain * gaussian_filter(1.0 * lines, sigma)).clip(0, 255)))
    assert (
        mask.labels == [Label(255)] and mask.indices[0][lines].mean() > 0.8 and mask.indices.mean() < 4 * lines.mean()
    )


@pytest.mark.parametrize("name", ["m.png", "m.gif", "m.bmp", "m.tif"])
@pytest.mark.parametrize(
    "palette, inside, value",
    [
        ([255, 255, 255, 200, 0, 0], 1, (200, 0, 0)),
        ([68, 1, 84, 253, 231, 36], 1, (253, 231, 36)),
        ([0, 0, 0, 128, 0, 0], 1, (128, 0, 0)),
        ([255, 255, 255, 0, 0, 0], 0, 255),  # sorted by a program that optimises pictures
    ],
)
def test_indexed_masks(name, palette, inside, value):
    picture = Image.fromarray((inside == DISC).astype(np.uint8)).convert("P")
    picture.putpalette(palette)
    mask = read_mask(saved(picture, name))
    assert mask.labels == [Label(value)] and (mask.indices[0] == DISC).all()


def test_classes_that_share_a_colour_keep_their_indices():
    picture = Image.fromarray((DISC + 2 * OTHER).astype(np.uint8)).convert("P")
    picture.putpalette([0, 0, 0, 255, 0, 0, 255, 0, 0])
    assert (read_mask(saved(picture)).indices[0] == DISC + 2 * OTHER).all()


@pytest.mark.parametrize("name", ["m.png", "m.tif"])
@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 0), (255, 0, 0)])
@pytest.mark.parametrize("alpha", [255 * DISC, 100 * DISC, 255 * gaussian_filter(1.0 * DISC, 0.6), 0 * DISC])
def test_only_what_is_visible_is_drawn(name, colour, alpha):
    mask = read_mask(saved(np.dstack([np.full((64, 64, 3), colour), alpha]), name))
    assert len(mask.labels) == alpha.any() and (mask.indices[0] == DISC * alpha.any()).mean() > 0.998


def test_a_white_background_is_seen_and_kept():
    file = saved(255 * ~DISC)
    assert read_mask(file).border == 255 and read_mask(saved(255 * DISC, "usual.png")).border == 0
    mask = read_mask(replace(file, background=255))
    assert mask.labels == [Label(0)] and (mask.indices[0] == DISC).all()
    write_mask(Path("out.png"), mask.indices[None], mask.labels, read_scan(file))
    assert np.array_equal(Image.open("out.png"), 255 * ~DISC)


def test_labels_that_are_not_asked_for_are_background():
    file = saved(10 * DISC + 40 * OTHER)
    drawn = read_segments(file, keep=lambda label: label.value == 40)
    assert drawn.left_out == [Label(10)] and (drawn.inside(drawn.segments)[0] == OTHER).all()


def cells(seed, count, size=96, in_rows=False):
    random = np.random.default_rng(seed)
    places = random.permutation([(y, x) for y in range(5, size - 4, 8) for x in range(5, size - 4, 8)])[:count].tolist()
    numbers = np.zeros((size, size), np.uint16)
    for number, (y, x) in enumerate(sorted(places) if in_rows else places, 1):
        numbers[y - 3 : y + random.integers(1, 5), x - 3 : x + 3] = number
    return numbers


def verdict(arrays):
    for number, array in enumerate(arrays):
        tifffile.imwrite(f"{number}.tif", array)
    return are_cells([numbering(read_mask(source(f"{number}.tif"))) for number in range(len(arrays))])


@pytest.mark.parametrize("in_rows", [False, True])
@pytest.mark.parametrize("counts", [(14, 15, 16), (7, 3, 9, 6), (60, 90), (20, 400)])
def test_numbered_cells_are_recognised(counts, in_rows):
    assert verdict([cells(seed, count, 200, in_rows) for seed, count in enumerate(counts)])


def test_the_same_few_cells_in_every_mask_are_no_classes():
    assert verdict([cells(seed, 6, 200) for seed in range(3)])


def test_cells_become_one_class():
    for count, told in ((12, True), (400, False)):
        tifffile.imwrite("m.tif", numbers := cells(0, count, 200))
        mask = read_mask(replace(source("m.tif"), cells=told))
        assert mask.labels == [Label(1)] and (mask.indices[0] == (numbers > 0)).all()
    assert read_mask(source("m.tif"), keep=lambda label: label.value == 300).labels == [Label(300)]


def test_vertebrae_and_atlases_are_classes_and_one_picture_cannot_tell():
    def spine(first, last):
        indices = np.zeros((120, 12, 12), np.uint8)
        for index in range(last - first + 1):
            indices[5 * index : 5 * index + 4, 3:9, 3:9] = index + 1
        return numbering(Mask(indices, [Label(n) for n in range(first, last + 1)], Grid(indices.shape, np.eye(4))))

    assert are_cells([spine(1, 7), spine(1, 19), spine(8, 24), spine(18, 24)]) is False
    assert are_cells([spine(1, 24)]) is False
    atlas = cells(0, 120)
    assert verdict([np.roll(atlas, shift, 0) for shift in range(3)]) is False
    assert verdict([atlas]) is None


def test_masks_and_images_are_told_apart():
    noise = np.random.default_rng(0).normal(0, 1, (64, 64))
    masks = [255 * DISC, DISC + 2 * OTHER, 255 * vessels(0), compressed(255 * DISC, 80), cells(0, 50), 0 * DISC]
    masks += [255 * gaussian_filter(1.0 * DISC, 0.6), np.dstack([np.full((64, 64, 3), 255), 255 * DISC])]
    images = [100 + 50 * DISC + 10 * noise, DISC * (120 + 20 * noise), (4 + 2 * noise + 300 * DISC).clip(0, 255)]
    images += [np.kron(120 + 20 * noise, np.ones((4, 4))), 128 + 90 * gaussian_filter(noise, 6), 50 + noise]
    assert [looks_like_mask(read_scan(saved(pixels))) for pixels in masks] == [True] * len(masks)
    assert [looks_like_mask(read_scan(saved(pixels))) for pixels in images] == [False] * len(images)


@needs_data
@pytest.mark.parametrize("name", ["BUSI", "DRIVE", "Kvasir-SEG", "LA", "Montgomery", "OpenKBP", "PH2"])
def test_real_masks_and_images_are_told_apart(name):
    images, labels = (sorted((SHARED / "panel" / name / kind).iterdir())[:4] for kind in ("images", "labels"))
    assert not any(looks_like_mask(read_scan(source(path))) for path in images)
    assert all(looks_like_mask(read_scan(source(path))) for path in labels)
    assert are_cells([numbering(read_mask(source(path))) for path in labels]) is False


@pytest.mark.parametrize("sigma", [1, 3])
def test_a_wide_blur_with_every_grey_is_one_class(sigma):
    drawn = disc((100, 100), 70, (200, 200)) | np.pad(vessels(0), 52)
    mask = read_mask(saved(gaussian_filter(255.0 * drawn, sigma)))
    assert mask.labels == [Label(255)] and dice(mask.indices[0] > 0, drawn) > 0.98


def test_a_thin_colour_that_compression_washed_out_is_not_dropped():
    ring = disc((20, 22), 13) & ~DISC
    for quality in (50, 70, 90):
        with pytest.raises(SemisegError, match=r"as PNG|not an image"):
            read_mask(saved(compressed(np.dstack([255 * OTHER, 255 * ring, 255 * DISC]), quality)))
