"""One picture of a dataset's scans with their masks, because one look catches what no rule does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table
from semiseg.files import atomic
from semiseg.images.geometry import Orientation
from semiseg.images.types import UNKNOWN, Label, Mask, Scan

MAX_LABELLED, MAX_UNLABELLED, MAX_SUSPECTS = 32, 8, 8
_SIDE, _CAPTION, _GAP, _COLUMNS = 176, 16, 4, 8  # pixels, and tiles


@dataclass
class _Tile:
    pixels: np.ndarray  # (y, x, 3)
    indices: np.ndarray | None
    labels: list[Label]


class ContactSheet:
    """Collects a small tile of some cases while they are read anyway."""

    def __init__(self) -> None:
        self.wanted: set[str] = set()
        self.tiles: dict[str, _Tile] = {}

    def choose(self, cases: list[Case]) -> None:
        """Evenly through the dataset, so that each site and folder is likely to show."""
        for is_labelled, limit in ((True, MAX_LABELLED), (False, MAX_UNLABELLED)):
            group = [case.name for case in cases if bool(case.masks) == is_labelled]
            self.wanted.update(group[round(place)] for place in np.linspace(0, len(group) - 1, min(limit, len(group))))

    def add(self, case: Case, scan: Scan, mask: Mask | None) -> None:
        if case.name not in self.wanted:
            return
        orientation = Orientation.slices_first(scan.grid, 0).half_turned()
        voxels, indices = orientation.apply(scan.voxels), orientation.apply(mask.indices) if mask else None
        extent = np.multiply(voxels.shape[2:], orientation.spacing(scan.grid)[1:])
        counts = np.maximum(1, np.round(_SIDE * extent / extent.max())).astype(int)
        grid = np.ix_(*(((np.arange(n) + 0.5) * size / n).astype(int) for n, size in zip(counts, voxels.shape[2:])))
        drawn = [np.count_nonzero(plane) for plane in indices] if indices is not None else [0]
        depth = int(np.argmax(drawn)) if max(drawn) else voxels.shape[1] // 2
        is_colour = len(voxels) == 3 and not scan.has_frames and not scan.grid.placed and not case.image.channels
        plane = np.stack([channel[grid] for channel in voxels[: 3 if is_colour else 1, depth]], -1).astype(np.float32)
        low, high = np.percentile(plane[::2, ::2], (0.5, 99.5))
        pixels = (255 * ((plane - low) / (high - low or 1)).clip(0, 1)).astype(np.uint8).repeat(3 // plane.shape[2], 2)
        shown = None if indices is None else indices[depth][grid]
        self.tiles[case.name] = _Tile(pixels, shown, mask.labels if mask else [])

    def write(self, path: Path, cases: list[Case], classes: list[Label], suspects: list[str]) -> None:
        """Suspects come first, with red names."""
        names = [name for name in dict.fromkeys([*suspects, *(case.name for case in cases)]) if name in self.tiles]
        colours = np.zeros((UNKNOWN + 1, 3))
        for index, label in enumerate(classes):
            is_own = isinstance(label.value, tuple)
            colours[index + 1] = label.value if is_own else ImageColor.getrgb(f"hsv({index * 137.5 % 360},75%,100%)")
        columns, width, height = max(3, min(_COLUMNS, len(names))), _SIDE + _GAP, _SIDE + _CAPTION + _GAP
        top = (1 + -(-len(classes) // columns)) * _CAPTION + 2 * _GAP
        sheet = Image.new("RGB", (columns * width + _GAP, top + -(-len(names) // columns) * height), "#181818")
        draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)

        def write_text(x: int, y: int, text: str, fill: str | tuple[int, ...], letters: int = 26) -> None:
            text = "".join(letter if letter.isprintable() else "?" for letter in text)
            draw.text((x, y), text if len(text) <= letters else "..." + text[3 - letters :], fill, font)

        write_text(_GAP, _GAP, f"{len(names)} of {len(cases)} scans, each at its most drawn slice", "white", 80)
        for index, label in enumerate(classes):
            row, column = divmod(index, columns)
            fill = tuple(max(int(part), 64) for part in colours[index + 1])
            write_text(_GAP + column * width, _GAP + (row + 1) * _CAPTION, label.title, fill)
        for place, name in enumerate(names):
            tile, x, y = self.tiles[name], _GAP + place % columns * width, top + place // columns * height
            sheet.paste(Image.fromarray(_overlaid(tile, classes, colours)), (x, y + _CAPTION))
            caption = name + " (no mask)" * (tile.indices is None)
            write_text(x, y + 1, caption, "#ff6060" if name in suspects else "white")
        with atomic(path) as partial:
            sheet.save(partial, "PNG", compress_level=1)


def _overlaid(tile: _Tile, classes: list[Label], colours: np.ndarray) -> np.ndarray:
    """Outlined and lightly filled, so that inside and outside can be told apart."""
    if tile.indices is None:
        return tile.pixels
    indices, pixels = class_table(tile.labels, classes)[tile.indices], tile.pixels.copy()
    padded, inside = np.pad(indices, 1), indices > 0
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    opacity = np.where(np.any([other != indices for other in neighbours], 0), 1, 0.25)[inside][:, None]
    pixels[inside] = (1 - opacity) * pixels[inside] + opacity * colours[indices[inside]]
    return pixels
