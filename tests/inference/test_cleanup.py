import numpy as np
from scipy.ndimage import label

from semiseg.images.objects import numbered_objects
from semiseg.inference.cleanup import remove_specks


def test_cleanup_removes_specks_but_no_ordinary_object():
    indices = np.zeros((1, 20, 20), np.uint8)
    indices[0, :6, :6] = indices[0, 10:14, 10:14] = indices[0, 18, 18] = 1
    indices[0, 18, 0] = 2
    cleaned = remove_specks(indices, [10.0, 10.0], voxel_volume=1)
    assert np.argwhere(cleaned != indices).tolist() == [[0, 18, 18]]


def test_objects_agree_with_scipy_on_lines_and_slivers():
    random = np.random.default_rng(0)
    for _ in range(3000):
        mask = random.random(random.integers(1, 5, 3)) < random.random()
        (numbers, sizes), (expected, count) = numbered_objects(mask), label(mask, np.ones((3, 3, 3)))
        assert sorted(sizes) == sorted(np.bincount(expected.ravel())[1:])
        assert len({*zip(numbers[mask], expected[mask])}) == count and not numbers[~mask].any()
