"""nnU-Net's constructors find their folders through environment variables. Users never have to set them."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from semiseg.files import write_json

DATASET_NAME = "Dataset001_semiseg"


@contextlib.contextmanager
def nnunet_layout(files: dict[str, Any]) -> Iterator[None]:
    """Show nnU-Net temporary raw/, preprocessed/ and results/ with these JSON files, and hide what it prints."""
    with tempfile.TemporaryDirectory() as root:
        variables = {f"nnUNet_{kind}": str(Path(root, kind)) for kind in ("raw", "preprocessed", "results")}
        for name, content in files.items():
            write_json(Path(root, name), content)
        variables["nnUNet_wandb_enabled"] = "0"
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        finally:
            for name in variables:
                del os.environ[name]
            os.environ.update(before)
