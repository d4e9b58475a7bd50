"""semiseg beside stock nnU-Net and medpy: the same ACDC files and device, in whole processes."""

import json
import math
import os
import shutil
from pathlib import Path

from common import Timing, copy_acdc, heading, row, timed

import semiseg
from semiseg.devices import choose_device
from semiseg.jobs.finished import Run
from semiseg.planners.prepared import Prepared

HERE = Path(__file__).resolve().parent
DATASET = "Dataset001_ACDC"
LABELED = 7


def time_peers(data: Path, steps: int | None, dice: float, patience: float) -> None:
    heading("Job", "semiseg", "Peer", "Ratio")
    copy_acdc(data, "test", Path("test"), Path("references"))
    copy_acdc(data, "test", Path("few"), Path("few-references"), 4)
    preprocessing(data)
    length = ["--steps", steps] if steps else []
    timing = timed("semiseg", "train", "ACDC", "--labeled", LABELED, "--name", "default", *length)
    run = Run.open("default")
    scores = f"Dice {100 * run.scores().mean():.2f}, HD95 {run.scores().mean('hd95_mm'):.1f} mm"
    row(f"Train on {LABELED} patients, and score", f"{timing}; {scores}", "", "")
    prediction = predicting(run)
    ours = timed("semiseg", "evaluate", "-p", "masks", "-r", "references")
    compare("Evaluate 40 volumes", ours, timed("python", HERE / "medpy_scores.py", "masks", "references"), "medpy")
    training(run, prediction, dice, patience)


def preprocessing(data: Path) -> None:
    raw = Path("raw", DATASET)
    for role in ("train", "val", "test"):
        copy_acdc(data, role, raw / "imagesTr", raw / "labelsTr")
    labels = {"background": 0, "RV": 1, "Myo": 2, "LV": 3}
    described = {"channel_names": {"0": "MR"}, "labels": labels, "numTraining": 200, "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps(described))
    ours = timed("semiseg", "plan-and-preprocess", "-d", "ACDC", "--source", data / "ACDC")
    options = ["-d", 1, "-c", "2d", "-np", os.cpu_count(), "-npfp", os.cpu_count()]
    compare("Plan and preprocess 200 volumes", ours, stock("nnUNetv2_plan_and_preprocess", *options))


def predicting(run: Run) -> tuple[Timing, int]:
    """Returns our time for the test volumes, and stock's best number of workers."""
    shutil.copytree(run, f"results/{DATASET}/semiseg__nnUNetPlans__2d")
    few = timed("semiseg", "predict", "-i", "few", "-o", "few-masks", "-m", run.folder)
    counts = {0, *(max(1, (os.cpu_count() or 1) // share) for share in (2, 4))}  # for reading, and again for writing
    tried = {workers: stock_predict("few", f"few-{workers}", "semiseg", workers) for workers in counts}
    best = min(tried, key=lambda workers: tried[workers].seconds)
    compare("Predict 4 volumes, same model", few, tried[best], f"{best} workers")
    ours = timed("semiseg", "predict", "-i", "test", "-o", "masks", "-m", run.folder)
    compare("Predict 40 volumes, same model", ours, stock_predict("test", "stock", "semiseg", best))
    row("Their Dice", f"{dice_of('masks'):.2f}", f"{dice_of('stock'):.2f}", "")
    return ours, best


def training(run: Run, prediction: tuple[Timing, int], dice: float, patience: float) -> None:
    """Our schedule depends on the run's length, so ever longer runs are tried until one reaches `dice`."""
    for steps in (250 * 2**doublings for doublings in range(6)):
        ours = timed("semiseg", "train", "ACDC", "--labeled", LABELED, "--steps", steps, "--name", steps)
        if (reached := 100 * Run.open(str(steps)).scores().mean()) >= dice:
            break
    else:
        raise SystemExit(f"No run reached a Dice of {dice}. Lower --dice.")
    write_split(run.dataset())
    theirs = stock("python", HERE / "stock_training.py", choose_device().type, patience * ours.seconds)
    result = json.loads(Path("stock-training.json").read_text())
    own_network = stock_predict("test", "own", "nnUNetTrainer", prediction[1])
    compare("Predict 40 volumes, stock's own network", prediction[0], own_network)

    settings, patch = run.record.settings, semiseg.Model(run).plans.patch
    seconds = run.record.seconds / settings.steps, result["seconds"]
    voxels = (settings.labeled_batch + settings.unlabeled_batch) * math.prod(patch), result["voxels"]
    per_voxel = [1e6 * time / size for time, size in zip(seconds, voxels)]
    for job, (own, other) in (("A default training step", seconds), ("The same, per million voxels", per_voxel)):
        row(job, f"{1000 * own:.0f} ms", f"{1000 * other:.0f} ms", f"{other / own:.1f}x")
    their_dice = dice_of("own")
    row(
        f"Time to a Dice of {dice:g}",
        f"{ours.seconds:.0f} s ({steps} steps, {reached:.1f})",
        f"stopped at {theirs.seconds:.0f} s ({result['steps']} steps, {their_dice:.1f})",
        f"{'more than' if their_dice < dice else 'at most'} {theirs.seconds / ours.seconds:.1f}x",
    )


def write_split(prepared: Prepared) -> None:
    """Stock learns from the same labelled patients."""
    patients = {"train": prepared.split["train"][:LABELED], "val": prepared.split["val"]}
    split = {role: [case.name for case in prepared.cases_of(patients[role])] for role in patients}
    Path("preprocessed", DATASET, "splits_final.json").write_text(json.dumps([split]))


def stock(*command: object) -> Timing:
    variables = {f"nnUNet_{kind}": str(Path(kind).resolve()) for kind in ("raw", "preprocessed", "results")}
    return timed(*command, environment=variables)


def stock_predict(images: str, output: str, trainer: str, workers: int) -> Timing:
    options = ["-i", images, "-o", output, "-d", 1, "-c", "2d", "-tr", trainer, "-f", 0]
    return stock("nnUNetv2_predict", *options, "-device", choose_device().type, "-npp", workers, "-nps", workers)


def dice_of(masks: str) -> float:
    return 100 * semiseg.evaluate(masks, "references").mean()


def compare(job: str, ours: Timing, theirs: Timing, peer: str = "") -> None:
    row(job, ours, f"{theirs}" + f" ({peer})" * bool(peer), f"{theirs.seconds / ours.seconds:.1f}x")
