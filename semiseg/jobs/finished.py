"""A finished run: a model folder, and the record of how it was trained and scored."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Scores
from semiseg.images.types import Source
from semiseg.jobs.project import Project
from semiseg.planners.prepared import MANIFEST, Prepared
from semiseg.records.training import ROLE_NAMES, RunRecord
from semiseg.workspace import PathLike, Workspace, read_run

if TYPE_CHECKING:
    from semiseg.inference.model import Prediction


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord
    # What scoring has just predicted, so that it need not be predicted again.
    predictions: dict[Source, "Prediction"] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def open(cls, run: PathLike, workspace: PathLike | None = None) -> "Run":
        folder = Workspace(workspace).find_run(run)
        return cls(folder, read_run(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    def scores(self, role: str = "test") -> Scores:
        """On the "test" or the "val" patients, on their original grids, as `predict` would segment them."""
        return Scores.stored(self.record.scores.get(role, []))

    def held_out(self) -> tuple[str, Scores]:
        """Which scores the run is judged on, and those: its test, its comparison's or its validation scores."""
        if self.record.comparison and self.record.main_role != "test":
            return "held-out", Scores.stored(self.record.comparison.scores)
        return ROLE_NAMES[self.record.main_role], self.scores(self.record.main_role)

    def dataset(self, workspace: PathLike | None = None) -> Prepared:
        """The dataset that the run was trained on, if it is still at hand."""
        name, project = self.record.dataset, Project.find(self.folder.parent)
        if project and project.dataset == name:
            return project.prepared()
        for folder in self._dataset_folders(workspace):
            if (prepared := Prepared.load(folder)).origin.folder.exists():
                return prepared
        raise SemisegError(f"The scans of {name} are not at hand. Run plan-and-preprocess -d {name} in this workspace.")

    def label_folders(self, workspace: PathLike | None = None) -> set[Path]:
        """Where its labels are, as far as that is still known."""
        cases = (case for folder in self._dataset_folders(workspace) for case in Prepared.load(folder).cases)
        folders = {mask.files[0].parent for case in cases for mask in case.masks}
        if (project := Project.find(self.folder.parent)) and project.origin.labels:
            folders.add(Path(project.origin.labels))
        return set(map(Path.resolve, folders))

    def _dataset_folders(self, workspace: PathLike | None) -> list[Path]:
        """Its own workspace comes first, because the recorded one may be the original of a copy."""
        name = self.record.dataset
        own, given = (Workspace(root).dataset_folder(name) for root in (self.folder.resolve().parent.parent, workspace))
        folders = dict.fromkeys((own, Path(self.record.dataset_folder), given))
        return [folder for folder in folders if (folder / MANIFEST).is_file()]
