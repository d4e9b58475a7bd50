"""A model folder, which stock nnU-Net can predict with too."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from semiseg.errors import SemisegError
from semiseg.files import write_bytes, write_json
from semiseg.records.plans import Plans

PLANS, WEIGHTS = "plans.json", "fold_0/checkpoint_final.pth"


def save_model(folder: Path, plans: Plans, weights: Mapping[str, Tensor]) -> None:
    checkpoint = {
        "network_weights": dict(weights),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": plans.configuration},
        "inference_allowed_mirroring_axes": tuple(plans.info.mirror_axes) or None,
    }
    save_tensors(folder / WEIGHTS, checkpoint)
    plans.write(folder / PLANS)
    write_json(folder / "dataset.json", plans.dataset_json())


def load_model(folder: Path) -> tuple[Plans, dict[str, Tensor]]:
    return Plans.read(folder / PLANS), load_tensors(folder / WEIGHTS)["network_weights"]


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
