"""Filling a folder with masks. Reading and writing overlap with the network, and edits are recognised."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, file_digest, natural_order, write_csv
from semiseg.images.content import looks_like_mask
from semiseg.images.geometry import Grid
from semiseg.images.io import about, mask_ending, read_scan, write_mask
from semiseg.images.sizes import VoxelSize
from semiseg.images.types import Label, Scan, Source
from semiseg.parallel import in_threads, or_error
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.records.receipts import FOLDER, Receipt, all_receipts, read_receipt, receipt_path
from semiseg.records.storage import write_record
from semiseg.workspace import locked

if TYPE_CHECKING:
    from semiseg.inference.model import Model, Prediction, Preprocessed

log = logging.getLogger(__name__)
QUALITY_FILE = "quality.csv"


@dataclass(frozen=True)
class OutputOptions:
    tta: bool = True
    postprocessing: bool = True
    probabilities: bool = False
    dicom_seg: bool = False


@dataclass
class Predicted:
    rows: list[Row] = field(default_factory=list)  # as in quality.csv, for the masks that this call covers
    problems: list[str] = field(default_factory=list)  # why other scans have none
    edited: list[Path] = field(default_factory=list)

    @property
    def doubtful(self) -> list[Row]:
        return sorted((row for row in self.rows if row["needs_a_look"]), key=lambda row: row["quality"])


@dataclass
class _Job:
    source: Source
    path: Path
    receipt: Receipt
    digest: str  # of the model, the scan and the options


_Loaded = tuple[_Job, Scan, list["Preprocessed"]]


class MaskFolder:
    def __init__(self, folder: Path, model: "Model", options: OutputOptions, refuses_masks: bool = False) -> None:
        """If it `refuses_masks`, a file that looks like a mask is not segmented."""
        self.folder, self.model, self.options, self.refuses_masks = folder, model, options, refuses_masks

    def fill(
        self,
        sources: list[Source],
        replacing: Literal["none", "unedited", "any"],
        known: Mapping[Source, "Prediction"] | None = None,
        scans: dict[Source, Scan] | None = None,
    ) -> Predicted:
        """`known` are predictions that this model has made already, with these options. `scans` are read already."""
        result, model, options = Predicted(), self.model, self.options
        jobs = self._what_is_left(sources, replacing, result)

        def segment(loaded: _Loaded | SemisegError) -> Any:
            if isinstance(loaded, SemisegError):
                return loaded
            job, scan, frames = loaded
            if known and job.source in known:
                return job, scan, [known[job.source]]
            return job, scan, [model.segment(frame, options.tta, options.probabilities) for frame in frames]

        def write(segmented: Any) -> list[Row] | SemisegError:
            return segmented if isinstance(segmented, SemisegError) else self._write(*segmented)

        def read(job: _Job) -> _Loaded:
            scan = scans.pop(job.source) if scans and job.source in scans else read_scan(job.source)
            return self._preprocess(job, scan)

        loaded = in_threads(or_error(read), jobs, ahead=1)
        segmented = model.in_turn(
            segment, loaded, len(jobs), lambda each: [] if isinstance(each, SemisegError) else each[2]
        )
        for rows in tracked(in_threads(or_error(write), segmented, ahead=1), "Predicting", len(jobs)):
            result.problems.append(str(rows)) if isinstance(rows, SemisegError) else result.rows.extend(rows)
        if result.rows:
            self._write_quality()
        return result

    def _what_is_left(self, sources: list[Source], replacing: str, result: Predicted) -> list[_Job]:
        jobs, model = [], self.model.digest()
        for source in sources:
            path, receipt = self.folder / (source.name + mask_ending(source)), read_receipt(self.folder, source.name)
            job = _Job(source, path, receipt, digest(model, source.signature(), vars(self.options)))
            try:
                author = receipt.jobs.get(file_digest(path)) if path.exists() else None  # None if another wrote it
            except OSError as error:  # as for a name that is too long with the mask's ending
                result.problems.append(f"{path}: {error.strerror}. Rename {source}, or choose another -o.")
                continue
            if path.resolve() in {file.resolve() for file in source.files}:
                result.problems.append(f"{path} is the scan itself. Choose another -o.")
            elif not path.exists() or replacing == "any":
                jobs.append(job)
            elif author == job.digest:
                result.rows += receipt.rows
            elif replacing == "unedited":
                jobs.append(job) if author else result.edited.append(path)
            else:
                result.problems.append(f"{path} exists, edited or from another model or scan. Pass --overwrite.")
        return jobs

    def _preprocess(self, job: _Job, scan: Scan) -> _Loaded:
        if self.refuses_masks and looks_like_mask(scan) and scan.voxels.any():
            raise SemisegError(f"{job.source}: it looks like a mask, not a scan. Move it away, or list it in --cases.")
        for note in scan.notes:
            log.warning(f"{job.source}: {note}.")
        with about(job.source):
            return job, scan, self.model.preprocess(scan)

    def _write(self, job: _Job, scan: Scan, frames: list["Prediction"]) -> list[Row]:
        name, labels, staging = job.source.name, self.model.labels, self.folder / FOLDER
        frames = [frame.finished(self.model.info, self.options.postprocessing) for frame in frames]
        if self.options.probabilities:
            with atomic(self.folder / f"{name}.npz", staging) as partial:
                stacked = np.stack([frame.probabilities for frame in frames if frame.probabilities is not None])
                np.savez_compressed(partial, probabilities=stacked if len(frames) > 1 else stacked[0])
        if self.options.dicom_seg:
            from semiseg.images.dicom_labels import write_seg

            with about(job.source), atomic(self.folder / f"{name}.seg.dcm", staging) as partial:
                write_seg(partial, [frame.indices for frame in frames], labels, (*job.source.channels, job.source)[0])
        rows = [
            {"case": name, **({"frame": number} if len(frames) > 1 else {})}
            | {"quality": frame.quality.score, "needs_a_look": "; ".join(frame.quality.concerns)}
            | _sizes(frame.indices, labels, scan.grid)
            | {"removed_voxels": frame.removed_voxels}
            | {"strangeness": frame.quality.strangeness, "mask": job.path.relative_to(self.folder).as_posix()}
            for number, frame in enumerate(frames, 1)
        ]
        selection = replace(self.model.info.selection, spacing=job.source.spacing)
        with atomic(job.path, staging) as partial:
            write_mask(partial, np.stack([frame.indices for frame in frames]), labels, scan, selection.background or 0)
            # Before the mask takes its name, so that a kill in between leaves no mask without a receipt.
            jobs = dict.fromkeys(job.receipt.jobs, "earlier") | {file_digest(partial): job.digest}
            write_record(receipt_path(self.folder, name), Receipt(jobs, labels, rows, selection))
        return rows

    def _write_quality(self) -> None:
        with locked(self.folder / FOLDER / "quality"):  # the parts of a job array share one table
            rows = sorted(quality_rows(self.folder), key=lambda row: natural_order(row["case"]))
            write_csv(self.folder / QUALITY_FILE, rows)


def _sizes(indices: np.ndarray, labels: list[Label], grid: Grid) -> dict[str, float]:
    voxels = np.bincount(indices[indices > 0], minlength=len(labels) + 1)[1:].tolist()
    size = VoxelSize.of(grid.shape, grid.spacing.tolist(), grid.unit)
    return {f"{label.title} {size.unit}": count * size.amount for label, count in zip(labels, voxels)}


def quality_rows(folder: Path) -> list[Row]:
    return [row for receipt in all_receipts(folder) for row in receipt.rows if os.path.exists(folder / row["mask"])]
