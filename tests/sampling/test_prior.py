import numpy as np
import torch
from helpers.anatomy import ball, write
from helpers.runs import Setup, train

import semiseg
from semiseg.sampling.prior import find_bodies


def lesions(seed, shape=(6, 160, 160)):
    random = np.random.default_rng(seed)
    mask = sum(ball(shape, random.uniform((1, 10, 10), (5, 150, 150)).round(), (1.2, 3, 3)) for _ in range(2)) > 0
    return (3.0 * mask + random.normal(0, 0.5, shape)).astype(np.float32), mask.astype(np.uint8)


def test_small_lesions_in_large_volumes_are_sampled_pasted_and_kept(tmp_path):
    prepared = write(lesions, 2, 6)
    trainer = Setup.small(prepared, "EMASM2C", steps=240, learning_rate=0.01, average=0.9).trainer(torch.device("cpu"))
    history = trainer.fit(tmp_path / "run").history
    assert history[-1].pseudo_share[0] > 10 * lesions(0)[1].mean()
    image = torch.cat([trainer.batches.cut_unlabeled()])
    pseudo = trainer.pseudo_label(image, trainer.predict(trainer.network, image))
    assert trainer.mixed(pseudo).target[:, 1].sum() > pseudo.target[:, 1].sum()
    assert not trainer.prior.confines


def test_the_prior_keeps_every_whole_body_however_small_and_no_lone_class():
    indices = np.zeros((1, 30, 30), np.uint8)
    indices[0, :4, :3], indices[0, :4, 3:6] = 1, 2
    indices[0, 10, 0], indices[0, 10, 1] = 1, 2
    expected = indices > 0
    indices[0, 20:, 20:] = 1
    indices[0, 20, 20] = 2
    assert (find_bodies(indices, np.array([12.0, 12.0]), 1) == expected).all()


def test_a_smaller_second_lesion_is_not_taught_away():
    def scan(seed, shape=(1, 32, 32)):
        random = np.random.default_rng(seed)
        first, second = ball(shape, (0, 10, 10), random.uniform(5, 7)), ball(shape, (0, 24, 24), 2.2) & (seed >= 3)
        mask = np.rot90(first + 2 * second, seed, (1, 2)).astype(np.uint8)
        return ((mask > 0) + random.normal(1, 0.13, shape)).astype(np.float32), mask

    model = semiseg.Model(train(write(scan, 3, 9), steps=300, settings={"learning_rate": 0.01}))
    for image, mask in map(scan, range(3, 9)):
        assert model.predict(image[:, ::-1, ::-1], (8, 1.5, 1.5))[:, ::-1, ::-1][mask == 2].mean() > 0.5


def test_hard_negatives_are_cut_on_purpose_and_taught_as_background():
    shape = (3, 128, 128)
    organ, look_alike = ball(shape, (1, 30, 30), (2, 12, 12)), ball(shape, (1, 100, 100), (2, 4, 4))

    def noise(seed):
        return np.random.default_rng(seed).uniform(1, 1.001, shape)

    halves = 1 + (np.indices(shape)[2] // 30 == 1)
    prepared = write(lambda seed: (noise(seed) + (organ | look_alike), (organ * halves).astype(np.uint8)), 1, 3)
    setup = Setup.small(prepared, "EMASM2C", unlabeled_batch=200, look_alikes=0.5, foreground=1, coarsen=1, mirror="on")
    trainer, resumed = (setup.trainer(torch.device("cpu")) for _ in range(2))
    trainer.prior.advance(0, 10**9, lambda image: ((image[0] > 0).numpy() * halves).astype(np.uint8))
    resumed.prior.restore(trainer.prior.state())
    batches = trainer.batches
    batches.anchors.copy_(batches.draw(0))
    assert batches.anchors.equal(resumed.batches.draw(0))
    seen = (batches.cut_unlabeled() > 0).float()
    taught = trainer.pseudo_label(seen, torch.cat([1 - seen, seen, 0 * seen], 1)).target[:, 1:]
    is_negative = seen.flatten(1).any(1) & ~taught.flatten(1).any(1)
    assert 0.35 < is_negative.float().mean() < 0.6 and taught.flatten(1).any(1).float().mean() > 0.35
