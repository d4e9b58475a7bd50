"""Every other command and the Python API, on small and large inputs, with peak memory.

python benchmarks/commands.py ACDC_RUN_FOLDER
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import typer
from common import DATA, copy_acdc, row, timed
from PIL import Image

import semiseg
from semiseg.datasets.phantom import phantom


def write_pictures(count: int) -> None:
    for folder in ("pictures", "picture-labels"):
        Path(folder).mkdir()
    for index in range(count):
        image, mask = (array[0] for array in phantom(index, (1, 256, 256)))
        Image.fromarray((image / 2).clip(0, 255).astype(np.uint8)).save(f"pictures/{index}.png")
        if index < 3:
            Image.fromarray(mask).save(f"picture-labels/{index}.png")


def main(run: Path, data: Path = DATA) -> None:
    run, data = run.resolve(), data.resolve()
    row("Command", "Input", "Time, peak memory"), row(*["---"] * 3)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)

        def command(given: str, *arguments: object) -> None:
            row(f"`{arguments[0]}`", given, timed("semiseg", *arguments))

        command("", "--help")
        command("", "trainers")
        write_pictures(100)
        for name, images, labels, given in (
            ("pictures", "pictures", "picture-labels", "100 PNG pictures of 256²"),
            ("hippocampus", data / "Hippocampus/images", data / "Hippocampus/labels", "Hippocampus, 260 volumes"),
        ):
            command(given, "check", "--images", images, "--labels", labels)
            command(given, "plan-and-preprocess", "-d", name, "--images", images, "--labels", labels)
        command("the pictures, 150 steps", "train", "pictures", "--steps", 150, "--name", "pictures")
        command("the pictures", "predict", "-i", "pictures", "-o", "picture-masks", "-m", "pictures")
        command("", "runs")
        command("ACDC", "report", run, "-o", "report.html")
        row("", "the report's size", f"{Path('report.html').stat().st_size / 1e6:.1f} MB")
        command("ACDC's unlabelled scans", "suggest", run, "--drafts", "drafts")

        copy_acdc(data, "test", Path("test"), Path("references"))
        sitk.ProcessObject.SetGlobalWarningDisplay(False)  # ACDC's affines disagree with their spacing
        images = [sitk.ReadImage(path) for path in Path("test").iterdir()]
        command("one ACDC volume", "predict", "-i", next(Path("test").iterdir()), "-o", "one", "-m", run)
        model, started = semiseg.Model(run), time.perf_counter()
        for image in images:
            model.predict(image)
        row("`Model.predict`", "an ACDC volume, mean of 40", f"{(time.perf_counter() - started) / len(images):.2f} s")
        os.chdir(data)


if __name__ == "__main__":
    typer.run(main)
