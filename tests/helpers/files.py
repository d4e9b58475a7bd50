"""Writing small input files."""

from pathlib import Path

import nibabel
import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from semiseg.images import itk
from semiseg.images.geometry import Grid
from semiseg.images.types import Source

GRID = Grid.from_xyz((5, 12, 9), Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix() * [1, 1.5, 6], np.array([3, 4, 5]))


def source(path):
    return Source("case", (Path(path),))


def disc(centre, radius, shape=(64, 64)):
    return radius >= np.linalg.norm(np.indices(shape).T - centre, axis=-1).T


def nifti(path, array, spacing=(1.5, 1.5, 8)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array.T, np.diag([*spacing, 1])), path)


def write_segments(path, layers, segments, grid=GRID):
    image = itk.on_grid(np.array(layers, np.uint8), grid)
    for index, (name, layer, value) in enumerate(segments):
        for key, text in {"Name": name, "Layer": layer, "LabelValue": value}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(text))
    sitk.WriteImage(image, str(path))
    return Source("case", (Path(path),))
