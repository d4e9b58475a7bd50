import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

import semiseg
from semiseg.cli.options import WorkspaceOption, fail_on, say


def command(
    output: Annotated[Path, Argument(metavar="OUT", help="The folder of `run`.")],
    cases: Annotated[list[str], Argument(metavar="CASE...", help="Names of cases, or mask files named as them.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Make labels of masks that you have checked or corrected."""
    result = semiseg.accept(output, cases, workspace=workspace)
    for saved in result.saved:
        say(f"{saved.case}: {saved.path}" + "".join(f"\n  Kept a copy: {path}" for path in saved.replaced))
    if result.saved:
        say(f"To learn from the new labels: semiseg run -o {shlex.quote(str(output))}")
    fail_on(result.problems)
