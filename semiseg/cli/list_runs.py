from semiseg.cli.options import WorkspaceOption, say


def command(workspace: WorkspaceOption = None) -> None:
    """List the workspace's runs and their scores."""
    from semiseg.jobs.list_runs import list_runs

    say(list_runs(workspace))
