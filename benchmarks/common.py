"""Timing whole processes, and the data that the benchmarks share."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import psutil

from semiseg.datasets import acdc

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass
class Timing:
    seconds: float
    gigabytes: float  # peak resident memory of the process and its children
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def timed(program: str, *arguments: object, environment: dict[str, str] | None = None, status: int = 0) -> Timing:
    """Run one of this Python's programs."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log, env=os.environ | (environment or {}))
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.returncode = process.wait(0.05)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if process.returncode != status:
        raise subprocess.SubprocessError(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return Timing(seconds, peak / 1e9, output)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells: object) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def copy_acdc(data: Path, role: str, images: Path, labels: Path, count: int | None = None) -> None:
    """One part of the standard split, named as nnU-Net wants it."""
    dataset = acdc.read(data / "ACDC")
    assert dataset, f"{data} has no ACDC folder"
    cases = [case for patient in dataset.roles for case in dataset.cases if case.patient == patient]
    for folder in (images, labels):
        folder.mkdir(parents=True, exist_ok=True)
    for case in [case for case in cases if dataset.roles[case.patient] == role][:count]:
        shutil.copyfile(case.image.files[0], images / f"{case.name}_0000.nii.gz")
        shutil.copyfile(case.masks[0].files[0], labels / f"{case.name}.nii.gz")


def generated_ct(shape: tuple[int, int, int]) -> tuple[nibabel.Nifti1Image, nibabel.Nifti1Image]:
    """Fourteen blocks of different density in a body, with the background 15 classes."""
    mask = np.zeros(shape, np.uint8, order="F")
    for label in range(1, 15):
        x, y, z = shape[0] // 2 + 14 * (label % 4 - 2), shape[1] // 2 + 14 * (label // 4 - 2), shape[2] // 2
        mask[x : x + 6 + label // 2, y : y + 12, z - 6 - label : z + 6] = label
    image = np.random.default_rng(0).integers(-20, 20, shape[::-1], np.int16).T + mask.astype(np.int16) * 60
    image[:8] = -1000
    return nibabel.Nifti1Image(image, np.eye(4)), nibabel.Nifti1Image(mask, np.eye(4))
