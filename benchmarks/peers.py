"""semiseg beside stock nnU-Net and medpy: the same ACDC files and device, in one run.

python benchmarks/peers.py MODEL_FOLDER
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import typer
from common import DATA, Timing, copy_acdc, row, timed

import semiseg
from semiseg.devices import choose_device, describe
from semiseg.jobs.runs import Run

MEDPY = """
import pathlib, sys, SimpleITK as sitk
from medpy.metric import binary
for path in pathlib.Path(sys.argv[1]).glob("*.nii.gz"):
    images = [sitk.ReadImage(file) for file in (path, pathlib.Path(sys.argv[2], path.name))]
    for label in (1, 2, 3):
        masks, spacing = [sitk.GetArrayFromImage(image) == label for image in images], images[0].GetSpacing()[::-1]
        binary.dc(*masks), binary.jc(*masks), binary.hd95(*masks, spacing), binary.assd(*masks, spacing)
"""
STOCK_TRAINING = """
import sys, time, torch
from nnunetv2.run.run_training import get_trainer_from_args
if __name__ == "__main__":
    trainer = get_trainer_from_args("1", "2d", "all", device=torch.device(sys.argv[1]))
    trainer.on_train_start(), trainer.on_train_epoch_start()
    times = []
    while sum(times) < float(sys.argv[2]) or len(times) < 2:
        started = time.perf_counter()
        trainer.train_step(next(trainer.dataloader_train))
        times.append(time.perf_counter() - started)
    trainer.on_train_end()
    plan = trainer.configuration_manager
    print("RESULT", min(times), len(times), plan.batch_size * plan.patch_size[0] * plan.patch_size[1])
"""


def compare(job: str, ours: Timing, theirs: Timing, peer: str = "") -> None:
    row(job, ours, f"{theirs}{peer}", f"{theirs.seconds / ours.seconds:.1f}x")


def main(model: Path, data: Path = DATA, minutes: float = 1.0) -> None:
    """MODEL is an ACDC model from `semiseg train`. Both trainers get --minutes."""
    model, data, device, cores = model.resolve(), data.resolve(), choose_device(), os.cpu_count()
    print(f"{describe(device)}\n")
    row("Job", "semiseg", "Peer", "Ratio"), row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        raw = Path("raw/Dataset001_ACDC")
        for role in ("train", "val", "test"):
            copy_acdc(data, role, raw / "imagesTr", raw / "labelsTr")
        copy_acdc(data, "test", Path("test"), Path("references"))
        copy_acdc(data, "test", Path("few"), Path("few-references"), 4)
        labels = {"background": 0, "RV": 1, "Myo": 2, "LV": 3}
        described = {"channel_names": {"0": "MR"}, "labels": labels, "numTraining": 200, "file_ending": ".nii.gz"}
        (raw / "dataset.json").write_text(json.dumps(described))
        stock = {f"nnUNet_{kind}": str(Path(kind).resolve()) for kind in ("raw", "preprocessed", "results")}

        ours = timed("semiseg", "plan-and-preprocess", "-d", "ACDC", "--source", data / "ACDC")
        options = ["-d", 1, "-c", "2d", "-np", cores, "-npfp", cores]
        compare(
            "Plan and preprocess 200 volumes", ours, timed("nnUNetv2_plan_and_preprocess", *options, environment=stock)
        )

        shutil.copytree(model, "results/Dataset001_ACDC/semiseg__nnUNetPlans__2d")

        def stock_predict(images: str, output: str, trainer: str, fold: object, workers: int) -> Timing:
            options = ["-i", images, "-o", output, "-d", 1, "-c", "2d", "-tr", trainer, "-f", fold]
            options += ["-device", device.type, "-npp", workers, "-nps", workers]
            return timed("nnUNetv2_predict", *options, environment=stock)

        few = timed("semiseg", "predict", "-i", "few", "-o", "few-masks", "-m", model)
        tried = {workers: stock_predict("few", f"few-{workers}", "semiseg", 0, workers) for workers in (0, 1)}
        best = min(tried, key=lambda workers: tried[workers].seconds)
        compare("Predict 4 volumes, same model", few, tried[best], f" ({best} workers)")
        ours = timed("semiseg", "predict", "-i", "test", "-o", "masks", "-m", model)
        compare("Predict 40 volumes, same model", ours, stock_predict("test", "stock", "semiseg", 0, best))
        row(
            "... their Dice",
            *(f"{100 * semiseg.evaluate(masks, 'references').mean():.2f}" for masks in ("masks", "stock")),
            "",
        )
        ours = timed("semiseg", "evaluate", "-p", "masks", "-r", "references")
        compare("Evaluate 40 volumes", ours, timed("python", "-c", MEDPY, "masks", "references"), " (medpy)")

        timed("semiseg", "train", "ACDC", "--minutes", minutes, "--name", "timed")
        Path("stock.py").write_text(STOCK_TRAINING)
        workers = {"nnUNet_n_proc_DA": "0"} if device.type == "cpu" else {}  # the cores are the network's
        output = timed("python", "stock.py", device.type, 60 * minutes, environment=stock | workers).output
        step, steps, voxels = map(float, output.rpartition("RESULT")[2].split()[:3])
        run, windows = Run.open("timed"), semiseg.Model("timed").windows
        settings = run.record["settings"]
        own_step = run.record["seconds"] / settings["steps"]
        own_voxels = (settings["labeled_batch"] + settings["unlabeled_batch"]) * windows.patch[1] * windows.patch[2]
        row(
            "A training step, each one's default",
            f"{1000 * own_step:.0f} ms",
            f"{1000 * step:.0f} ms",
            f"{step / own_step:.0f}x",
        )
        per_voxel = 1e6 * own_step / own_voxels, 1e6 * step / voxels
        row("... per million voxels", *(f"{each:.2f} s" for each in per_voxel), f"{per_voxel[1] / per_voxel[0]:.1f}x")
        compare(
            "Predict 4 volumes, stock's own network", few, stock_predict("few", "own", "nnUNetTrainer", "all", best)
        )
        semiseg.predict("few", "brief", ["timed"])
        dice = [100 * semiseg.evaluate(masks, "few-references").mean() for masks in ("brief", "own")]
        row(f"Their Dice after {minutes:g} min of training", f"{dice[0]:.1f}", f"{dice[1]:.1f} ({steps:.0f} steps)", "")
        os.chdir(data)


if __name__ == "__main__":
    typer.run(main)
