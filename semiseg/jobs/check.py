"""`check`: every problem in a user's folders."""

from semiseg.datasets.checks import Checked, check_origin
from semiseg.datasets.sources import Origin, absolute
from semiseg.workspace import PathLike


def check(
    images: PathLike,
    labels: PathLike | None = None,
    *,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
) -> Checked:
    """Read every image and mask, and list what is wrong with them."""
    return check_origin(Origin(None, absolute(images), absolute(labels), patient_pattern, absolute(patients), undrawn))
