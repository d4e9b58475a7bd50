"""Is our RTSTRUCT valid, and does another program read the mask back? Needs dicom3tools and plastimatch.

python benchmarks/rtstruct.py
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import typer
from common import DATA, heading, row
from scipy.ndimage import binary_erosion

from semiseg.images.dicom_export import write_rtstruct
from semiseg.images.discovery import list_folder
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Label, Source


def main(data: Path = DATA) -> None:
    folder = data / "sarcoma-mr"
    (series,) = list_folder(folder / "dicom").scans
    grid = read_scan(series).grid
    tumour = read_mask(Source("tumour", (folder / "mask.nii.gz",)), grid).indices > 0
    inner, core = (binary_erosion(tumour, np.ones((1, 3, 3)), steps) for steps in (3, 8))
    heading("Mask", "Errors from dciodvfy", "Dice of plastimatch's reading")
    for name, mask in {"The tumour": tumour, "Its rim, with an island inside": tumour & ~inner | core}.items():
        with tempfile.TemporaryDirectory() as temporary:
            written, back = Path(temporary, "structures.dcm"), Path(temporary, "back")
            write_rtstruct(written, [mask.view(np.uint8)], [Label(1, "tumour")], series)
            checked = subprocess.run(["dciodvfy", written], capture_output=True, text=True).stderr
            options = ["--input", written, "--referenced-ct", folder / "dicom", "--output-prefix", back]
            subprocess.run(["plastimatch", "convert", *options], capture_output=True, check=True)
            found = read_mask(Source("back", (back / "tumour.mha",)), grid).indices > 0
        dice = 2 * (found & mask).sum() / (found.sum() + mask.sum())
        row(name, sum(line.startswith("Error") for line in checked.splitlines()), f"{dice:.4f}")


if __name__ == "__main__":
    typer.run(main)
