"""Every command and the Python API, on small and large inputs, with peak memory."""

import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from common import Timing, copy_acdc, generated_ct, heading, row, timed
from PIL import Image

from semiseg.datasets.phantom import phantom

STEPS = 100
IN_PYTHON = """
import pathlib, sys, time, semiseg, SimpleITK as sitk
model, images = semiseg.Model(sys.argv[1]), [sitk.ReadImage(path) for path in pathlib.Path(sys.argv[2]).iterdir()]
started = time.perf_counter()
for image in images:
    model.predict(image, tta=sys.argv[3] == "True")
print(time.perf_counter() - started)
"""


def time_commands(data: Path) -> None:
    """Each dataset has images/ and labels/ to train on, and scans/ and references/ to predict."""
    columns = {
        "100 pictures of 256²": steps_of(pictures()),
        "ACDC": steps_of(acdc(data)),
        "Hippocampus": steps_of(hippocampus(data)),
        "CT": steps_of(ct(), tta=False),
    }
    heading("", *columns)
    for job in columns["ACDC"]:
        row(job, *(timings[job] for timings in columns.values()))
    print()
    heading("Command", "Time, peak memory")
    folders = "--images pictures/images --labels pictures/labels"
    for line in (
        *("--help", "runs", "trainers", "demo"),
        f"run {folders} -o out --minutes 0.5",
        "benchmark pictures --trainers EMASM2C,Supervised --steps 50",
    ):
        row(f"`{line.replace(f' {folders}', ' ...')}`", timed("semiseg", *line.split()))


def steps_of(root: Path, tta: bool = True) -> dict[str, Timing]:
    name, folders = root.name, ["--images", root / "images", "--labels", root / "labels"]
    commands = {
        "check": ["--images", root / "scans", "--labels", root / "references"],
        "plan-and-preprocess": ["-d", name, *folders],
        "train": [name, "--labeled", 1, "--steps", STEPS, "--name", f"{name}-run"],
        "predict": ["-i", root / "scans", "-o", root / "masks", "-m", f"{name}-run", *["--no-tta"] * (not tta)],
        "evaluate": ["-p", root / "masks", "-r", root / "references"],
        "report": [f"{name}-run"],
        "suggest": [f"{name}-run"],
    }
    timings = {f"`{command}`": timed("semiseg", command, *options) for command, options in commands.items()}
    loaded = timed("python", "-c", IN_PYTHON, f"{name}-run", root / "scans", tta)
    return timings | {"`Model.predict`, once loaded": replace(loaded, seconds=float(loaded.output.split()[-1]))}


def new_dataset(name: str) -> Path:
    for folder in ("images", "labels", "scans", "references"):
        Path(name, folder).mkdir(parents=True)
    return Path(name)


def pictures() -> Path:
    root = new_dataset("pictures")
    for index in range(200):
        image, mask = (array[0] for array in phantom(index, (1, 256, 256)))
        images, labels = ("images", "labels") if index < 100 else ("scans", "references")
        Image.fromarray((image / 2).clip(0, 255).astype(np.uint8)).save(root / images / f"{index}.png")
        if not 10 <= index < 100:
            Image.fromarray(mask).save(root / labels / f"{index}.png")
    return root


def acdc(data: Path) -> Path:
    root = new_dataset("hearts")
    copy_acdc(data, "train", root / "images", root / "all-labels")
    for path in sorted((root / "all-labels").iterdir())[:6]:
        shutil.copy(path, root / "labels")
    copy_acdc(data, "test", root / "scans", root / "references")
    return root


def hippocampus(data: Path) -> Path:
    root = new_dataset("brains")
    for index, path in enumerate(sorted((data / "Hippocampus/images").iterdir())):
        images, labels = ("images", "labels") if index < 208 else ("scans", "references")
        shutil.copy(path, root / images)
        if not 5 <= index < 208:
            shutil.copy(data / "Hippocampus/labels" / path.name, root / labels)
    return root


def ct() -> Path:
    """Two small volumes to train on, and a large one to predict."""
    root = new_dataset("ct")
    for folders, name, shape in (
        (["images", "labels"], "a", (96, 96, 64)),
        (["images"], "b", (96, 96, 72)),
        (["scans", "references"], "large", (512, 512, 200)),
    ):
        for folder, volume in zip(folders, generated_ct(shape)):
            nibabel.save(volume, root / folder / f"{name}.nii")
    return root
