import importlib.util
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import semiseg
from semiseg.cli import options
from semiseg.errors import SemisegError


def command(
    output: Annotated[Path, Argument(metavar="OUT", help="The folder of `run`, or a new one to draw first labels.")],
    images: options.Images = None,
    labels: options.Labels = None,
    cases: options.Cases = None,
    classes: options.Classes = None,
    channels: options.Channels = None,
    spacing: options.Spacing = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    settings: options.Settings = None,
    patient_pattern: options.Pattern = None,
    patients: options.Patients = None,
    undrawn: options.Undrawn = None,
    device: options.Device = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Check and correct the masks in napari, and learn from them."""
    if not importlib.util.find_spec("napari"):
        raise SemisegError("The viewer is not installed. In semiseg's folder, run: pip install '.[review]'")
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise SemisegError("There is no display to open a window on. Use a desktop, `ssh -X`, or `semiseg accept`.")
    learning = {"minutes": minutes, "steps": steps, "settings": options.pairs(settings), "device": device}
    review = semiseg.Review(
        output,
        images,
        labels,
        cases=cases,
        classes=classes,
        channels=channels,
        spacing=spacing,
        patient_pattern=patient_pattern,
        patients=patients,
        undrawn=undrawn,
        workspace=workspace,
    )

    import napari

    from semiseg.review.plugin import open_viewer

    open_viewer(review, learning)
    napari.run()
