import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers.runs import train
from PIL import Image

import semiseg
from semiseg.datasets.phantom import write_phantoms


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
    assert len(sources) == 3 and set(sources) == {"data:image/png"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_report_renders_in_chromium(hostile_report):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += (
        " --disable-component-update --user-data-dir=profile --window-size=1100,2400 --screenshot=page.png --dump-dom"
    )
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        ["chromium", *flags.split(), hostile_report.as_uri()], capture_output=True, text=True, check=True
    )
    assert "z&lt;b&gt;x" in dom.stdout
    assert (np.array(Image.open("page.png").convert("L")) < 200).mean() > 0.1  # the scans are drawn
