"""A hidden note beside each predicted mask, which tells a rerun what is done and what the user has edited since."""

from dataclasses import dataclass, field
from pathlib import Path

from semiseg.files import digest
from semiseg.images.selection import AS_FOUND, Selection
from semiseg.images.types import Label
from semiseg.records.comparison import Row
from semiseg.records.storage import read_record

FOLDER = ".semiseg"


@dataclass(frozen=True)
class Receipt:
    jobs: dict[str, str] = field(default_factory=dict)  # by the digest of each mask that we wrote: the job's digest
    labels: list[Label] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # of quality.csv
    selection: Selection = AS_FOUND  # so that `evaluate` reads references as training did
    objects: list[Row] = field(default_factory=list)  # of objects.csv
    beside: dict[str, list[str]] = field(default_factory=dict)  # by ending: the digests of what we wrote beside it
    outline: str | None = None  # of a mask that is to be reviewed
    edit: str | None = None  # the digest of the user's version, if the rows are of that
    scan: str | None = None  # a digest of its voxels, because another scan may have its name

    @property
    def case(self) -> str:
        return self.rows[0]["case"]

    @property
    def mask(self) -> str:
        """Its path in the folder."""
        return self.rows[0]["mask"]


def receipt_path(output: Path, case: str) -> Path:
    return output / FOLDER / f"mask-{digest(case)}.json"


def doubt_path(output: Path, case: str) -> Path:
    return output / FOLDER / f"doubt-{digest(case)}.b2nd"


def read_receipt(output: Path, case: str) -> Receipt:
    path = receipt_path(output, case)
    return read_record(path, Receipt) if path.exists() else Receipt()


def all_receipts(output: Path) -> list[Receipt]:
    return [read_record(path, Receipt) for path in sorted((output / FOLDER).glob("mask-*.json"))]
