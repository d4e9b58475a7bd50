"""What SM²C's mixed images and AAAFPM's noise map look like on a user's own scans."""

import numpy as np
import torch
from acvl_utils.cropping_and_padding.bounding_boxes import crop_and_pad_nd
from torch import Tensor

from semiseg.images.io import read_scan
from semiseg.images.types import Source
from semiseg.inference.model import Model
from semiseg.inference.sliding_window import SlidingWindow
from semiseg.perturbations import sm2c
from semiseg.perturbations.features import distinctiveness
from semiseg.perturbations.intensity import resize
from semiseg.perturbations.packing import packed
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import Symmetries
from semiseg.reports.figures import as_png, new_figure
from semiseg.reports.overlays import draw_slice
from semiseg.sampling.anchors import class_locations


@torch.no_grad()
def draw_mechanisms(model: Model, source: Source) -> bytes:
    window, label_space = model.window, model.label_space
    image = _patches(window, model.network_input(model.preprocess(read_scan(source))[0])).to(window.device)
    image = packed(image, window.features)
    skips = window.network.skips(image.to(window.dtype))
    target, confidence = label_space.hard(label_space.probabilities(window.network.decode(skips).float()))
    plain = Patches(image, target, confidence)
    sigma, symmetries = model.info.settings.method.get("sigma", 4), Symmetries.of(model.plans)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        plain = plain.map(Tensor.cpu)
        mixed = sm2c.paste_objects(
            plain,
            sigma,
            label_space.foreground,
            sm2c.FAST_CHANCE,
            sm2c.FAST_JITTER,
            symmetries,
            features=window.features,
        )
    noise = 1 - resize(distinctiveness(skips, skips[1].shape[2:]), image.shape[2:]).cpu()

    def tiled(tensor: Tensor) -> Tensor:
        whole = sm2c.mosaic(tensor)[0]
        return whole[:, whole.shape[1] // 2] if whole.ndim == 4 else whole

    figure, panels = new_figure(3, 3.3, 3.4)
    for axes, shown, title in zip(panels, (plain, mixed), ("Four patches, pseudo-labelled", "Mixed by SM²C")):
        draw_slice(
            axes, tiled(shown.image)[0].numpy(), [label_space.indices(tiled(shown.target)).numpy()], model.labels
        )
        axes.set_title(title, fontsize=10)
    figure.colorbar(panels[2].imshow(tiled(noise)[0], cmap="magma", vmin=0, vmax=1), shrink=0.7)
    panels[2].set_title("AAAFPM (reconstruction): noise strength", fontsize=10)
    panels[2].set_axis_off()
    return as_png(figure)


def _patches(window: SlidingWindow, image: Tensor) -> Tensor:
    """Four training patches around the predicted foreground."""
    found = class_locations(window.indices(image)).reshape(-1, 3)
    centres = (
        found[np.linspace(0, len(found) - 1, 4, dtype=int)] if len(found) else [np.array(image.shape[1:]) // 2] * 4
    )
    boxes = [
        [[start, start + size] for start, size in zip(c - np.array(window.patch) // 2, window.patch)] for c in centres
    ]
    patches = torch.stack([crop_and_pad_nd(image, box) for box in boxes])
    return patches[:, :, 0] if window.dimensions == 2 else patches
