"""`check` against the number of files: python benchmarks/checking.py [--other CHECKOUT] [--counts 2000 20000].

It prints processor time, which other jobs on the machine disturb less than they do the clock.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from common import heading, row
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]


def write_cases(folder: Path, count: int, ending: str, side: int) -> None:
    """Noisy discs, each with its mask."""
    random, (y, x) = np.random.default_rng(0), np.indices((side, side)) / side
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        mask = np.hypot(y - random.uniform(0.4, 0.6), x - random.uniform(0.4, 0.6)) < 0.2
        image = (70 + 90 * mask + random.normal(0, 12, mask.shape)).clip(0, 255)
        for name, array in ((f"images/s{index:05}", image), (f"labels/s{index:05}_mask", 255 * mask)):
            path, pixels = folder / f"{name}{ending}", array.astype(np.uint8)
            if ending == ".mhd":
                sitk.WriteImage(sitk.GetImageFromArray(pixels), path)
            else:
                Image.fromarray(pixels).save(path, compress_level=1)


def processor_seconds(checkout: Path, folder: Path, *arguments: str) -> float:
    before = os.times()
    command = [sys.executable, "-m", "semiseg", "check", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, help="another checkout to time on the same files")
    parser.add_argument("--counts", type=int, nargs="+", default=[2000, 20000], help="of pictures")
    parser.add_argument("--mhd-counts", type=int, nargs="*", default=[500, 2000], help="of .mhd files")
    parser.add_argument("--side", type=int, default=64, help="of a picture, in pixels")
    arguments = parser.parse_args()
    heading("Files", "Cases", "Folders", "Table of cases", *["Other checkout"] * bool(arguments.other))
    for ending, counts in ((".png", arguments.counts), (".mhd", arguments.mhd_counts)):
        for count in counts:
            with tempfile.TemporaryDirectory() as temporary:
                write_cases(folder := Path(temporary), count, ending, arguments.side)
                folders = "--images", "images", "--labels", "labels"
                seconds = [
                    processor_seconds(ROOT, folder, *folders, "--csv", "cases.csv"),
                    processor_seconds(ROOT, folder, "--cases", "cases.csv"),
                ]
                if arguments.other:
                    seconds.append(processor_seconds(arguments.other.resolve(), folder, *folders))
            row(ending, count, *(f"{each:.1f} s, {1000 * each / count:.2f} ms a case" for each in seconds))


if __name__ == "__main__":
    main()
