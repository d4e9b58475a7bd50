"""`plan-and-preprocess`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.checked import Checked
from semiseg.datasets.checks import check_origin
from semiseg.datasets.drafts import Drafts
from semiseg.datasets.sources import Origin, absolute, find_source
from semiseg.datasets.splits import split_patients
from semiseg.errors import SemisegError
from semiseg.files import PARTIAL
from semiseg.images.io import about, read_scan
from semiseg.images.selection import Channels, Classes
from semiseg.images.units import MM_PER_UNIT
from semiseg.parallel import in_threads
from semiseg.planners.prepared import MANIFEST, Prepared, save_array
from semiseg.progress import tracked
from semiseg.records.backbones import BACKBONES
from semiseg.workspace import PathLike, Workspace, locked

log = logging.getLogger(__name__)


def prepare(
    name: str,
    *,
    source: PathLike | None = None,
    images: PathLike | None = None,
    labels: PathLike | None = None,
    cases: PathLike | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
    spacing: str | None = None,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
    workspace: PathLike | None = None,
) -> Prepared:
    """Check, plan and preprocess a dataset. Called again, it processes only the cases that have changed.

    Args:
        name: The dataset's name in the workspace. With no files given, it is read from where it was read before, or
            looked for in ./NAME, ./data/NAME and nnUNet_raw.
        source, images, labels, cases: Where the scans and masks are, as for `check`.
        classes, channels, spacing: How to read them, as for `check`. Every model of the dataset remembers these.
        patient_pattern, patients, undrawn: As for `check`.
        workspace: By default SEMISEG_WORKSPACE or ./semiseg-workspace.
    """
    store = Workspace(workspace)
    folder = store.dataset_folder(name)
    if (images is None) != (labels is None):
        raise SemisegError("--images and --labels go together. Pass both, or --cases or --source alone.")
    origin = Origin.given(source, images, labels, cases, classes, channels, spacing, patient_pattern, patients, undrawn)
    if not (source or images or cases) and not (folder / MANIFEST).exists():
        origin = replace(origin, source=absolute(find_source(name)))
    elif not (source or images or cases):
        origin = origin.over(Prepared.load(folder).origin)
    prepared, classes_found = prepare_origin(name, origin, store)
    log.info(_describe_training(prepared, classes_found))
    return prepared


def prepare_origin(name: str, origin: Origin, store: Workspace) -> tuple[Prepared, int]:
    """The dataset, and how many classes it has."""
    folder = store.dataset_folder(name)
    with locked(folder):
        earlier = Prepared.load(folder) if (folder / MANIFEST).exists() else None
        checked = _check(origin, earlier, store.root)
        log.info("\n".join([*(f"Note: {note}" for note in checked.notes), checked.summary()]))
        prepared = _plan(Prepared(folder, origin, checked.dataset.description, [], {}, {}, {}, {}), checked, earlier)
        configuration, reason = prepared.plans["default_configuration"]
        log.info(_describe_plan(prepared, configuration, reason))
        preprocess(prepared, configuration)
        prepared.save()
        if not store.unfinished_runs():  # a run may still be reading the older arrays
            _remove_unused(prepared)
    return prepared, len(checked.classes)


def refreshed(name: str, configuration: str | None, workspace: PathLike | None) -> tuple[Prepared, str]:
    """A prepared dataset, brought up to date with its source, and the configuration to train."""
    folder = Workspace(workspace).dataset_folder(name)
    Prepared.load(folder)
    with locked(folder):
        prepared = earlier = Prepared.load(folder)
        if earlier.origin.folder.exists():
            prepared = _plan(earlier, _check(earlier.origin, earlier, earlier.workspace), earlier)
        else:
            log.warning(f"{earlier.origin.folder} is gone, so the data is used as it was last preprocessed.")
        if configuration is None:
            configuration, reason = prepared.plans["default_configuration"]
            log.info(f"Configuration: {configuration}, because {reason}.")
        if configuration not in prepared.plans["configurations"]:
            choices = " or ".join(prepared.plans["configurations"])
            raise SemisegError(f"{prepared.name} has no configuration {configuration}. Use {choices}.")
        preprocess(prepared, configuration)
        if prepared != earlier:
            prepared.save()
    return prepared, configuration


def _check(origin: Origin, earlier: Prepared | None, workspace: Path) -> Checked:
    checked = check_origin(origin, earlier.by_signature if earlier else {}, Drafts(workspace))
    if checked.problems:
        if not origin.cases and any("table of cases" in problem for problem in checked.problems):
            log.info("`semiseg check --csv cases.csv` writes the table of cases, which --cases reads.")
        raise SemisegError("\n".join(checked.problems))
    return checked


def _plan(prepared: Prepared, checked: Checked, earlier: Prepared | None) -> Prepared:
    from semiseg.planners.fingerprint_extractor import FingerprintExtractor
    from semiseg.planners.planner import Planner, choose_configuration

    dataset, images = checked.dataset, [each.image for each in checked.fingerprints.values()]
    # A role follows the scan, so a held-out patient stays held out even under a new name.
    roles, keys = dict(earlier.roles if earlier else {}), {}
    for case in dataset.cases:
        keys[case] = (f"scan {checked.fingerprints[case.name].image.digest}", f"name {case.name}")
    split = split_patients(dataset, {c.name: roles[key] for c in keys for key in keys[c][::-1] if key in roles})
    role_of = {patient: role for role, members in split.items() for patient in members}
    roles |= {key: role_of[case.patient] for case in keys if case.patient in role_of for key in keys[case]}

    channels, fingerprint = checked.channel_names, FingerprintExtractor(images).run()
    plans: dict[str, Any] = Planner(fingerprint, channels, all(image.is_picture for image in images)).plan_experiment()
    plans |= {"channel_names": channels, "default_configuration": list(choose_configuration(plans))}
    return replace(
        prepared,
        description=dataset.description,
        cases=dataset.cases,
        fingerprints=checked.fingerprints,
        split=split,
        roles=roles,
        plans=plans,
        selection=dataset.selection,
        unit=checked.unit,
        reserved=[patient for patient in split["test"] if dataset.roles.get(patient) == "test"],
    )


def preprocess(prepared: Prepared, configuration: str) -> None:
    from semiseg.planners.preprocessor import Preprocessor

    preprocessor = Preprocessor(prepared.plans, configuration)

    def process(case: Case) -> None:
        scan = read_scan(case.image).with_channels(len(prepared.plans["channel_names"]))
        with about(case.image):
            placement = preprocessor.place(scan)
        if not (path := prepared.image_path(case, configuration)).exists():
            save_array(path, preprocessor.image(scan, placement))
        if case.masks:
            indices = prepared.read_mask(case, scan.grid).indices
            indices.flat[case.read_seams(scan.grid)] = 0
            labels = preprocessor.labels(indices, placement)
            save_array(prepared.labels_path(case, configuration), labels[None])

    stale = [case for case in prepared.cases if not all(path.exists() for path in prepared.paths(case, configuration))]
    for _ in tracked(in_threads(process, stale), "Preprocessing", len(stale)):
        pass
    if stale:
        log.info(f"Preprocessed {len(stale)} of {len(prepared.cases)} cases for {configuration}.")


def _remove_unused(prepared: Prepared) -> None:
    configurations = prepared.plans["configurations"]
    used = {path for name in configurations for case in prepared.cases for path in prepared.paths(case, name)}
    used |= {prepared.tokens_path(case, backbone) for case in prepared.cases for backbone in BACKBONES}
    for path in {*prepared.folder.glob("*/*.b2nd"), *prepared.folder.rglob(f"{PARTIAL}*")} - used:
        path.unlink()


def _describe_plan(prepared: Prepared, configuration: str, reason: str) -> str:
    plan = prepared.plans["configurations"][configuration]
    spacing = " x ".join(f"{step / MM_PER_UNIT[prepared.unit]:.4g}" for step in plan["spacing"])
    shape = " x ".join(str(int(size)) for size in np.round(plan["median_image_size_in_voxels"]))
    return (
        f"Plan: {configuration}, because {reason}; spacing {spacing} {prepared.unit}, median size {shape}, "
        f"{' and '.join(dict.fromkeys(plan['normalization_schemes']))}."
    )


def _describe_training(prepared: Prepared, classes: int) -> str:
    """What `train` will do. `run` has a split and a length of its own."""
    from semiseg.planners.recipe import describe_job

    labeled = {case.patient for case in prepared.cases if case.masks}
    train, val, test = (len(labeled.intersection(prepared.split[role])) for role in ("train", "val", "test"))
    plan = prepared.plans["configurations"][prepared.plans["default_configuration"][0]]
    held_out = f"{val} for validation, {test} for testing" if val + test else "nothing is held out"
    job = describe_job(len(plan["spacing"]), classes, prepared.has_only_pictures)
    return f"Labelled patients: {train} for training, {held_out}.\n{job}"
