"""All that semiseg knows about older stored formats. Releases 0.1.0 and 0.2.0 wrote format 1."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from semiseg.errors import SemisegError
from semiseg.records.settings import COMMON

FORMAT = 2
Stored = dict[str, Any]


def upgraded(stored: Stored, kind: str, path: Path) -> Stored:
    """`kind` is the name of the record's class."""
    version = stored.get("format", 1 if kind == "Started" else None)  # format 1 left that one unstamped
    if version not in range(1, FORMAT + 1):
        raise SemisegError(f"{path} has format {version}, and this semiseg reads 1 to {FORMAT}. Upgrade semiseg.")
    return _FROM_FORMAT_1[kind](stored) if version == 1 and kind in _FROM_FORMAT_1 else stored


def _manifest(stored: Stored) -> Stored:
    """Without a signature, a case is examined again, by the readers of today. Only raters had several masks."""
    return stored | {
        "fingerprints": {name: each | {"signature": ""} for name, each in stored["facts"].items()},
        "cases": [case | {"raters": len(case["masks"]) > 1} for case in stored["cases"]],
    }


def _settings(flat: Stored) -> Stored:
    """`augmentation` decided four more things, and `foreground=0` turned the foreground prior off."""
    is_fast = flat["augmentation"] == "fast"
    flat = {"look_alikes": 0.4} | flat | {"mining": 0.0}  # the first is not in 0.1.0
    flat |= {"head_init": "background", "dice": "nnunet"} if is_fast else {"head_init": "random", "dice": "squared"}
    if "feedback" in flat:  # MPL
        flat |= (
            {"teacher_loss": "ce+dice", "export": "teacher"} if is_fast else {"teacher_loss": "ce", "export": "student"}
        )
    if not flat["foreground"]:
        flat["confine"] = False
    own = {name: value for name, value in flat.items() if name not in COMMON}
    return {name: value for name, value in flat.items() if name in COMMON} | {"method": own}


def _identity(flat: Stored) -> Stored:
    names = ("trainer", "seed", "data", "processes", "recipe", "minutes", "init_from")
    return (
        {"recipe": "fast", "minutes": None, "init_from": None}  # `run` left these out
        | {name: flat[name] for name in names if name in flat}
        | {"code": None, "given": [], "release": "0.2.0" if "look_alikes" in flat else "0.1.0"}
        | {"settings": _settings({name: value for name, value in flat.items() if name not in names})}
    )


def _started(stored: Stored) -> Stored:
    identity = _identity(stored["identity"])
    return {"identity": identity, "settings": identity["settings"] | (stored["adjusted"] or {}), "seconds": None}


def _model_info(stored: Stored) -> Stored:
    unit = "px" if stored["file_ending"] in (".png", ".bmp") else "mm"
    return stored | {"settings": _settings(stored["settings"]), "unit": unit}


def _epoch(flat: Stored) -> Stored:
    names = {"training Dice": "training_dice", "validation Dice": "validation_dice", "step": "step"}
    names |= {"share": "pseudo_share", "kept": "pseudo_kept"}
    suffix = "'s validation Dice"
    return {names[name]: value for name, value in flat.items() if name in names} | {
        "other_networks": {name.removesuffix(suffix): flat[name] for name in flat if name.endswith(suffix)},
        "means": {name: value for name, value in flat.items() if name not in names and not name.endswith(suffix)},
    }


def _run_record(stored: Stored) -> Stored:
    if comparison := stored.get("comparison"):
        classes = {name: row | {"method": row["semi"]} for name, row in comparison["classes"].items()}
        comparison = comparison | {"classes": classes, "scores": stored["fold_scores"], "models": stored["fold_models"]}
    return stored | {
        "identity": _identity(stored["identity"]),
        "settings": _settings(stored["settings"]),
        "step_seconds": stored["seconds"],
        "collapsed": any(warning.startswith("Training collapsed") for warning in stored["warnings"]),
        "history": [_epoch(epoch) for epoch in stored["history"]],
        "comparison": comparison,
    }


def _checkpoint(stored: Stored) -> Stored:
    counters, survey, watchdog = stored["counters"], stored["survey"], stored["watchdog"]
    healthy = watchdog["healthy"] or {"step": None, "weights": None}
    names = {"tally.share": "logged.pseudo_share", "tally.sure": "logged.pseudo_sure"}
    return counters | {
        "epoch": counters["current_epoch"],
        "step_seconds": counters["seconds"],
        "history": [_epoch(epoch) for epoch in counters["history"]],
        "tensors": {
            names.get(name, name.replace("tally.", "logged.")): tensor for name, tensor in stored["tensors"].items()
        },
        "collapse": watchdog | {"healthy_step": healthy["step"], "healthy_weights": healthy["weights"]},
        "prior": survey
        and survey
        | {"last_seen": survey["seen"], "locations": survey["spots"], "hard_negatives": survey.get("look_alikes", {})},
    }


_FROM_FORMAT_1: dict[str, Callable[[Stored], Stored]] = {
    "Prepared": _manifest,
    "Started": _started,
    "ModelInfo": _model_info,
    "RunRecord": _run_record,
    "Checkpoint": _checkpoint,
}
