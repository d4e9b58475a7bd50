"""`check`: every problem in a user's files, the table of cases and a contact sheet."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

from semiseg.datasets.checked import Checked
from semiseg.datasets.checks import check_origin
from semiseg.datasets.contact_sheet import MAX_SUSPECTS, ContactSheet
from semiseg.datasets.drafts import Drafts
from semiseg.datasets.fingerprints import examine
from semiseg.datasets.sources import Origin
from semiseg.datasets.table import write_table
from semiseg.errors import SemisegError
from semiseg.images.selection import Channels, Classes
from semiseg.workspace import PathLike, Workspace

SHEET = "check.png"


def check(
    images: PathLike | None = None,
    labels: PathLike | None = None,
    *,
    cases: PathLike | None = None,
    source: PathLike | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
    spacing: str | None = None,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
    csv: PathLike | None = None,
    sheet: PathLike | None = None,
    workspace: PathLike | None = None,
) -> Checked:
    """Read every scan and mask as training would, and list what is wrong with them.

    Args:
        images: A folder of scans. One without a mask is unlabelled.
        labels: A folder of masks, which may be the same folder.
        cases: A table of cases, in place of `images` and `labels`.
        source: A download, a Decathlon task or an nnU-Net raw dataset, in their place.
        classes: Each class's mask values, colours, segment names or patterns, as in `{"GTV": "GTV*", "liver": [1, 2]}`.
        channels: The modalities or sequences to use, as in `["CT", "PT"]`.
        spacing: The voxel size of files that have none, as in `"0.2x0.2x2um"`.
        patient_pattern: A regular expression whose first group is a case's patient.
        patients: A table with the columns case, and patient or split.
        undrawn: "unknown" or "background": what the empty slices of a mask drawn on some slices are.
        csv: Where to write the table of cases. It is written even if there are problems.
        sheet: Where to write the contact sheet, a PNG file. By default it is check.png in the workspace.
        workspace: By default SEMISEG_WORKSPACE or ./semiseg-workspace.
    """
    if not (images or cases or source):
        raise SemisegError("Pass --images DIR --labels DIR, or --cases CSV.")
    origin = Origin.given(source, images, labels, cases, classes, channels, spacing, patient_pattern, patients, undrawn)
    if csv and Path(csv).suffix.lower() != ".csv":
        raise SemisegError(f"--csv {csv} should end in .csv.")
    if sheet and Path(sheet).suffix.lower() != ".png":
        raise SemisegError(f"--sheet {sheet} should end in .png.")
    contact_sheet = ContactSheet()
    checked = check_origin(origin, drafts=Drafts(Workspace(workspace).root), sheet=contact_sheet)
    if csv:
        write_table(Path(csv), replace(checked.dataset, cases=checked.dataset.cases + checked.unreadable))
    if checked.dataset.cases:
        path = Path(sheet) if sheet else Workspace(workspace).root / SHEET
        _write_sheet(contact_sheet, checked, path, origin, is_asked_for=bool(sheet))
    return checked


def _write_sheet(sheet: ContactSheet, checked: Checked, path: Path, origin: Origin, is_asked_for: bool) -> None:
    cases = checked.dataset.cases
    named = {problem.partition(": ")[0] for problem in checked.problems}
    at_fault = (case for case in cases if named and any(str(file) in named for file in (case.image, *case.masks)))
    suspects = list(itertools.islice(at_fault, MAX_SUSPECTS))
    sheet.wanted.update(case.name for case in suspects)
    for case in suspects:
        if case.name not in sheet.tiles:
            examine(case, "", sheet.add)
    folders = {file.parent for case in cases for source in (case.image, *case.masks) for file in source.files[:1]}
    roots = [Path(root).resolve() for root in (origin.source, origin.images, origin.labels) if root]
    place = path.resolve().parent
    if any(map(place.is_relative_to, roots)) or any(folder.resolve() == place for folder in folders):
        if is_asked_for:
            raise SemisegError(f"{path} would lie among your scans, and be taken for one. Choose another --sheet.")
        path = Path(tempfile.mkdtemp(prefix="semiseg-")) / SHEET
    try:
        sheet.write(path, cases, checked.classes, [case.name for case in suspects])
        checked.sheet = path
    except (OSError, SemisegError) as error:  # a folder that is only for reading must not cost the findings
        if is_asked_for:
            raise
        checked.notes.append(f"There is no contact sheet ({error}). Pass --sheet FILE.png.")
