"""PNG, JPEG, BMP and GIF through Pillow. Their dots per inch say nothing about anatomy, and are ignored."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.stamp import find_stamp
from semiseg.images.types import Palette, Scan

Image.MAX_IMAGE_PIXELS = None  # the one limit for every format applies instead


def read(path: Path) -> Scan:
    with Image.open(path) as picture:
        refuse_oversized(picture.size)
        if picture.format in ("GIF", "PNG") and getattr(picture, "is_animated", False):
            raise SemisegError("it is an animation. Save its frames as separate pictures, or as a TIFF stack.")
        channels = np.moveaxis(_pixels(picture, path), -1, 0)[:, None]
        orientation = picture.getexif().get(ExifTags.Base.Orientation) or 1
        palette = _palette(picture) if picture.mode == "P" else None
        stamp = find_stamp(picture.info.get("Comment"))
    voxels, alpha = (channels[:-1], channels[-1]) if len(channels) in (2, 4) else (channels, None)
    return Scan(voxels, Grid.unplaced(voxels.shape[1:], exif=orientation), alpha=alpha, palette=palette, stamp=stamp)


def _pixels(picture: Image.Image, path: Path) -> np.ndarray:
    """(y, x, channel): grey or RGB, and then alpha if there is any."""
    if isinstance(picture, PngImageFile) and picture.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
        from imagecodecs import png_decode  # Pillow keeps only the upper 8 bits of these

        return png_decode(path.read_bytes())
    if picture.mode in ("L", "LA", "I", "I;16", "F"):
        return np.atleast_3d(np.asarray(picture))
    mode = "L" if picture.mode == "1" else "RGBA" if picture.has_transparency_data else "RGB"
    return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


def _palette(picture: Image.Image) -> Palette:
    indices, colours = np.asarray(picture)[None], np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
    return Palette(indices, np.pad(colours, ((0, 256 - len(colours)), (0, 0))))


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    exif = Image.Exif()
    if like.grid.exif_orientation != 1:
        exif[ExifTags.Base.Orientation] = like.grid.exif_orientation
    pixels = np.moveaxis(voxels[:, 0], 0, -1) if len(voxels) > 1 else voxels[0, 0]
    text = PngInfo()
    if like.stamp:
        text.add_text("Comment", like.stamp)
    Image.fromarray(pixels).save(path, exif=exif, pnginfo=text, compress_level=1)
