"""A run's stages, epochs and learning rate."""

import math
from dataclasses import replace

from semiseg.records.checkpoint import Schedule, Stage
from semiseg.records.settings import Settings

EPOCHS = 40
_SHORTEST_EPOCH = 20


def plan_schedule(settings: Settings) -> Schedule:
    """A labelled-only stage, if the settings ask for one, and then the method's own."""
    steps = settings.steps
    switch = min(round(settings.pretraining * steps), steps - 1)
    stages = [Stage(0, switch, uses_unlabeled=False)] * bool(switch) + [Stage(switch, steps, uses_unlabeled=True)]
    length = max(_SHORTEST_EPOCH, math.ceil(steps / EPOCHS))
    return Schedule(stages, [*range(length, steps, length), steps])


def with_steps_left(schedule: Schedule, epochs_done: int, steps_left: int) -> Schedule:
    """Stretch or shrink the last stage and the epochs to come. Each of those keeps at least one step."""
    done, count = schedule.epoch_ends[:epochs_done], len(schedule.epoch_ends) - epochs_done
    ends = [done[-1] + max(steps_left, count) * number // count for number in range(1, count + 1)]
    return Schedule([*schedule.stages[:-1], replace(schedule.stages[-1], stop=ends[-1])], done + ends)


def stage_at(schedule: Schedule, step: int) -> Stage:
    return next(stage for stage in reversed(schedule.stages) if stage.start <= step)


def progress_at(schedule: Schedule, step: int) -> float:
    """From 0 to 1 over the last stage, and 0 before it."""
    last = schedule.stages[-1]
    return max(step - last.start, 0) / (last.stop - last.start)


def rate_at(schedule: Schedule, step: int, settings: Settings) -> float:
    """A linear warm-up, and nnU-Net's polynomial decay."""
    warm_up = min(1, (step + 1) / max(settings.warm_up * schedule.steps, 1))
    return settings.learning_rate * warm_up * (1 - step / schedule.steps) ** 0.9
