from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli import options
from semiseg.cli.options import fail_on, say

_LISTED = 20


def command(
    images: options.Images = None,
    labels: options.Labels = None,
    cases: options.Cases = None,
    source: options.Source = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    spacing: options.Spacing = None,
    patient_pattern: options.Pattern = None,
    patients: options.Patients = None,
    undrawn: options.Undrawn = None,
    csv: Annotated[Path | None, Option(help="Write the table of cases, to edit and pass as --cases.")] = None,
    sheet: Annotated[Path | None, Option(metavar="PNG", help="The contact sheet. By default in the workspace.")] = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """List every problem in your scans and masks, and show how they are read."""
    checked = semiseg.check(
        images,
        labels,
        cases=cases,
        source=source,
        classes=classes,
        channels=channels,
        spacing=spacing,
        patient_pattern=patient_pattern,
        patients=patients,
        undrawn=undrawn,
        csv=csv,
        sheet=sheet,
        workspace=workspace,
    )
    say(checked.summary())
    several = {patient: names for patient, names in checked.patients.items() if len(names) > 1}
    for patient, names in list(several.items())[:_LISTED]:
        say(f"One patient, {patient}: {', '.join(names[:_LISTED])}{', ...' * (len(names) > _LISTED)}")
    if len(several) > _LISTED:
        say(f"{len(several) - _LISTED} more patients have several scans.")
    say(f"Every {'other ' * bool(several)}scan is a patient of its own.")
    for note in checked.notes:
        say(f"Note: {note}")
    if checked.sheet:
        say(f"Look at the scans with their masks: {checked.sheet}")
    if csv:
        say(f"The table of cases is in {csv}. To correct it, edit it and pass --cases {csv}.")
    elif not cases:
        say("To see and correct which file is what, pass --csv cases.csv, edit that table, and pass --cases cases.csv.")
    fail_on(checked.problems)
    say("Nothing stands in the way of training." if checked.masks() else "The scans can be read. Pass --labels too.")
