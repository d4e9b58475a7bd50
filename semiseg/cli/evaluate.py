from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import WorkspaceOption, fail_on, say


def command(
    predictions: Annotated[Path, Option("-p", "--predictions", help="Folder of predicted masks.")],
    references: Annotated[Path, Option("-r", "--references", help="Folder of reference masks.")],
    csv: Annotated[Path | None, Option(help="Write a row per case and label.")] = None,
    ignore_value: Annotated[int | None, Option(help="The references' value for voxels that do not count.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Score masks: Dice, Jaccard, HD95 and ASSD."""
    from semiseg.files import write_csv
    from semiseg.reports.tables import describe_scores

    scores = semiseg.evaluate(predictions, references, ignore_value=ignore_value)
    for note in scores.notes:
        say(f"Note: {note}")
    say(f"{len(scores.by_case())} cases:\n{describe_scores(scores)}")
    if csv:
        write_csv(csv, scores.rows)
    fail_on(scores.problems)
