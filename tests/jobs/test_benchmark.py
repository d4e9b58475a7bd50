import csv
from pathlib import Path

import numpy as np
import pytest
from helpers.runs import TINY, TINY_ARGUMENTS, cli, train, workspace_of
from PIL import Image
from scipy.stats import ttest_rel

import semiseg
from semiseg.jobs.gpu_queue import on_gpus

TRAINER = """
from semiseg.trainers import supervised

def weight():
    return {weight}  # {comment}

class Mine(supervised.Supervised):
    def labeled_losses(self, labeled):
        return {{name: weight() * loss for name, loss in super().labeled_losses(labeled).items()}}
"""


def benchmark(stacks, settings=None, **options):
    return semiseg.benchmark("P", steps=2, settings=TINY | (settings or {}), workspace=workspace_of(stacks), **options)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_benchmark_tabulates_a_grid_and_skips_finished_runs(stacks):
    arguments = ["benchmark", "P", "--trainers=mplsm2c,Supervised", "--labeled=1", "--seeds=2", "--steps=12"]
    arguments += ["--set=sigma=1,4", "--set=head_init=random", *TINY_ARGUMENTS]
    arguments += ["-o", "out", "--workspace", workspace_of(stacks)]
    assert cli(*arguments, "--part", "1/2").stdout.count("Training M") == 2
    result = cli(*arguments)
    assert result.stdout.count("already finished") == 3  # sigma is not Supervised's, so that has one row
    assert len(rows_of("out/results.csv")) == 6 * 3 and len(rows_of("out/cases.csv")) == 6 * 2 * 3
    assert "| MPLSM2C sigma=1 | 1 | 2 |" in Path("out/results.md").read_text("utf-8")
    paper = Path("out/results.tex").read_text("utf-8")
    assert r"$\pm$" in paper and r"\textbf" in paper and r"\toprule" in paper and Image.open("out/dice.png").width > 500

    def by_patient(method):
        own = [row for row in rows_of("out/cases.csv") if row["method"] == method]
        return [np.mean([float(row["dice"]) for row in own if row["patient"] == name]) for name in ("scan08", "scan09")]

    for test in rows_of("out/tests.csv"):
        expected = ttest_rel(by_patient(test["method"]), by_patient(test["baseline"]))
        assert test["baseline"] == "Supervised" and float(test["p"]) == pytest.approx(expected.pvalue, abs=2e-3)


def test_an_edited_trainer_never_gets_its_old_results(stacks):
    runs = []
    for weight, comment in ((1, "first"), (1, "reworded"), (2, "edited")):
        Path("mine.py").write_text(TRAINER.format(weight=weight, comment=comment))
        runs += benchmark(stacks, trainers=["mine.py"]).runs
    assert runs[0] == runs[1] and runs[2].folder != runs[0].folder and runs[0].folder.exists()
    with pytest.raises(semiseg.SemisegError, match="code has changed"):
        train(stacks, trainer="mine.py", steps=2, resume=True)


def test_runs_of_another_release_are_kept_and_not_tabulated(stacks, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("semiseg.jobs.request.__version__", "0.0.1")
        (old,) = benchmark(stacks, trainers=["Supervised"], labeled=[2]).runs
    (new,) = benchmark(stacks, trainers=["Supervised"], labeled=[2]).runs
    assert new.record.identity.release == semiseg.__version__ and old.folder.exists() and old.folder != new.folder


@pytest.mark.parametrize(
    "options, message",
    [
        ({"settings": {"sigma_max": 1}}, "none of these trainers has it"),
        ({"settings": {"mix": "cutmix", "sigma": 3}}, "sigma would have no effect, because mix is cutmix"),
        ({"baseline": "BCP"}, "no row of this benchmark"),
    ],
)
def test_mistakes_show_before_training(stacks, options, message):
    with pytest.raises(semiseg.SemisegError, match=message):
        benchmark(stacks, **options)


def test_benchmark_gives_each_process_one_gpu(stacks):
    Path("spy.py").write_text(
        "import os, pathlib\nfrom semiseg.trainers import supervised\n"
        "pathlib.Path('gpu' + os.environ['CUDA_VISIBLE_DEVICES']).touch()\n"
        "class Spy(supervised.Supervised): pass\n"
    )
    common = ["P", "--trainer=spy.py", *TINY_ARGUMENTS, "--device=cpu", f"--workspace={workspace_of(stacks)}"]
    errors = on_gpus({f"spy{steps}": [*common, f"--steps={steps}"] for steps in (2, 1)}, ["6", "7"])
    assert errors[0] is None and "steps=1 is not valid" in errors[1]
    assert Path("gpu6").exists() and Path("gpu7").exists()
