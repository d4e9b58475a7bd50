"""What a time budget buys, and what is said when it is too short."""

import logging
from pathlib import Path

import pytest
from helpers.runs import shorten_default, train

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.engine.stepper import Stepper


def test_too_short_a_budget_is_named_before_training_and_flags_every_mask(monkeypatch, caplog):
    shorten_default(monkeypatch, 1000)
    monkeypatch.setattr(Stepper, "seconds_per_step", lambda *_: 3.0)
    write_phantoms(Path(), 4, 2, (4, 32, 32))
    with caplog.at_level(logging.INFO, "semiseg"):
        result = semiseg.run("images", "labels", "out", minutes=1)
    before_training = caplog.text.partition("Training EMASM2C")[0]
    assert "too few for a usable model" in before_training and "pass --minutes 19 or more" in before_training
    assert not result.run.record.comparison and "barely started" in result.run.record.warnings[-1]
    assert ["too little time" in row["needs_a_look"] for row in result.masks.rows] == [True, True]


def test_run_predicts_each_scan_once(monkeypatch):
    shorten_default(monkeypatch, 2)
    write_phantoms(Path(), 1, 7, (4, 32, 32))
    segment, calls = semiseg.Model.segment, []
    monkeypatch.setattr(semiseg.Model, "segment", lambda *arguments: calls.append(1) or segment(*arguments))
    assert len(semiseg.run("images", "labels", "out").masks.rows) == len(calls) == 7


def test_minutes_and_steps_exclude_each_other(stacks):
    with pytest.raises(semiseg.SemisegError, match="either"):
        train(stacks, minutes=1, settings={"steps": 5})
