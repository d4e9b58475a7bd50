"""Sizing a run for its data and its device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props
from numpy.typing import ArrayLike

from semiseg.devices import choose_device, compute_dtype, memory_bytes
from semiseg.errors import SemisegError
from semiseg.networks.build import describe_network
from semiseg.planners.anatomy import Anatomy
from semiseg.records.settings import Settings


@dataclass(frozen=True)
class RunSize:
    """The settings that follow the device."""

    patch: int
    labeled_batch: int
    unlabeled_batch: int
    max_width: int
    steps: int
    learning_rate: float = 2e-3
    sigma: int = 4
    width: int = 16
    network: str = "plain"


# By dimensions. On a CPU, three donors would bury the small patch.
GPU_SIZES = {2: RunSize(224, 8, 16, 256, 4000), 3: RunSize(96, 2, 4, 256, 4000)}
CPU_SIZES = {2: RunSize(112, 4, 4, 128, 8000, 4e-3, 2), 3: RunSize(40, 2, 2, 64, 2400, 1e-2, 2, 8, "light")}
# A step takes about half as long. On slices of volumes, which hold far more to learn, it costs 2 points of Dice.
CPU_PICTURES = RunSize(112, 4, 4, 96, 4000, 8e-3, 2, 8, "light")
POOL_SHARE, _STEP_SHARE = 0.25, 0.5  # of the device's memory; the rest is for libraries, validation and the prior
_ACTIVATIONS = 1000  # values per voxel in a step of UniMatch, the largest main method, so that all get one plan
_BYTES_PER_CLASS = 100  # per voxel: targets, logits and probabilities
_SMALLEST_BATCH = {2: 4, 3: 2}
_SMALLEST_PATCH = {2: 64, 3: 24}
_THINNEST_VOXELS = 5


def plan_size(device: torch.device, dimensions: int, classes: int, pictures: bool = False) -> RunSize:
    """The device's usual size, with the batch and then the patch cut down until a step fits in its memory."""
    on_cpu = CPU_PICTURES if pictures else CPU_SIZES[dimensions]
    size, dtype = GPU_SIZES[dimensions] if device.type == "cuda" else on_cpu, compute_dtype(device)
    if device.type == "cpu" and dtype == torch.float32:
        size = replace(size, steps=size.steps // 2)  # each takes about twice as long
    return fitted(size, dimensions, classes, dtype, _STEP_SHARE * memory_bytes(device))


def guided(max_width: int) -> dict[str, Any]:
    """With pretrained features a wide network, or one under Muon, learns a few scans by heart."""
    return {"max_width": max_width // 3, "optimizer": "adamw", "learning_rate": 6e-3}


def fitted(size: RunSize, dimensions: int, classes: int, dtype: torch.dtype, memory: float) -> RunSize:
    batch, patch = _SMALLEST_BATCH[dimensions], _SMALLEST_PATCH[dimensions]
    while step_bytes(size, dimensions, classes, dtype) > memory:
        if size.unlabeled_batch > batch:
            labeled, unlabeled = (max(batch, count // 2) for count in (size.labeled_batch, size.unlabeled_batch))
            size = replace(size, labeled_batch=labeled, unlabeled_batch=unlabeled)
        elif size.patch > patch:
            size = replace(size, patch=size.patch - (16 if size.patch > 64 else 8))
        else:
            break
    return size


def step_bytes(size: RunSize, dimensions: int, classes: int, dtype: torch.dtype) -> int:
    voxels = (size.labeled_batch + size.unlabeled_batch) * size.patch**dimensions
    return voxels * (_ACTIVATIONS * dtype.itemsize + _BYTES_PER_CLASS * (classes + 1))


def describe_job(dimensions: int, classes: int = 1, pictures: bool = False) -> str:
    size = plan_size(device := choose_device(), dimensions, classes, pictures)
    return (
        f"On this machine ({device.type.upper()}) a run has up to {size.steps} steps of {size.labeled_batch} labelled "
        f"+ {size.unlabeled_batch} unlabelled patches of up to {'x'.join([str(size.patch)] * dimensions)} voxels."
    )


def size_configuration(plan: dict[str, Any], settings: Settings, anatomy: Anatomy) -> dict[str, Any]:
    """A dataset's configuration, completed with the spacing, patch and network of one run."""
    dimensions = len(plan["spacing"])
    scan = np.array(plan["median_image_size_in_voxels"]) * plan["spacing"]
    # Pretrained features describe a whole picture, and patches of a part would miss most of its look-alikes.
    wanted = anatomy.extent[-dimensions:] if settings.backbone == "none" else scan
    spacing = _run_spacing(np.array(plan["spacing"]), settings, wanted, anatomy.thickness)
    shape = scan / spacing
    patch = _patch(shape, spacing, settings.patch, fit=settings.network != "reference" or dimensions == 3)
    _, strides, kernels, patch, _ = get_pool_and_conv_props(spacing, patch, 4, settings.stages - 1)
    if len(strides) < 2:
        raise SemisegError(f"The scans are only about {shape.round().tolist()} voxels, too few to train on.")
    widths = [min(settings.width * 2**stage, settings.max_width) for stage in range(len(strides))]
    return plan | {
        "spacing": spacing.tolist(),
        "median_image_size_in_voxels": shape.tolist(),
        "patch_size": [int(size) for size in patch],
        "batch_size": settings.labeled_batch + settings.unlabeled_batch,
        "batch_dice": True,
        "architecture": describe_network(settings, widths, kernels, strides),
    }


def _run_spacing(spacing: np.ndarray, settings: Settings, extent: ArrayLike, thickness: float) -> np.ndarray:
    """Coarser than the dataset's if a patch could not hold this extent, but fine enough for the thinnest class."""
    finest, holds_extent = spacing.min(), np.exp(np.log(extent).mean()) / (0.9 * settings.patch)
    zoom = settings.coarsen or min(holds_extent, thickness / _THINNEST_VOXELS) / finest
    return np.maximum(spacing, finest * zoom) if settings.coarsen or zoom > 1.25 else spacing


def _patch(shape: np.ndarray, spacing: np.ndarray, edge: int, fit: bool) -> np.ndarray:
    """As many voxels as a cube of `edge` has, as near to a cube in mm as a typical scan allows."""
    limit = np.maximum(shape, 1) if fit else np.full(len(shape), np.inf)
    sides = np.geomspace(spacing.min(), edge**2 * spacing.max(), 4000)[:, None]
    candidates = np.clip(sides / spacing, 1, limit)
    patch = candidates[candidates.prod(1) <= 1.02 * edge ** len(shape)][-1] + 0.5
    multiple = np.where(patch >= 64, 16, np.where(patch >= 16, 8, 1))
    return (patch // multiple * multiple).astype(int)
