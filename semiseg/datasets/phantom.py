"""A generated dataset: a ring around a core, beside a crescent, among distractors."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from semiseg.images.geometry import Grid
from semiseg.images.io import write_voxels
from semiseg.images.types import Scan


def phantom(seed: int, shape: tuple[int, int, int] = (6, 96, 96)) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask. Position, pose, contrast and noise vary with the seed."""
    random = np.random.default_rng(seed)
    z, y, x = np.meshgrid(*((np.arange(size) + 0.5) / size - 0.5 for size in shape), indexing="ij")
    y, x = y - random.uniform(-0.1, 0.1), x - random.uniform(-0.1, 0.1)
    angle, radius = random.uniform(0, 2 * np.pi), random.uniform(0.16, 0.22) * (1 - 1.2 * z**2)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    distance = np.hypot(along * random.uniform(0.85, 1.15), across) / radius
    beside = np.hypot(along / radius - 0.9, across / radius / 1.1)
    mask = np.select([distance < random.uniform(0.55, 0.7), distance < 1, beside < 0.95], [3, 2, 1]).astype(np.uint8)

    def smooth(width: float) -> np.ndarray:
        field = gaussian_filter(random.normal(size=shape), np.array(shape) * width)
        return field / field.std()

    tissue = np.array([0, *random.normal([0.8, 0.2, 0.9], 0.08)])[mask]
    image = np.where(mask > 0, tissue, 0.45 + 0.08 * smooth(0.05) + 0.35 * (smooth(0.035) > 1.5))
    image = gaussian_filter(image, (0, 0.7, 0.7)) * np.exp(0.1 * smooth(0.3))
    return (400 * (image + random.normal(0, random.uniform(0.02, 0.07), shape))).astype(np.int16), mask


def write_phantoms(
    folder: Path,
    labeled: int,
    unlabeled: int,
    shape: tuple[int, int, int] = (6, 96, 96),
    spacing: tuple[float, float, float] = (8.0, 1.5, 1.5),
) -> None:
    """Write images/, labels/ for the first few, and the masks of the others as references/."""
    grid = Grid.from_xyz(shape, np.diag(spacing[::-1]), np.zeros(3))
    for index in range(labeled + unlabeled):
        image, mask = phantom(index, shape)
        for subfolder, array in (("images", image), ("labels" if index < labeled else "references", mask)):
            write_voxels(folder / subfolder / f"scan{index:02}.nii.gz", array[None], Scan(array[None], grid))
