"""`predict`: from a user's arguments to the scans and the model."""

import logging
from collections.abc import Sequence
from pathlib import Path

from semiseg.datasets.names import channel_kind
from semiseg.datasets.unlabelled import find_scans
from semiseg.errors import SemisegError
from semiseg.images.io import read_scan
from semiseg.images.selection import Channels, Selection
from semiseg.images.types import Scan, Source
from semiseg.inference.outputs import MaskFolder, OutputOptions, Predicted
from semiseg.parallel import or_error, share
from semiseg.records.plans import Plans
from semiseg.workspace import PathLike, Workspace

log = logging.getLogger(__name__)


def predict(
    inputs: PathLike | None = None,
    output: PathLike | None = None,
    models: Sequence[PathLike] = (),
    *,
    cases: PathLike | None = None,
    channels: Channels | None = None,
    spacing: str | None = None,
    tta: bool = True,
    postprocessing: bool = True,
    probabilities: bool = False,
    dicom_seg: bool = False,
    rtstruct: bool = False,
    overwrite: bool = False,
    part: str | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Predicted:
    """Write a mask for each scan in a file or folder. A scan that fails is listed in `problems`; the rest go on.

    Args:
        inputs: A scan, or a folder of scans.
        output: The folder for the masks, quality.csv and objects.csv.
        models: Runs, their names or model folders, whose probabilities are averaged. With none, the newest run.
        cases: A table of cases, in place of `inputs`. Every row gets a mask.
        channels: The scans' names for the model's channels, in its order. By default those it was trained with.
        spacing: The voxel size of files that have none. By default the one it was trained with.
        tta: Whether to average mirrored views.
        postprocessing: Whether to remove specks, for the classes where validation showed them to be false.
        probabilities: Also write NAME.npz.
        dicom_seg: Also write NAME.seg.dcm for DICOM series.
        rtstruct: Also write NAME.rtstruct.dcm for DICOM series.
        overwrite: Replace existing masks, edited ones too.
        part: "K/N" does only the K-th of N parts, for a job array.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names are looked up.
    """
    if (inputs is None) == (cases is None) or output is None:
        raise SemisegError("Pass either -i DIR or --cases CSV, and -o DIR.")
    store, output = Workspace(workspace), Path(output)
    folders = [store.find_run(model) for model in models] or [store.newest_run()]
    _refuse_labels_folder(output, folders, workspace)
    selection = Selection.parse(None, channels, spacing).over(_stored_selection(folders))
    found = find_scans(Path(cases or inputs or ""), bool(cases), output, selection)
    for note in found.notes:
        log.warning(note)
    sources = share([case.image for case in found.cases], part)
    first = _first_readable(sources, found.problems)

    from semiseg.inference.model import Model

    model = Model(*folders, device=device)
    log.info(f"Model: {' + '.join(map(str, folders))}")
    options = OutputOptions(tta, postprocessing, probabilities, dicom_seg, rtstruct)
    masks = MaskFolder(output, model, options, refuses_masks=not cases)
    result = masks.fill(sources, "any" if overwrite else "none", scans=first)
    result.problems[:0] = found.problems
    return result


def _refuse_labels_folder(output: Path, models: list[Path], workspace: PathLike | None) -> None:
    """There, predictions would pass for labels, and --overwrite would replace the real ones."""
    if not output.exists():
        return
    from semiseg.jobs.finished import Run  # late: most calls make a new folder

    if any(output.resolve() in Run.open(model).label_folders(workspace) for model in models):
        raise SemisegError(f"{output} holds the labels that the model learned from. Choose another -o.")


def _stored_selection(folders: list[Path]) -> Selection:
    first, *others = (Plans.read(folder / "plans.json").info.selection for folder in folders)
    for folder, other in zip(folders[1:], others):
        kinds = [list(map(channel_kind, each.channels)) for each in (first, other)]
        if (all(kinds) and kinds[0] != kinds[1]) or first.spacing != other.spacing:
            raise SemisegError(f"{folder} and {folders[0]} differ in --channels or --spacing. Use them one at a time.")
    return first


def _first_readable(sources: list[Source], problems: list[str]) -> dict[Source, Scan]:
    """If not one scan can be read, say so before spending seconds on loading torch."""
    errors = []
    for source in sources:
        if not isinstance(scan := or_error(read_scan)(source), SemisegError):
            return {source: scan}
        errors.append(str(scan))
    if errors or problems:
        raise SemisegError("\n".join([*problems, *errors]))
    return {}
