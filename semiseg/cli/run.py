import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import semiseg
from semiseg.cli import options
from semiseg.cli.options import fail_on, pairs, say, warn

if TYPE_CHECKING:
    from semiseg.jobs.run import Result


def command(
    output: Annotated[Path, Option("-o", "--output", help="Folder for the masks, the model and the report.")],
    images: options.Images = None,
    labels: options.Labels = None,
    cases: options.Cases = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    spacing: options.Spacing = None,
    recipe: Annotated[str | None, Option(metavar="fast|best", help="best takes three times as long.")] = None,
    minutes: options.Minutes = None,
    steps: Annotated[int | None, Option(help="The final model's length, in place of a time budget.")] = None,
    settings: options.Settings = None,
    afresh: Annotated[bool, Option("--afresh", help="Train from nothing, not from the last model.")] = False,
    patient_pattern: options.Pattern = None,
    patients: options.Patients = None,
    undrawn: options.Undrawn = None,
    dicom_seg: options.DicomSeg = False,
    rtstruct: options.Rtstruct = False,
    seed: int | None = None,
    device: options.Device = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Do the whole job: check, train, compare, predict and report. Again, it learns the new labels."""
    result = semiseg.run(
        images,
        labels,
        output,
        cases=cases,
        classes=classes,
        channels=channels,
        spacing=spacing,
        recipe=recipe,
        minutes=minutes,
        steps=steps,
        settings=pairs(settings),
        afresh=afresh,
        patient_pattern=patient_pattern,
        patients=patients,
        undrawn=undrawn,
        dicom_seg=dicom_seg,
        rtstruct=rtstruct,
        seed=seed,
        device=device,
        workspace=workspace,
    )
    show(result, output)
    say(f"To check and correct the masks: semiseg review {shlex.quote(str(output))}")
    fail_on(result.masks.problems)


def show(result: "Result", output: Path) -> None:
    from semiseg.reports.rounds import describe_latest_score, describe_outcome, section
    from semiseg.reports.summaries import describe_doubts, describe_run
    from semiseg.reports.tables import as_text

    say(describe_run(result.run.record, describe_latest_score(result.rounds)))
    if by_round := section(result.rounds):
        say(as_text(by_round.table))
    if outcome := describe_outcome(result.rounds[-1]):
        (warn if result.rounds[-1].is_worse else say)(outcome)
    say(f"{len(result.masks.rows)} masks are in {output / 'masks'}. {describe_doubts(result.masks.doubtful)}")
    for path in result.masks.edited:
        say(f"Kept as you edited it: {path}")
    for path in result.masks.set_aside:
        say(f"Its scan is gone or labelled, so your edited mask has moved: {path}")
    say(f"Model: {result.run.folder}\nReport: {result.report}")
