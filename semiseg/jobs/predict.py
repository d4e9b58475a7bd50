"""`predict`: from a user's arguments to the scans and the model."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from semiseg.datasets.pairing import separate
from semiseg.errors import SemisegError
from semiseg.images.discovery import list_folder, name_clashes, shorten_names
from semiseg.images.io import read_scan
from semiseg.images.types import Source
from semiseg.inference.outputs import MaskFolder, OutputOptions, Predicted
from semiseg.parallel import or_error, share
from semiseg.workspace import PathLike, Workspace

log = logging.getLogger(__name__)


def predict(
    inputs: PathLike,
    output: PathLike,
    models: Sequence[PathLike] = (),
    *,
    tta: bool = True,
    postprocessing: bool = True,
    probabilities: bool = False,
    dicom_seg: bool = False,
    overwrite: bool = False,
    part: str | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Predicted:
    """Write a mask for each scan in a file or folder. A scan that fails is listed in `problems`; the rest go on.

    Args:
        inputs: A scan, or a folder of scans.
        output: The folder for the masks and quality.csv.
        models: Runs, their names or model folders, whose probabilities are averaged. With none, the newest run.
        tta: Whether to average mirrored views.
        postprocessing: Whether to remove specks, for the classes where validation showed them to be false.
        probabilities: Also write NAME.npz.
        dicom_seg: Also write NAME.seg.dcm for DICOM series.
        overwrite: Replace existing masks, edited ones too.
        part: "K/N" does only the K-th of N parts, for a job array.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names are looked up.
    """
    store, inputs, output = Workspace(workspace), Path(inputs), Path(output)
    folders = [store.find_run(model) for model in models] or [store.newest_run()]
    if output.resolve() == (inputs if inputs.is_dir() else inputs.parent).resolve():
        raise SemisegError(f"{output} holds the scans, and masks have their scans' names. Choose another -o.")
    listing = list_folder(inputs, skip=[output])
    scans, masks = separate(listing.scans)
    if not scans and not listing.problems:
        raise SemisegError(f"{inputs} holds no scans in a supported format. Check the path.")
    for note in listing.notes:
        log.warning(note)
    if masks:
        log.info(f"{len(masks)} files are masks of the scans beside them, and are skipped, such as {masks[0]}.")
    scans = shorten_names(scans)
    clashes = name_clashes(scans)
    sources = share([scan for scan in scans if scan.name.casefold() not in clashes], part)
    _refuse_unreadable(sources, listing.problems)

    from semiseg.inference.model import Model

    model = Model(*folders, device=device)
    log.info(f"Model: {' + '.join(map(str, folders))}")
    options = OutputOptions(tta, postprocessing, probabilities, dicom_seg)
    result = MaskFolder(output, model, options).fill(sources, "any" if overwrite else "none")
    result.problems[:0] = [*listing.problems, *clashes.values()]
    return result


def _refuse_unreadable(sources: list[Source], problems: list[str]) -> None:
    """If not one scan can be read, say so before spending seconds on loading torch."""
    errors = list(itertools.takewhile(lambda scan: isinstance(scan, SemisegError), map(or_error(read_scan), sources)))
    if len(errors) == len(sources) and (errors or problems):
        raise SemisegError("\n".join([*problems, *map(str, errors)]))
