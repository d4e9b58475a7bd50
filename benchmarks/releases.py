"""This code beside an earlier release, in one run: prediction on a plain CPU, and how a time budget is spent.

python benchmarks/releases.py predict [--model ACDC_MODEL_OF_THAT_RELEASE]
python benchmarks/releases.py budget
"""

import contextlib
import csv
import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import typer
from common import DATA, Timing, copy_acdc, heading, row, timed

import semiseg

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "127265f"  # 0.2.0
# AVX2 and fp32 stand in for a plain CPU. Release 0.2.0 asks torch about bf16, which does not heed the variable.
PLAIN_CPU = "import torch; torch.cpu._is_avx512_bf16_supported = lambda: False; "
app = typer.Typer()


@contextlib.contextmanager
def both(commit: str) -> Iterator[dict[str, Path]]:
    """The two source trees by name, from inside an empty folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        subprocess.run(["git", "archive", "-o", Path(folder, "release.tar"), commit], cwd=ROOT, check=True)
        shutil.unpack_archive("release.tar", "release", filter="data")
        yield {"now": ROOT, commit: Path("release").resolve()}


def command(source: Path, *arguments: object, plain: bool = False) -> Timing:
    variables = {"PYTHONPATH": str(source)} | ({"ONEDNN_MAX_CPU_ISA": "AVX2"} if plain else {})
    program = f"import gc; gc.set_threshold(20_000); {PLAIN_CPU * plain}from semiseg.cli import main; main()"
    return timed("python", "-c", program, *arguments, environment=variables)


@app.command()
def predict(model: Path | None = None, data: Path = DATA, commit: str = RELEASE, repeats: int = 3) -> None:
    """Without --model, the release first trains its default on 7 patients."""
    data, model = data.resolve(), model and model.resolve()
    with both(commit) as sources:
        if not model:
            command(sources[commit], "plan-and-preprocess", "-d", "ACDC", "--source", data / "ACDC")
            command(sources[commit], "train", "ACDC", "--labeled", 7, "--name", "model")
        copy_acdc(data, "test", Path("scans"), Path("references"))
        options = ["-i", "scans", "-m", model or "model", "--overwrite", "--device", "cpu"]
        rounds = [
            [command(source, "predict", *options, "-o", name, plain=True).seconds for name, source in sources.items()]
            for _ in range(repeats)
        ]
        heading("Code", f"40 volumes, median of {repeats}", "Each time", "Dice %", "HD95 mm")
        for name, times in zip(sources, zip(*rounds)):
            scores, each = semiseg.evaluate(name, "references"), ", ".join(f"{time:.1f}" for time in times)
            row(
                name,
                f"{statistics.median(times):.1f} s",
                each,
                f"{100 * scores.mean():.2f}",
                f"{scores.mean('hd95_mm'):.1f}",
            )


@app.command()
def budget(minutes: float = 6, data: Path = DATA, commit: str = RELEASE) -> None:
    """`run --minutes` on OpenKBP's first ten training scans, three of them labelled."""
    dataset = data.resolve() / "panel" / "OpenKBP"
    with (dataset / "split.csv").open() as table:
        cases = [line["case"] for line in csv.DictReader(table) if line["split"] == "train"][:10]
    with both(commit) as sources:
        for folder, kind, members in (
            ("scans", "images", cases),
            ("labels", "labels", cases[:3]),
            ("references", "labels", cases[3:]),
        ):
            Path(folder).mkdir()
            for case in members:
                shutil.copy(next((dataset / kind).glob(f"{case}.*")), folder)
        heading("Code", "Minutes", "Steps of the final model", "Share spent training", "Dice % of the 7 masks")
        for name, source in sources.items():
            options = ["--images", "scans", "--labels", "labels", "--minutes", minutes, "--workspace", f"{name}-work"]
            seconds = command(source, "run", *options, "-o", name).seconds
            records = [json.loads(path.read_text()) for path in Path(f"{name}-work").rglob("run.json")]
            # Format 1 has only the loop's whole time, so the release's share is an upper bound.
            training = sum(record.get("step_seconds", record["seconds"]) for record in records)
            steps = json.loads(Path(name, "model/run.json").read_text())["settings"]["steps"]
            dice = semiseg.evaluate(f"{name}/masks", "references").mean()
            row(name, f"{seconds / 60:.2f}", steps, f"{training / seconds:.0%}", f"{100 * dice:.1f}")


if __name__ == "__main__":
    app()
