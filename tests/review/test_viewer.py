"""`semiseg review` on a virtual screen, with the keys and the mouse that X delivers."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from helpers.runs import command
from PIL import ImageGrab

import semiseg
from semiseg.records.rounds import read_rounds

PACKAGE = Path(semiseg.__file__).parent / "review"
RED, GREEN, BLUE = [0], [1], [2]  # channels. Doubt is yellow, and the first two classes are red and green
needs_screen = pytest.mark.skipif(
    not (importlib.util.find_spec("napari") and shutil.which("Xvfb") and shutil.which("xdotool")),
    reason="needs semiseg[review], Xvfb and xdotool",
)


class Screen:
    def __init__(self, display):
        napari = {"NAPARI_CONFIG": "napari.yaml", "NAPARI_APPLICATION_CONFIRM_CLOSE_WINDOW": "false"}
        self.display, self.environment = display, os.environ | {"DISPLAY": display} | napari

    def xdotool(self, *arguments):
        found = subprocess.run(["xdotool", *map(str, arguments)], env=self.environment, capture_output=True, text=True)
        return found.stdout

    def title(self):
        return self.xdotool("search", "--name", "semiseg$", "getwindowname")

    def pixels(self):
        """Between napari's panels and ours."""
        return np.asarray(ImageGrab.grab(xdisplay=self.display))[30:740, 335:860].astype(int)

    def press(self, key, until):
        self.xdotool("key", key)
        wait_for(until if callable(until) else lambda: until in self.title())


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def screen():
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-screen", "0", "1200x800x24"], stdout=subprocess.PIPE) as server:
        yield Screen(f":{int(server.stdout.readline())}")
        server.terminate()


@pytest.fixture
def viewer(screen, project):
    arguments = command("review", "out", "--steps", 60)
    with subprocess.Popen(arguments, env=screen.environment, stderr=Path("log").open("w")) as process:
        try:
            wait_for(lambda: screen.title() or process.poll() is not None)
            assert process.poll() is None, Path("log").read_text()
            yield process
        finally:
            ImageGrab.grab(xdisplay=screen.display).save("screen.png")  # to look at after a failure
            process.kill()


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@needs_screen
def test_the_loop_with_keys_and_a_brush(screen, viewer):
    first, second, third, fourth, fifth, _ = (entry.name for entry in semiseg.Review("out").entries())
    drafts = {name: voxels(f"out/masks/{name}.nii.gz") for name in (first, second)}

    def tinted(more, less):
        pixels = screen.pixels()
        return pixels[..., more].min(-1) > pixels[..., less].max(-1) + 40

    wait_for(lambda: tinted(RED + GREEN, BLUE).sum() > 500 and not screen.pixels()[60:80, 100:].any())  # fitted in
    screen.xdotool("search", "--name", "semiseg$", "windowfocus", "--sync", "mousemove", 600, 400, "click", 1)
    screen.press("d", until=lambda: not tinted(RED + GREEN, BLUE).any())
    assert first in screen.title() and tinted(GREEN, RED).sum() > 500
    screen.press("a", until=second)
    assert np.array_equal(voxels(f"labels/{first}.nii.gz"), drafts[first])

    screen.xdotool("key", 2, "mousemove", 380, 190, "mousedown", 1)
    wait_for(lambda: tinted(RED, GREEN + BLUE)[160, 50])
    wait_for(lambda: screen.xdotool("mousemove", 440, 191, "mousemove", 440, 190) or tinted(RED, GREEN + BLUE)[160, 80])
    screen.xdotool("mouseup", 1)
    screen.xdotool("mousemove", 380, 260, "click", 1)
    wait_for(lambda: tinted(RED, GREEN + BLUE)[230, 45])
    screen.press("ctrl+z", until=lambda: not tinted(RED, GREEN + BLUE)[230, 45])
    screen.xdotool("mousemove", 440, 190)
    screen.press("s", until=third)
    painted = np.argwhere(voxels(f"labels/{second}.nii.gz") != drafts[second])
    assert len({*painted[:, 0]}) == 1 and painted[:, 1:].max() < 10  # anterior and right, as the screen's top left

    screen.xdotool("key", "ctrl+shift+z")  # the last case's stroke is not there to be redone
    screen.press("k", until=f"{fourth} – 2 to review, 1 skipped, 3 labelled")
    screen.xdotool("click", 1)
    wait_for(lambda: tinted(RED, GREEN + BLUE)[160, 105])
    screen.press("n", until=fifth)
    reasons = {entry.name: entry.reason for entry in semiseg.Review("out").entries()}
    assert [name for name in reasons if "not saved" in reasons[name]] == [fourth]

    for name in (first, second):  # a better correction than that stroke
        shutil.copy(f"references/{name}.nii.gz", "labels")
    old, shown = Path(f"out/masks/{fifth}.nii.gz").read_bytes(), screen.pixels()
    screen.press("shift+l", until=lambda: len(read_rounds(Path("out/model"))) == 2)
    wait_for(lambda: Path(f"out/masks/{fifth}.nii.gz").read_bytes() != old and (screen.pixels() != shown)[200:].any())
    assert read_rounds(Path("out/model"))[-1].steps == 60
    screen.xdotool("click", 1)
    wait_for(lambda: tinted(RED, GREEN + BLUE)[160, 105])
    screen.press("ctrl+w", until=lambda: viewer.poll() is not None)
    assert semiseg.Review("out").open(fifth).unsaved is not None
    assert viewer.returncode == 0 and "Traceback" not in Path("log").read_text()


def test_closing_its_input_cancels_a_round(project):
    arguments = [sys.executable, "-m", "semiseg.review.round", '{"output": "out", "steps": 100000}']
    result = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1].startswith('"Cancelled') and len(read_rounds(Path("out/model"))) == 1


def test_without_the_extra_the_command_says_how_to_install_it():
    program = "import sys, semiseg.cli; sys.modules['napari'] = None; semiseg.cli.main()"
    result = subprocess.run([sys.executable, "-c", program, "review", "out"], capture_output=True, text=True)
    assert result.returncode == 1 and "pip install '.[review]'" in result.stderr


def test_the_plugin_uses_only_the_public_api():
    source = "".join(path.read_text("utf-8") for path in PACKAGE.glob("*.py"))
    used = set(re.findall(r"\bsemiseg\.(\w+)", source))
    assert "Review" in used and used <= {*semiseg.__all__, "review"} and "review._" not in source
