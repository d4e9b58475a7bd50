"""A trained model, loaded once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from semiseg.devices import choose_device
from semiseg.errors import SemisegError
from semiseg.files import digest, file_digest
from semiseg.images import label_values
from semiseg.images.appearance import appearance
from semiseg.images.io import about
from semiseg.images.resampling import Box, Resampler, piece_voxels, resample_image, split
from semiseg.images.seams import parted
from semiseg.images.types import Scan
from semiseg.inference.cells import number_cells
from semiseg.inference.cleanup import remove_specks
from semiseg.inference.given import Given
from semiseg.inference.model_files import PLANS, WEIGHTS, load_model
from semiseg.inference.quality import Quality, judge
from semiseg.inference.sliding_window import SlidingWindow
from semiseg.networks.backbone import Backbone, as_pictures, without_backbone
from semiseg.networks.build import build_network
from semiseg.parallel import Item, Result, in_threads
from semiseg.planners.preprocessor import Placement, Preprocessor
from semiseg.progress import tracked
from semiseg.records.plans import ModelInfo, Plans
from semiseg.workspace import PathLike, Workspace

_SHARED_VALUES = 1 << 28  # for all scans in work at once
_VALUES_BESIDE = 32  # per voxel: about what the network holds


@dataclass(frozen=True)
class Input:
    placement: Placement
    image: np.ndarray
    pictures: Tensor | None  # for the backbone


@dataclass(frozen=True)
class Preprocessed:
    """One frame, preprocessed for each member of an ensemble."""

    inputs: list[Input]
    appearance: list[float]

    @property
    def voxel_volume(self) -> float:
        return float(np.prod(self.inputs[0].placement.spacing))


@dataclass(frozen=True)
class Prediction:
    indices: np.ndarray  # (z, y, x) on the scan's grid: 0 is background, and i is model.labels[i - 1]
    quality: Quality  # of the mask before any clean-up, so that none can hide a doubt
    spacing: list[float]  # (z, y, x), in mm
    probabilities: np.ndarray | None = None  # (head, z, y, x)
    removed_voxels: int = 0  # by the clean-up
    cells: np.ndarray | None = None  # each voxel's cell, from 1, if the user's masks number theirs
    doubt: np.ndarray | None = None  # each voxel's chance of being wrong, in 255ths

    @property
    def voxel_volume(self) -> float:
        """In mm³."""
        return float(np.prod(self.spacing))

    @property
    def parted(self) -> np.ndarray:
        """`indices`, with a seam between any cells that touch."""
        return self.indices if self.cells is None else parted(self.cells, self.spacing)

    def finished(self, info: ModelInfo, cleanup: bool = True) -> "Prediction":
        """With what scoring decided for the model: its clean-up, its cells, and how far to trust its score."""
        indices = remove_specks(self.indices, info.speck_limits if cleanup else (), self.voxel_volume)
        removed = int(np.count_nonzero(self.indices) - np.count_nonzero(indices))
        cells = None
        if info.cell_waist is not None and self.doubt is not None:
            cells = number_cells(indices > 0, self.doubt, self.spacing, info.cell_doubt, info.cell_waist)
            indices = (cells > 0).view(np.uint8)
        quality = self.quality.calibrated(info)
        return replace(self, indices=indices, quality=quality, removed_voxels=removed, cells=cells)

    def values(self, info: ModelInfo) -> np.ndarray:
        return label_values.as_drawn(self.indices, self.cells, info.labels, info.selection.background or 0)


@dataclass(frozen=True)
class Judged:
    mask: Any  # an array or a SimpleITK image
    quality: float  # the Dice to expect; of a time series, that of its worst frame
    concerns: list[str]  # why the mask needs a look; empty if it does not
    doubt: Any  # like the mask: each voxel's chance of being wrong, from 0 to 1


class _Member:
    def __init__(self, plans: Plans, weights: dict[str, Tensor], device: torch.device) -> None:
        network = build_network(plans, initialise=False)
        network.load_state_dict(without_backbone(weights))
        self.backbone = Backbone(plans, weights, device) if plans.feature_channels else None
        self.plans, self.window = plans, SlidingWindow(network, plans, device)
        self.preprocessor = Preprocessor(plans.stock, plans.configuration)
        self.contract = (
            plans.info.labels,
            self.window.label_space,
            len(plans.channels),
            plans.stock["transpose_forward"],
        )

    def preprocess(self, scan: Scan) -> Input:
        placement, window = self.preprocessor.place(scan), self.preprocessor.window
        image = self.preprocessor.normalised(scan, placement)
        pictures = as_pictures(window(image.copy()), placement.spacing) if self.backbone else None
        return Input(placement, window(resample_image(image, placement.resampled, placement.thick)), pictures)

    def network_input(self, given: Input, slices: slice = slice(None)) -> Tensor:
        image = given.image[:, slices]
        if self.backbone and given.pictures is not None:
            image = self.backbone.joined(image, self.backbone.tokens(given.pictures[slices]))
        return torch.from_numpy(image)

    def predictor(self, given: Input, block: Box, mirror: bool) -> Callable[[Box], Tensor]:
        """Run the network for a block of the cropped scan. The result gives any part's probabilities on its grid."""
        resample = Resampler(given.image.shape[1:], given.placement.cropped, given.placement.thick)
        held = inside = resample.needed(block)
        image = self.network_input(given, held[0] if self.backbone else slice(None))
        if self.backbone:
            inside = (slice(0, image.shape[1]), *held[1:])
        return partial(resample, self.window.probabilities(image, inside, mirror), held)


class Model:
    """A model that is loaded once, for many predictions.

    Args:
        runs: Runs or their names or folders, whose probabilities are averaged. With none, the newest run.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names are looked up.
    """

    def __init__(self, *runs: PathLike, device: str | None = None, workspace: PathLike | None = None) -> None:
        store, members = Workspace(workspace), []
        self.folders, chosen = [store.find_run(run) for run in runs] or [store.newest_run()], choose_device(device)
        for folder in self.folders:
            stored = load_model(folder)
            try:
                with about(folder):
                    members.append(_Member(*stored, chosen))
            except (LookupError, TypeError, ValueError) as error:
                raise SemisegError(f"{folder / PLANS} has been changed or damaged. Copy it again.") from error
            if members[-1].contract != members[0].contract:
                raise SemisegError(
                    f"{folder} and {self.folders[0]} differ in classes or channels. Use them one at a time."
                )
        self._adopt(members)

    @classmethod
    def unsaved(cls, plans: Plans, weights: dict[str, Tensor], device: torch.device) -> "Model":
        """A model that has no folder yet."""
        model = cls.__new__(cls)
        model._adopt([_Member(plans, weights, device)])
        return model

    def _adopt(self, members: list[_Member]) -> None:
        self._members, self.plans, self.window = members, members[0].plans, members[0].window
        self.info = self.plans.info
        self.labels, self.label_space, self.channels, _ = members[0].contract

    def digest(self) -> str:
        return digest([file_digest(folder / name) for folder in self.folders for name in (WEIGHTS, PLANS)])

    @overload
    def predict(
        self, image: np.ndarray | PathLike, spacing: Sequence[float] | None = None, *, tta: bool = True
    ) -> np.ndarray: ...
    @overload
    def predict(self, image: sitk.Image, *, tta: bool = True) -> sitk.Image: ...
    def predict(self, image: Any, spacing: Sequence[float] | None = None, *, tta: bool = True) -> Any:
        """A mask in the user's label values, on the image's grid. It is an array, unless that is a SimpleITK image.

        Args:
            image: A file or a DICOM folder, a SimpleITK image, or an array of ([channel,] [z,] y, x) or (y, x, RGB).
                An array is taken to be stored as SimpleITK's default, towards superior, posterior and left.
            spacing: For an array, one value in mm per spatial axis. A model of plain pictures needs none.
            tta: Whether to average mirrored views.
        """
        return self.predict_with_quality(image, spacing, tta=tta).mask

    def predict_with_quality(self, image: Any, spacing: Sequence[float] | None = None, *, tta: bool = True) -> Judged:
        """The same mask, and how far to trust it."""
        given = Given.read(image, spacing, self.plans)
        frames = [self.segment(frame, tta).finished(self.info) for frame in self.preprocess(given.scan)]
        return Judged(
            mask=given.like_image(np.concatenate([each.values(self.info) for each in frames])),
            quality=min(each.quality.score for each in frames),
            concerns=list(dict.fromkeys(concern for each in frames for concern in each.quality.concerns)),
            doubt=given.like_image(np.asarray([each.doubt for each in frames]) / np.float32(255)),
        )

    def preprocess(self, scan: Scan) -> list[Preprocessed]:
        """One entry per frame: a one-channel model takes a cine frame by frame."""
        frames = scan.frames(self.channels)
        return [Preprocessed([each.preprocess(frame) for each in self._members], appearance(frame)) for frame in frames]

    def network_input(self, frame: Preprocessed) -> Tensor:
        """What `window` takes: the image, and any pretrained features."""
        return self._members[0].network_input(frame.inputs[0])

    def segment(self, frame: Preprocessed, tta: bool = True, probabilities: bool = False) -> Prediction:
        """The network's own result; see `Prediction.finished`."""
        placement = frame.inputs[0].placement
        indices, doubt = np.zeros(placement.shape, np.uint8), np.zeros(placement.shape, np.uint8)
        kept = np.zeros((self.label_space.count, *placement.shape), np.float16) if probabilities else None
        if kept is not None and not self.label_space.regions:
            kept[0] = 1
        for box, piece in self._pieces(frame, tta):
            both = torch.stack([self.label_space.indices(piece), (255 * self.label_space.doubt(piece)).byte()])
            indices[placement.box][box], doubt[placement.box][box] = both.cpu().numpy()
            if kept is not None:
                kept[:, *placement.box][:, *box] = piece.half().cpu().numpy()
        quality = judge(indices, doubt, frame.voxel_volume, frame.appearance, self.info)
        undo, spacing = placement.orientation.undo, np.take(placement.spacing, np.argsort(placement.orientation.order))
        return Prediction(
            undo(indices), quality, spacing.tolist(), None if kept is None else undo(kept), doubt=undo(doubt)
        )

    def in_turn(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        count: int,
        frames: Callable[[Item], list[Preprocessed]],
    ) -> Iterator[Result]:
        """Map `work`, which segments an item's `frames`. On a CPU, many small scans go fastest with a core each."""
        cores = torch.get_num_threads()
        if self.window.device.type != "cpu" or not 1 < cores <= count / 2:
            return map(work, items)

        def is_large(item: Item) -> bool:
            inputs = [each for frame in frames(item) for each in frame.inputs]
            voxels = sum(max(each.image[0].size, math.prod(each.placement.shape)) for each in inputs)
            return voxels * (self.label_space.count + _VALUES_BESIDE) * cores > _SHARED_VALUES

        return in_threads(work, items, cores, is_large)

    def _pieces(self, frame: Preprocessed, tta: bool) -> Iterator[tuple[Box, Tensor]]:
        """The members' mean probabilities on the cropped scan's grid, in pieces of bounded size."""
        shape = frame.inputs[0].placement.cropped
        blocks = self.window.blocks(shape, sum(each.image[0].size for each in frame.inputs) / math.prod(shape))
        for block in tracked(blocks, "Predicting a large scan", len(blocks)):
            predictors = [member.predictor(own, block, tta) for member, own in zip(self._members, frame.inputs)]
            for box in split(block, piece_voxels(self.label_space.count)):
                pieces = [predict(box) for predict in predictors]
                yield box, torch.stack(pieces).mean(0) if len(pieces) > 1 else pieces[0]
            del predictors, pieces  # before the next block's are made
