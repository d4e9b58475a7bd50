from typing import Any

import numpy as np
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.imageio.natural_image_reader_writer import NaturalImage2DIO
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO, SimpleITKIOWithReorient
from nnunetv2.preprocessing.resampling.no_resampling import no_resampling_hack
from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet

from semiseg.planners.nnunet_layout import DATASET_NAME, nnunet_layout

_FEW_SLICES = 16
_THICK_SLICES = 3


class Planner(ExperimentPlanner):
    """Spacing and normalisation, which all runs on a dataset share. A run sizes its own network: see recipe.py."""

    def __init__(self, fingerprint: dict[str, Any], channels: list[str], pictures: bool) -> None:
        dataset_json = {
            "channel_names": dict(enumerate(channels)),
            "numTraining": len(fingerprint["spacings"]),
            "dataset": {},
        }
        self.files = {
            f"raw/{DATASET_NAME}/dataset.json": dataset_json,
            f"preprocessed/{DATASET_NAME}/dataset_fingerprint.json": fingerprint,
        }
        self.pictures = pictures

    def plan_experiment(self) -> dict[str, Any]:
        with nnunet_layout(self.files):  # the base class needs its folders from construction to the end
            super().__init__(DATASET_NAME, plans_name="semisegPlans", suppress_transpose=True)
            self.lowres_creation_threshold = 0
            plans = super().plan_experiment()
        for plan in plans["configurations"].values():
            plan["spacing"] = plan["spacing"].tolist()
        # The fingerprint is already slices-first; this tells stock nnU-Net how to get there.
        axis = self.dataset_fingerprint["slice_axis"]
        forward = [axis, *(other for other in range(3) if other != axis)]
        return plans | {"transpose_forward": forward, "transpose_backward": np.argsort(forward).tolist()}

    def get_plans_for_configuration(
        self, spacing: Any, median_shape: Any, data_identifier: str, approximate_n_voxels_dataset: float, _cache: dict
    ) -> dict[str, Any]:
        schemes, use_mask = self.determine_normalization_scheme_and_whether_mask_is_used_for_norm()
        plan = {
            "data_identifier": data_identifier,
            "preprocessor_name": self.preprocessor_name,
            "patch_size": [round(size) for size in median_shape],
            "median_image_size_in_voxels": [float(size) for size in median_shape],
            "spacing": np.array(spacing, float),
            "normalization_schemes": schemes,
            "use_mask_for_norm": use_mask,
        }
        # Stock's readers do not know a TIFF's calibration, and would resample it from a made-up spacing.
        is_calibrated = self.pictures and any(step != 1 for step in spacing)
        for kind in ("data", "seg", "probabilities"):
            plan[f"resampling_fn_{kind}"] = (no_resampling_hack if is_calibrated else resample_torch_fornnunet).__name__
            plan[f"resampling_fn_{kind}_kwargs"] = {} if is_calibrated else {"is_seg": kind == "seg"}
        return plan

    def determine_reader_writer(self) -> type:
        """The stock reader that sees a file as we do."""
        is_flat = max(shape[0] for shape in self.dataset_fingerprint["shapes_after_crop"]) == 1
        if self.pictures:
            return NaturalImage2DIO if is_flat else SimpleITKIO
        return SimpleITKIOWithReorient

    def save_plans(self, plans: dict[str, Any]) -> None:
        """The plans are stored with the rest of the prepared dataset."""


def is_borderline(plans: dict[str, Any]) -> bool:
    """Whether the slices are about as thick as where `choose_configuration` changes its mind."""
    spacing, slices = plans["original_median_spacing_after_transp"], plans["original_median_shape_after_transp"][0]
    return slices >= _FEW_SLICES and _THICK_SLICES / 2 < spacing[0] / min(spacing) < 2 * _THICK_SLICES


def choose_configuration(plans: dict[str, Any]) -> tuple[str, str]:
    """The configuration to use when none is named, and why."""
    if "3d_fullres" not in plans["configurations"]:
        return "2d", "the images are two-dimensional"
    spacing, slices = plans["original_median_spacing_after_transp"], plans["original_median_shape_after_transp"][0]
    if (ratio := spacing[0] / min(spacing)) > _THICK_SLICES:
        return "2d", f"slices are {ratio:.1f} times as far apart as pixels"
    if slices < _FEW_SLICES:
        return "2d", f"a scan has only about {slices} slices"
    return "3d_fullres", f"a scan has about {slices} slices, close enough together to give context"
