"""Sizing a run for its data and its device."""

from typing import Any

import numpy as np
import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props

from semiseg.devices import has_bfloat16
from semiseg.errors import SemisegError
from semiseg.networks.build import describe_network
from semiseg.planners.anatomy import Anatomy

# By (has a GPU, dimensions).
_JOBS = {
    (True, 2): {"patch": 224, "labeled_batch": 8, "unlabeled_batch": 16, "max_width": 256, "steps": 4000},
    (True, 3): {"patch": 96, "labeled_batch": 2, "unlabeled_batch": 4, "max_width": 256, "steps": 4000},
    (False, 2): {"patch": 112, "labeled_batch": 4, "unlabeled_batch": 4, "max_width": 128, "steps": 8000},
    (False, 3): {"patch": 40, "labeled_batch": 2, "unlabeled_batch": 2, "max_width": 128, "steps": 3000},
}
_WITHOUT_GPU = {"learning_rate": 4e-3, "sigma": 2}  # three donors would bury a small patch
_THINNEST_VOXELS = 5


def device_settings(device: torch.device, dimensions: int) -> dict[str, Any]:
    settings: dict[str, Any] = dict(_JOBS[device.type == "cuda", dimensions])
    if device.type != "cuda":
        settings |= _WITHOUT_GPU
    if device.type == "cpu" and not has_bfloat16(device):
        settings["steps"] //= 2  # each takes about twice as long
    return settings


def describe_job(dimensions: int) -> str:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    job = device_settings(device, dimensions)
    return (
        f"On this machine ({device.type.upper()}) a run has {job['steps']} steps of {job['labeled_batch']} labelled + "
        f"{job['unlabeled_batch']} unlabelled patches of up to {'x'.join([str(job['patch'])] * dimensions)} voxels."
    )


def plan_run(plan: dict[str, Any], settings: dict[str, Any], anatomy: Anatomy) -> dict[str, Any]:
    """A dataset's configuration, completed with the spacing, patch and network of one run."""
    dimensions = len(plan["spacing"])
    spacing = _run_spacing(np.array(plan["spacing"]), settings, anatomy)
    shape = np.array(plan["median_image_size_in_voxels"]) * plan["spacing"] / spacing
    patch = _patch(shape, spacing, settings["patch"], fit=settings["network"] == "plain" or dimensions == 3)
    _, strides, kernels, patch, _ = get_pool_and_conv_props(spacing, patch, 4, settings["stages"] - 1)
    if len(strides) < 2:
        raise SemisegError(f"The scans are only about {shape.round().tolist()} voxels, too few to train on.")
    widths = [min(settings["width"] * 2**stage, settings["max_width"]) for stage in range(len(strides))]
    return plan | {
        "spacing": spacing.tolist(),
        "median_image_size_in_voxels": shape.tolist(),
        "patch_size": [int(size) for size in patch],
        "batch_size": settings["labeled_batch"] + settings["unlabeled_batch"],
        "batch_dice": True,
        "architecture": describe_network(settings["network"], widths, kernels, strides),
    }


def _run_spacing(spacing: np.ndarray, settings: dict[str, Any], anatomy: Anatomy) -> np.ndarray:
    """Coarser than the dataset's if a patch could not hold the anatomy, but fine enough for its thinnest class."""
    finest = spacing.min()
    holds_anatomy = np.exp(np.log(anatomy.extent[-len(spacing) :]).mean()) / (0.9 * settings["patch"])
    zoom = settings["coarsen"] or min(holds_anatomy, anatomy.thickness / _THINNEST_VOXELS) / finest
    return np.maximum(spacing, finest * zoom) if settings["coarsen"] or zoom > 1.25 else spacing


def _patch(shape: np.ndarray, spacing: np.ndarray, edge: int, fit: bool) -> np.ndarray:
    """As many voxels as a cube of `edge` has, as near to a cube in mm as a typical scan allows."""
    limit = np.maximum(shape, 1) if fit else np.full(len(shape), np.inf)
    sides = np.geomspace(spacing.min(), edge**2 * spacing.max(), 4000)[:, None]
    candidates = np.clip(sides / spacing, 1, limit)
    patch = candidates[candidates.prod(1) <= 1.02 * edge ** len(shape)][-1] + 0.5
    multiple = np.where(patch >= 64, 16, np.where(patch >= 16, 8, 1))
    return (patch // multiple * multiple).astype(int)
