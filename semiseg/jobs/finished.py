"""A finished run: a model folder, and the record of how it was trained and scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Scores
from semiseg.planners.prepared import MANIFEST, Prepared
from semiseg.workspace import PathLike, Workspace, main_role, read_run

ROLE_NAMES = {"test": "test", "val": "validation"}


@dataclass
class Run:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, run: PathLike, workspace: PathLike | None = None) -> "Run":
        folder = Workspace(workspace).find_run(run)
        return cls(folder, read_run(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    def scores(self, role: str = "test") -> Scores:
        """On the "test" or the "val" patients, on their original grids, as `predict` would segment them."""
        return Scores(self.record["scores"].get(role, []))

    def held_out(self) -> tuple[str, Scores]:
        """The test scores, or else the validation scores, and which they are."""
        role = main_role(self.record)
        return ROLE_NAMES[role], self.scores(role)

    def dataset(self, workspace: PathLike | None = None) -> Prepared:
        """The dataset that the run was trained on, if it is still at hand."""
        name = self.record["dataset"]
        for folder in (Path(self.record["dataset_folder"]), Workspace(workspace).dataset_folder(name)):
            if (folder / MANIFEST).is_file() and (prepared := Prepared.load(folder)).origin.folder.exists():
                return prepared
        raise SemisegError(f"The scans of {name} are not at hand. Run plan-and-preprocess -d {name} in this workspace.")
