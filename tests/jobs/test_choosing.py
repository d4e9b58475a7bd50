"""The planner's trials, and what they may and may not see."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.anatomy import ball, write
from helpers.runs import TINY, Setup, device, prepare_phantoms, same_weights, train, weights_of

from semiseg.errors import SemisegError
from semiseg.images.types import UNKNOWN
from semiseg.jobs import choosing
from semiseg.jobs.choosing import with_choices
from semiseg.jobs.request import Request
from semiseg.jobs.trials import Result, Trial, two_folds, without_half
from semiseg.planners.pose import fixed_axes
from semiseg.planners.training_set import TrainingSet, first_patients
from semiseg.trainers import find_trainer


def planned(prepared, trainer="EMASM2C", steps=6000, labeled=4, **given):
    cases = TrainingSet(prepared, prepared.plans["default_configuration"][0], first_patients(prepared, labeled))
    return with_choices(cases, Request(find_trainer(trainer), given=TINY | {"steps": steps} | given), device())


@pytest.fixture
def judge(monkeypatch):
    """Replaces training by a function from a trial to its Dice, and lists the trials."""

    def install(dice):
        def run(trial, earlier=None, continues=False):
            tried.append(trial)
            return Result(dice(trial) + np.array([-0.01, 0, 0, 0.01]), [])

        tried = []
        monkeypatch.setattr(Trial, "run", run)
        return tried

    return install


def self_trains(trial):
    return bool(trial.request.method.unlabeled_draws)


def test_harmful_self_training_is_made_gentler_and_then_stopped(tmp_path, judge):
    judge(lambda trial: 0.6 if self_trains(trial) and trial.plans.info.settings["mix"] == "sm2c" else 0.8)
    assert planned(prepare_phantoms(tmp_path / "a"))[1].choices.self_training == "gentle"
    judge(lambda trial: 0.6 if self_trains(trial) else 0.8)
    cases, request = planned(prepare_phantoms(tmp_path / "b"))
    assert request.settings(cases, device())["consistency"] == 0
    assert "none 80.0; full 60.0; gentle 60.0" in request.choices.reasons[-1]
    assert replace(request, given={"threshold": 0.5}).settings(cases, device())["consistency"] == 1


@pytest.mark.parametrize("before, after, level", [(0.8, 0.81, "none"), (0.2, 0.5, "none"), (0.7, 0.8, "gentle")])
def test_3d_self_trains_only_if_a_mature_trial_gains(tmp_path, judge, before, after, level):
    judge(lambda trial: after if self_trains(trial) else before)
    prepared = prepare_phantoms(tmp_path, shape=(16, 20, 20), spacing=(2.0, 1.5, 1.5))
    assert planned(prepared, patch=16)[1].choices.self_training == level


def test_without_self_training_the_default_is_the_supervised_model(volumes):
    default, supervised = (
        weights_of(train(volumes, trainer=name, steps=6, labeled=2, settings={"patch": 16}).folder)
        for name in ("EMASM2C", "Supervised")
    )
    assert same_weights(default, supervised)


@pytest.mark.parametrize("gain, configuration", [(0.01, "3d_fullres"), (0.1, "2d")])
def test_only_a_clear_gain_replaces_the_safe_answer(tmp_path, judge, gain, configuration):
    judge(lambda trial: 0.7 + gain * (trial.cases.dimensions == 2))
    cases, _ = planned(prepare_phantoms(tmp_path, shape=(16, 20, 20), spacing=(3.0, 1.5, 1.5)), patch=16)
    assert cases.configuration == configuration and cases.stored_image(cases.unlabeled[0]).any()


@pytest.mark.parametrize("steps", [100, 3000, 6000])
def test_trials_take_at_most_a_quarter_and_every_method_gets_their_plan(tmp_path, judge, steps):
    tried, prepared = judge(lambda trial: 0.5 + 0.1 * min(trial.plans.spacing)), prepare_phantoms(tmp_path)
    cases, request = planned(prepared, steps=steps, patch=16)
    assert bool(tried) == (steps > 100) and sum(trial.cost() for trial in tried) <= steps / 3
    count, other = len(tried), planned(prepared, "UniMatch", steps, patch=16)[1]
    assert len(tried) == count
    assert len({each.plans(cases, each.settings(cases, device())).spacing for each in (request, other)}) == 1
    assert ("coarsen" in request.choices.settings) == (steps == 6000)  # at 3000, only self-training is tried


def test_the_paper_recipe_and_trials_false_choose_nothing(stacks):
    cases = Setup.small(stacks, "Supervised").cases
    for request in (Request(find_trainer("MPL"), "paper"), Request(find_trainer("MPL"), given={"trials": False})):
        assert with_choices(cases, request, device())[1].choices is None


def test_a_real_trial_learns_and_reads_no_held_out_scan(stacks, monkeypatch):
    setup, read = Setup.small(stacks, "Supervised"), set()
    stored_image = TrainingSet.stored_image
    monkeypatch.setattr(TrainingSet, "stored_image", lambda self, case: read.add(case) or stored_image(self, case))
    result = Trial.of(setup.cases, setup.request, 120, device()).run()
    assert len(result.dice) == 3 and result.dice.mean() > 0.4 and read == set(setup.cases.labeled)
    assert all(not {*fold.trained} & {*fold.scored} for fold in two_folds(setup.cases))


@pytest.mark.parametrize("shape", [(1, 20, 30), (9, 20, 30)])
def test_a_single_scan_is_halved_through_its_foreground(shape):
    labels = ball(shape, (shape[0] // 2, 6, 20), 4).astype(np.uint8)
    first, second = (without_half(labels, half) for half in (0, 1))
    assert ((first == UNKNOWN) ^ (second == UNKNOWN)).all()
    assert min((first == 1).sum(), (second == 1).sum()) > 0.3 * labels.sum()


def test_a_shared_pose_is_found_and_one_flipped_scan_undoes_it():
    random = np.random.default_rng(0)
    scans = [np.float32(ball((16, 16, 16), (4, 7.5, 11), 4) + random.normal(0, 0.2, (16, 16, 16))) for _ in range(20)]
    elsewhere = [(scans[0], ball((16, 16, 16), 12, 2).astype(np.uint8))]
    assert fixed_axes(scans, elsewhere, 3) == [0, 2] and fixed_axes(scans[:5], elsewhere, 3) == []
    assert fixed_axes([*scans, scans[0][::-1].copy()], elsewhere, 3) == [2]


def test_objects_that_happen_to_lie_in_one_place_are_no_pose():
    mask, random = ball((1, 32, 32), (0, 10, 10), 7), np.random.default_rng(0)
    scans = [np.float32(mask + random.normal(0, 0.1, mask.shape)) for _ in range(20)]
    assert fixed_axes(scans, [(scan, mask.astype(np.uint8)) for scan in scans[:4]], 2) == []


@pytest.mark.parametrize("side, plain, backbone", [(100, 0.9, "dinov2"), (100, 0.96, "none"), (32, 0.5, "none")])
def test_pictures_get_features_unless_they_are_tiny_or_easy(tmp_path, monkeypatch, judge, side, plain, backbone):
    monkeypatch.setattr(choosing, "pretrained", str)
    monkeypatch.setattr(choosing, "compute_dtype", lambda device: torch.float32)
    judge(lambda trial: 0.97 if trial.plans.feature_channels else plain)
    cases, request = planned(prepare_phantoms(tmp_path, shape=(1, side, side)))
    assert request.settings(cases, device()).backbone == backbone


@pytest.mark.parametrize("width, backbone", [(1, "none"), (20, "dinov2")])
def test_thin_lines_get_no_features_unless_a_trial_gains(monkeypatch, judge, width, backbone):
    def picture(seed):
        mask = np.zeros((1, 240, 240), np.uint8)
        mask[0, 40 + seed : 40 + seed + width, 20:200] = 1
        return np.float32(mask + np.random.default_rng(seed).normal(1, 0.1, mask.shape)), mask

    monkeypatch.setattr(choosing, "pretrained", str)
    judge(lambda trial: 0.5)
    cases, request = planned(write(picture, 2, 4), steps=900, labeled=2)
    assert request.settings(cases, device()).backbone == backbone


@pytest.mark.parametrize(
    "steps, at_hand, backbone",
    [(1000, "dinov2 dinov2-base", "dinov2-base"), (999, "dinov2 dinov2-base", "dinov2"), (1000, "dinov2", "dinov2")],
)
def test_the_largest_backbone_is_taken_that_is_at_hand_and_worth_its_time(
    tmp_path, monkeypatch, judge, steps, at_hand, backbone
):
    def pretrained(name):
        if name not in at_hand.split():
            raise SemisegError(f"{name} could not be downloaded.")
        return name

    monkeypatch.setattr(choosing, "pretrained", pretrained)
    monkeypatch.setattr(choosing, "compute_dtype", lambda device: torch.bfloat16)
    judge(lambda trial: 0.5)
    cases, request = planned(prepare_phantoms(tmp_path, shape=(1, 100, 100)), steps=steps)
    assert request.settings(cases, device()).backbone == backbone


def test_without_a_network_training_goes_on_without_features(monkeypatch, judge):
    def unreachable(backbone):
        raise SemisegError("DINOv2-small could not be downloaded.")

    def picture(seed):
        mask = ball((1, 100, 100), (0, 30 + seed, 50), 12).astype(np.uint8)
        return np.float32(mask + np.random.default_rng(seed).normal(1, 0.1, mask.shape)), mask

    monkeypatch.setattr(choosing, "pretrained", unreachable)
    run = train(write(picture, 2, 4), steps=200)
    assert run.record.settings.backbone == "none" and "could not be downloaded" in run.record.choices.reasons[0]
