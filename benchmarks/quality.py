"""Does the quality score rank masks by their true Dice, and are scans of another body part flagged?

python benchmarks/quality.py ACDC_MODEL_FOLDER
"""

import tempfile
from pathlib import Path

import typer
from common import DATA, copy_acdc
from scipy.stats import spearmanr

import semiseg


def main(model: Path, data: Path = DATA, role: str = "test") -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        copy_acdc(data, role, folder / "images", folder / "references")
        hearts = semiseg.predict(folder / "images", folder / "masks", [model])
        dice = semiseg.evaluate(folder / "masks", folder / "references").by_case()
        correlation = spearmanr([[row["quality"], dice[row["case"]]] for row in hearts.rows]).statistic
        print(f"ACDC {role}: Spearman {correlation:.2f}; {len(hearts.doubtful)} of {len(hearts.rows)} flagged")
        brains = semiseg.predict(data / "Hippocampus" / "images", folder / "brains", [model])
        print(f"Hippocampus: {len(brains.doubtful)} of {len(brains.rows)} flagged")


if __name__ == "__main__":
    typer.run(main)
