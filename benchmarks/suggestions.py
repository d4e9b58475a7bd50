"""Suggested against random next patients on ACDC: start with one labelled patient, add two, and train again.

python benchmarks/suggestions.py --steps 1000
"""

import statistics
import tempfile
from pathlib import Path

import typer
from common import DATA, heading, row

import semiseg
from semiseg.devices import choose_device
from semiseg.jobs.finished import Run
from semiseg.jobs.fitting import fit
from semiseg.jobs.request import Request
from semiseg.jobs.suggest import RULES
from semiseg.planners.training_set import TrainingSet
from semiseg.records.training import Roles
from semiseg.trainers import DEFAULT, find_trainer


def main(data: Path = DATA, steps: int = 1000, seeds: int = 3, added: int = 2, trainer: str = DEFAULT) -> None:
    device, method = choose_device(), find_trainer(trainer)
    with tempfile.TemporaryDirectory() as workspace:
        prepared = semiseg.prepare("ACDC", source=data / "ACDC", workspace=workspace)

        def train(patients: list[str], seed: int) -> Run:
            cases = TrainingSet(prepared, "2d", Roles(patients, prepared.split["val"], []))  # a default is being chosen
            folder = Path(workspace, "runs", f"{'-'.join(patients)}-{seed}")
            return fit(cases, Request(method, given={"steps": steps}, seed=seed), folder, device)

        heading("Seed", "One patient", *RULES)
        results = []
        for seed, first in enumerate(prepared.split["train"][:seeds]):
            runs = [train([first], seed)]
            for rule in RULES:
                chosen = semiseg.suggest(runs[0], added, rule=rule, seed=seed, workspace=workspace)
                runs.append(train([first, *(suggestion.patient for suggestion in chosen)], seed))
            results.append([100 * run.scores("val").mean() for run in runs])
            row(seed, *(f"{dice:.1f}" for dice in results[-1]))
        row("mean", *(f"{statistics.mean(column):.1f}" for column in zip(*results)))


if __name__ == "__main__":
    typer.run(main)
