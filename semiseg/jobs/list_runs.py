"""`runs`: the table of a workspace's runs."""

from semiseg.evaluation.scores import Scores
from semiseg.reports.tables import as_text, number
from semiseg.workspace import PathLike, Workspace


def list_runs(workspace: PathLike | None) -> str:
    store, table = Workspace(workspace), []
    for folder, record in store.finished_runs().items():
        sizes = map(str, (len(record.patients.labeled), record.settings.steps))
        dice = [number(Scores.stored(record.scores.get(role, [])).mean()) for role in ("val", "test")]
        table.append([folder.name, record.trainer, *sizes, *dice, record.finished[:16]])
    table += [[name, *["-"] * 5, "unfinished"] for name in store.unfinished_runs()]
    header = ["run", "trainer", "labelled", "steps", "validation Dice", "test Dice", "finished (UTC)"]
    return as_text([header, *table]) if table else f"There are no runs in {store.root} yet."
