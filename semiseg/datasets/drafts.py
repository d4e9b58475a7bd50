"""The outlines of the masks that semiseg drew, by which one is recognised after another program has saved it."""

from dataclasses import dataclass
from pathlib import Path

from semiseg.files import write_text

DRAFTS, _ACCEPTED = "drafts", "accepted"


@dataclass(frozen=True)
class Drafts:
    """Each dataset of a workspace has a file per outline, which holds the name of its case."""

    workspace: Path

    def remember(self, dataset: Path, case: str, outline: str) -> None:
        if not (path := dataset / DRAFTS / outline).exists():
            write_text(path, case)

    def accept(self, dataset: Path, case: str, outline: str) -> None:
        write_text(dataset / _ACCEPTED / outline, case)

    def is_unreviewed(self, case: str, outline: str) -> bool:
        paths = [dataset / DRAFTS / outline for dataset in self.workspace.glob("datasets/*/")]
        is_drafted = any(
            path.exists() and path.read_bytes() == case.encode(errors="backslashreplace") for path in paths
        )
        return is_drafted and not any(self.workspace.glob(f"datasets/*/{_ACCEPTED}/{outline}"))
