from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Cases, Device, DicomSeg, Part, Rtstruct, WorkspaceOption, fail_on, say


def command(
    output: Annotated[Path, Option("-o", "--output", help="Folder for the masks and their tables.")],
    inputs: Annotated[Path | None, Option("-i", "--input", help="A scan, or a folder of scans.")] = None,
    cases: Cases = None,
    models: Annotated[
        list[str] | None, Option("-m", "--model", help="A run or model folder; repeat to average. Default: the newest.")
    ] = None,
    channels: Annotated[str | None, Option(help="By default those that the model was trained with.")] = None,
    spacing: Annotated[str | None, Option(help="For files that have none. By default as in training.")] = None,
    tta: Annotated[bool, Option(help="Average mirrored views.")] = True,
    postprocessing: Annotated[bool, Option(help="Remove specks, for classes where validation showed a gain.")] = True,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write NAME.npz.")] = False,
    dicom_seg: DicomSeg = False,
    rtstruct: Rtstruct = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing masks, edited ones too.")] = False,
    part: Part = None,
    device: Device = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a mask and a quality score for each scan."""
    from semiseg.reports.summaries import describe_doubts

    result = semiseg.predict(
        inputs,
        output,
        models or (),
        cases=cases,
        channels=channels,
        spacing=spacing,
        tta=tta,
        postprocessing=postprocessing,
        probabilities=probabilities,
        dicom_seg=dicom_seg,
        rtstruct=rtstruct,
        overwrite=overwrite,
        part=part,
        device=device,
        workspace=workspace,
    )
    if result.rows:
        say(f"{len({row['case'] for row in result.rows})} masks are in {output}. {describe_doubts(result.doubtful)}")
    fail_on(result.problems)
