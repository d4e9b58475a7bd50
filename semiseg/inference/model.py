"""A trained model, loaded once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from semiseg.devices import choose_device
from semiseg.errors import SemisegError
from semiseg.files import digest, file_digest
from semiseg.images import itk, label_values
from semiseg.images.appearance import appearance
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.io import about, finite
from semiseg.images.resampling import resample_slabs
from semiseg.images.types import Scan
from semiseg.inference.cleanup import remove_specks
from semiseg.inference.model_files import WEIGHTS, heads_of, labels_of, load_model
from semiseg.inference.quality import Quality, judge
from semiseg.inference.windows import Windows
from semiseg.networks.build import build_network
from semiseg.planners.preprocessor import Placement, Preprocessor
from semiseg.workspace import PathLike, Workspace


@dataclass
class Ready:
    """One frame, preprocessed for each member of an ensemble."""

    inputs: list[tuple[Placement, np.ndarray]]
    appearance: list[float]
    voxel_volume: float


@dataclass
class Prediction:
    indices: np.ndarray  # (z, y, x) on the scan's grid: 0 is background, and i is model.labels[i - 1]
    quality: Quality
    voxel_volume: float
    probabilities: np.ndarray | None = None  # (head, z, y, x)


class _Member:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.plans, weights = load_model(folder)
        ((configuration, plan),) = self.plans["configurations"].items()
        heads = heads_of(self.plans)
        with about(folder):
            network = build_network(
                plan["architecture"], len(self.plans["channel_names"]), heads.count, initialise=False
            )
        network.load_state_dict(weights)
        self.windows = Windows(network, plan, heads, device)
        self.preprocessor = Preprocessor(self.plans, configuration)
        self.contract = labels_of(self.plans), heads, len(self.plans["channel_names"]), self.plans["transpose_forward"]

    def pieces(self, placement: Placement, image: np.ndarray, mirror: bool) -> Iterator[Tensor]:
        slabs = self.windows.slabs(torch.from_numpy(image), self.plans["semiseg"]["mirror_axes"] if mirror else ())
        return resample_slabs(slabs, image.shape[1], placement.cropped, placement.thick)


class Model:
    """One or more runs, by name or folder, whose probabilities are averaged. With none, the newest run."""

    def __init__(self, *runs: PathLike, device: str | None = None, workspace: PathLike | None = None) -> None:
        store = Workspace(workspace)
        self._load([store.find_run(run) for run in runs] or [store.newest_run()], choose_device(device))

    @classmethod
    def from_folder(cls, folder: Path, device: torch.device) -> "Model":
        """A model whose run has not been recorded yet."""
        model = cls.__new__(cls)
        model._load([folder], device)
        return model

    def _load(self, folders: list[Path], device: torch.device) -> None:
        self.folders = folders
        self._members = []
        for folder in folders:
            try:
                self._members.append(_Member(folder, device))
            except (LookupError, TypeError, ValueError) as error:
                raise SemisegError(f"{folder / 'plans.json'} has been changed or damaged. Copy it again.") from error
        self.labels, self.heads, self.channels, _ = self._members[0].contract
        for folder, member in zip(folders, self._members):
            if member.contract != self._members[0].contract:
                raise SemisegError(f"{folder} and {folders[0]} differ in classes or channels. Use them one at a time.")
        self.plans = self._members[0].plans
        self.training: dict[str, Any] = self.plans["semiseg"]
        self.windows = self._members[0].windows

    def digest(self) -> str:
        return digest([file_digest(folder / name) for folder in self.folders for name in (WEIGHTS, "plans.json")])

    @overload
    def predict(self, image: np.ndarray, spacing: Sequence[float], *, tta: bool = True) -> np.ndarray: ...
    @overload
    def predict(self, image: sitk.Image, *, tta: bool = True) -> sitk.Image: ...
    def predict(self, image: Any, spacing: Sequence[float] | None = None, *, tta: bool = True) -> Any:
        """A mask in the user's label values, of the same kind and on the same grid as the image.

        An array is ([channel,] [z,] y, x), with one `spacing` in mm per spatial axis. It is taken to be stored
        as SimpleITK's default, with axes running towards superior, posterior and left.
        """
        scan = itk.from_image(image) if isinstance(image, sitk.Image) else _array_scan(image, spacing)
        predictions = [self.segment(ready, tta) for ready in self.preprocess(finite(scan))]
        voxels = np.concatenate([label_values.encode(each.indices, self.labels) for each in predictions])
        if isinstance(image, sitk.Image):
            return itk.to_image(voxels, scan)
        voxels = voxels[:, 0] if len(spacing or ()) == 2 else voxels
        return voxels if len(voxels) > 1 else voxels[0]

    def preprocess(self, scan: Scan) -> list[Ready]:
        """One entry per frame: a one-channel model takes a cine frame by frame."""
        is_cine = scan.has_frames and self.channels == 1
        frames = [replace(scan, voxels=frame[None]) for frame in scan.voxels] if is_cine else [scan]
        return [self._preprocess_frame(frame.with_channels(self.channels)) for frame in frames]

    def _preprocess_frame(self, scan: Scan) -> Ready:
        inputs = []
        for preprocessor in (member.preprocessor for member in self._members):
            placement = preprocessor.place(scan)
            inputs.append((placement, preprocessor.window(preprocessor.image(scan, placement))))
        return Ready(inputs, appearance(scan), float(np.prod(inputs[0][0].spacing)))

    def segment(self, ready: Ready, tta: bool = True, cleanup: bool = True, probabilities: bool = False) -> Prediction:
        placement = ready.inputs[0][0]
        indices, doubt = np.zeros(placement.shape, np.uint8), np.zeros(placement.shape, np.uint8)
        kept = np.zeros((self.heads.count, *placement.shape), np.float16) if probabilities else None
        if kept is not None and not self.heads.regions:
            kept[0] = 1
        start = 0
        streams = [member.pieces(*inputs, tta) for member, inputs in zip(self._members, ready.inputs)]
        for pieces in zip(*streams):
            piece = torch.stack(pieces).mean(0) if len(pieces) > 1 else pieces[0]
            rows = slice(start, start := start + piece.shape[1])
            indices[placement.box][rows] = self.heads.indices(piece).cpu().numpy()
            doubt[placement.box][rows] = (255 * self.heads.doubt(piece)).byte().cpu().numpy()
            if kept is not None:
                kept[:, *placement.box][:, rows] = piece.half().cpu().numpy()
        if cleanup:
            indices = remove_specks(indices, self.training["speck_limits"], ready.voxel_volume)
        quality = judge(indices, doubt, ready.voxel_volume, ready.appearance, self.labels, self.training)
        undo = placement.orientation.undo
        return Prediction(undo(indices), quality, ready.voxel_volume, None if kept is None else undo(kept))


def _array_scan(array: np.ndarray, spacing: Sequence[float] | None) -> Scan:
    if spacing is None or len(spacing) not in (2, 3) or array.ndim - len(spacing) not in (0, 1) or min(spacing) <= 0:
        raise SemisegError(f"An array of shape {array.shape} needs a positive spacing for each of its 2 or 3 axes.")
    refuse_oversized(array.shape)
    shape, steps = (1, *array.shape[-len(spacing) :])[-3:], (1.0, *spacing)[-3:]
    grid = Grid.from_xyz(shape, np.diag(steps[::-1]), np.zeros(3))
    return Scan(array.reshape(-1, *shape), grid)
