import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.files import nifti
from helpers.runs import data_of, train
from PIL import Image

import semiseg
from semiseg.datasets.phantom import phantom, write_phantoms


@pytest.fixture(scope="module")
def hostile_report(tmp_path_factory, trained):
    root = tmp_path_factory.mktemp("hostile")
    write_phantoms(root, 4, 1, (4, 32, 32))
    for folder in ("images", "labels"):
        (root / folder / "scan03.nii.gz").rename(root / folder / "z<b>x.nii.gz")
    prepared = semiseg.prepare("P", images=root / "images", labels=root / "labels", workspace=root / "w")
    return semiseg.report(train(prepared, steps=40, init_from=trained))


def test_report_is_self_contained(hostile_report, trained):
    page = hostile_report.read_text("utf-8")
    assert "z&lt;b&gt;x" in page and "<b>x" not in page and "AAAFPM" in page
    sources = re.findall(r'(?:src|href)="(.{0,14})', page)
    assert set(sources) == {"data:image/png", "data:image/jpe"}


def test_research_material_is_under_a_fold(hostile_report):
    above, _, folded = hostile_report.read_text("utf-8").partition('<details class="research">')
    assert all(words in folded and words not in above for words in ("AAAFPM", "Learning curves", "Dice %*", "U-Net"))


@pytest.fixture
def masks(trained, stacks):
    return semiseg.predict(data_of(stacks) / "images", "masks", [trained])


def cases_in(report):
    """The new and the held-out cases that are shown, each with its number of slices."""
    parts = report.read_text("utf-8").split("<h2>How good")
    cards = [re.findall(r'role="img" aria-label="(.*?)"(.*?)</figure>', part, re.DOTALL) for part in parts]
    return [{name: card.count('class="slice"') for name, card in own} for own in cards]


def test_every_case_has_every_slice_and_a_limit_keeps_the_most_doubtful(trained, masks, monkeypatch):
    new, held_out = cases_in(semiseg.report(trained, "all.html", masks="masks"))
    assert new == {row["case"]: 4 for row in masks.rows} and len(new) == 14
    dice = trained.scores().by_case()
    assert list(held_out.items()) == [(name, 4) for name in sorted(dice, key=dice.get)]
    monkeypatch.setattr("semiseg.jobs.galleries.MOST_PREDICTED", 3)
    worst = min(masks.doubtful or masks.rows, key=lambda row: row["quality"])["case"]
    Path(f"masks/{list(new)[1]}.nii.gz").write_bytes(b"replaced")
    page = semiseg.report(trained, "few.html", masks="masks")
    assert list(cases_in(page)[0]) == [worst, list(new)[2]]
    assert all(words in page.read_text("utf-8") for words in ("The 3 most doubtful of 14 are shown", "Not shown: "))


def test_masks_of_other_scans_are_shown_on_those(trained):
    frames = [phantom(seed, (4, 32, 32))[0] for seed in (20, 21)]
    nifti("scans/cine.nii", np.stack(frames)), nifti("scans/scan01.nii", frames[0])
    semiseg.predict("scans", "masks", [trained])
    page = semiseg.report(trained, "without.html", masks="masks")
    notes = "The scans of 1 masks are not at hand", "is not the scan that scan01.nii was made for"
    assert not cases_in(page)[0] and all(note in page.read_text("utf-8") for note in notes)
    assert cases_in(semiseg.report(trained, "with.html", masks="masks", inputs="scans"))[0] == {"cine": 4, "scan01": 4}


LOOKING = """<iframe src="report.html" width="1080" height="1500" onload="
const page = this.contentDocument, view = page.querySelector('.view'), slider = page.querySelector('[type=range]');
const seen = [], look = () => seen.push(view.querySelector('.place').textContent.slice(0, 7) + view.clientWidth);
slider.value = 0; slider.dispatchEvent(new Event('input')); look();
view.click(); view.dispatchEvent(new WheelEvent('wheel', {deltaY: -1})); look();
document.title = seen.join();
"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_slices_can_be_looked_through_in_chromium(hostile_report):
    shutil.copy(hostile_report, "report.html")
    Path("looking.html").write_text(LOOKING)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --user-data-dir=profile --window-size=1100,1600 --screenshot=page.png"
    flags += " --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and not os.geteuid())
    command = ["chromium", *flags.split(), Path("looking.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    small, large = map(int, re.search(r"<title>Slice 1(\d+),Slice 2(\d+)", dom).groups())
    assert large > 2 * small
    assert (np.array(Image.open("page.png").convert("L")) < 200).mean() > 0.1  # the scans are drawn
