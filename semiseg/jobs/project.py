"""`run`'s folder, which remembers its data and options for the next round, `review`, `accept` and `suggest`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.files import digest
from semiseg.jobs.prepare import prepare_origin
from semiseg.planners.prepared import MANIFEST, Prepared
from semiseg.records.receipts import FOLDER
from semiseg.records.rounds import Training
from semiseg.records.storage import read_record, write_record
from semiseg.workspace import RUN_FILE, Move, PathLike, Workspace

_FILE = Path(FOLDER, "project.json")


@dataclass(frozen=True)
class Project:
    folder: Path
    dataset: str  # its name in the workspace
    workspace: Path
    origin: Origin
    training: Training = field(default_factory=Training)
    dicom_seg: bool = False
    rtstruct: bool = False

    @property
    def masks(self) -> Path:
        return self.folder / "masks"

    @property
    def reviewed(self) -> Path:
        return self.folder / "reviewed"

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @classmethod
    def find(cls, folder: Path) -> "Project | None":
        """The stored project, with the paths that have moved along with it."""
        if not (folder / _FILE).is_file():
            return None
        stored = read_record(folder / _FILE, cls)
        move = Move(stored.folder, folder.resolve())
        return replace(stored, folder=folder, workspace=move(stored.workspace), origin=stored.origin.moved(move))

    @classmethod
    def open(cls, output: PathLike, given: Origin, workspace: PathLike | None = None) -> "Project":
        """If `given` names the scans, no option is carried over. Otherwise it only amends the stored ones."""
        folder, names_scans = Path(output), bool(given.images or given.cases)
        stored = cls.find(folder)
        if bool(given.images) != bool(given.labels):
            raise SemisegError("--images and --labels go together. Pass both, or --cases alone.")
        if not (stored or names_scans):
            raise SemisegError(f"{folder} has no project yet. Pass --images DIR --labels DIR, or else --cases CSV.")
        if workspace is None and stored and stored.workspace.exists():
            workspace = stored.workspace
        root, title = Workspace(workspace).root, re.sub(r"\W+", "_", folder.resolve().name)
        if stored and not names_scans:
            project = replace(stored, workspace=root, origin=given.over(stored.origin))
        else:
            project = cls(folder, stored.dataset if stored else f"{title}-{digest(folder.resolve())[:6]}", root, given)
        project._refuse_overlap()
        return project

    def save(self) -> None:
        self.workspace.mkdir(parents=True, exist_ok=True)  # one that is gone is not used again
        write_record(
            self.folder / _FILE, replace(self, folder=self.folder.resolve(), workspace=self.workspace.resolve())
        )

    def prepared(self) -> Prepared:
        """Its dataset as of the last round. It is prepared again if the scans or the workspace have moved alone."""
        store = Workspace(self.workspace)
        if not self.origin.folder.exists():
            raise SemisegError(f"{self.origin.folder} is gone. Tell `semiseg run` where the scans are now.")
        folder = store.dataset_folder(self.dataset)
        if (folder / MANIFEST).is_file() and (stored := Prepared.load(folder)).origin == self.origin:
            return stored
        return prepare_origin(self.dataset, self.origin, store)[0]

    def _refuse_overlap(self) -> None:
        sources = [Path(source) for source in (self.origin.images, self.origin.labels, self.origin.cases) if source]
        for own in (self.masks, self.reviewed, self.model):
            for source in sources:
                if own.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(own.resolve()):
                    raise SemisegError(
                        f"{own} overlaps {source}, so results would pass for your data. Choose another output folder."
                    )
        if self.model.exists() and not (self.model / RUN_FILE).exists():
            raise SemisegError(
                f"{self.model} exists and is not a semiseg model. Move it away, or choose another output folder."
            )
