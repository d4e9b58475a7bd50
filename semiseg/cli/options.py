"""Options and output that several commands share."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from semiseg.errors import SemisegError

WorkspaceOption = Annotated[
    Path | None,
    Option("--workspace", help="Where datasets and runs are kept: SEMISEG_WORKSPACE or ./semiseg-workspace."),
]
Device = Annotated[str | None, Option(metavar="cuda|cpu|mps", help="By default CUDA if there is one, or else the CPU.")]
Images = Annotated[Path | None, Option(help="Folder of scans. One without a mask is unlabelled.")]
Labels = Annotated[Path | None, Option(help="Folder of masks, named as their scans.")]
Cases = Annotated[Path | None, Option(metavar="CSV", help="A table of cases, as `check --csv` writes, not folders.")]
Source = Annotated[Path | None, Option(help="A download, a Decathlon task or an nnU-Net raw dataset.")]
Classes = Annotated[
    list[str] | None,
    Option(
        "--class",
        metavar="NAME=SOURCE[,SOURCE]",
        help="A class, from mask values, colours, segment names or patterns. Repeatable; the rest is background.",
    ),
]
Channels = Annotated[str | None, Option(metavar="CT,PT", help="The modalities or sequences to use, in this order.")]
Spacing = Annotated[
    str | None, Option(metavar="XxYxZunit", help="The voxel size of files that have none: 0.5mm, 0.2x0.2x2um.")
]
Pattern = Annotated[
    str | None, Option(metavar="REGEX", help="The part of a case's name (group 1) that is its patient.")
]
Patients = Annotated[Path | None, Option(metavar="CSV", help="A table with columns case, and patient or split.")]
Undrawn = Annotated[
    str | None, Option(metavar="unknown|background", help="What the empty slices of a mask drawn on some slices are.")
]
Dataset = Annotated[str, Argument(metavar="NAME", help="A dataset from plan-and-preprocess.")]
Configuration = Annotated[str | None, Argument(metavar="[2d|3d_fullres]", help="By default the planner's choice.")]
RunName = Annotated[str, Argument(metavar="RUN", help="A run's name, or a model folder.")]
TrainerName = Annotated[str, Option(help="A method from `semiseg trainers`, or a .py file of your own.")]
Recipe = Annotated[str, Option(metavar="fast|best|paper", help="Ours, a longer one, or the published one.")]
Steps = Annotated[int | None, Option(help="Length of the whole run.")]
Minutes = Annotated[float | None, Option(help="A time budget, from which the length is chosen.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="See `semiseg trainers`. Repeatable.")]
DicomSeg = Annotated[bool, Option("--dicom-seg", help="Also write NAME.seg.dcm for DICOM series.")]
Rtstruct = Annotated[bool, Option("--rtstruct", help="Also write NAME.rtstruct.dcm for DICOM series.")]
Part = Annotated[str | None, Option(metavar="K/N", help="Do only the K-th of N parts, for a job array.")]

say, warn = logging.getLogger("semiseg").info, logging.getLogger("semiseg").warning


def pairs(texts: list[str] | None) -> dict[str, str]:
    split = [text.partition("=") for text in texts or []]
    for key, equals, _ in split:
        if not equals:
            raise SemisegError(f"{key} is not a setting. Write KEY=VALUE.")
    return {key.strip().replace("-", "_"): value for key, _, value in split}


def table_path(path: Path | None) -> Path | None:
    """Refuse a --csv that names some other kind of file, such as a mask."""
    if path and path.exists() and path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
        raise SemisegError(f"{path} exists and is no table, so --csv would destroy it. Give a name that ends in .csv.")
    return path


def fail_on(problems: list[str]) -> None:
    if problems:
        raise SemisegError("\n".join(problems))
