"""Filling a folder with masks. Reading and writing overlap with the network, and edits are recognised."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from tqdm import tqdm

from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, natural_order, write_csv
from semiseg.images.io import about, mask_ending, read_scan, write_mask
from semiseg.images.receipts import FOLDER, Receipt, all_receipts
from semiseg.images.types import Scan, Source
from semiseg.parallel import in_threads, or_error
from semiseg.workspace import locked

if TYPE_CHECKING:
    from semiseg.inference.model import Model, Prediction, Ready

log = logging.getLogger(__name__)
QUALITY_FILE = "quality.csv"
Row = dict[str, Any]


@dataclass(frozen=True)
class Choices:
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
    digest: str  # of the model, the scan and the choices


class MaskFolder:
    def __init__(self, folder: Path, model: "Model", choices: Choices) -> None:
        self.folder, self.model, self.choices = folder, model, choices

    def fill(self, sources: list[Source], replacing: Literal["none", "unedited", "any"]) -> Predicted:
        result = Predicted()
        jobs = self._what_is_left(sources, replacing, result)

        def segment(job: _Job, loaded: "tuple[Scan, list[Ready]] | SemisegError") -> Any:
            if isinstance(loaded, SemisegError):
                return loaded
            options = self.choices.tta, self.choices.postprocessing, self.choices.probabilities
            return job, loaded[0], [self.model.segment(frame, *options) for frame in loaded[1]]

        def write(segmented: Any) -> list[Row] | SemisegError:
            return segmented if isinstance(segmented, SemisegError) else self._write(*segmented)

        segmented = map(segment, jobs, in_threads(or_error(self._read), jobs, ahead=1))
        hidden = None if log.isEnabledFor(logging.INFO) else True
        for rows in tqdm(in_threads(or_error(write), segmented, ahead=1), total=len(jobs), disable=hidden, leave=False):
            result.problems.append(str(rows)) if isinstance(rows, SemisegError) else result.rows.extend(rows)
        if result.rows:
            self._write_quality()
        return result

    def _what_is_left(self, sources: list[Source], replacing: str, result: Predicted) -> list[_Job]:
        jobs, model = [], self.model.digest()
        for source in sources:
            path, receipt = self.folder / (source.name + mask_ending(source)), Receipt(self.folder, source.name)
            job = _Job(source, path, receipt, digest(model, source.signature(), vars(self.choices)))
            author = receipt.job_of(path) if path.exists() else None
            if path.resolve() in {file.resolve() for file in source.files}:
                result.problems.append(f"{path} is the scan itself. Choose another -o.")
            elif not path.exists() or replacing == "any":
                jobs.append(job)
            elif author == job.digest:
                result.rows += receipt.read()["rows"]
            elif replacing == "unedited":
                jobs.append(job) if author else result.edited.append(path)
            else:
                result.problems.append(f"{path} exists, edited or from another model or scan. Pass --overwrite.")
        return jobs

    def _read(self, job: _Job) -> "tuple[Scan, list[Ready]]":
        scan = read_scan(job.source)
        for note in scan.notes:
            log.warning(f"{job.source}: {note}.")
        with about(job.source):
            return scan, self.model.preprocess(scan)

    def _write(self, job: _Job, scan: Scan, frames: list["Prediction"]) -> list[Row]:
        name, labels, staging = job.source.name, self.model.labels, self.folder / FOLDER
        if self.choices.probabilities:
            with atomic(self.folder / f"{name}.npz", staging) as partial:
                stacked = np.stack([frame.probabilities for frame in frames if frame.probabilities is not None])
                np.savez_compressed(partial, probabilities=stacked if len(frames) > 1 else stacked[0])
        if self.choices.dicom_seg:
            from semiseg.images.dicom_labels import write_seg

            with about(job.source), atomic(self.folder / f"{name}.seg.dcm", staging) as partial:
                write_seg(partial, [frame.indices for frame in frames], labels, job.source)
        rows = [
            {"case": name, **({"frame": number} if len(frames) > 1 else {})}
            | {"quality": frame.quality.score, "needs_a_look": "; ".join(frame.quality.concerns)}
            | {f"{label.title} ml": volume for label, volume in zip(labels, frame.quality.volumes_ml)}
            | {"strangeness": frame.quality.strangeness, "mask": job.path.relative_to(self.folder).as_posix()}
            for number, frame in enumerate(frames, 1)
        ]
        with atomic(job.path, staging) as partial:
            write_mask(partial, np.stack([frame.indices for frame in frames]), labels, scan)
            job.receipt.write(partial, job.digest, labels, rows)
        return rows

    def _write_quality(self) -> None:
        with locked(self.folder / FOLDER / "quality"):  # the parts of a job array share one table
            rows = sorted(quality_rows(self.folder), key=lambda row: natural_order(row["case"]))
            write_csv(self.folder / QUALITY_FILE, rows)


def quality_rows(folder: Path) -> list[Row]:
    return [row for receipt in all_receipts(folder) for row in receipt["rows"] if (folder / row["mask"]).exists()]
