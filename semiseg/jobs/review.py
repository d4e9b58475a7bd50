"""What a viewer needs to review a project's masks, with no viewer in it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, natural_order
from semiseg.images.io import read_scan
from semiseg.images.selection import Channels, Classes
from semiseg.images.slicer import colour
from semiseg.images.types import Label, Scan, refuse_many_classes
from semiseg.jobs.labelling import Labelling, Saved
from semiseg.jobs.project import Project
from semiseg.planners.prepared import open_array
from semiseg.records.receipts import FOLDER, Receipt, all_receipts, doubt_path, read_receipt
from semiseg.records.rounds import read_rounds
from semiseg.records.storage import read_record, write_record
from semiseg.reports import rounds, stacks, windows
from semiseg.workspace import PathLike

State = Literal["to review", "skipped", "labelled"]
_STATES: list[State] = ["to review", "skipped", "labelled"]


@dataclass(frozen=True)
class Entry:
    name: str
    state: State
    quality: float | None  # of its predicted mask, if it has one that nobody has edited
    reason: str  # why it needs a look


@dataclass(frozen=True)
class View:
    """A case as a radiologist expects it: slices first, seen from the feet or the front. A picture is as stored."""

    name: str
    image: np.ndarray  # (channel, z, y, x)
    channels: list[str]  # a name for each, or one for a colour picture
    windows: list[tuple[float, float]]  # what to show as black and white, for each of those
    mask: np.ndarray  # (z, y, x): 0 is background and i is `classes[i - 1]`, or else the numbers of cells
    unsaved: np.ndarray | None  # a version of it that was given to `keep`
    is_numbered: bool
    doubt: np.ndarray | None  # (z, y, x): each voxel's chance of being wrong, in 255ths
    spacing: list[float]  # (z, y, x)
    unit: str
    sides: list[tuple[str, str]]  # where each axis starts and ends, such as ("R", "L"); none if that is unknown

    @property
    def is_colour(self) -> bool:
        return len(self.channels) < len(self.image)


@dataclass(frozen=True)
class NamedClass:
    title: str
    colour: tuple[float, ...]  # RGB, from 0 to 1


@dataclass
class _Notes:
    skipped: list[str] = field(default_factory=list)
    classes: list[Label] = field(default_factory=list)  # that were added here


class Review:
    """The cases of a project, to be looked at and labelled. It needs no model and no label to start.

    `semiseg.run(output=review.folder)` then learns from the labels.

    Args:
        output: The folder of `run`, or a new one.
        images, labels, cases: Where the scans and labels are, as for `run`. By default where they were.
        classes, channels, spacing, patient_pattern, patients, undrawn: As for `run`. They amend the stored ones.
        workspace: By default the one that `run` used.
    """

    def __init__(
        self,
        output: PathLike,
        images: PathLike | None = None,
        labels: PathLike | None = None,
        *,
        cases: PathLike | None = None,
        classes: Classes | None = None,
        channels: Channels | None = None,
        spacing: str | None = None,
        patient_pattern: str | None = None,
        patients: PathLike | None = None,
        undrawn: str | None = None,
        workspace: PathLike | None = None,
    ) -> None:
        origin = Origin.given(
            None, images, labels, cases, classes, channels, spacing, patient_pattern, patients, undrawn
        )
        project = Project.open(output, origin, workspace)
        if stored := Project.find(project.folder):
            project = replace(stored, origin=project.origin, workspace=project.workspace)
        if images and labels and Path(images).exists():
            Path(labels).mkdir(parents=True, exist_ok=True)
        self._project, self._notes_file = project, project.folder / FOLDER / "review.json"
        self._notes = read_record(self._notes_file, _Notes) if self._notes_file.exists() else _Notes()
        self._adopt(Labelling(project))
        project.save()

    def refresh(self) -> None:
        """Look at the folders again, as after a round."""
        known = {each.signature: each for each in self._labelling.checked.fingerprints.values()}
        self._adopt(Labelling(self._project, known))

    def _adopt(self, labelling: Labelling) -> None:
        self._labelling, self._open = labelling, dict[str, Scan]()
        self._receipts = {receipt.case: receipt for receipt in all_receipts(self._project.masks)}
        if not labelling.checked.dataset.selection.classes:
            titles = {label.title.casefold() for label in labelling.classes}
            for label in self._notes.classes:
                if label.title.casefold() not in titles:
                    labelling.classes.append(self._new_class(label.title))
        labelling.classes[:] = labelling.classes or [Label(1)]

    @property
    def folder(self) -> Path:
        return self._project.folder

    @property
    def classes(self) -> list[NamedClass]:
        return [NamedClass(label.title, colour(index, label)) for index, label in enumerate(self._labelling.classes)]

    @property
    def problems(self) -> list[str]:
        """What keeps a round from starting, as of the last look at the folders."""
        return self._labelling.checked.problems

    def entries(self) -> list[Entry]:
        """The flagged masks first and then the others, each by quality; then the skipped and the labelled cases."""

        def rank(entry: Entry) -> tuple[Any, ...]:
            return _STATES.index(entry.state), not entry.reason, entry.quality or 0, natural_order(entry.name)

        return sorted(map(self._entry, self._labelling.cases.values()), key=rank)

    def _entry(self, case: Case) -> Entry:
        unsaved = ["your changes are not saved"] * self._unsaved_path(case).exists()
        if case.masks:
            return Entry(case.name, "labelled", None, "; ".join(unsaved))
        row = next(iter(self._receipts.get(case.name, Receipt()).rows), {})
        reasons = [*unsaved, row.get("needs_a_look"), "edited, and not yet accepted" * ("edited" in row)]
        state: State = "skipped" if case.name in self._notes.skipped else "to review"
        return Entry(case.name, state, row.get("quality"), "; ".join(filter(None, reasons)))

    def open(self, name: str) -> View:
        """With its label, or else its predicted mask, or else an empty one."""
        case, labelling, masks = self._case(name), self._labelling, self._project.masks
        scan, receipt, doubt = self._scan(case), read_receipt(masks, name), None
        grid, upright = scan.grid, stacks.upright(scan.grid)
        if case.masks:
            mask = labelling.read_label(case, grid)
        elif receipt.rows and (masks / receipt.mask).exists():
            mask = labelling.read_file(masks / receipt.mask, grid)
            if not receipt.edit and doubt_path(masks, name).exists():
                doubt = upright.apply(open_array(doubt_path(masks, name))[:][0])
        else:
            mask = np.zeros(grid.shape, np.uint8)
        mask, image = upright.apply(mask), upright.apply(scan.voxels[: scan.channels])
        names = ["scan"] if scan.is_colour or len(image) == 1 else self._channel_names(len(image))
        is_ct = [each == "CT" for each in labelling.checked.channel_names] + [False] * len(image)
        parts = [image] if scan.is_colour else image[:, None]
        drawn = mask if not labelling.are_numbered(grid) else (mask > 0).view(np.uint8)
        shown = [windows.suitable(part, drawn, grid, ct)[0] for part, ct in zip(parts, is_ct)]
        return View(
            name=name,
            image=image,
            channels=names,
            windows=[(each.level - each.width / 2, each.level + each.width / 2) for each in shown],
            mask=mask,
            unsaved=self._unsaved(case, labelling.are_numbered(grid)),
            is_numbered=labelling.are_numbered(grid),
            doubt=doubt,
            spacing=[float(grid.shown_spacing[axis]) for axis in upright.order],
            unit=grid.unit,
            sides=stacks.axis_ends(grid, upright),
        )

    def save(self, name: str, mask: np.ndarray) -> Saved:
        """Make a mask, laid out as `open` gives it, the case's label. One that is there already is kept as a copy."""
        case = self._case(name)
        scan = self._scan(case)
        upright = stacks.upright(scan.grid)
        if (
            mask.shape != (shape := tuple(scan.grid.shape[axis] for axis in upright.order))
            or mask.dtype.kind not in "iu"
        ):
            raise SemisegError(f"{name} needs a mask of whole numbers with the shape {shape}, as `open` gives it.")
        saved = self._labelling.save(case, scan, upright.undo(mask))
        self.keep(name, None)
        return saved

    def keep(self, name: str, mask: np.ndarray | None) -> None:
        """Store work in progress, which is no label, for the next `open`. None discards it."""
        if mask is None:
            self._unsaved_path(self._case(name)).unlink(missing_ok=True)
            return
        with atomic(self._unsaved_path(self._case(name))) as partial:
            np.savez_compressed(partial, mask=mask, titles=[each.title for each in self.classes])

    def skip(self, name: str) -> None:
        """Move a case behind the others that are to be reviewed."""
        self._notes.skipped.append(self._case(name).name)
        write_record(self._notes_file, self._notes)

    def add_class(self, title: str) -> None:
        labelling, title = self._labelling, " ".join(title.split())
        dataset = labelling.checked.dataset
        if dataset.description.labels or any(case.masks[0].cells for case in dataset.cases if case.masks):
            raise SemisegError("The classes are fixed by --class, dataset.json or numbered cells. Change them there.")
        if not title or title.casefold() in (label.title.casefold() for label in labelling.classes):
            raise SemisegError("Give the class a name that no other has.")
        if labelling.classes == [Label(1)] and not any(case.masks for case in labelling.cases.values()):
            labelling.classes.clear()  # it only stood in for the first name
        labelling.classes.append(self._new_class(title))
        self._notes.classes.append(labelling.classes[-1])
        write_record(self._notes_file, self._notes)

    def last_round(self) -> str:
        """Its scores and outcome, in words."""
        done = read_rounds(self._project.model)
        if not done:
            return "There is no model yet. Label a scan or two, and then learn."
        start = f"Round {len(done)}, with {done[-1].labeled_scans} labelled scan(s)."
        return " ".join(filter(None, [start, rounds.describe_latest_score(done), rounds.describe_outcome(done[-1])]))

    def _case(self, name: str) -> Case:
        if name not in self._labelling.cases:
            raise SemisegError(f"{self.folder} has no case {name}. Use a name from `entries`.")
        return self._labelling.cases[name]

    def _scan(self, case: Case) -> Scan:
        if case.name not in self._open:
            self._open = {case.name: read_scan(case.image)}
        return self._open[case.name]

    def _channel_names(self, count: int) -> list[str]:
        dataset = self._labelling.checked.dataset
        names = list(dataset.description.channels or dataset.selection.channels)
        return names if len(names) == count else [f"channel {number + 1}" for number in range(count)]

    def _new_class(self, title: str) -> Label:
        refuse_many_classes(len(taken := {label.value for label in self._labelling.classes}) + 1)
        return Label(min({*range(1, len(taken) + 2)} - taken), title)

    def _unsaved_path(self, case: Case) -> Path:
        image = self._labelling.checked.fingerprints[case.name].image
        return self.folder / FOLDER / f"unsaved-{digest(case.name, image.digest)}.npz"

    def _unsaved(self, case: Case, is_numbered: bool) -> np.ndarray | None:
        """The classes may be in another order by now."""
        if not (path := self._unsaved_path(case)).exists():
            return None
        with np.load(path) as stored:
            mask, titles = stored["mask"], stored["titles"].tolist()
        if is_numbered:
            return mask
        table, now = np.arange(max(mask.max(), len(titles)) + 1), [each.title for each in self.classes]
        table[1 : len(titles) + 1] = [now.index(x) + 1 if x in now else index for index, x in enumerate(titles, 1)]
        return table[mask]
