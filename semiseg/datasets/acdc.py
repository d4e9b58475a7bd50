"""The ACDC download (Bernard et al., 2018), with the 70/10/20 split of SSL4MIS (Luo et al.)."""

import re
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset, Description
from semiseg.images.types import Label, Source

SPLIT = {
    "train": (
        99, 38, 50, 100, 58, 21, 49, 20, 72, 40, 60, 89, 4, 56, 98, 96, 31, 18, 94, 47, 48, 55, 97, 74, 43, 41, 63,
        37, 95, 54, 26, 88, 32, 69, 6, 71, 12, 73, 61, 17, 25, 10, 57, 29, 51, 5, 36, 46, 62, 34, 76, 92, 70, 77,
        67, 3, 91, 16, 14, 44, 42, 90, 53, 27, 35, 86, 23, 9, 79, 15,
    ),
    "val": (28, 85, 82, 87, 19, 30, 78, 45, 2, 39),
    "test": (11, 13, 84, 33, 93, 22, 68, 24, 83, 81, 80, 1, 7, 66, 8, 65, 75, 64, 59, 52),
}  # fmt: skip
_FRAME = re.compile(r"((patient(\d{3}))_frame\d+)(\.nii(?:\.gz)?)")


def read(folder: Path) -> Dataset | None:
    """The labelled frames of patients 1 to 100, or None if this is not ACDC."""
    roots = ("", "training/", "database/training/")
    paths = sorted(path for root in roots for path in folder.glob(f"{root}patient*/patient*_frame*"))
    cases = []
    for path in paths:
        if (match := _FRAME.fullmatch(path.name)) and int(match[3]) <= 100:
            name, mask = match[1], path.with_name(f"{match[1]}_gt{match[4]}")
            cases.append(Case(name, match[2], Source(name, (path,)), (Source(name, (mask,)),) * mask.exists()))
    if not cases:
        return None
    labels = [Label(1, "RV"), Label(2, "Myo"), Label(3, "LV")]
    roles = {f"patient{number:03}": role for role, numbers in SPLIT.items() for number in numbers}
    return Dataset(cases, Description(labels, ["cine MR"]), roles)
