from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Device, RunName, WorkspaceOption, say, table_path


def command(
    run: RunName,
    count: Annotated[int, Option("-n", help="How many scans.")] = 5,
    csv: Annotated[Path | None, Option(callback=table_path, help="Write the list, best first.")] = None,
    drafts: Annotated[Path | None, Option(help="Folder for the draft masks. By default in the workspace.")] = None,
    rule: Annotated[str, Option(metavar="random|uncertain", help="How to choose.")] = "random",
    seed: int = 0,
    device: Device = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Rank the scans to label next, and draft their masks."""
    from semiseg.files import write_csv

    chosen = semiseg.suggest(run, count, rule=rule, drafts=drafts, seed=seed, device=device, workspace=workspace)
    for rank, suggestion in enumerate(chosen, 1):
        say(f"{rank}. {suggestion.case}: {suggestion.reason}\n   {suggestion.draft}")
    say("Correct a draft in 3D Slicer or ITK-SNAP, and save it in the labels folder.")
    if csv:
        write_csv(csv, [vars(suggestion) | {"draft": str(suggestion.draft)} for suggestion in chosen])
