"""Pretrained features. The first run of these tests downloads DINOv2-small."""

import shutil

import numpy as np
import pytest
import torch
from helpers.runs import data_of, make_trainer, prepare_phantoms, train

import semiseg
from semiseg.errors import SemisegError
from semiseg.networks.backbone import pretrained
from semiseg.perturbations.packing import packed, unpacked
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import Jitter, Symmetries, draw_grid, warp
from semiseg.trainers import MODULES


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    try:
        pretrained("dinov2")
    except SemisegError as error:
        pytest.skip(str(error))
    return prepare_phantoms(tmp_path_factory.mktemp("pictures"), 5, 2, shape=(1, 32, 40))


@pytest.mark.parametrize("seed", range(3))
def test_packed_features_move_with_their_image(seed):
    torch.manual_seed(seed)
    image = torch.nn.functional.interpolate(torch.rand(4, 1, 3, 3), (64, 64), mode="bicubic")
    scales = torch.arange(1.0, 33)[:, None, None]
    patches = Patches(packed(torch.cat([image, image * scales], 1), 32), image, torch.ones_like(image))
    grid = draw_grid(image, Jitter(any_angle=1, scale=0.2), Symmetries((1, 1), (0, 1), True))
    own, cells = unpacked(warp(patches, grid, features=32).image, 32)
    errors = (cells / scales - own[..., 2::4, 2::4])[..., 4:-4, 4:-4].abs()
    assert errors.max() < 0.08 < (own - image).abs().max()


def test_a_guided_model_is_self_contained_and_uses_its_features(pictures, monkeypatch):
    run = train(pictures, labeled=2, steps=150, settings={"backbone": "dinov2"})
    shutil.copytree(run.folder, "moved")
    for name in ("sampling.features", "networks.backbone", "jobs.choosing"):
        monkeypatch.setattr(f"semiseg.{name}.pretrained", None)
    semiseg.predict(data_of(pictures) / "images", "masks", ["moved"])
    assert semiseg.evaluate("masks", data_of(pictures) / "labels").mean() > 0.5
    assert semiseg.report(run.folder, workspace=pictures.workspace).exists()

    later = train(pictures, labeled=3, steps=2, init_from="moved")
    assert later.record.settings.backbone == "dinov2"

    model, image = semiseg.Model("moved"), np.random.default_rng(0).normal(size=(32, 40))
    before = model.predict(image, (1.5, 1.5))
    model._members[0].backbone.basis *= -30
    assert (model.predict(image, (1.5, 1.5)) != before).any()


def test_every_method_takes_a_step_with_features(pictures, monkeypatch):
    monkeypatch.setattr("semiseg.networks.backbone.Backbone.fit", lambda self, _: self.basis.normal_(0, 0.02))
    for name in MODULES:
        trainer, labeled, unlabeled = make_trainer(pictures, name, backbone="dinov2")
        trainer.update(labeled, unlabeled)
        assert labeled.image.shape[1] == 5 and not trainer.logged.non_finite(), name


def test_features_need_slices(volumes):
    with pytest.raises(SemisegError, match="needs the configuration 2d"):
        train(volumes, settings={"backbone": "dinov2"})
