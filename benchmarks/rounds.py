"""Three rounds of `run`, in which the true masks of the most doubtful patients stand in for corrections.

python benchmarks/rounds.py [--only ACDC] [--steps N] [--set KEY=VALUE] [--scans N] [--no-afresh]

Dice is on the test patients, whom `run` never sees. Each later round is compared with a model that is trained from
nothing on the same labels, for as many steps as the first round's. Minutes are of the whole command.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from common import DATA, heading, row, timed

import semiseg
from semiseg.datasets.cases import Case
from semiseg.datasets.sources import Origin
from semiseg.evaluation.scores import mean
from semiseg.files import write_csv
from semiseg.jobs.finished import Run
from semiseg.records.rounds import Round, read_rounds

PATIENTS = {"Kvasir-SEG": (5, 5, 5), "ACDC": (3, 2, 2)}  # newly labelled in each round


def split(data: Path, name: str, scans: int | None) -> tuple[list[Case], list[Case]]:
    """The training cases, in the order in which their labels are taken, and the test cases."""
    folder = data / "panel" / name
    origin = Origin(str(data / name))
    if folder.exists():
        origin = Origin(None, str(folder / "images"), str(folder / "labels"), patients=str(folder / "split.csv"))
    dataset = origin.read()
    cases = [case for patient in dataset.roles for case in dataset.cases if case.patient == patient]
    train, test = ([case for case in cases if dataset.roles[case.patient] == role] for role in ("train", "test"))
    return train[:scans], test[:scans]


def write_table(path: Path, cases: list[Case], labeled: list[str]) -> None:
    rows = [
        {"case": case.name, "patient": case.patient, "image": case.image.files[0].absolute()}
        | {"mask": case.masks[0].files[0].absolute() if case.patient in labeled else "", "split": "train"}
        for case in cases
    ]
    write_csv(path, rows)


def test_dice(model: Run, table: Path) -> float:
    masks = table.with_name("test-masks")
    shutil.rmtree(masks, ignore_errors=True)
    semiseg.predict(cases=table, output=masks, models=[model])
    return 100 * semiseg.evaluate(masks, cases=table).mean()


def afresh_dice(table: Path, test: Path, model: Run, first: Round, workspace: Path) -> float:
    settings = {name: value for name, value in first.training.settings.items() if name != "steps"}
    own = {"trainer": model.record.identity.trainer, "steps": first.steps, "settings": settings}
    semiseg.prepare("afresh", cases=table, workspace=workspace)
    return test_dice(semiseg.train("afresh", resume=True, workspace=workspace, **own), test)


def next_patients(train: list[Case], labeled: list[str], count: int, out: Path) -> list[str]:
    patients = {case.name: case.patient for case in train}
    order = [entry.name for entry in semiseg.Review(out).entries()] if labeled else patients
    return list(dict.fromkeys(patients[case] for case in order if patients[case] not in labeled))[:count]


def main(
    data: Path = DATA,
    only: str = ",".join(PATIENTS),
    steps: int | None = None,
    settings: Annotated[list[str] | None, typer.Option("--set")] = None,
    scans: Annotated[int | None, typer.Option(help="Use only so many training and test scans.")] = None,
    afresh: bool = True,
) -> None:
    options = [f"--set={each}" for each in settings or ()] + [f"--steps={steps}"] * bool(steps)
    columns = ["Labelled patients", "Last model's Dice % on the new labels", "Steps", "Minutes", "Share of the first"]
    heading("Dataset", "Round", *columns, "Delivered", "Dice %", "Dice % afresh")
    for name in only.split(","):
        (train, test), labeled, seconds = split(data, name, scans), [], []
        with tempfile.TemporaryDirectory() as temporary:
            out, workspace, table, tested = (Path(temporary, each) for each in ("out", "ws", "cases.csv", "test.csv"))
            write_table(tested, test, [case.patient for case in test])
            for number, count in enumerate(PATIENTS[name], 1):
                labeled += next_patients(train, labeled, count, out)
                write_table(table, train, labeled)
                arguments = ["run", "--cases", table, "-o", out, "--workspace", workspace, *options]
                seconds.append(timed("semiseg", *arguments).seconds)
                model, rounds = Run.open(out / "model"), read_rounds(out / "model")
                latest = rounds[-1]
                row(
                    *(name, number, len(labeled), f"{100 * mean(latest.unseen.values()):.1f}" * bool(latest.unseen)),
                    *(latest.steps, f"{seconds[-1] / 60:.1f}", f"{seconds[-1] / seconds[0]:.2f}"),
                    *("yes" if latest.is_delivered else "no", f"{test_dice(model, tested):.1f}"),
                    f"{afresh_dice(table, tested, model, rounds[0], workspace):.1f}" if afresh and number > 1 else "",
                )


if __name__ == "__main__":
    typer.run(main)
