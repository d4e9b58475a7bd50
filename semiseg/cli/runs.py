from semiseg.cli.options import WorkspaceOption, say


def command(workspace: WorkspaceOption = None) -> None:
    """List the workspace's runs and their scores."""
    from semiseg.evaluation.scores import Scores
    from semiseg.reports.tables import as_text, number
    from semiseg.workspace import Workspace

    store, table = Workspace(workspace), []
    for folder, record in store.finished_runs().items():
        labeled, steps = len(record["patients"]["labeled"]), record["settings"]["steps"]
        dice = [number(Scores(record["scores"].get(role, [])).mean()) for role in ("val", "test")]
        table.append([folder.name, record["trainer"], str(labeled), str(steps), *dice, record["finished"][:16]])
    table += [[name, *["-"] * 5, "unfinished"] for name in store.unfinished_runs()]
    header = ["run", "trainer", "labelled", "steps", "validation Dice", "test Dice", "finished (UTC)"]
    say(as_text([header, *table]) if table else f"There are no runs in {store.root} yet.")
