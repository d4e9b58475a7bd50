"""`predict`: a folder of scans to a folder of masks, with reading and writing overlapped with the network."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from semiseg.datasets.pairing import separate
from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, natural_order, write_csv
from semiseg.images.discovery import list_folder, name_clashes, shorten_names
from semiseg.images.io import about, mask_ending, read_scan, write_mask
from semiseg.images.receipts import FOLDER, Receipt, all_receipts
from semiseg.images.types import Scan, Source
from semiseg.parallel import in_threads, or_error, share
from semiseg.workspace import PathLike, Workspace, locked

if TYPE_CHECKING:
    from semiseg.inference.model import Model, Prediction, Ready

log = logging.getLogger(__name__)
QUALITY_FILE = "quality.csv"


@dataclass(frozen=True)
class Choices:
    tta: bool = True
    postprocessing: bool = True
    probabilities: bool = False
    dicom_seg: bool = False


@dataclass
class Predicted:
    rows: list[dict[str, Any]] = field(default_factory=list)  # as in quality.csv, for the masks that this call covers
    problems: list[str] = field(default_factory=list)  # why other scans have none
    edited: list[Path] = field(default_factory=list)

    @property
    def doubtful(self) -> list[dict[str, Any]]:
        return sorted((row for row in self.rows if row["needs_a_look"]), key=lambda row: row["quality"])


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
    """Write a mask for each scan in a file or folder. A scan that fails is listed in `problems`; the rest go on."""
    store, inputs, output = Workspace(workspace), Path(inputs), Path(output)
    folders = [store.find_run(model) for model in models] or [store.newest_run()]
    if output.resolve() == (inputs if inputs.is_dir() else inputs.parent).resolve():
        raise SemisegError(f"{output} holds the scans, and masks have their scans' names. Choose another -o.")
    listing = list_folder(inputs, skip=[output])
    scans, masks = separate(listing.scans)
    if not scans and not listing.problems:
        raise SemisegError(f"{inputs} holds no scans in a supported format. Check the path.")
    for note in (*listing.notes, *(f"{mask}: skipped, because it is a mask." for mask in masks[:1])):
        log.warning(note)
    scans = shorten_names(scans)
    clashes = name_clashes(scans)
    sources = share([scan for scan in scans if scan.name.casefold() not in clashes], part)

    from semiseg.inference.model import Model

    model = Model(*folders, device=device)
    log.info(f"Model: {' + '.join(map(str, folders))}")
    choices = Choices(tta, postprocessing, probabilities, dicom_seg)
    result = write_masks(model, sources, output, choices, "any" if overwrite else "none")
    result.problems[:0] = [*listing.problems, *clashes.values()]
    return result


def write_masks(model: "Model", sources: list[Source], output: Path, choices: Choices, replacing: str) -> Predicted:
    """`replacing` says which existing masks may go: "none", "any", or our own that are "unedited"."""
    result, model_digest, waiting = Predicted(), model.digest(), {}
    for source in sources:
        path, receipt = output / (source.name + mask_ending(source)), Receipt(output, source.name)
        job = digest(model_digest, source.signature(), vars(choices))
        author = receipt.job_of(path) if path.exists() else None
        if path.resolve() in {file.resolve() for file in source.files}:
            result.problems.append(f"{path} is the scan itself. Choose another -o.")
        elif not path.exists() or replacing == "any" or (replacing == "unedited" and author not in (None, job)):
            waiting[source] = path, job
        elif author == job:
            result.rows += receipt.read()["rows"]
        elif replacing == "unedited":
            result.edited.append(path)
        else:
            result.problems.append(
                f"{path} exists, edited or from another model or scan. Pass --overwrite to replace it."
            )

    def read(source: Source) -> tuple[Scan, list["Ready"]]:
        scan = read_scan(source)
        with about(source):
            return scan, model.preprocess(scan)

    def segment(source: Source, loaded: Any) -> Any:
        if isinstance(loaded, SemisegError):
            return loaded
        scan, frames = loaded
        for note in scan.notes:
            log.warning(f"{source}: {note}.")
        return (
            source,
            scan,
            [model.segment(f, choices.tta, choices.postprocessing, choices.probabilities) for f in frames],
        )

    def write(segmented: Any) -> list[dict[str, Any]]:
        if isinstance(segmented, SemisegError):
            raise segmented
        return _write(model, *segmented, output, *waiting[segmented[0]], choices)

    segmented = map(segment, waiting, in_threads(or_error(read), waiting, ahead=1))
    hidden = None if log.isEnabledFor(logging.INFO) else True
    for rows in tqdm(in_threads(or_error(write), segmented, ahead=1), total=len(waiting), disable=hidden, leave=False):
        result.problems.append(str(rows)) if isinstance(rows, SemisegError) else result.rows.extend(rows)
    if result.rows:
        with locked(output / FOLDER / "quality"):  # the parts of a job array share one table
            rows = [
                row for receipt in all_receipts(output) for row in receipt["rows"] if (output / row["mask"]).exists()
            ]
            write_csv(output / QUALITY_FILE, sorted(rows, key=lambda row: natural_order(row["case"])))
    return result


def _write(
    model: "Model",
    source: Source,
    scan: Scan,
    frames: list["Prediction"],
    output: Path,
    path: Path,
    job: str,
    choices: Choices,
) -> list[dict[str, Any]]:
    if choices.probabilities:
        with atomic(output / f"{source.name}.npz") as partial:
            stacked = np.stack([frame.probabilities for frame in frames if frame.probabilities is not None])
            np.savez_compressed(partial, probabilities=stacked if len(frames) > 1 else stacked[0])
    if choices.dicom_seg:
        _write_dicom_seg(model, source, frames, output)
    rows = [
        {"case": source.name, **({"frame": number} if len(frames) > 1 else {})}
        | {"quality": frame.quality.score, "needs_a_look": "; ".join(frame.quality.concerns)}
        | {f"{label.title} ml": volume for label, volume in zip(model.labels, frame.quality.volumes_ml)}
        | {"strangeness": frame.quality.strangeness, "mask": path.relative_to(output).as_posix()}
        for number, frame in enumerate(frames, 1)
    ]
    with atomic(path) as partial:
        write_mask(partial, np.stack([frame.indices for frame in frames]), model.labels, scan)
        Receipt(output, source.name).write(partial, job, model.labels, rows)
    return rows


def _write_dicom_seg(model: "Model", source: Source, frames: list["Prediction"], output: Path) -> None:
    from semiseg.images.dicom_labels import write_seg

    if not source.dicom or len(frames) > 1:
        raise SemisegError(f"{source}: DICOM SEG needs a DICOM series with one frame. Predict it without --dicom-seg.")
    with atomic(output / f"{source.name}.seg.dcm") as partial:
        try:
            write_seg(partial, frames[0].indices, model.labels, source)
        except (ValueError, AttributeError) as error:
            raise SemisegError(
                f"{source}: its headers do not allow a DICOM SEG ({error}). Omit --dicom-seg."
            ) from error
