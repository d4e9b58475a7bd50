"""Cells that touch come back apart."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.runs import train

import semiseg
from semiseg.images.objects import numbered_objects
from semiseg.images.seams import seams, with_seams_closed
from semiseg.inference.cells import Example, best_cut, matched_share, number_cells

FLAT = (1.0, 1.0, 1.0)


def colony(seed, count, shape=(1, 64, 64), spacing=FLAT, radius=7, gap=1.7):
    """Round cells in random order, each touching an earlier one at `gap` radii."""
    random, extent = np.random.default_rng(seed), (np.array(shape) - 1) * spacing
    centres = [extent / 2]
    while len(centres) < count:
        step = random.normal(size=3) * (extent > 0)
        new = centres[random.integers(len(centres))] + gap * radius * step / np.linalg.norm(step)
        is_inside = (np.minimum(new, extent - new) >= radius)[extent > 0].all()
        if is_inside and np.linalg.norm(centres - new, axis=1).min() > 0.99 * gap * radius:
            centres.append(new)
    distances = np.linalg.norm(np.indices(shape).T[..., None, :] * spacing - random.permutation(centres), axis=-1).T
    return ((distances.argmin(0) + 1) * (distances.min(0) <= radius)).astype(np.uint16)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(1, 64, 64), (40, 40, 40)])
def test_seams_part_cells_and_close_again(seed, shape):
    cells = colony(seed, 6, shape, gap=1.2)
    parted, sizes = numbered_objects((cells > 0) & ~seams(cells, FLAT))
    closed = with_seams_closed(parted, FLAT)
    assert len(sizes) == 6 and matched_share(closed, cells) == 1
    assert np.count_nonzero(closed) == pytest.approx(np.count_nonzero(cells), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape, spacing", [((1, 64, 64), FLAT), ((20, 48, 48), (2.5, 1.0, 1.0))])
def test_a_waist_parts_cells_without_a_seam(seed, shape, spacing):
    cells = colony(seed, 2, shape, spacing, gap=1.8)
    found = number_cells(cells > 0, 0 * cells, spacing, 255, 0.85)
    assert found.max() == 2 and matched_share(found, cells) == 1 and found[cells > 0].all()


@pytest.mark.parametrize("seed", range(3))
def test_doubt_parts_cells_that_have_no_waist_and_a_faint_cell_is_kept(seed):
    cells = colony(seed, 6, gap=1.3)
    cells[0, :5, :5] = 7
    doubt = 40 * (seams(cells, FLAT) | (cells == 7)).view(np.uint8)
    found = number_cells(cells > 0, doubt, FLAT, *best_cut([Example(cells > 0, doubt, FLAT, cells)]))
    assert found.max() == 7 and matched_share(found, cells) == 1 and found[cells > 0].all()


def test_cells_that_have_waists_of_their_own_are_not_cut(monkeypatch):
    monkeypatch.setattr("semiseg.inference.cells._TRIED_VOXELS", 50**2)
    pair = np.pad(colony(0, 2), ((0, 0), (70, 0), (0, 50)))
    cuts = [best_cut([Example(pair > 0, 0 * pair, FLAT, true)]) for true in (pair, pair.clip(0, 1))]
    assert [number_cells(pair > 0, 0 * pair, FLAT, *cut).max() for cut in cuts] == [2, 1]


def test_a_model_of_numbered_cells_numbers_its_own():
    for folder in ("images", "labels", "references"):
        Path(folder).mkdir()
    for seed, count in enumerate((6, 8, 7, 9, 6, 7)):
        cells = colony(seed, count, gap=1.3)  # so tight that only the membranes tell them apart
        image = 100 * (cells > 0) - 60 * seams(cells, FLAT) + np.random.default_rng(seed).normal(50, 10, cells.shape)
        tifffile.imwrite(f"images/{seed}.tif", image[0].astype(np.uint8))
        tifffile.imwrite(f"{'labels' if seed < 4 else 'references'}/{seed}.tif", cells[0])
    prepared = semiseg.prepare("cells", images="images", labels="labels", spacing="0.5um")
    run = train(prepared, trainer="supervised", steps=80, settings={"labeled_batch": 8})
    rows = semiseg.predict("images/4.tif", "masks", [run]).rows
    found, true = tifffile.imread("masks/4.tif"), tifffile.imread("references/4.tif")
    assert matched_share(found, true) == 1 and rows[0]["cells"] == 6
    with open("masks/objects.csv", encoding="utf-8") as file:
        areas = {int(row["object"]): float(row["size µm²"]) for row in csv.DictReader(file)}
    assert areas == {number: 0.25 * (found == number).sum() for number in range(1, 7)}
    assert semiseg.evaluate("masks", "references").by_case()["4"] > 0.93
    assert (semiseg.Model(run).predict(tifffile.imread("images/4.tif"), (5e-4, 5e-4)) == found).all()

    merged = tifffile.imread("labels/0.tif")
    tifffile.imwrite("labels/0.tif", np.where(merged > 3, 3, merged))
    assert semiseg.prepare("cells").fingerprints["0"].mask.digest != prepared.fingerprints["0"].mask.digest
