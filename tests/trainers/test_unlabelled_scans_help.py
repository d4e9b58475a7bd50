"""A phantom on which the labelled scans alone cannot teach the task."""

import numpy as np
from helpers.anatomy import ball, write
from helpers.runs import train

import semiseg

LABELED = 2


def scan(seed, shape=(1, 40, 40)):
    """An organ is a bright disc with a dark core. Only the unlabelled scans show a bright disc that is no organ."""
    random = np.random.default_rng(seed)
    first, second = random.uniform(9, 11, 2), random.uniform(29, 31, 2)
    mask = ball(shape, (0, *first), 6).astype(np.uint8) + ball(shape, (0, *first), 3)
    image = np.array([0, 1, -1])[mask] + ball(shape, (0, *second), 6) * (seed >= LABELED) + random.normal(5, 0.1, shape)
    return np.rot90(image, seed, (1, 2)).astype(np.float32), np.rot90(mask, seed, (1, 2))


def test_unlabelled_scans_help_where_they_must():
    prepared, dice = write(scan, LABELED, 10), {}
    images, masks = (np.concatenate(each) for each in zip(*map(scan, range(100, 106))))
    for name in ("EMASM2C", "Supervised"):
        model = semiseg.Model(train(prepared, trainer=name, steps=200, settings={"learning_rate": 0.01}))
        found = np.stack([model.predict(image, (1.5, 1.5)) for image in images]) == 1
        dice[name] = 2 * (found & (masks == 1)).sum() / (found.sum() + (masks == 1).sum())
    assert dice["EMASM2C"] > max(dice["Supervised"] + 0.1, 0.9)
