"""The default method and Supervised on nine datasets, as one table of Dice and time. Run it again to continue.

python benchmarks/panel.py [--only PH2,LA] [--steps N] [--set KEY=VALUE] [--part K/N] [--test]

A default is changed only on the validation columns. Test cases are scored by every run, and shown with --test.
"""

import csv
import logging
from pathlib import Path
from typing import Annotated

import typer
from common import DATA, heading, row

import semiseg
from semiseg.cli.options import pairs
from semiseg.files import write_csv
from semiseg.parallel import share
from semiseg.records.training import RunRecord
from semiseg.trainers import DEFAULT

ROWS = [  # dataset, and labelled patients
    *[("Kvasir-SEG", 5), ("BUSI", 12), ("PH2", 5), ("Montgomery", 2), ("DRIVE", 2), ("LA", 4), ("LA", 8)],
    *[("OpenKBP", 5), ("Hippocampus", 5), ("ACDC", 1), ("ACDC", 7)],
]
VALIDATION_SHARE = 0.2  # of the training cases, the last ones, where a dataset has no validation cases


def prepare(name: str, data: Path, workspace: Path) -> None:
    folder = data / "panel" / name
    if not folder.exists():
        semiseg.prepare(name, source=data / name, workspace=workspace)
        return
    with (folder / "split.csv").open() as table:
        lines = list(csv.DictReader(table))
    if all(line["split"] != "val" for line in lines):
        training = [line for line in lines if line["split"] == "train"]
        for line in training[-round(VALIDATION_SHARE * len(training)) :]:
            line["split"] = "val"
    write_csv(split := workspace / f"{name}.csv", lines)
    semiseg.prepare(name, images=folder / "images", labels=folder / "labels", patients=split, workspace=workspace)


def minutes(record: RunRecord) -> float:
    """Of trials and training. Pretrained features are computed by the first run that needs them."""
    return (record.seconds + (record.choices.seconds if record.choices else 0)) / 60


def main(
    data: Path = DATA,
    only: str = "",
    steps: int | None = None,
    seeds: int = 1,
    settings: Annotated[list[str] | None, typer.Option("--set")] = None,
    part: str | None = None,
    test: bool = False,
    trainers: str = f"{DEFAULT},Supervised",
    workspace: Path = Path("semiseg-workspace/panel"),
) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("semiseg").setLevel(logging.INFO)
    roles, table = ["val", "test"] if test else ["val"], []
    for name, labeled in share([each for each in ROWS if not only or each[0] in only.split(",")], part):
        prepare(name, data, workspace)
        options = {"steps": steps, "seeds": seeds, "settings": pairs(settings), "workspace": workspace}
        result = semiseg.benchmark(name, trainers=trainers.split(","), labeled=[labeled], **options)
        cells = []
        for trainer in trainers.split(","):
            runs = [run for run in result.runs if run.record.identity.trainer == trainer]
            values = [[100 * run.scores(role).mean() for run in runs] for role in roles]
            values.append([minutes(run.record) for run in runs])
            cells += [f"{sum(each) / seeds:.1f}" if len(each) == seeds else "failed" for each in values]
        table.append([name, labeled, *cells])
        for problem in result.problems:
            logging.error(problem)
    columns = [*(f"{role} Dice %" for role in roles), "minutes"]
    heading("Dataset", "Labelled", *(f"{trainer}: {column}" for trainer in trainers.split(",") for column in columns))
    for line in table:
        row(*line)


if __name__ == "__main__":
    typer.run(main)
