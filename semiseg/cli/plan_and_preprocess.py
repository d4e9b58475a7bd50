from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli import options
from semiseg.cli.options import Patients, Pattern, Undrawn, WorkspaceOption, say


def command(
    dataset: Annotated[str, Option("-d", "--dataset", metavar="NAME", help="ACDC, SCGM, Prostate or any other name.")],
    source: options.Source = None,
    images: options.Images = None,
    labels: options.Labels = None,
    cases: options.Cases = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    spacing: options.Spacing = None,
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
        cases=cases,
        classes=classes,
        channels=channels,
        spacing=spacing,
        patient_pattern=patient_pattern,
        patients=patients,
        undrawn=undrawn,
        workspace=workspace,
    )
    say(f"Stored in {prepared.folder}. Next: semiseg train {prepared.name}")
