import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import torch
from helpers.files import nifti
from helpers.runs import cli, data_of, train, workspace_of

import semiseg
from semiseg.datasets.phantom import phantom
from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid
from semiseg.images.types import Scan
from semiseg.inference.outputs import quality_rows
from semiseg.records.storage import stamped

SHAPE, SPACING = (4, 32, 32), (8, 1.5, 1.5)


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


@pytest.fixture
def scans(stacks):
    return Path(shutil.copytree(data_of(stacks) / "images", "scans", ignore=lambda _, names: sorted(names)[:11]))


def test_a_copied_model_predicts_and_a_damaged_scan_stops_no_other(trained, stacks, scans):
    shutil.copytree(trained, "model")
    (scans / "scan12.nii.gz").rename(scans / "scan12_0000.nii.gz")
    (scans / "cut.nii.gz").write_bytes((scans / "scan11.nii.gz").read_bytes()[:1000])
    nifti(scans / "two_0000.nii", phantom(0, SHAPE)[0]), nifti(scans / "two_0001.nii", phantom(1, SHAPE)[0])
    errors = cli("predict", "-i", scans, "-o", "masks", "-m", "model", ok=False).stderr.splitlines()
    assert len(errors) == 2 and "cut.nii.gz" in errors[0] and "2 channel(s)" in errors[1]
    assert sorted(path.name for path in Path("masks").glob("[!.]*")) == [
        "objects.csv",
        "quality.csv",
        *(f"scan{number}.nii.gz" for number in (11, 12, 13)),
    ]
    dice = semiseg.evaluate("masks", data_of(stacks) / "references").by_case()
    assert dice["scan12"] > 0.75 and dice["scan10"] == 0


def test_flipped_and_permuted_files_get_the_same_mask(trained, scans):
    image = nibabel.load(scans / "scan11.nii.gz")
    nibabel.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]), scans / "turned.nii")
    semiseg.predict(scans, "masks", [trained])
    turned, plain = (nibabel.load(f"masks/{name}") for name in ("turned.nii", "scan11.nii.gz"))
    assert (turned.affine == nibabel.load(scans / "turned.nii").affine).all()
    assert np.array_equal(*(nibabel.as_closest_canonical(mask).dataobj for mask in (turned, plain)))


def test_a_stack_without_a_unit_gets_the_same_mask(trained, scans):
    tifffile.imwrite(scans / "stack.tif", voxels(scans / "scan11.nii.gz").T, photometric="minisblack")
    semiseg.predict(scans, "masks", [trained])
    assert np.array_equal(tifffile.imread("masks/stack.tif"), voxels("masks/scan11.nii.gz").T)


def test_a_cine_is_segmented_frame_by_frame(trained):
    frames = [phantom(seed, SHAPE)[0] for seed in (20, 21)]
    nifti("scans/cine.nii", np.stack(frames)), nifti("scans/second.nii", frames[1])
    semiseg.predict("scans", "masks", [trained])
    assert np.array_equal(voxels("masks/cine.nii")[..., 1], voxels("masks/second.nii"))


def test_reruns_skip_what_is_done_and_keep_edits(trained, scans):
    for part in ("1/2", "2/2"):
        semiseg.predict(scans, "masks", [trained], part=part)
    assert len(Path("masks/quality.csv").read_text().splitlines()) == 4
    written = Path("masks/scan12.nii.gz").stat().st_mtime_ns
    Path("masks/scan11.nii.gz").write_bytes(b"edited")
    (problem,) = semiseg.predict(scans, "masks", [trained]).problems
    assert "--overwrite" in problem and Path("masks/scan11.nii.gz").read_bytes() == b"edited"
    assert Path("masks/scan12.nii.gz").stat().st_mtime_ns == written
    assert not semiseg.predict(scans, "masks", [trained], overwrite=True).problems
    assert voxels("masks/scan11.nii.gz").any()
    with pytest.raises(SemisegError, match="holds the scans"):
        semiseg.predict(scans, scans, [trained], overwrite=True)


def test_models_are_averaged(trained, stacks, scans):
    other = train(stacks, "3d_fullres", steps=2, name="other", settings={"patch": 16})
    saved = []
    for number, models in enumerate(([trained], [other], [trained, other])):
        semiseg.predict(scans / "scan11.nii.gz", str(number), models, probabilities=True, postprocessing=False)
        saved.append(np.load(f"{number}/scan11.npz")["probabilities"])
    np.testing.assert_allclose(saved[2], (saved[0] + saved[1]) / 2, atol=2e-3)
    assert (saved[0].argmax(0) == voxels("0/scan11.nii.gz").T).mean() > 0.999


def test_arrays_and_simpleitk_images_match_files(trained, scans):
    semiseg.predict(scans, "masks", [trained])
    model, image = semiseg.Model(trained), sitk.ReadImage(scans / "scan11.nii.gz")
    mask = model.predict(image)
    assert mask.GetSpacing() == image.GetSpacing() and mask.GetDirection() == image.GetDirection()
    for array in (sitk.GetArrayFromImage(mask), model.predict(sitk.GetArrayFromImage(image), SPACING)):
        assert np.array_equal(array, voxels("masks/scan11.nii.gz").T)
    judged = model.predict_with_quality(scans / "scan11.nii.gz")
    row = next(row for row in quality_rows(Path("masks")) if row["case"] == "scan11")
    assert np.array_equal(judged.mask, array) and judged.quality == pytest.approx(row["quality"], abs=1e-3)
    assert judged.doubt.shape == array.shape and 0.3 < judged.doubt.max() <= 1
    with pytest.raises(SemisegError, match="spacing"):
        model.predict(np.ones(SHAPE))
    with pytest.raises(SemisegError, match="spacing"):
        model.predict(np.ones(SHAPE), (1000, 1000, 1000))


@pytest.mark.parametrize("configuration", ["2d", "3d_fullres"])
def test_pieces_add_up_to_the_whole(volumes, monkeypatch, configuration):
    """A network that sees one voxel at a time must give the same result however the volume is cut."""
    monkeypatch.setattr("semiseg.inference.sliding_window._BLOCK_VALUES", 20000)
    monkeypatch.setattr("semiseg.images.resampling._PIECE_VALUES", 9000)
    model = semiseg.Model(train(volumes, configuration, steps=2, settings={"patch": 16}))
    window = model.window
    window.dtype, window.network = torch.float32, lambda x: torch.cat([x, -x, 2 * x, x * x], 1)
    image = np.random.default_rng(0).normal(size=(1, 21, 70, 101)).astype(np.float32)
    (frame,) = model.preprocess(Scan(image, Grid.from_xyz(image.shape[1:], np.diag([1.7, 1.2, 2.3]), np.zeros(3))))
    placement, resampled = frame.inputs[0].placement, frame.inputs[0].image
    assert len(window.blocks(placement.cropped)) > 21
    whole = window.network(torch.from_numpy(resampled)[None]).softmax(1)
    expected = torch.nn.functional.interpolate(whole, placement.cropped, mode="trilinear")[0].numpy()
    found = model.segment(frame, probabilities=True).probabilities
    np.testing.assert_allclose(found, placement.orientation.undo(expected), atol=1e-3)


def test_unusual_scans_are_flagged(trained, scans):
    nifti(scans / "noise.nii", np.random.default_rng(0).normal(size=SHAPE))
    nifti(scans / "tiny.nii", phantom(0, SHAPE)[0], (0.4, 0.4, 1))
    doubtful = semiseg.predict(scans, "masks", [trained]).doubtful
    assert {row["case"] for row in doubtful} >= {"noise", "tiny"}
    assert [row["case"] for row in doubtful if "unlike the training scans" in row["needs_a_look"]] == ["tiny"]


def test_loading_a_model_never_runs_code(trained):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for name in ("pickled", "planned"):
        shutil.copytree(trained, name)
    torch.save({"network_weights": Payload()}, "pickled/fold_0/checkpoint_final.pth")
    plans = json.loads(Path("planned/plans.json").read_text())
    plans["configurations"]["2d"]["architecture"]["arch_kwargs"]["nonlin"] = "os.mkdir"
    Path("planned/plans.json").write_text(json.dumps(plans))
    for name in ("pickled", "planned"):
        with pytest.raises(SemisegError, match=name):
            semiseg.Model(name)
    assert not Path("ran").exists()


@pytest.mark.parametrize("network", ["plain", "reference"])
def test_stock_nnunet_predicts_with_our_folder(stacks, network):
    run = train(stacks, trainer="supervised", steps=150, settings={"network": network, "learning_rate": 0.01})
    nifti("scans/a_0000.nii.gz", phantom(20, (4, 40, 40))[0], (-1.2, 1.2, 8))
    stock = Path(sys.executable).with_name("nnUNetv2_predict_from_modelfolder")
    arguments = ["-i", "scans", "-o", "stock", "-m", run.folder, "-f", "0", "-device", "cpu", "-npp", "1", "-nps", "1"]
    tta = network == "plain"
    subprocess.run([stock, *arguments, *["--disable_tta"] * (not tta)], check=True, capture_output=True)
    semiseg.predict("scans", "ours", [run], tta=tta, postprocessing=False)
    assert semiseg.evaluate("ours", "stock").mean() > 0.95  # stock has smaller tiles, and mirrors all of them


def test_without_m_the_newest_run_of_the_only_dataset(trained, stacks, scans):
    for name, dataset, finished in (("old", "A", "2020"), ("new", "A", "2021"), ("other", "B", "2019")):
        shutil.copytree(trained, f"w/runs/{name}")
        Path(f"w/runs/{name}/run.json").write_text(
            json.dumps(stamped(replace(trained.record, dataset=dataset, finished=finished)))
        )
        if name == "new":
            assert semiseg.Model(workspace="w").folders[0].name == "new"
    assert "-m: other (B), new (A)" in cli("predict", "-i", scans, "-o", "o", "--workspace", "w", ok=False).stderr
    assert "trained" in cli("runs", "--workspace", workspace_of(stacks)).stdout


def test_scans_side_by_side_get_the_same_masks_in_order(trained, stacks, monkeypatch):
    scans = data_of(stacks) / "images"
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    alone = semiseg.predict(scans, "alone", [trained]).rows
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("semiseg.devices.usable_cores", lambda: 3)
    assert [row["case"] for row in semiseg.predict(scans, "beside", [trained]).rows] == [row["case"] for row in alone]
    assert semiseg.evaluate("beside", "alone").mean() > 0.999
