"""`accept`: making labels of masks that were checked or corrected in another program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.drafts import DRAFTS
from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.files import array_digest
from semiseg.images.io import FORMATS, ending, read_scan
from semiseg.images.types import Scan
from semiseg.inference.products import RTSTRUCT, SEG
from semiseg.jobs.labelling import Labelling, Saved
from semiseg.jobs.project import Project
from semiseg.progress import tracked
from semiseg.workspace import PathLike


@dataclass
class Accepted:
    saved: list[Saved] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why others were not


def accept(output: PathLike, cases: Sequence[PathLike] | str, *, workspace: PathLike | None = None) -> Accepted:
    """Put masks among the labels, on their scans' grids. A label that is there already is kept as a copy.

    Args:
        output: The folder of `run`.
        cases: Names of cases, whose masks are in OUT/masks, among the drafts of `suggest` or copied to the labels.
            Or mask files, wherever they are, that are named as their cases.
        workspace: By default the one that `run` used.
    """
    labelling, result = Labelling(Project.open(output, Origin(), workspace)), Accepted()
    cases = [cases] if isinstance(cases, str) else list(dict.fromkeys(cases))
    for given in tracked(cases, "Accepting", len(cases)):
        try:
            case, files = _find(labelling, str(given))
            scan = read_scan(case.image)
            result.saved.append(labelling.save(case, scan, _reviewed(labelling, case, files, scan)))
        except SemisegError as error:
            result.problems.append(str(error))
    return result


def _find(labelling: Labelling, given: str) -> tuple[Case, list[Path]]:
    """The case, and the files that may hold its mask."""
    project, path = labelling.project, Path(given)
    if case := labelling.cases.get(given):
        if case.masks:
            raise SemisegError(f"{given} is labelled already. To replace its label, give the new mask's file.")
        folders = project.masks, project.workspace / DRAFTS / project.dataset
        files = [folder / (given + each) for folder in folders for each in FORMATS]
        files += [source.files[0] for source in labelling.checked.unreviewed.get(given, ())]
        return case, [file for file in files if file.is_file()]
    own = ending(path) or next((each for each in (RTSTRUCT, SEG, ".dcm") if given.endswith(each)), None)
    if own and path.is_file():
        parts = [*path.absolute().parts[:-1], path.name[: -len(own)]]
        for name in ("/".join(parts[start:]) for start in range(len(parts))):
            if case := labelling.cases.get(name):
                if path.resolve() in map(Path.resolve, case.image.files):
                    raise SemisegError(f"{path} is a scan. Give its mask, or only its name, {name}.")
                return case, [path]
    raise SemisegError(
        f"{given} is no case of {project.folder}, and no mask file that is named as one. "
        f"Use a name such as {list(labelling.cases)[-1]}, as in quality.csv."
    )


def _reviewed(labelling: Labelling, case: Case, files: list[Path], scan: Scan) -> np.ndarray:
    """Of several versions, the one that the user has changed."""
    if not files:
        raise SemisegError(f"{case.name} has no mask in {labelling.project.masks}. Run `semiseg run` first.")
    masks = {file: labelling.read_file(file, scan.grid) for file in files}

    def is_ours(file: Path) -> bool:
        return labelling.drafts.is_unreviewed(case.name, labelling.reviewed(scan, masks[file]).mask.outline())

    edited = [file for file in files if not is_ours(file)]
    versions = {array_digest(masks[file].astype(np.uint32)): file for file in edited or files}
    if len(versions) > 1:
        raise SemisegError(
            f"{case.name} has different masks in {' and '.join(map(str, versions.values()))}. "
            "Give the file that you checked, in place of the name."
        )
    return masks[versions.popitem()[1]]
