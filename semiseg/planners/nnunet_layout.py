"""nnU-Net's constructors find their folders through environment variables. Users never have to set them."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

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
        with mock.patch.dict(os.environ, variables), contextlib.redirect_stdout(io.StringIO()):
            yield
