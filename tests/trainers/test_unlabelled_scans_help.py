"""A phantom on which the labelled scans alone cannot teach the task."""

import numpy as np
from helpers.anatomy import ball, write
from helpers.runs import train

import semiseg

LABELED, TOTAL = 2, 26


def scan(seed, shape=(1, 32, 32)):
    """Labelled discs are plain. Later scans' discs are ever more striped, so each can be learned from those before."""
    random = np.random.default_rng(seed)
    striped = min(max(seed - LABELED, 0) / (TOTAL - LABELED - 4), 1)
    mask = ball(shape, (0, *random.uniform(11, 21, 2)), random.uniform(6, 8))
    stripes = np.indices(shape)[1 + seed % 2] // 2 % 2 * 2 - 1
    image = mask * (1 - striped + striped * stripes) + random.normal(5, 0.1, shape)
    return image.astype(np.float32), mask.astype(np.uint8)


def test_unlabelled_scans_help_where_they_must():
    prepared, dice = write(scan, LABELED, TOTAL), {}
    images, masks = (np.concatenate(each) for each in zip(*map(scan, range(100, 106))))
    for name in ("EMASM2C", "Supervised"):
        model = semiseg.Model(train(prepared, trainer=name, steps=400, settings={"learning_rate": 0.01}))
        found = np.stack([model.predict(image, (1.5, 1.5)) for image in images])
        dice[name] = 2 * (found & masks).sum() / (found.sum() + masks.sum())
    print(dice)
    assert dice["EMASM2C"] > max(dice["Supervised"] + 0.15, 0.8)
