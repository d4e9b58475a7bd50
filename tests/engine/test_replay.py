"""A replay is used only if it is right. A CPU cannot capture, so these stand-ins fail as a graph would."""

import pytest
from helpers.runs import Setup, same_weights, train

from semiseg.trainers.supervised import Supervised


def cannot_capture(step):
    step()  # a warm-up step, which has to be undone
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


def fit(stacks, folder, recorder):
    trainer = Setup.small(stacks, "EMASM2C", steps=8, pretraining=0.3).trainer()
    trainer.stepper.record = recorder and recorder(trainer)
    return trainer.fit(folder)


def faithful(trainer):
    return lambda step: (step(), step)[1]


def with_frozen_rate(trainer):
    def record(step):
        rate = trainer.rate.item()
        return lambda: (trainer.rate.fill_(rate), step())

    return record


@pytest.mark.parametrize(
    "recorder, warning",
    [
        (faithful, None),
        (lambda _: cannot_capture, "cannot be captured (CUDA error: operation not permitted"),
        (lambda _: lambda step: lambda: None, "its replay disagrees"),
        (with_frozen_rate, "its replay disagrees"),
    ],
)
def test_training_is_the_same_whatever_becomes_of_the_capture(stacks, tmp_path, caplog, recorder, warning):
    plain, outcome = fit(stacks, tmp_path / "plain", None), fit(stacks, tmp_path / "recorded", recorder)
    assert same_weights(outcome.export.weights, plain.export.weights) and outcome.history == plain.history
    assert [warning in each for each in outcome.warnings] == [True] * bool(warning)
    assert ("without a CUDA graph" in caplog.text) == bool(warning)


@pytest.mark.cuda
def test_a_step_that_reads_on_the_host_trains_uncaptured(stacks):
    class Reading(Supervised):
        def labeled_losses(self, labeled):
            assert labeled.image.sum().item() != 0
            return super().labeled_losses(labeled)

    run = train(stacks, trainer=Reading, labeled=3, steps=300, device="cuda")
    assert "cannot be captured" in run.record.warnings[0] and run.scores().mean() > 0.7
