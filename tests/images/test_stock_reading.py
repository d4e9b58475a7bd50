"""Stock nnU-Net, given our plans, makes the same input for the network as we do."""

import nibabel
import numpy as np
import pytest
import tifffile
from helpers.files import source
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from semiseg.images.geometry import Orientation
from semiseg.images.io import read_scan
from semiseg.planners.planner import Planner
from semiseg.planners.preprocessor import Preprocessor

VOXELS = np.random.default_rng(0).integers(1, 4000, (20, 24, 28)).astype(np.uint16)
IMAGEJ = {"imagej": True, "resolution": (2, 2)}
WRITERS = {
    "stack.tif": lambda name: tifffile.imwrite(
        name, VOXELS, metadata={"axes": "ZYX", "unit": "mm", "spacing": 4}, **IMAGEJ
    ),
    "picture.tif": lambda name: tifffile.imwrite(name, VOXELS[0], metadata={"unit": "um"}, **IMAGEJ),
    "slice.nii.gz": lambda name: nibabel.save(nibabel.Nifti1Image(VOXELS[:1].T, np.diag([0.5, -0.5, 1, 1])), name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_stock_preprocessing_agrees(name):
    WRITERS[name](name)
    scan = read_scan(source(name))
    fingerprint = {
        "spacings": [Orientation.anatomical(scan.grid).spacing(scan.grid)],
        "shapes_after_crop": [scan.grid.shape],
        "median_relative_size_after_cropping": 1,
        "foreground_intensity_properties_per_channel": {"0": {}},
        "slice_axis": 0,
    }
    plans = Planner(fingerprint, ["zscore"], not scan.grid.placed).plan_experiment()
    for configuration, plan in plans["configurations"].items():
        ours, stock = Preprocessor(plans, configuration), ConfigurationManager(plan | {"architecture": {}})
        theirs, _, _ = DefaultPreprocessor(False).run_case([name], None, PlansManager(plans), stock, {})
        np.testing.assert_allclose(theirs, ours.image(scan, ours.place(scan)), atol=1e-4)
