"""A hidden note beside each predicted mask, which tells a rerun what is done and what the user has edited since."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from semiseg.files import FORMAT_VERSION, check_version, digest, file_digest, read_json, write_json
from semiseg.images.types import Label

FOLDER = ".semiseg"


@dataclass(frozen=True)
class Receipt:
    output: Path
    case: str

    @property
    def path(self) -> Path:
        return self.output / FOLDER / f"mask-{digest(self.case)}.json"

    def read(self) -> dict[str, Any]:
        return check_version(read_json(self.path), self.path) if self.path.exists() else {"jobs": {}}

    def job_of(self, mask: Path) -> str | None:
        """The job that wrote this file, or None if someone else wrote or edited it."""
        return self.read()["jobs"].get(file_digest(mask))

    def write(self, new_mask: Path, job: str, labels: list[Label], rows: list[dict[str, Any]]) -> None:
        """Call before the mask takes its name, so that a kill in between leaves no mask without a receipt."""
        jobs = dict.fromkeys(self.read()["jobs"], "earlier") | {file_digest(new_mask): job}
        content = {"format": FORMAT_VERSION, "jobs": jobs, "labels": [vars(label) for label in labels], "rows": rows}
        write_json(self.path, content)


def all_receipts(output: Path) -> list[dict[str, Any]]:
    return [check_version(read_json(path), path) for path in sorted((output / FOLDER).glob("mask-*.json"))]
