from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Patients, Pattern, Undrawn, WorkspaceOption, say


def command(
    dataset: Annotated[str, Option("-d", "--dataset", metavar="NAME", help="ACDC, SCGM, Prostate or any other name.")],
    source: Annotated[Path | None, Option(help="A download, a Decathlon task or an nnU-Net raw dataset.")] = None,
    images: Annotated[Path | None, Option(help="Folder of scans. One without a mask is unlabelled.")] = None,
    labels: Annotated[Path | None, Option(help="Folder of masks, named as their scans.")] = None,
    patient_pattern: Pattern = None,
    patients: Patients = None,
    undrawn: Undrawn = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Check, split, plan and preprocess a dataset."""
    prepared = semiseg.prepare(
        dataset,
        source=source,
        images=images,
        labels=labels,
        patient_pattern=patient_pattern,
        patients=patients,
        undrawn=undrawn,
        workspace=workspace,
    )
    say(f"Stored in {prepared.folder}. Next: semiseg train {prepared.name}")
