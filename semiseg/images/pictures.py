"""PNG, JPEG and BMP through Pillow. Their dots per inch say nothing about anatomy, and are ignored."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Scan

Image.MAX_IMAGE_PIXELS = None  # the one limit for every format applies instead


def read(path: Path) -> Scan:
    with Image.open(path) as picture:
        refuse_oversized(picture.size)
        is_colour = picture.mode not in ("1", "L", "LA", "I", "I;16", "F")
        pixels = np.asarray(picture.convert("RGB")) if is_colour else np.atleast_3d(np.asarray(picture))[..., :1]
        orientation = picture.getexif().get(ExifTags.Base.Orientation) or 1
    if pixels.dtype == bool:
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    voxels = np.moveaxis(pixels, -1, 0)[:, None]
    return Scan(voxels, Grid.unplaced(voxels.shape[1:], exif=orientation))


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    exif = Image.Exif()
    if like.grid.exif_orientation != 1:
        exif[ExifTags.Base.Orientation] = like.grid.exif_orientation
    pixels = np.moveaxis(voxels[:, 0], 0, -1) if len(voxels) > 1 else voxels[0, 0]
    Image.fromarray(pixels).save(path, exif=exif, compress_level=1)
