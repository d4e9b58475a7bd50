from typing import Annotated

from typer import Argument

from semiseg.cli.options import WorkspaceOption, say


def command(
    name: Annotated[str | None, Argument(help="Show only this method.")] = None, workspace: WorkspaceOption = None
) -> None:
    """List each method, its options and its paper."""
    from semiseg.jobs.list_trainers import list_trainers

    say("\n".join(list_trainers(name)))
