from dataclasses import replace

import pytest

from semiseg.records.training import Roles
from semiseg.reports.published import published_dice


@pytest.mark.parametrize(
    "given, dice",
    [
        ({}, 90.15),
        ({"mix": "cowmix"}, 86.45),
        ({"sigma": 9}, None),
        ({"mosaic": False}, 83.75),
        ({"mosaic": False, "unlabeled_batch": 6}, 88.42),
    ],
)
def test_published_figures_follow_the_settings(trained, given, dice):
    record = trained.record
    identity, patients = (
        replace(record.identity, trainer="MPLSM2C", given=sorted(given)),
        Roles(list("abcdefg"), [], []),
    )
    record = replace(
        record, dataset="ACDC", identity=identity, patients=patients, settings=record.settings.changed(given)
    )
    assert published_dice(record) == dice
