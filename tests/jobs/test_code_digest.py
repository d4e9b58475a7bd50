from pathlib import Path

import pytest

from semiseg.jobs.code_digest import code_digest
from semiseg.trainers import find_trainer

SOURCE = """
import torch
from semiseg.trainers.supervised import Supervised

LOSS, WEIGHTS = torch.nn.MSELoss(reduction="mean"), torch.tensor([1.0, 2.0])

def scaled_by(factor):
    return lambda loss: factor * loss

scaled = scaled_by(3)

class Mine(Supervised):
    fast = {"warm_up": 0.1}

    def labeled_losses(self, labeled):
        return {"labelled loss": scaled(LOSS(self.student(labeled.image) * WEIGHTS, labeled.target))}  # more words
"""


@pytest.mark.parametrize(
    "old, new, counts",
    [
        ("MSELoss", "L1Loss", True),
        ('"mean"', '"sum"', True),
        ("2.0", "4.0", True),
        ("scaled_by(3)", "scaled_by(5)", True),
        ("factor * loss", "factor + loss", True),
        ("0.1", "0.2", True),
        ("# more words", "\n\n# other words", False),
    ],
)
def test_whatever_changes_the_weights_changes_the_digest(old, new, counts):
    digests = []
    for name, source in (("first.py", SOURCE), ("second.py", SOURCE.replace(old, new))):
        Path(name).write_text(source)
        digests.append(code_digest(find_trainer(name)))
    assert (digests[0] != digests[1]) == counts
