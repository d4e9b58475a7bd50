"""A model folder, which stock nnU-Net can predict with too."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from semiseg.errors import SemisegError
from semiseg.files import check_version, read_json, write_bytes, write_json
from semiseg.images.types import Label
from semiseg.inference.heads import Heads
from semiseg.perturbations.spatial import Freedom

WEIGHTS = "fold_0/checkpoint_final.pth"


def labels_of(plans: dict[str, Any]) -> list[Label]:
    return [Label.from_json(label) for label in plans["semiseg"]["labels"]]


def heads_of(plans: dict[str, Any]) -> Heads:
    own = plans["semiseg"]
    return Heads(len(own["labels"]), list(own["regions"].values()), own["region_classes"])


def freedom_of(plans: dict[str, Any]) -> Freedom:
    own, (plan,) = plans["semiseg"], plans["configurations"].values()
    sided = tuple(axis - 3 + len(plan["spacing"]) for axis in own["sided_axes"])
    return Freedom(tuple(plan["spacing"]), tuple(own["mirror_axes"]), own["any_angle"], sided)


def dataset_json(plans: dict[str, Any]) -> dict[str, Any]:
    own = plans["semiseg"]
    reserved = ("background", "ignore")
    classes = {label.title + "_" * (label.title in reserved): index for index, label in enumerate(labels_of(plans), 1)}
    return {
        "channel_names": {str(index): name for index, name in enumerate(plans["channel_names"])},
        "labels": {"background": 0} | (own["regions"] or classes),
        "file_ending": own["file_ending"],
    } | ({"regions_class_order": own["region_classes"]} if own["regions"] else {})


def save_model(folder: Path, plans: dict[str, Any], weights: Mapping[str, Tensor]) -> None:
    checkpoint = {
        "network_weights": dict(weights),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": next(iter(plans["configurations"]))},
        "inference_allowed_mirroring_axes": tuple(plans["semiseg"]["mirror_axes"]) or None,
    }
    save_tensors(folder / WEIGHTS, checkpoint)
    write_json(folder / "plans.json", plans)
    write_json(folder / "dataset.json", dataset_json(plans))


def load_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    plans = read_json(folder / "plans.json")
    check_version(plans.get("semiseg", {}), folder / "plans.json")
    return plans, load_tensors(folder / WEIGHTS)["network_weights"]


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())


def load_tensors(path: Path) -> dict[str, Any]:
    """Only tensors and plain values are unpickled, so loading never runs code."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise SemisegError(f"{path} is missing, damaged or holds more than weights. Copy the model again.") from error
