"""What SM²C's mixed images and AAAFPM's noise map look like on a user's own scans."""

import torch
from acvl_utils.cropping_and_padding.bounding_boxes import crop_and_pad_nd
from torch import Tensor

from semiseg.engine.spots import find_spots
from semiseg.images.io import read_scan
from semiseg.images.types import Source
from semiseg.inference.model import Model
from semiseg.inference.model_files import freedom_of
from semiseg.inference.windows import Windows
from semiseg.perturbations import sm2c
from semiseg.perturbations.features import distinctiveness
from semiseg.perturbations.intensity import resize
from semiseg.perturbations.patches import Patches
from semiseg.reports.figures import as_png, new_figure
from semiseg.reports.overlays import draw_slice


@torch.no_grad()
def draw_mechanisms(model: Model, sources: list[Source]) -> bytes:
    windows, heads = model.windows, model.heads
    patches = [_patch(windows, torch.from_numpy(model.preprocess(read_scan(s))[0].inputs[0][1])) for s in sources]
    image = torch.stack((patches * 4)[:4]).to(windows.device)
    skips = windows.network.encoder(image.to(windows.dtype))
    target, confidence = heads.hard(heads.probabilities(windows.network.decoder(skips).float()))
    plain = Patches(image, target, confidence)
    sigma, freedom = model.training["settings"].get("sigma", 4), freedom_of(model.plans)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        plain = plain.map(Tensor.cpu)
        mixed = sm2c.paste_objects(plain, sigma, heads.foreground, sm2c.FAST_CHANCE, sm2c.FAST_JITTER, freedom)
    noise = 1 - resize(distinctiveness(skips, skips[1].shape[2:]), image.shape[2:]).cpu()

    def tiled(tensor: Tensor) -> Tensor:
        whole = sm2c.mosaic(tensor)[0]
        return whole[:, whole.shape[1] // 2] if whole.ndim == 4 else whole

    figure, panels = new_figure(3, 3.3, 3.4)
    for axes, shown, title in zip(panels, (plain, mixed), ("Four patches, pseudo-labelled", "Mixed by SM²C")):
        draw_slice(axes, tiled(shown.image)[0].numpy(), [heads.indices(tiled(shown.target)).numpy()], model.labels)
        axes.set_title(title, fontsize=10)
    figure.colorbar(panels[2].imshow(tiled(noise)[0], cmap="magma", vmin=0, vmax=1), shrink=0.7)
    panels[2].set_title("AAAFPM (reconstruction): noise strength", fontsize=10)
    panels[2].set_axis_off()
    return as_png(figure)


def _patch(windows: Windows, image: Tensor) -> Tensor:
    """A training patch around the predicted foreground."""
    spots = find_spots(windows.indices(image))
    centre = spots.reshape(-1, 3).mean(0) if len(spots) else [size / 2 for size in image.shape[1:]]
    starts = [round(middle - (size - 1) / 2) for middle, size in zip(centre, windows.patch)]
    patch = crop_and_pad_nd(image, [[start, start + size] for start, size in zip(starts, windows.patch)])
    return patch[:, 0] if windows.dimensions == 2 else patch
