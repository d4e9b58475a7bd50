"""What is made of one scan's predictions: its mask, the files beside that, and its rows in the two tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from semiseg.images.io import read_scan, write_values
from semiseg.images.selection import ClassRule, Selection
from semiseg.images.types import Label, Scan, Source
from semiseg.inference.measurements import class_sizes, object_rows
from semiseg.inference.written import read_written
from semiseg.records.comparison import Row
from semiseg.records.plans import ModelInfo

if TYPE_CHECKING:
    from semiseg.inference.model import Prediction

PROBABILITIES, SEG, RTSTRUCT = ".npz", ".seg.dcm", ".rtstruct.dcm"  # the endings of the files beside a mask


@dataclass(frozen=True)
class Products:
    source: Source
    scan: Scan
    frames: list["Prediction"]  # finished
    info: ModelInfo

    @classmethod
    def of_edited(cls, source: Source, path: Path, info: ModelInfo) -> "Products":
        """From the user's version of a mask, whose quality is unknown."""
        from semiseg.inference.model import Prediction
        from semiseg.inference.quality import Quality

        scan, is_numbered = read_scan(source), info.cell_waist is not None
        drawn = read_written(path, scan.grid, info.labels, info.selection.background or 0, is_numbered)
        indices, cells = ((drawn > 0).view(np.uint8), drawn) if is_numbered else (drawn, None)
        frame = Prediction(indices, Quality(np.nan, np.nan, []), scan.grid.spacing.tolist(), cells=cells)
        return cls(source, scan, [frame], info)

    def write_mask(self, path: Path) -> None:
        write_values(path, np.concatenate([frame.values(self.info) for frame in self.frames]), self.scan, True)

    def write_beside(self, path: Path, ending: str) -> None:
        if ending == PROBABILITIES:
            stacked = np.stack([frame.probabilities for frame in self.frames if frame.probabilities is not None])
            np.savez_compressed(path, probabilities=stacked if len(stacked) > 1 else stacked[0])
        else:
            write_dicom(path, ending, [frame.indices for frame in self.frames], self.info.labels, self.source)

    def selection(self) -> Selection:
        """How the mask, and any reference for it, is to be read."""
        selection = replace(self.info.selection, spacing=self.source.spacing)
        if self.info.cell_waist is None:
            return selection
        return replace(selection, classes=(ClassRule(self.info.labels[0], ("*",)),), background=None)

    def quality_rows(self, mask: str) -> list[Row]:
        return [
            self._key(number)
            | {"quality": frame.quality.score, "needs_a_look": "; ".join(frame.quality.concerns)}
            | self.sizes(frame)
            | {"removed_voxels": frame.removed_voxels, "strangeness": frame.quality.strangeness, "mask": mask}
            for number, frame in enumerate(self.frames, 1)
        ]

    def sizes(self, frame: "Prediction") -> Row:
        return class_sizes(frame.indices, self.info.labels, self.scan.grid, frame.cells)

    def object_rows(self, channels: int) -> list[Row]:
        """`channels` is how many the model takes."""
        return [
            self._key(number) | row
            for number, (scan, frame) in enumerate(zip(self.scan.frames(channels), self.frames), 1)
            for row in object_rows(scan, frame.indices, self.info.labels, frame.cells)
        ]

    def _key(self, frame: int) -> Row:
        return {"case": self.source.name, **({"frame": frame} if len(self.frames) > 1 else {})}


def write_dicom(
    path: Path, ending: str, frames: list[np.ndarray], labels: list[Label], source: Source, is_reviewed: bool = False
) -> None:
    from semiseg.images.dicom_export import write_rtstruct, write_seg  # late: highdicom is slow to import

    write = write_seg if ending == SEG else write_rtstruct
    write(path, frames, labels, (*source.channels, source)[0], is_reviewed)
