"""Of two like organs, one is labelled."""

import numpy as np
import pytest
from helpers.anatomy import ball, write
from helpers.runs import train

import semiseg
from semiseg.planners.twins import axes_with_unlabelled_twins


def pair(seed, shape=(2, 32, 32)):
    """An image, and the masks of its two organs. A landmark below them shows which way is up."""
    random = np.random.default_rng(seed)
    one, other = (ball(shape, (0.5, *random.normal((14, x), 0.7)), (9, 5, 4)) for x in (8, 23))
    image = 2.0 * (one | other) + ball(shape, (0.5, 27, 15.5), (9, 3, 3)) + random.normal(1, 0.2, shape)
    return image.astype(np.float32), one.astype(np.uint8), other.astype(np.uint8)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_only_an_unlabelled_twin_on_a_fixed_side_counts(order):
    cases = [[array.transpose(order) for array in pair(seed)] for seed in range(4)]
    assert axes_with_unlabelled_twins((image, one) for image, one, _ in cases) == [order.index(2)]
    assert not axes_with_unlabelled_twins((image, one + other) for image, one, other in cases)
    assert not axes_with_unlabelled_twins((image - 2.0 * other, one) for image, one, other in cases)
    assert not axes_with_unlabelled_twins((case[0], case[1 + number % 2]) for number, case in enumerate(cases))


def test_the_unlabelled_twin_stays_out_of_the_masks():
    model = semiseg.Model(train(write(lambda seed: pair(seed)[:2], 3, 8), steps=200, settings={"learning_rate": 0.01}))
    image, one, other = pair(99)
    predicted = model.predict(image[:, ::-1, ::-1], (8, 1.5, 1.5))[:, ::-1, ::-1]  # the files are RAS, arrays LPS
    assert predicted[one > 0].mean() > 0.9 and not predicted[other > 0].any()
