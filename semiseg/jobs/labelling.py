"""Adding a reviewed mask to a project's labels, in a form that is read like the others."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.checks import check_origin
from semiseg.datasets.classes import class_table
from semiseg.datasets.drafts import Drafts
from semiseg.datasets.fingerprints import Fingerprint
from semiseg.datasets.table import reviewed_folder
from semiseg.errors import SemisegError
from semiseg.files import atomic, set_aside
from semiseg.images import slicer
from semiseg.images.companions import companions
from semiseg.images.geometry import Grid
from semiseg.images.io import about, mask_ending, read_scan, write_values
from semiseg.images.types import Label, Mask, Scan, Source
from semiseg.inference.outputs import drop_from_tables
from semiseg.inference.retiring import retire_mask, retire_masks
from semiseg.inference.written import read_written
from semiseg.jobs.project import Project
from semiseg.jobs.reviewed import Reviewed, export, export_key
from semiseg.planners.prepared import MANIFEST, Prepared
from semiseg.records.receipts import all_receipts, read_receipt
from semiseg.workspace import Workspace

SEGMENTS = ".seg.nrrd"


@dataclass(frozen=True)
class Saved:
    case: str
    path: Path  # the new label
    replaced: list[Path]  # where the files are kept whose place it took


class Labelling:
    """A project's cases as they are now. Masks are indices into `classes`, or cells if they `are_numbered`."""

    def __init__(self, project: Project, known: dict[str, Fingerprint] | None = None) -> None:
        """`known` are fingerprints by their signature, beside those of the last round."""
        self.project, self._dataset = project, Workspace(project.workspace).dataset_folder(project.dataset)
        stored = Prepared.load(self._dataset).by_signature if (self._dataset / MANIFEST).exists() else {}
        self.drafts = Drafts(project.workspace)
        self.checked = check_origin(project.origin, stored | (known or {}), self.drafts)
        dataset = self.checked.dataset
        self.cases = {case.name: case for case in dataset.cases}
        if not self.cases:
            raise SemisegError("\n".join(self.checked.problems))
        self.classes = list(self.checked.classes or dataset.description.labels)
        self.classes += [] if dataset.description.ignore_value is None else [Label(dataset.description.ignore_value)]
        self._rules, self._background = dataset.selection.classes, dataset.selection.background or 0
        self._has_cells = any(case.masks[0].cells for case in dataset.cases if case.masks)
        self._is_verified = False

    @property
    def folder(self) -> Path:
        origin = self.project.origin
        return reviewed_folder(Path(origin.cases)) if origin.cases else Path(origin.labels or "")

    def are_numbered(self, grid: Grid) -> bool:
        """In a clinical volume, `--class NAME=*` only merges values."""
        takes_all = [rule.sources for rule in self._rules] == [("*",)]
        return not grid.is_clinical if takes_all else self._has_cells

    def read_label(self, case: Case, grid: Grid) -> np.ndarray:
        if self.are_numbered(grid) and len(case.masks) == 1:
            return self.read_file(case.masks[0].files[0], grid)
        mask = case.read_mask(grid)
        return class_table(mask.labels, self.classes)[mask.indices]

    def read_file(self, path: Path, grid: Grid) -> np.ndarray:
        return read_written(path, grid, self.classes, self._background, self.are_numbered(grid))

    def reviewed(self, scan: Scan, drawn: np.ndarray) -> Reviewed:
        cells = drawn if self.are_numbered(scan.grid) else None
        if drawn.min() < 0 or (cells is None and drawn.max() > len(self.classes)):
            wrong = drawn.min() if drawn.min() < 0 else drawn.max()
            raise SemisegError(f"it is painted with {wrong}, which is no class. Erase that, or add the class.")
        mask = Mask((drawn if cells is None else cells > 0).astype(np.uint8), self.classes, scan.grid)
        return Reviewed(scan, mask, cells, self._background)

    def save(self, case: Case, scan: Scan, drawn: np.ndarray) -> Saved:
        with about(case.name):
            reviewed = self.reviewed(scan, drawn)
        earlier, has_names = self._replaceable(case), reviewed.cells is None and self._needs_names()
        path = self._path(case, earlier, has_names)
        files = [file for source in earlier for file in (*source.files, *companions(source.files[0]))]
        files = [file for file in dict.fromkeys([*files, path]) if file.exists() and file.suffix != ".json"]
        if path in case.image.files:
            raise SemisegError(f"{path} is the scan itself. Give the labels a folder of their own.")
        kept = set_aside(files, self.folder)
        try:
            if has_names:
                slicer.write_segments(path, reviewed.mask)
            else:
                with about(case.image), atomic(path) as partial:
                    write_values(partial, reviewed.values(), scan)
            self._verify(case, path)
        except SemisegError:
            path.unlink(missing_ok=True)
            for file, copy in zip(files, kept):
                copy.rename(file)
            raise
        self.drafts.accept(self._dataset, case.name, reviewed.mask.outline())
        label = Source(case.name, (path,), background=self._background)
        case = self.cases[case.name] = replace(case, raters=False).with_masks([(label, "")])
        self.checked.unreviewed.pop(case.name, None)
        if (receipt := read_receipt(self.project.masks, case.name)).rows:
            kept += retire_mask(self.project.masks, receipt)
            drop_from_tables(self.project.masks, case.name)
        export(self.project, case, reviewed, self._export_key(case))
        return Saved(case.name, path, kept)

    def update_reviewed(self) -> None:
        """Let OUT/reviewed follow what has happened to the labels, the scans and the options."""
        labeled = {name for name, case in self.cases.items() if case.masks}
        retire_masks(self.project.reviewed, lambda name: name not in labeled)
        for receipt in all_receipts(self.project.reviewed):
            if (key := self._export_key(case := self.cases[receipt.case])) not in receipt.jobs.values():
                scan = read_scan(case.image)
                export(self.project, case, self.reviewed(scan, self.read_label(case, scan.grid)), key)

    def _export_key(self, case: Case) -> str:
        return export_key(self.project, case, self.checked.fingerprints[case.name].image.digest, self.classes)

    def _replaceable(self, case: Case) -> list[Source]:
        """The masks that a table lists stay where they are."""
        own = [*case.masks, *self.checked.unreviewed.get(case.name, ())]
        own = [source for source in own if source.files[0].is_relative_to(self.folder)]
        files = {source.files[0] for source in own}
        for other in self.cases.values():
            if other.name != case.name and (shared := files & {source.files[0] for source in other.masks}):
                raise SemisegError(
                    f"{shared.pop()} is the label of {other.name} too, so it cannot be replaced for {case.name} alone. "
                    "Correct it in the program that made it."
                )
        return own

    def _needs_names(self) -> bool:
        """Whether the classes go by name, which only 3D Slicer's format can hold."""
        declared = self.checked.dataset.description.labels
        if self._rules:
            return not all(rule.takes(Label(rule.label.value)) for rule in self._rules) or any(
                case.mask_names for case in self.cases.values()
            )
        return any(label.name and label not in declared for label in self.classes)

    def _path(self, case: Case, earlier: list[Source], has_names: bool) -> Path:
        ending = SEGMENTS if has_names else mask_ending(case.image)
        if len(earlier) == 1 and not case.mask_names and earlier[0].files[0].name.endswith(ending):
            return earlier[0].files[0]
        is_among_scans = self.folder.resolve() == Path(self.project.origin.images or self.project.folder).resolve()
        return self.folder / (case.name + "_mask" * is_among_scans + ending)

    def _verify(self, case: Case, path: Path) -> None:
        """Only once, because listing DICOM folders is slow."""
        if self._is_verified:
            return
        found = (other for other in self.project.origin.read().cases if other.image.files == case.image.files)
        if [source.files for other in found for source in other.masks] != [(path,)]:
            raise SemisegError(
                f"{path} would not be read as the label of {case.image}, so nothing was saved. Write a table of "
                "cases with `semiseg check --csv cases.csv`, and pass it as --cases."
            )
        self._is_verified = True
