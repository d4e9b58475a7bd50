"""Mean Dice (%) as published, to print beside ours. Nothing is tuned by these."""

from semiseg.records.settings import COMMON
from semiseg.records.training import RunRecord
from semiseg.trainers import MODULES, find_trainer

# By dataset, then by method with the settings that differ from its defaults, then by labelled patients.
# From the SM²C paper, except UniMatch and UAMT (UniMatch's repository) and AAAFPF (its supplement).
_PUBLISHED: dict[str, dict[str, dict[int, float]]] = {
    "acdc": {
        "Supervised": {3: 50.07, 7: 80.54, 70: 91.73},
        "MPL": {3: 59.87, 7: 84.77},
        "MPLSM2C": {3: 85.19, 7: 90.15},
        "MPLSM2C mix=none": {3: 59.87, 7: 84.77},
        "MPLSM2C mix=ordinary": {3: 63.53, 7: 87.03},
        "MPLSM2C mix=cutmix": {3: 61.14, 7: 86.27},
        "MPLSM2C mix=cowmix": {3: 69.11, 7: 86.45},
        "MPLSM2C mix=classmix": {3: 76.48, 7: 89.34},
        "MPLSM2C jitter=False paste=False": {7: 84.20},
        "MPLSM2C jitter=False mosaic=False unlabeled_batch=6": {7: 87.82},
        "MPLSM2C jitter=False": {7: 88.70},
        "MPLSM2C mosaic=False unlabeled_batch=6": {7: 88.42},
        "MPLSM2C mosaic=False": {7: 83.75},  # the tiles as a larger batch: Table 5's control
        "MPLSM2C sigma=1": {7: 84.20},
        "MPLSM2C sigma=2": {7: 89.82},
        "MPLSM2C sigma=3": {7: 88.49},
        "MPLSM2C deform=True": {7: 86.52},
        "MPLSM2C cutout=True": {7: 87.80},
        "MPLSM2C noise=True": {7: 87.56},
        "UniMatch": {3: 88.9, 7: 89.9},
        "UniMatch no_dropout_stage=2": {3: 89.83, 7: 90.81},
        "UniMatch no_dropout_stage=3": {3: 89.56, 7: 90.19},
        "UniMatch no_dropout_stage=4": {3: 89.27, 7: 90.56},
        "UniMatch no_dropout_stage=5": {3: 89.11, 7: 90.74},
        "AAAFPF": {1: 88.27, 3: 89.70, 7: 90.61, 14: 91.47},
        "AAAFPF sigma_max=0.05": {1: 86.61, 3: 89.56, 7: 91.19, 14: 91.66},
        "AAAFPF sigma_max=0.1": {1: 86.81, 3: 89.30, 7: 90.81, 14: 91.14},
        "AAAFPF sigma_max=0.5": {1: 87.29, 3: 90.14, 7: 90.72, 14: 91.80},
        "AAAFPF stage=3": {3: 89.73, 7: 90.51},
        "AAAFPF stage=4": {3: 89.95, 7: 91.01},
        "MeanTeacher": {3: 56.6, 7: 79.43},
        "UAMT": {3: 61.0, 7: 81.5},
        "ICT": {3: 58.1, 7: 83.59},
        "CPS": {3: 60.3, 7: 84.13},
        "CCT": {3: 58.6, 7: 85.38},
        "CrossTeaching": {3: 69.11, 7: 86.62},
        "S4CVnet": {3: 69.98, 7: 87.10},
    },
    "scgm": {
        "Supervised": {4: 63.93, 32: 86.99},
        "CPS": {4: 83.16},
        "MeanTeacher": {4: 83.08},
        "MPL": {4: 85.77},
        "CrossTeaching": {4: 84.82},
        "S4CVnet": {4: 84.52},
        "MPLSM2C": {4: 86.12},
    },
    "prostate": {
        "Supervised": {4: 56.60, 28: 72.33},
        "CPS": {4: 50.25},
        "MeanTeacher": {4: 48.34},
        "MPL": {4: 62.97},
        "CrossTeaching": {4: 59.61},
        "S4CVnet": {4: 59.66},
        "MPLSM2C": {4: 67.20},
    },
}


def published_dice(record: RunRecord) -> float | None:
    identity, settings = record.identity, record.settings
    if identity.trainer not in MODULES:
        return None
    method = find_trainer(identity.trainer)
    usual = {key: method.paper.get(key, option.default) for key, option in method.options.items() if key not in COMMON}
    changes = [f"{key}={settings[key]}" for key in identity.given if key in usual and settings[key] != usual[key]]
    if "mosaic=False" in changes and "unlabeled_batch" in identity.given:
        changes.append(f"unlabeled_batch={settings.unlabeled_batch}")
    figures = _PUBLISHED.get(record.dataset.casefold(), {}).get(" ".join([identity.trainer, *changes]), {})
    return figures.get(len(record.patients.labeled))
