from pathlib import Path

from helpers.runs import TINY_ARGUMENTS, cli, workspace_of
from PIL import Image

from semiseg.jobs.gpu_queue import on_gpus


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
    common = ["P", "--trainer=spy.py", *TINY_ARGUMENTS, "--device=cpu", f"--workspace={workspace_of(stacks)}"]
    errors = on_gpus({f"spy{steps}": [*common, f"--steps={steps}"] for steps in (2, 1)}, ["6", "7"])
    assert errors[0] is None and "steps=1 is not valid" in errors[1]
    assert Path("gpu6").exists() and Path("gpu7").exists()
