"""Mirrored views go where there may be foreground, and nowhere else."""

import pytest
import torch

from semiseg.inference.views import Views
from semiseg.networks.label_space import LabelSpace


def refined(network, image):
    seen = []

    def predict(part, _):
        seen.append(part.shape[1:])
        return torch.cat([1 - (found := network(part)), found])

    probabilities = predict(image, None)
    Views(predict, LabelSpace(1, [], []), [-2, -1], [1, 32, 32], [1, 8, 8]).refine(probabilities, image)
    return probabilities[1], seen[1:]


@pytest.fixture
def two_objects():
    image = torch.zeros(1, 5, 128, 128)
    image[0, 1:4, 16:44, 16:44] = image[0, 2, 100:102, 100:102] = 0.9
    return image


def test_each_object_gets_its_own_box(two_objects):
    found, seen = refined(lambda image: image, two_objects)
    assert seen == [(3, 32, 32)] * 3 + [(1, 16, 16)] * 3
    torch.testing.assert_close(found, two_objects[0])


def test_views_are_averaged_equally(two_objects):
    found, _ = refined(lambda image: image.roll(4, -1), two_objects)
    assert found[2, 30, 45].item() == pytest.approx(0.45)  # two of the four views are shifted this way


def test_an_empty_scan_gets_no_more_views():
    assert refined(lambda image: image, torch.zeros(1, 2, 64, 64))[1] == []
