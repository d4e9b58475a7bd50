"""The user's whole loop, and the command line."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from helpers.runs import TINY, TINY_ARGUMENTS, cli, prepare_phantoms, train, workspace_of
from PIL import Image

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.jobs.benchmark import Job, on_gpus
from semiseg.planners import recipe
from semiseg.trainers import MODULES
from semiseg.trainers.ema_sm2c import EMASM2C
from semiseg.trainers.loop import Loop


@pytest.fixture
def short_runs(monkeypatch):
    for has_gpu in (False, True):
        monkeypatch.setitem(recipe._JOBS, (has_gpu, 2), recipe._JOBS[False, 2] | TINY | {"steps": 150})


def test_run_compares_delivers_and_does_only_new_work(short_runs):
    write_phantoms(Path(), 2, 4, (4, 32, 32))
    first = semiseg.run("images", "labels", "out")
    comparison = first.run.record["comparison"]
    assert comparison["folds"] == 2 and comparison["classes"]["mean"]["patients"] == 2
    assert first.run.record["patients"] == {"labeled": ["scan00", "scan01"], "val": [], "test": []}
    assert semiseg.evaluate("out/masks", "references").mean() > 0.6
    assert "Did the unlabelled scans help?" in first.report.read_text("utf-8")

    stamps = {path: path.stat().st_mtime_ns for path in Path("out/masks").glob("scan*")}
    assert semiseg.run("images", "labels", "out").run.record["finished"] == first.run.record["finished"]
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps} and len(stamps) == 4

    shutil.copy("references/scan03.nii.gz", "out/masks")
    Path("labels/scan01.nii.gz").unlink()
    second = semiseg.run("images", "labels", "out")
    assert second.masks.edited == [Path("out/masks/scan03.nii.gz")]
    assert Path("out/masks/scan03.nii.gz").read_bytes() == Path("references/scan03.nii.gz").read_bytes()
    assert Path("out/masks/scan04.nii.gz").stat().st_mtime_ns != stamps[Path("out/masks/scan04.nii.gz")]
    page = second.report.read_text("utf-8")
    assert "comparison" not in second.run.record and "there is no score" in page and "mean Dice" not in page


def test_the_best_recipe_is_a_longer_run_of_its_own(stacks, monkeypatch):
    for has_gpu in (False, True):
        monkeypatch.setitem(recipe._JOBS, (has_gpu, 2), recipe._JOBS[False, 2] | TINY | {"steps": 4})
    fast, best = (train(stacks, recipe=name) for name in ("fast", "best"))
    assert best.record["history"][-1]["step"] == 3 * fast.record["history"][-1]["step"] and best.folder != fast.folder
    write_phantoms(Path(), 1, 1, (4, 32, 32))
    assert semiseg.run("images", "labels", "out", recipe="best").run.record["settings"] == best.record["settings"]


def test_run_makes_no_comparison_that_is_too_short_to_mean_anything(short_runs, monkeypatch):
    write_phantoms(Path(), 4, 1, (4, 32, 32))
    monkeypatch.setattr(Loop, "seconds_per_step", lambda self: 1.0)
    record = semiseg.run("images", "labels", "out", minutes=1).run.record
    assert "comparison" not in record and 25 < record["settings"]["steps"] < 40


def test_run_delivers_the_baseline_if_it_is_clearly_better(short_runs, monkeypatch):
    write_phantoms(Path(), 20, 1, (4, 32, 32))
    monkeypatch.setattr(EMASM2C, "fast", EMASM2C.fast | {"learning_rate": 0.0})
    record = semiseg.run("images", "labels", "out").run.record
    assert record["trainer"] == "Supervised" and record["labeled_scans"] == 20
    assert record["comparison"]["folds"] == 1 and record["comparison"]["classes"]["mean"]["high"] < 0


def test_drafts_count_as_labels_only_once_corrected(tmp_path, trained):
    run = train(prepare_phantoms(tmp_path, 3, 5), steps=2, init_from=trained)
    cli("suggest", run.folder, "-n", "3", "--rule", "uncertain", "--csv", "next.csv", "--drafts", "drafts")
    rows = list(csv.DictReader(Path("next.csv").read_text().splitlines()))
    assert len(rows) == 3 and all(row["reason"] and row["case"] > "scan02" for row in rows)
    untouched, converted, corrected = (Path(row["draft"]) for row in rows)
    shutil.copy(untouched, "labels")
    sitk.WriteImage(sitk.ReadImage(converted), f"labels/{rows[1]['case']}.nii.gz")
    draft = sitk.ReadImage(corrected)
    assert draft.GetMetaData("Segment2_Name") == "label 3" and draft.GetMetaData("Segment2_Color")
    draft[0, 0, 0] = 1
    sitk.WriteImage(draft, f"labels/{corrected.name}")
    prepared = semiseg.prepare("P", workspace="workspace")
    assert [case.name for case in prepared.cases if case.masks][3:] == [rows[2]["case"]]
    checked = semiseg.check("images", "labels")
    assert len(checked.classes) == 3 and any(untouched.name in note for note in checked.notes)
    assert rows[2]["case"] not in [suggestion.case for suggestion in semiseg.suggest(run, 9)]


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


def test_benchmark_tabulates_a_grid_and_skips_finished_runs(stacks):
    arguments = ["benchmark", "P", "--trainers", "mplsm2c", "--labeled", "1,3", "--seeds", "2", "--steps", "2"]
    arguments += ["--set", "sigma=1,4", *TINY_ARGUMENTS, "-o", "out", "--workspace", workspace_of(stacks)]
    assert cli(*arguments, "--part", "1/2").stdout.count("Training") == 4
    result = cli(*arguments)
    assert result.stdout.count("Training") == result.stdout.count("already finished") == 4
    assert len(Path("out/results.csv").read_text().splitlines()) == 1 + 8 * 3
    assert "| MPLSM2C sigma=1 | 3 | 2 |" in Path("out/results.md").read_text("utf-8")
    assert r"$\pm$" in Path("out/results.tex").read_text("utf-8") and Image.open("out/dice.png").width > 500


def test_benchmark_gives_each_process_one_gpu(stacks):
    Path("spy.py").write_text(
        "import os, pathlib\nfrom semiseg.trainers import supervised\n"
        "pathlib.Path('gpu' + os.environ['CUDA_VISIBLE_DEVICES']).touch()\n"
        "class Spy(supervised.Supervised): pass\n"
    )
    jobs = [Job(f"spy{steps}", "spy.py", 1, 0, TINY | {"steps": steps}, {}) for steps in (2, 1)]
    errors = on_gpus(jobs, ["P", "--device=cpu", f"--workspace={workspace_of(stacks)}"], ["6", "7"])
    assert errors[0] is None and "steps=1 is not valid" in errors[1]
    assert Path("gpu6").exists() and Path("gpu7").exists()


def test_published_figures_follow_the_settings(trained):
    from semiseg.reports.published import published_dice

    record = trained.record | {"dataset": "ACDC", "identity": {"trainer": "MPLSM2C"}}
    figures = [published_dice(record, settings) for settings in ({}, {"mix": "cowmix"}, {"sigma": 9})]
    assert figures == [85.19, 69.11, None]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("plan-and-preprocess -d ACDC", "creatis"),
        ("train Nothing", "plan-and-preprocess -d Nothing"),
        ("train ../P", "cannot be the name"),
        ("train P --trainer Nope --workspace {}", "EMASM2C"),
        ("train P --labeled 8 --workspace {}", "has 7 labelled"),
        ("train P --set sigma --workspace {}", "KEY=VALUE"),
        ("predict -i . -o masks", "no trained model"),
        ("evaluate -p . -r missing", "missing does not exist"),
        ("report nothing", "semiseg runs"),
    ],
)
def test_bad_input_gets_one_line(stacks, arguments, message):
    result = cli(*arguments.format(workspace_of(stacks)).split(), ok=False)
    assert len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not list(Path().iterdir())


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "semiseg", "--help"], capture_output=True, text=True
    )
    assert "--install-completion" in imports.stdout and not re.search(r"\| +(numpy|torch)\n", imports.stderr)


def test_trainers_lists_every_method():
    listing = cli("trainers").stdout
    assert all(re.search(rf"^{name}\b", listing, re.MULTILINE) for name in MODULES)
    assert "AAAFPF (reconstruction)" in listing and "sigma_max=0.2" in listing
