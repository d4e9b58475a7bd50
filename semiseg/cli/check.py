from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Images, Patients, Pattern, Undrawn, WorkspaceOption, fail_on, say


def command(
    images: Images,
    labels: Annotated[Path | None, Option(help="Folder of masks.")] = None,
    patient_pattern: Pattern = None,
    patients: Patients = None,
    undrawn: Undrawn = None,
    workspace: WorkspaceOption = None,
) -> None:
    """List every problem in a folder of scans and its masks."""
    checked = semiseg.check(images, labels, patient_pattern=patient_pattern, patients=patients, undrawn=undrawn)
    say(checked.summary())
    several = {patient: cases for patient, cases in checked.patients.items() if len(cases) > 1}
    for patient, cases in several.items():
        say(f"One patient, {patient}: {', '.join(cases)}")
    say(f"Every {'other ' * bool(several)}scan is a patient of its own. --patient-pattern or --patients corrects this.")
    for note in checked.notes:
        say(f"Note: {note}")
    fail_on(checked.problems)
    say("Nothing stands in the way of training.")
