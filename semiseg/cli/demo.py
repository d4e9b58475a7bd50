from pathlib import Path
from typing import Annotated

from typer import Option

from semiseg.cli.options import Device, WorkspaceOption, fail_on, say
from semiseg.cli.run import show


def command(
    output: Annotated[Path, Option("-o", "--output", help="Folder for all that it makes.")] = Path("semiseg-demo"),
    minutes: Annotated[float, Option(help="A time budget.")] = 2.0,
    device: Device = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Do the whole job on a generated dataset."""
    from semiseg.jobs.demo import demo
    from semiseg.reports.tables import describe_scores

    result, scores = demo(output, minutes, device, workspace)
    show(result, output)
    say(f"Picture: {output / 'overlay.png'}")
    say(f"The masks against the generator's own, which training never saw:\n{describe_scores(scores)}")
    fail_on(result.masks.problems + scores.problems)
