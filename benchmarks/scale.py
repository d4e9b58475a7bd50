"""Ten times the scans, a pool that does not fit, a large CT and picture, and a header that is too large.

python benchmarks/scale.py
"""

import gzip
import os
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import typer
from common import DATA, copy_acdc, generated_ct, heading, row, timed
from PIL import Image

from semiseg.jobs.finished import Run

CAPPED = "import resource as r; r.setrlimit(r.RLIMIT_AS, (2**31, 2**31)); from semiseg.cli import main; main()"


def more_scans(data: Path, steps: int) -> None:
    copy_acdc(data, "train", Path("1"), Path("labels"))
    Path("10").mkdir()
    for path in sorted(Path("labels").iterdir())[14:]:
        path.unlink()
    for path in Path("1").iterdir():
        image, is_labeled = nibabel.load(path), Path("labels", path.name.replace("_0000", "")).exists()
        voxels = np.asarray(image.dataobj)
        for copy in range(1 if is_labeled else 10):  # shifted, so that no two are the same scan
            shifted = nibabel.Nifti1Image(np.roll(voxels, copy, 0), None, image.header)
            nibabel.save(shifted, Path("10", f"copy{copy}-" * bool(copy) + path.name))
    for times in ("1", "10"):
        timing = timed("semiseg", "plan-and-preprocess", "-d", times, "--images", times, "--labels", "labels")
        row(f"Preprocess ACDC's unlabelled scans x{times}", timing)
    for times, pool in (("1", 0), ("1", 50), ("10", 50)):
        name = f"x{times}-{pool}"
        timing = timed("semiseg", "train", times, "--steps", steps, "--set", f"pool_mb={pool}", "--name", name)
        rate = steps / Run.open(name).record.seconds
        row(f"Train on x{times}, pool_mb={pool}", f"{rate:.1f} steps/s, {timing.gigabytes:.2f} GB")


def large_ct() -> None:
    for folder, volume in zip(
        ("ct", "ct-labels", "large"), (*generated_ct((96, 96, 64)), generated_ct((512, 512, 700))[0])
    ):
        Path(folder).mkdir()
        nibabel.save(volume, Path(folder, "a.nii"))
    timed("semiseg", "plan-and-preprocess", "-d", "ct", "--images", "ct", "--labels", "ct-labels")
    for configuration in ("2d", "3d_fullres"):
        timed("semiseg", "train", "ct", configuration, "--trainer=Supervised", "--steps=60", "--name", configuration)
        timing = timed("semiseg", "predict", "-i", "large", "-o", configuration, "-m", configuration, "--no-tta")
        row(f"Predict 512 x 512 x 700, 15 classes, {configuration}, --no-tta", timing)


def large_picture() -> None:
    """120 classes as squares of their own grey, to train on and, tiled, to predict."""
    mask = np.kron(np.arange(121, dtype=np.uint8).reshape(11, 11), np.ones((20, 20), np.uint8))
    for folder, array in (("atlas", 2 * mask + 1), ("atlas-labels", mask), ("wide", np.tile(2 * mask + 1, (11, 11)))):
        Path(folder).mkdir()
        noise = np.random.default_rng(0).integers(0, 9, array.shape, np.uint8) * (array is not mask)
        Image.fromarray((array + noise)[:2400, :2400]).save(Path(folder, "a.png"))
    timed("semiseg", "plan-and-preprocess", "-datlas", "--images=atlas", "--labels=atlas-labels", "--class=*=*")
    timed("semiseg", "train", "atlas", "--trainer=Supervised", "--steps=5", "--set=coarsen=1", "--name=atlas")
    timing = timed("semiseg", "predict", "-i", "wide", "-o", "wide-masks", "-m", "atlas", "--no-tta")
    row("Predict a 2,400² picture, 120 classes, --no-tta", timing)


def oversized() -> None:
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    header["vox_offset"] = 352
    Path("huge").mkdir()
    Path("huge/a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    timing = timed("python", "-c", CAPPED, "check", "--images", "huge", status=1)
    assert "2^31" in timing.output, timing.output
    row("Refuse a 4000³ header under a 2 GB cap", timing)


def main(data: Path = DATA, steps: int = 300, only: str = "") -> None:
    """--only is one of oversized, picture, ct and scans."""
    data = data.resolve()
    heading("Job", "Result")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        jobs = {"oversized": oversized, "picture": large_picture, "ct": large_ct}
        for name, job in (jobs | {"scans": lambda: more_scans(data, steps)}).items():
            if only in ("", name):
                job()
        os.chdir(data)


if __name__ == "__main__":
    typer.run(main)
