import numpy as np
import torch
from helpers.anatomy import ball, write
from helpers.runs import Setup

from semiseg.images.types import UNKNOWN

SHAPE = (3, 128, 128)
ORGAN, LOOK_ALIKE = ball(SHAPE, (1, 30, 30), (2, 12, 12)), ball(SHAPE, (1, 100, 100), (2, 4, 4))


def trainers(count):
    def scan(seed):
        return np.random.default_rng(seed).uniform(1, 1.001, SHAPE) + (ORGAN | LOOK_ALIKE), ORGAN.astype(np.uint8)

    settings = {"labeled_batch": 200, "mining": 0.5, "foreground": 1, "coarsen": 1, "mirror": "on"}
    setup = Setup.small(write(scan, 1, 3), "Supervised", **settings)
    return [setup.trainer(torch.device("cpu")) for _ in range(count)]


def share_at_look_alike(trainer):
    trainer.batches.anchors.copy_(trainer.batches.draw(0))
    patches = trainer.batches.cut_labeled()
    return ((patches.image > 0).flatten(1).any(1) & ~patches.target[:, 1].flatten(1).any(1)).float().mean()


def test_patches_are_cut_at_a_distant_false_object_also_after_a_resume():
    trainer, resumed = trainers(2)
    assert share_at_look_alike(trainer) == 0
    trainer.mining.advance(0, 10**9, lambda image: (ORGAN | LOOK_ALIKE).astype(np.uint8))
    resumed.mining.restore(trainer.mining.state())
    assert trainer.batches.draw(0).equal(resumed.batches.draw(0))
    assert 0.35 < share_at_look_alike(trainer) < 0.6


def test_neither_a_wide_outline_nor_an_undrawn_part_is_a_hard_negative():
    (trainer,) = trainers(1)
    pool = trainer.batches.labeled
    pool.labels.view(SHAPE)[:, 64:] = UNKNOWN
    wide = ball(SHAPE, (1, 30, 30), (2, 14, 14))
    trainer.mining.advance(0, 10**9, lambda image: (wide | LOOK_ALIKE).astype(np.uint8))
    assert trainer.mining.last_seen and not len(pool.candidates.hard_negatives)
