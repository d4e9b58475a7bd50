"""Filling a folder with masks. Reading and writing overlap with the network, and edits are recognised."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, file_digest, natural_order, write_csv
from semiseg.images.content import looks_like_mask
from semiseg.images.io import about, mask_ending, read_scan
from semiseg.images.types import Scan, Source
from semiseg.inference.products import PROBABILITIES, RTSTRUCT, SEG, Products
from semiseg.parallel import in_threads, or_error
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.records.receipts import FOLDER, Receipt, all_receipts, read_receipt, receipt_path
from semiseg.records.storage import write_record
from semiseg.workspace import locked

if TYPE_CHECKING:
    from semiseg.inference.model import Model, Prediction, Preprocessed

log = logging.getLogger(__name__)
QUALITY_FILE, OBJECTS_FILE = "quality.csv", "objects.csv"


@dataclass(frozen=True)
class OutputOptions:
    tta: bool = True
    postprocessing: bool = True
    probabilities: bool = False
    dicom_seg: bool = False
    rtstruct: bool = False

    @property
    def beside(self) -> list[str]:
        """The endings of the files that are wanted beside each mask."""
        wanted = {PROBABILITIES: self.probabilities, SEG: self.dicom_seg, RTSTRUCT: self.rtstruct}
        return [ending for ending in wanted if wanted[ending]]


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
    digest: str  # of the model, the scan and the options that change the mask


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
            self._write_tables()
        return result

    def _what_is_left(self, sources: list[Source], replacing: str, result: Predicted) -> list[_Job]:
        jobs, model, options = [], self.model.digest(), self.options
        for source in sources:
            path, receipt = self.folder / (source.name + mask_ending(source)), read_receipt(self.folder, source.name)
            job = _Job(source, path, receipt, digest(model, source.signature(), options.tta, options.postprocessing))
            try:
                author = receipt.jobs.get(file_digest(path)) if path.exists() else None  # None if another wrote it
            except OSError as error:  # as for a name that is too long with the mask's ending
                result.problems.append(f"{path}: {error.strerror}. Rename {source}, or choose another -o.")
                continue
            if path.resolve() in {file.resolve() for file in source.files}:
                result.problems.append(f"{path} is the scan itself. Choose another -o.")
            elif replacing == "any":
                jobs.append(job)
            elif author == job.digest and all(self._has_beside(job, ending) for ending in options.beside):
                result.rows += receipt.rows
            elif foreign := self._beside(job, options.beside, own=False):
                result.problems.append(f"{foreign[0]} exists, edited or from another program. Move it away.")
            elif not path.exists() or author == job.digest:
                jobs.append(job)
            elif replacing == "unedited":
                jobs.append(job) if author else result.edited.append(path)
            else:
                result.problems.append(f"{path} exists, edited or from another model or scan. Pass --overwrite.")
        return jobs

    def _has_beside(self, job: _Job, ending: str) -> bool:
        return ending in job.receipt.beside and (self.folder / (job.source.name + ending)).exists()

    def _beside(self, job: _Job, endings: Iterable[str], own: bool) -> list[Path]:
        """The existing files beside a mask that are as we wrote them, or else those that are not."""
        paths = {ending: self.folder / (job.source.name + ending) for ending in endings}
        return [
            path
            for ending, path in paths.items()
            if path.exists() and (file_digest(path) in job.receipt.beside.get(ending, ())) == own
        ]

    def _preprocess(self, job: _Job, scan: Scan) -> _Loaded:
        if self.refuses_masks and looks_like_mask(scan) and scan.voxels.any():
            raise SemisegError(f"{job.source}: it looks like a mask, not a scan. Move it away, or list it in --cases.")
        for note in scan.notes:
            log.warning(f"{job.source}: {note}.")
        with about(job.source):
            return job, scan, self.model.preprocess(scan)

    def _write(self, job: _Job, scan: Scan, frames: list["Prediction"]) -> list[Row]:
        name, info, staging, earlier = job.source.name, self.model.info, self.folder / FOLDER, job.receipt
        frames = [frame.finished(info, self.options.postprocessing) for frame in frames]
        products = Products(job.source, scan, frames, info)
        rows = products.quality_rows(job.path.relative_to(self.folder).as_posix())
        with ExitStack() as staged:  # the files take their names at its end, and the mask last
            mask, beside = staged.enter_context(atomic(job.path, staging)), {}
            with about(job.source):
                products.write_mask(mask)
            if job.digest in earlier.jobs.values():  # the same mask again
                beside = dict(earlier.beside)
            for ending in self.options.beside:
                partial = staged.enter_context(atomic(self.folder / (name + ending), staging))
                with about(job.source):
                    products.write_beside(partial, ending)
                beside[ending] = [*earlier.beside.get(ending, ()), file_digest(partial)]
            for stale in self._beside(job, earlier.beside.keys() - beside.keys(), own=True):
                stale.unlink()
            # Before any file takes its name, so that a kill in between leaves none without a receipt.
            jobs = dict.fromkeys(earlier.jobs, "earlier") | {file_digest(mask): job.digest}
            objects = products.object_rows(self.model.channels)
            receipt = Receipt(jobs, info.labels, rows, products.selection(), objects, beside)
            write_record(receipt_path(self.folder, name), receipt)
        return rows

    def _write_tables(self) -> None:
        with locked(self.folder / FOLDER / "quality"):  # the parts of a job array share the tables
            receipts = _with_masks(self.folder)
            write_csv(self.folder / QUALITY_FILE, [row for receipt in receipts for row in receipt.rows])
            objects = [row for receipt in receipts for row in receipt.objects]
            write_csv(self.folder / OBJECTS_FILE, objects, columns=("case", "object", "class") * (not objects))


def _with_masks(folder: Path) -> list[Receipt]:
    """The receipts of the masks that are still there, in the order of their cases."""
    receipts = [each for each in all_receipts(folder) if each.rows and os.path.exists(folder / each.rows[0]["mask"])]
    return sorted(receipts, key=lambda receipt: natural_order(receipt.rows[0]["case"]))


def quality_rows(folder: Path) -> list[Row]:
    return [row for receipt in _with_masks(folder) for row in receipt.rows]
