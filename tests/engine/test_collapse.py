import pytest
import torch
from helpers.runs import (
    train,
)

from semiseg.engine.collapse import observed, unobserved
from semiseg.records.history import Epoch
from semiseg.trainers.ema_sm2c import EMASM2C


def test_a_collapsed_model_is_never_exported(stacks):
    class Collapsing(EMASM2C):
        def after_update(self):
            self.student.heads()[0].bias.data[1] -= 5.0 * (self.step > 160)

    run = train(stacks, trainer=Collapsing, labeled=3, steps=220, settings={"learning_rate": 0.01, "average": 0.9})
    assert run.record.collapsed and "collapsed: label 1" in run.record.warnings[0]
    assert run.record.history[-1].pseudo_share[0] == 0
    assert run.scores().by_class()["label 1"]["dice"] > 0.6


@pytest.mark.parametrize("validation, lost", [(None, [1]), (0.6, [1]), (0.9, [])])
def test_a_vanishing_share_is_a_collapse_unless_validation_holds(validation, lost):
    state, network = unobserved(2), torch.nn.Linear(1, 1)
    for step, (share, dice) in enumerate([(0.1, 0.9), (0.1, 0.9), (0.03, validation), (0.001, validation)]):
        state = observed(state, Epoch(step, [0.9, 0.9], validation and [0.9, dice], [0.1, share]), network)
    assert state.lost == lost and state.healthy_step == (1 if lost else 3)
