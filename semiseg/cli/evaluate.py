from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli.options import Cases, Classes, Spacing, WorkspaceOption, fail_on, say, table_path


def command(
    predictions: Annotated[Path, Option("-p", "--predictions", help="Folder of predicted masks.")],
    references: Annotated[Path | None, Option("-r", "--references", help="Folder of reference masks.")] = None,
    cases: Cases = None,
    classes: Classes = None,
    spacing: Spacing = None,
    csv: Annotated[Path | None, Option(callback=table_path, help="Write a row per case and label.")] = None,
    ignore_value: Annotated[int | None, Option(help="The references' value for voxels that do not count.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Score masks: Dice, Jaccard, HD95 and ASSD."""
    from semiseg.files import write_csv
    from semiseg.reports.tables import describe_scores

    scores = semiseg.evaluate(
        predictions, references, cases=cases, classes=classes, spacing=spacing, ignore_value=ignore_value
    )
    for note in scores.notes:
        say(f"Note: {note}")
    say(f"{len(scores.by_case())} cases:\n{describe_scores(scores)}")
    if csv:
        write_csv(csv, scores.rows)
    fail_on(scores.problems)
