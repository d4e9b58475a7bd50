"""Reading back a mask that semiseg wrote, which the user may have edited or saved in another format."""

from pathlib import Path

import numpy as np

from semiseg.datasets.classes import class_table
from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid
from semiseg.images.io import ending, read_cells, read_mask
from semiseg.images.types import Label, Source, Value


def read_written(path: Path, grid: Grid, classes: list[Label], background: Value, is_numbered: bool) -> np.ndarray:
    """Each voxel's index into `classes`, or its cell if the mask `is_numbered`."""
    source = Source(path.name, (path,), dicom=not ending(path), background=background)
    if is_numbered and not source.dicom:
        return read_cells(source, grid)
    mask = read_mask(source, grid)
    table = class_table(mask.labels, classes)
    for index, label in enumerate(mask.labels, 1):
        if not table[index] and (mask.indices == index).any():
            known = ", ".join(each.title for each in classes)
            raise SemisegError(f"{path}: it holds {label.title}, and the classes are {known}. Redraw or rename that.")
    return table[mask.indices]
