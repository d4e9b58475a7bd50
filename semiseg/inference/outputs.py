"""Filling a folder with masks. Reading and writing overlap with the network, and edits are recognised."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, drop_rows, file_digest, natural_order, write_csv
from semiseg.images.content import looks_like_mask
from semiseg.images.io import about, mask_ending, read_scan
from semiseg.images.types import Mask, Scan, Source
from semiseg.inference.products import PROBABILITIES, RTSTRUCT, SEG, Products
from semiseg.parallel import in_threads, or_error
from semiseg.planners.prepared import save_array
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.records.receipts import FOLDER, Receipt, all_receipts, doubt_path, read_receipt, receipt_path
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
    for_review: bool = False  # keep each mask's doubt and outline

    @property
    def beside(self) -> list[str]:
        """The endings of the files that are wanted beside each mask."""
        wanted = {PROBABILITIES: self.probabilities, SEG: self.dicom_seg, RTSTRUCT: self.rtstruct}
        return [ending for ending in wanted if wanted[ending]]


@dataclass
class Predicted:
    rows: list[Row] = field(default_factory=list)  # as in quality.csv, for the masks that this call covers
    problems: list[str] = field(default_factory=list)  # why other scans have none
    edited: list[Path] = field(default_factory=list)  # masks that are kept as the user left them
    set_aside: list[Path] = field(default_factory=list)  # edited masks of scans that are gone or labelled

    @property
    def doubtful(self) -> list[Row]:
        return sorted((row for row in self.rows if row["needs_a_look"]), key=lambda row: row["quality"] or 0)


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
            write_tables(self.folder)
        return result

    def _what_is_left(self, sources: list[Source], replacing: str, result: Predicted) -> list[_Job]:
        jobs, model, options = [], self.model.digest(), self.options
        for source in sources:
            path, receipt = self.folder / (source.name + mask_ending(source)), read_receipt(self.folder, source.name)
            job = _Job(source, path, receipt, digest(model, source.signature(), options.tta, options.postprocessing))
            try:
                content = file_digest(path) if path.exists() else ""
            except OSError as error:  # as for a name that is too long with the mask's ending
                result.problems.append(f"{path}: {error.strerror}. Rename {source}, or choose another -o.")
                continue
            author = receipt.jobs.get(content)  # None if another wrote it
            if path.resolve() in {file.resolve() for file in source.files}:
                result.problems.append(f"{path} is the scan itself. Choose another -o.")
            elif replacing == "any":
                jobs.append(job)
            elif author == job.digest and all(self._has_beside(job, ending) for ending in options.beside):
                result.rows += receipt.rows
            elif foreign := self._beside(job, options.beside, own=False):
                result.problems.append(f"{foreign[0]} exists, edited or from another program. Move it away.")
            elif not path.exists() or author == job.digest or (replacing == "unedited" and author):
                jobs.append(job)
            elif replacing == "unedited":
                result.edited.append(path)
                result.rows += self._edited_rows(job, content)
            else:
                if receipt.jobs and not author:
                    self._edited_rows(job, content)
                    write_tables(self.folder)
                result.problems.append(f"{path} exists, edited or from another model or scan. Pass --overwrite.")
        return jobs

    def _edited_rows(self, job: _Job, content: str) -> list[Row]:
        """Measure the user's version of a mask, and export it in the place of ours."""
        earlier, info, name = job.receipt, self.model.info, job.path.relative_to(self.folder).as_posix()
        endings = [each for each in (SEG, RTSTRUCT) if each in self.options.beside or self._has_beside(job, each)]
        if earlier.edit == content and all(self._has_beside(job, ending) for ending in endings):
            return earlier.rows
        endings = [each for each in endings if not self._beside(job, [each], own=False)]
        row = {"case": job.source.name, "quality": None, "needs_a_look": "", "mask": name, "edited": "yes"}
        receipt = replace(earlier, jobs=dict.fromkeys(earlier.jobs, "earlier"), labels=info.labels, edit=content)
        path = receipt_path(self.folder, job.source.name)
        for stale in self._beside(job, earlier.beside.keys() - {PROBABILITIES}, own=True):
            stale.unlink()
        try:
            with ExitStack() as staged:
                products = Products.of_edited(job.source, job.path, info)
                beside = earlier.beside | self._stage_beside(job, products, endings, staged)
                rows, objects = [row | products.sizes(products.frames[0])], products.object_rows(self.model.channels)
                write_record(path, replace(receipt, rows=rows, objects=objects, beside=beside))
        except SemisegError as error:
            rows = [row | {"needs_a_look": str(error)}]
            write_record(path, replace(receipt, rows=rows, objects=[], edit=None))
        return rows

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
        if scan.is_prediction:
            raise SemisegError(f"{job.source}: it is a mask by semiseg, not a scan. Move it away.")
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
            beside |= self._stage_beside(job, products, self.options.beside, staged)
            for stale in self._beside(job, earlier.beside.keys() - beside.keys(), own=True):
                stale.unlink()
            # Before any file takes its name, so that a kill in between leaves none without a receipt.
            jobs = dict.fromkeys(earlier.jobs, "earlier") | {file_digest(mask): job.digest}
            objects = products.object_rows(self.model.channels)
            receipt = Receipt(jobs, info.labels, rows, products.selection(), objects, beside, scan=scan.digest())
            if self.options.for_review:
                save_array(doubt_path(self.folder, name), np.asarray([frame.doubt for frame in frames]))
                receipt = replace(receipt, outline=Mask(frames[0].indices, info.labels, scan.grid).outline())
            write_record(receipt_path(self.folder, name), receipt)
        return rows

    def _stage_beside(
        self, job: _Job, products: Products, endings: list[str], staged: ExitStack
    ) -> dict[str, list[str]]:
        """Write the files beside a mask, to take their names when `staged` ends. Returns their part of the receipt."""
        beside = {}
        for ending in endings:
            partial = staged.enter_context(atomic(self.folder / (job.source.name + ending), self.folder / FOLDER))
            with about(job.source):
                products.write_beside(partial, ending)
            beside[ending] = [*job.receipt.beside.get(ending, ()), file_digest(partial)]
        return beside


def write_tables(folder: Path) -> None:
    with locked(folder / FOLDER / "quality"):  # the parts of a job array share the tables
        receipts = _with_masks(folder)
        rows, objects = ([row for each in receipts for row in getattr(each, name)] for name in ("rows", "objects"))
        write_csv(folder / QUALITY_FILE, rows, columns=("case", "quality", "needs_a_look") * (not rows))
        write_csv(folder / OBJECTS_FILE, objects, columns=("case", "object", "class") * (not objects))


def drop_from_tables(folder: Path, case: str) -> None:
    with locked(folder / FOLDER / "quality"):
        for path in filter(Path.exists, (folder / QUALITY_FILE, folder / OBJECTS_FILE)):
            drop_rows(path, case)


def _with_masks(folder: Path) -> list[Receipt]:
    """The receipts of the masks that are still there, in the order of their cases."""
    receipts = [each for each in all_receipts(folder) if each.rows and os.path.exists(folder / each.mask)]
    return sorted(receipts, key=lambda receipt: natural_order(receipt.case))


def quality_rows(folder: Path) -> list[Row]:
    return [row for receipt in _with_masks(folder) for row in receipt.rows]
