"""A time budget is kept by the clock, however wrong the first estimate of a step's time was."""

import pytest
from helpers.runs import Setup

from semiseg.engine.schedule import plan_schedule, rate_at, with_steps_left
from semiseg.errors import Interrupted
from semiseg.records.settings import Settings


@pytest.mark.parametrize("left", [-5, 3, 10**5])
def test_a_changed_schedule_keeps_its_past_and_ends_at_a_rate_of_zero(left):
    settings = Settings(steps=1000, pretraining=0.15)
    before = plan_schedule(settings)
    after = with_steps_left(before, 10, left)
    assert after.stages[0] == before.stages[0] and after.epoch_ends[:10] == before.epoch_ends[:10]
    assert after.epoch_ends == sorted(set(after.epoch_ends)) and len(after.epoch_ends) == 40
    assert after.steps == after.epoch_ends[-1] == 250 + max(left, 30) and rate_at(after, after.steps, settings) == 0


@pytest.mark.parametrize("seconds_per_step", [0.6, 2.0])
def test_a_budget_is_kept_across_a_stop(stacks, tmp_path, monkeypatch, seconds_per_step):
    clock, setup = [0.0], Setup.small(stacks, "Supervised", steps=120, checkpoint_minutes=100)
    monkeypatch.setattr("semiseg.engine.loop.time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def trainer(stop_at=None):
        made = setup.trainer()

        def step(stage):
            clock[0] += seconds_per_step
            if made.step == stop_at:
                made.stop.set()

        made.stepper.compute = step
        return made

    with pytest.raises(Interrupted):
        trainer(stop_at=30).fit(tmp_path, 120)
    assert trainer().fit(tmp_path, 120).history[-1].step == pytest.approx(120 / seconds_per_step, abs=1)
