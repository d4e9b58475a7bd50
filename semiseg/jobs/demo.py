"""`demo`: the whole job on a generated dataset."""

import logging
from pathlib import Path

from semiseg.datasets.phantom import write_phantoms
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Scores
from semiseg.files import write_bytes, write_text
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Source
from semiseg.jobs.evaluate import evaluate
from semiseg.jobs.run import Result, run
from semiseg.reports.overlays import draw_gallery

log = logging.getLogger(__name__)
_LABELED, _UNLABELED = 3, 37
_MARK = ".semiseg-demo"


def demo(
    folder: Path, minutes: float, device: str | None = None, workspace: Path | None = None
) -> tuple[Result, Scores]:
    """The run's result, and its masks' scores against the generator's own, which training never sees."""
    data = folder / "data"
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise SemisegError(f"{folder} holds other files. Choose another -o.")
    write_text(folder / _MARK, "")
    if len(list(data.glob("*/scan*"))) < 2 * (_LABELED + _UNLABELED):
        write_phantoms(data, _LABELED, _UNLABELED, shape=(6, 64, 64))
    log.info(f"Generated {_LABELED} labelled and {_UNLABELED} unlabelled scans in {data}.")
    result = run(data / "images", data / "labels", folder, minutes=minutes, device=device, workspace=workspace)
    examples = []
    for path in sorted((data / "references").glob("scan*"))[:6]:
        image, mask = (Source(path.name, (parent / path.name,)) for parent in (data / "images", folder / "masks"))
        examples.append((read_scan(image), read_mask(mask)))
    write_bytes(folder / "overlay.png", draw_gallery(examples))
    return result, evaluate(folder / "masks", data / "references")
