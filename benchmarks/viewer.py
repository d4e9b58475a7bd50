"""The viewer's speed, and the README's picture. Both need a screen: `xvfb-run -s '-screen 0 1400x760x24'`.

python benchmarks/viewer.py speed      # from a key to the next ACDC case, drawn
python benchmarks/viewer.py picture    # docs/review.png, from generated scans
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from common import DATA, copy_acdc, heading, row, timed
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.review.panel import Panel
from semiseg.review.plugin import open_viewer

app = typer.Typer()
SMALL = ["--set=patch=64", "--set=width=8", "--set=max_width=32", "--set=trials=false"]


def run(folder: Path, *options: str) -> None:
    """In a process of its own, as the viewer would."""
    folders = ["--images", folder / "images", "--labels", folder / "labels", "-o", folder / "out"]
    timed("semiseg", "run", *folders, "--workspace", folder / "workspace", *SMALL, *options)


def opened(folder: Path) -> Panel:
    panel = open_viewer(semiseg.Review(folder / "out"), {})
    panel.window().activateWindow()
    QTest.qWait(2000)
    return panel


@app.command()
def speed(data: Path = DATA, presses: int = 20) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        copy_acdc(data, "train", folder / "images", folder / "labels")
        for path in sorted((folder / "labels").iterdir())[2:]:
            path.unlink()
        run(folder, "--steps=100", "--set=mirror=off")  # the masks need not be good
        panel = opened(folder)
        heading("Key", "Median s", "Slowest s", "Median s of processor time")
        for title, key in (("Next", Qt.Key.Key_N), ("Accept", Qt.Key.Key_A)):
            times = []
            for _ in range(presses):
                before, started = panel.name, np.array([time.perf_counter(), time.process_time()])
                QTest.keyClick(panel.window(), key)
                QApplication.processEvents()
                panel.window().repaint()
                times.append([time.perf_counter(), time.process_time()] - started)
                assert panel.name != before
            wall, processor = np.transpose(times)
            row(title, *(f"{seconds:.2f}" for seconds in (np.median(wall), wall.max(), np.median(processor))))


@app.command()
def picture(output: Path = Path(__file__).parents[1] / "docs" / "review.png") -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_phantoms(folder, 1, 13, (4, 128, 128), (8, 1, 1))
        options = ["--class=crescent=1", "--class=ring=2", "--class=core=3", "--steps=700"]
        run(folder, *options)
        for entry in semiseg.Review(folder / "out").entries()[:2]:  # the generator's masks stand in for corrections
            semiseg.accept(folder / "out", [folder / "references" / f"{entry.name}.nii.gz"])
        run(folder, *options)
        opened(folder).window().grab().save(str(output))


if __name__ == "__main__":
    app()
