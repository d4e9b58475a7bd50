import csv
import math
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers.files import nifti
from helpers.runs import cli
from medpy.metric import binary
from scipy.ndimage import gaussian_filter
from scipy.stats import ttest_rel

import semiseg
from semiseg.datasets.phantom import phantom
from semiseg.evaluation.metrics import measure
from semiseg.evaluation.paired import compare
from semiseg.evaluation.scores import case_dice
from semiseg.images.types import UNKNOWN


@pytest.mark.parametrize("shape", [(7, 30, 24), (1, 40, 40)])
@pytest.mark.parametrize("seed", range(4))
def test_metrics_agree_with_medpy(shape, seed):
    random = np.random.default_rng(seed)
    field, spacing = gaussian_filter(random.normal(size=shape), 2), random.uniform(0.5, 8, 3)
    first, second = field > 0, field + 0.5 * gaussian_filter(random.normal(size=shape), 2) > 0.01
    ours = measure(first, second, spacing)
    first, second, spacing = first.squeeze(), second.squeeze(), spacing[-first.squeeze().ndim :]
    theirs = {"dice": binary.dc(first, second), "jaccard": binary.jc(first, second)}
    theirs |= {"hd95": binary.hd95(first, second, spacing), "assd": binary.assd(first, second, spacing)}
    theirs |= {"paper_hd95_voxels": binary.hd95(first, second), "paper_asd_voxels": binary.asd(first, second)}
    assert {metric: ours[metric] for metric in theirs} == pytest.approx(theirs)


def test_units_and_empty_masks():
    first, second, nothing = np.zeros((3, 3, 3, 3), bool)
    first[0, 1, 1] = second[1, 1, 1] = True
    apart = measure(first, second, (10, 1.5, 1.5))
    assert (apart["hd95"], apart["paper_hd95_voxels"]) == (10, 1)
    missed = measure(nothing, second, (10, 1.5, 1.5))
    assert missed["dice"] == missed["paper_hd95_voxels"] == 0 and math.isnan(missed["hd95"])
    assert math.isnan(measure(nothing, nothing, (1, 1, 1))["dice"])


def test_evaluate_compares_in_world_space_and_counts_missing_cases():
    for name, seed in (("=1+1", 0), ("gone", 1)):
        nifti(f"r/{name}_gt.nii.gz", phantom(seed)[1] * np.uint8(10))
    Path("p").mkdir()
    nibabel.save(nibabel.load("r/=1+1_gt.nii.gz").as_reoriented([[1, -1], [2, 1], [0, -1]]), "p/=1+1.nii")
    result = cli("evaluate", "-p", "p", "-r", "r", "--csv", "scores.csv", ok=False)
    assert "gone_gt.nii.gz: it has no prediction" in result.stderr and "50.00" in result.stdout
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert [(row["case"], row["label"], row["dice"], row["hd95_mm"]) for row in rows[:3]] == [
        ("'=1+1", label, "1.0", "0.0") for label in ("10", "20", "30")
    ]
    assert [(row["dice"], row["assd_mm"]) for row in rows[3:]] == [("0.0", "")] * 3
    assert semiseg.evaluate("p", "r").by_class()["label 10"]["missed"] == 1


@pytest.mark.parametrize("shift, verdict", [(0.05, "gain"), (-0.05, "loss"), (0.0, "no measurable gain")])
def test_paired_interval_is_over_patients(shift, verdict):
    baseline, noise = np.random.default_rng(0).normal([[[0.8]], [[0]]], 0.02, (2, 6, 2))
    semi = baseline + shift + noise
    rows = [
        [{"case": f"{p}-{c}", "patient": str(p), "name": "a", "dice": dice[p, c]} for p, c in np.ndindex(6, 2)]
        for dice in (semi, baseline)
    ]
    result = compare(*rows)["a"]
    assert (result.low, result.high) == pytest.approx(ttest_rel(semi.mean(1), baseline.mean(1)).confidence_interval())
    assert result.verdict == verdict


def test_a_cases_dice_leaves_out_unknown_voxels_and_absent_classes():
    reference = np.array([1, 1, 3, 0, UNKNOWN], np.uint8)
    assert case_dice(np.array([1, 0, 3, 0, 2], np.uint8), reference) == pytest.approx((2 / 3 + 1) / 2)
    assert case_dice(0 * reference, 0 * reference) == 1
