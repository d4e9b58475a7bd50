from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Device, RunName, WorkspaceOption, say


def command(
    run: RunName,
    output: Annotated[Path | None, Option("-o", "--output", help="By default report.html in the run's folder.")] = None,
    masks: Annotated[Path | None, Option(help="A folder from `predict`, for its masks, sizes and quality.")] = None,
    inputs: Annotated[
        Path | None, Option("-i", "--input", help="The scans or table of cases of those masks. Default: the dataset's.")
    ] = None,
    device: Device = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a run's report as one HTML file."""
    path = semiseg.report(run, output, masks=masks, inputs=inputs, device=device, workspace=workspace)
    say(f"Report: {path}")
