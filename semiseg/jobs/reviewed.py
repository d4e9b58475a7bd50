"""OUT/reviewed: the accepted masks with their measurements and DICOM files, which OUT/masks has for the others."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.errors import SemisegError
from semiseg.files import atomic, digest, file_digest, set_aside
from semiseg.images import label_values
from semiseg.images.io import about, mask_ending, write_values
from semiseg.images.types import Label, Mask, Scan, Value
from semiseg.inference.measurements import class_sizes, object_rows
from semiseg.inference.outputs import OutputOptions, write_tables
from semiseg.inference.products import write_dicom
from semiseg.inference.retiring import retire_mask
from semiseg.jobs.project import Project
from semiseg.records.receipts import FOLDER, Receipt, read_receipt, receipt_path
from semiseg.records.storage import write_record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reviewed:
    scan: Scan
    mask: Mask
    cells: np.ndarray | None
    background: Value

    def values(self) -> np.ndarray:
        return label_values.as_drawn(self.mask.indices, self.cells, self.mask.labels, self.background)


def export_key(project: Project, case: Case, image: str, classes: list[Label]) -> str:
    """Changes with anything that an export depends on. `image` is the scan's digest."""
    labels = [file_digest(source.files[0]) for source in case.masks]
    return digest(image, labels, classes, project.origin.selection.spacing, project.dicom_seg, project.rtstruct)


def export(project: Project, case: Case, reviewed: Reviewed, key: str) -> None:
    """The label itself is safe by now, so a failure is only a warning."""
    folder, name = project.reviewed, case.name + mask_ending(case.image)
    scan, mask = reviewed.scan, reviewed.mask
    endings = OutputOptions(dicom_seg=project.dicom_seg, rtstruct=project.rtstruct).beside * case.image.dicom
    if (earlier := read_receipt(folder, case.name)).rows:
        retire_mask(folder, earlier)
    paths = [folder / name, *(folder / (case.name + ending) for ending in endings)]
    set_aside([path for path in paths if path.exists()], folder)
    row = {"case": case.name} | class_sizes(mask.indices, mask.labels, scan.grid, reviewed.cells) | {"mask": name}
    own = scan.with_channels(scan.channels)
    objects = [{"case": case.name} | each for each in object_rows(own, mask.indices, mask.labels, reviewed.cells)]
    try:
        with ExitStack() as staged, about(case.image):
            first, *others = (staged.enter_context(atomic(path, folder / FOLDER)) for path in paths)
            write_values(first, reviewed.values(), scan)
            for ending, partial in zip(endings, others):
                write_dicom(partial, ending, [mask.indices], mask.labels, case.image, is_reviewed=True)
            beside = {ending: [file_digest(partial)] for ending, partial in zip(endings, others)}
            receipt = Receipt({file_digest(first): key}, mask.labels, [row], objects=objects, beside=beside)
            write_record(receipt_path(folder, case.name), receipt)
    except SemisegError as error:
        log.warning(f"{case.name} is a label, but is missing from {folder}. {error}")
    write_tables(folder)
