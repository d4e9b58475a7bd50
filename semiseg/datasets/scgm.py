"""The Spinal Cord Grey Matter challenge (Prados et al., 2017)."""

import re
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset, Description
from semiseg.images.types import Label, Source

_IMAGE = re.compile(r"(site(\d)-sc(\d\d))-image(\.nii(?:\.gz)?)")
_RATERS = 4


def read(folder: Path) -> Dataset | None:
    """Subjects 1 to 10 of each site, or None if this is not SCGM.

    The SM²C paper does not name its split. Ours validates on each site's subject 9 and tests on subject 10, and
    orders the rest so that every four labelled patients are one per site.
    """
    images = {path: match for path in folder.rglob("site*-image.nii*") if (match := _IMAGE.fullmatch(path.name))}
    if not images:
        return None
    dataset = Dataset([], Description([Label(1, "grey matter"), Label(2, "white matter")], ["MR"]))
    for path, match in sorted(images.items(), key=lambda item: (item[1][3], item[1][2])):
        name, subject = match[1], int(match[3])
        if subject > 10:
            continue
        masks = [path.with_name(f"{name}-mask-r{rater + 1}{match[4]}") for rater in range(_RATERS)]
        ratings = tuple(Source(name, (mask,)) for mask in masks)
        dataset.cases.append(Case(name, name, Source(name, (path,)), ratings, raters=True))
        dataset.roles[name] = {9: "val", 10: "test"}.get(subject, "train")
    if unused := len(images) - len(dataset.cases):
        dataset.notes.append(f"{folder}: {unused} subjects without masks are left out, as in the SM²C paper.")
    return dataset
