from dataclasses import replace

import numpy as np
import pytest
from helpers.runs import data_of

import semiseg
from semiseg.inference.calibration import calibration_error, expected_dice
from semiseg.inference.quality import Quality
from semiseg.records.plans import HeldOut


@pytest.mark.parametrize("seed, power", enumerate([0.7, 1.5, 4, 9]))
def test_the_score_comes_near_the_dice_of_held_out_scans_and_keeps_its_order(seed, power):
    random = np.random.default_rng(seed)
    confidences = np.sort(random.uniform(0.7, 1, 20))
    held_out = [HeldOut(each, each**power + random.normal(0, 0.03)) for each in confidences]
    scores = np.array([expected_dice(each, held_out) for each in confidences])
    assert abs(scores - confidences**power).max() < 0.04 and (np.diff(scores) > 0).all()
    assert calibration_error(held_out) < 0.04


def test_a_model_that_was_wrong_when_so_sure_flags_its_mask(trained):
    info, sure = replace(semiseg.Model(trained).info, usual_score=0.9), Quality(0.9, 0, [])
    wrong, right = (sure.calibrated(replace(info, held_out=[HeldOut(0.9, dice)] * 4)) for dice in (0.41, 0.9))
    assert wrong.score == pytest.approx(0.41, abs=0.05) and wrong.concerns
    assert right.score == pytest.approx(0.9, abs=0.05) and not right.concerns


def test_of_middling_masks_only_the_less_sure_are_flagged(trained):
    info = replace(semiseg.Model(trained).info, usual_score=0.9, held_out=[HeldOut(0.9, 0.8)] * 4)
    usual, less_sure = (Quality(confidence, 0, []).calibrated(info) for confidence in (0.9, 0.87))
    assert 0.7 < less_sure.score < usual.score < 0.85 and less_sure.concerns and not usual.concerns


def test_a_model_is_calibrated_on_its_validation_scans_and_not_on_its_test_scans(trained, stacks):
    (held_out,), ((name, dice),) = semiseg.Model(trained).info.held_out, trained.scores("val").by_case().items()
    (row,) = semiseg.predict(data_of(stacks) / "images" / f"{name}.nii.gz", "masks", [trained]).rows
    assert held_out.dice == dice and row["quality"] == pytest.approx(expected_dice(held_out.confidence, [held_out]))
