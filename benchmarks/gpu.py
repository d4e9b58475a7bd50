"""All that a GPU should be asked first, within 8 minutes: raw ACDC to masks, the CUDA tests, step times and a profile.

python benchmarks/gpu.py [--device cpu --steps 20]

A part that fails or runs out of time says so, and the next one starts. On a CPU the tests skip, and the rest runs.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
import typer
from common import DATA, copy_acdc, heading, row, timed

import semiseg
from semiseg.devices import choose_device, compute_dtype, describe
from semiseg.jobs.finished import Run
from semiseg.jobs.request import Request
from semiseg.planners.prepared import Prepared
from semiseg.planners.training_set import TrainingSet, first_patients
from semiseg.sampling.loading import training_data
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.trainers.base import Trainer
from semiseg.workspace import Workspace

ROOT = Path(__file__).resolve().parents[1]
METHODS = (DEFAULT, "MPLSM2C", "UniMatch", "AAAFPF", "Supervised")
LABELED = 7


def whole_job(data: Path, device: str, steps: int | None, seconds: float) -> None:
    """Three cold processes, as a user runs them. A slow card gets a shorter run, and the table says so."""
    copy_acdc(data, "test", Path("scans"), Path("references"))
    heading("Phase", "Seconds")
    preparing = timed("semiseg", "plan-and-preprocess", "-d", "ACDC", "--source", data / "ACDC")
    row("plan-and-preprocess", f"{preparing.seconds:.1f}")
    trainer = new_trainer(DEFAULT, device)
    steps = steps or min(trainer.settings.steps, int(seconds / trainer.stepper.seconds_per_step(trainer.schedule)))
    trainer.stepper.release()
    options = ["--labeled", LABELED, "--name", "default", "--steps", steps, "--device", device]
    training = timed("semiseg", "train", "ACDC", *options)
    record = Run.open("default").record
    row(
        f"train: {steps} of the default's {trainer.settings.steps} steps, with the capture",
        f"{record.step_seconds:.1f}",
    )
    row("train: validation, the prior and checkpoints", f"{record.seconds - record.step_seconds:.1f}")
    row("train: start-up, loading and scoring", f"{training.seconds - record.seconds:.1f}")
    predicting = timed("semiseg", "predict", "-i", "scans", "-o", "masks", "--device", device)
    row("predict 40 volumes", f"{predicting.seconds:.1f}")
    row("Raw ACDC to masks", f"{preparing.seconds + training.seconds + predicting.seconds:.1f}")
    print(f"\nTest Dice {100 * semiseg.evaluate('masks', 'references').mean():.2f}.", *record.warnings)


def new_trainer(name: str, device: str) -> Trainer:
    prepared, chosen = Prepared.load(Workspace().dataset_folder("ACDC")), choose_device(device)
    cases, request = TrainingSet(prepared, "2d", first_patients(prepared, LABELED)), Request(find_trainer(name))
    plans = request.plans(cases, request.settings(cases, chosen))
    return request.method.create(plans, training_data(cases, plans, chosen, most=4), chosen)


def step_times(device: str, deadline: float) -> None:
    heading("Method", "ms a step", "Seconds to capture, check and time it", "Replayed")
    for name in METHODS:
        if time.monotonic() > deadline:
            raise TimeoutError(f"no time was left for {name}")
        trainer, started = new_trainer(name, device), time.monotonic()
        seconds = trainer.stepper.seconds_per_step(trainer.schedule)
        replayed = trainer.stepper.warnings or ["yes" if trainer.stepper.record else "not on this device"]
        row(name, f"{1000 * seconds:.1f}", f"{time.monotonic() - started:.1f}", *replayed)
        trainer.stepper.release()


def kernel_profile(device: str, steps: int = 10) -> None:
    trainer = new_trainer(DEFAULT, device)
    stepper, schedule = trainer.stepper, trainer.schedule
    stepper.step = schedule.steps // 2
    stepper.take(schedule)
    with torch.profiler.profile() as profile:
        for _ in range(steps):
            stepper.take(schedule)
        stepper.rate.item()  # waits for the device
    print(f"The kernels of {steps} default steps:")
    order = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    print(profile.key_averages().table(sort_by=order, row_limit=25, max_name_column_width=70))


def cuda_tests(deadline: float) -> None:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--tb=short"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=max(deadline - time.monotonic(), 1))


def main(data: Path = DATA, device: str = "cuda", steps: int | None = None, minutes: float = 8) -> None:
    data, deadline, failed = data.resolve(), time.monotonic() + 60 * minutes, False
    chosen = choose_device(device)
    print(f"{describe(chosen)}, {compute_dtype(chosen)}, torch {torch.__version__}")
    parts = (
        lambda: whole_job(data, device, steps, 60 * minutes / 5),
        lambda: step_times(device, deadline),
        lambda: kernel_profile(device),
        lambda: cuda_tests(deadline),
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in parts:
            print(flush=True)
            try:
                part()
            except Exception:  # what the other parts show is needed to mend this one
                traceback.print_exc()
                failed = True
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
