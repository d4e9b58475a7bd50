import numpy as np
import pytest
import torch
from helpers.runs import (
    Setup,
    same_weights,
)
from scipy.ndimage import map_coordinates

from semiseg.errors import Interrupted
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.spatial import FAST_VIEW, Symmetries, draw_matrices, positions
from semiseg.sampling.anchors import draw_anchors
from semiseg.sampling.pool import Pool, Volume

CPU = torch.device("cpu")


@pytest.mark.parametrize("shape", [(24, 32), (8, 12, 16)])
def test_pool_cuts_as_scipy_interpolates(shape):
    random = np.random.default_rng(0)
    images = [random.normal(size=(2, *size)).astype(np.float16) for size in ((9, 30, 25), (12, 20, 41))]
    volumes = [Volume(x.shape, 1, lambda x=x: x, lambda x=x: (x[0] > 0).astype(np.uint8)) for x in images]
    pool = Pool(volumes, 10**6, CPU)
    pool.load_shard(0)
    anchors = torch.from_numpy(draw_anchors(pool.candidates, 6, shape, 0.5, random, {}))
    matrices = draw_matrices(6, FAST_VIEW, Symmetries((1.0,) * len(shape), (0, 1), True), CPU)
    cut = pool.cut_patches(anchors, matrices, shape, LabelSpace(1, [], []).membership())
    places = torch.stack(positions(matrices, anchors[:, 1 + len(shape) : 1 + 2 * len(shape)] / 2, shape), 1)
    for anchor, place, image, target in zip(anchors, places, cut.image, cut.target):
        index = int(anchor[0] >= pool.offsets[1])
        source = images[index].astype(np.float32)
        if len(shape) == 2:
            source = source[:, (int(anchor[0]) - pool.offsets[index]) // source[0, 0].size]
        for actual, expected in ((image[1], source[1]), (target[1], (source[0] > 0) * 1.0)):
            np.testing.assert_allclose(
                actual, map_coordinates(expected, place, order=1, mode="grid-constant"), atol=3e-3
            )
    torch.testing.assert_close(cut.target.sum(1), torch.ones(6, *shape))


def test_a_small_pool_is_sharded_in_one_buffer_and_resumes(stacks, tmp_path, monkeypatch):
    monkeypatch.setattr("semiseg.engine.schedule._SHORTEST_EPOCH", 2)
    setup = Setup.small(stacks, "EMASM2C", steps=12, pool_mb=0.05)
    trainer, seen = setup.trainer(), set()
    pool, draw = trainer.batches.unlabeled, trainer.batches.draw
    address = pool.images.data_ptr()

    def checked_draw(seed):
        for index in pool.offsets:
            torch.testing.assert_close(pool.image(index), torch.from_numpy(pool.volumes[index].image()).half())
        seen.update(pool.offsets)
        return draw(seed)

    trainer.batches.draw = checked_draw
    expected = trainer.fit(tmp_path / "unbroken").export.weights
    assert len(pool.shards) > 2 and len(seen) == len(pool.volumes) and pool.images.data_ptr() == address
    assert sum(each.images.nbytes + each.labels.nbytes for each in trainer.batches.pools) < 0.05 * 2**20

    broken = setup.trainer()
    broken.after_update = lambda: broken.step == 6 and broken.stop.set()
    with pytest.raises(Interrupted):
        broken.fit(tmp_path / "broken")
    assert same_weights(setup.trainer().fit(tmp_path / "broken").export.weights, expected)
