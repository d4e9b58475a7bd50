"""Every problem in a dataset, found in one pass. `check`, `plan-and-preprocess`, `train` and `run` all stop on them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.channels import ANY
from semiseg.datasets.checked import Checked
from semiseg.datasets.contact_sheet import ContactSheet
from semiseg.datasets.conventions import settle_conventions
from semiseg.datasets.drafts import Drafts
from semiseg.datasets.fingerprints import Fingerprint, examine, signature
from semiseg.datasets.folders import are_masks
from semiseg.datasets.mask_checks import check_masks
from semiseg.datasets.patients import regroup
from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.parallel import in_threads, or_error
from semiseg.progress import tracked

_UNLIKE_RATIO = {"spacing": 4, "size": 4, "intensity range": 20}

Examined = list[tuple[Case, Fingerprint | SemisegError]]


def check_origin(
    origin: Origin,
    known: Mapping[str, Fingerprint] | None = None,
    drafts: Drafts | None = None,
    sheet: ContactSheet | None = None,
) -> Checked:
    """`known` holds fingerprints by signature from an earlier pass."""
    dataset = origin.read()
    examined = _examine(dataset.cases, known or {}, sheet)
    drawn = {source.files[0] for source, is_mask in zip(dataset.unnamed, are_masks(dataset.unnamed)) if is_mask}
    if not origin.cases and (drawn := drawn | _masks_among_scans(examined)):
        dataset = origin.read(drawn)
        known = {found.signature: found for _, found in examined if isinstance(found, Fingerprint)}
        examined = _examine(dataset.cases, known, sheet)
    checked = Checked(dataset, {})
    dataset.cases = []
    # Synthetic scans may all be as flat as masks, and a table can say so.
    is_trusted = origin.cases and all(_looks_like_mask(found) for _, found in examined)
    for case, found in _by_conventions(dataset, examined, sheet):
        if isinstance(found, SemisegError):
            dataset.problems.append(str(found))
            checked.unreadable.append(case)
        elif found.image.is_prediction or (_looks_like_mask(found) and found.image.intensity_range and not is_trusted):
            dataset.problems.append(
                f"{case.image}: it looks like a mask, not a scan. Name it as its scan with _mask added, "
                "move it away, or put it in a mask column of the table of cases."
            )
            dataset.strays += [case.image, *case.masks]
        else:
            dataset.cases.append(case)
            checked.fingerprints[case.name] = found
            dataset.notes += found.notes
    if checked.fingerprints:
        _set_drafts_aside(checked, drafts)
        _join_duplicates(checked)
        _check_channels(checked)
        _check_modality(checked)
        _check_units(checked)
        _check_outliers(checked)
        check_masks(checked, origin)
        _check_split(checked)
    return checked


def _examine(cases: list[Case], known: Mapping[str, Fingerprint], sheet: ContactSheet | None) -> Examined:
    def fingerprint_of(case: Case) -> Fingerprint:
        own = signature(case)
        is_unseen = sheet and case.name in sheet.wanted and case.name not in sheet.tiles
        return known[own] if own in known and not is_unseen else examine(case, own, sheet.add if sheet else None)

    if sheet:
        sheet.choose(cases)
    return list(zip(cases, tracked(in_threads(or_error(fingerprint_of), cases), "Checking", len(cases)), strict=True))


def _looks_like_mask(found: Fingerprint | SemisegError) -> bool:
    return isinstance(found, Fingerprint) and found.image.looks_like_mask


def _masks_among_scans(examined: Examined) -> set[Path]:
    """An empty file is a mask only if others of its name are: an organ that this scan does not show."""
    flat = [
        (case.image.files[0], found) for case, found in examined if _looks_like_mask(found) and not case.image.dicom
    ]
    names = {file.name for file, found in flat if isinstance(found, Fingerprint) and found.image.intensity_range}
    return {file for file, _ in flat if file.name in names}


def _by_conventions(dataset: Dataset, examined: Examined, sheet: ContactSheet | None) -> Examined:
    """Read those masks again that need it, now that all have had their say."""
    masks = [(case, found.mask) for case, found in examined if isinstance(found, Fingerprint) and found.mask]
    conventions = settle_conventions(dataset, [pair for case, mask in masks for pair in zip(case.masks, mask.files)])

    def again(case: Case, found: Fingerprint) -> Fingerprint:
        fresh = examine(case, found.signature, sheet.add if sheet else None)
        if fresh.mask and found.mask:  # the next check must decide on the same evidence
            fresh.mask.files = found.mask.files
        return fresh

    examined = [(conventions.applied(case), found) for case, found in examined]
    stale = {
        index: (case, found)
        for index, (case, found) in enumerate(examined)
        if isinstance(found, Fingerprint) and found.mask and found.mask.conventions != conventions
    }
    results = in_threads(or_error(lambda pair: again(*pair)), stale.values())
    for index, found in zip(stale, tracked(results, "Checking again", len(stale)), strict=True):
        examined[index] = examined[index][0], found
    return examined


def _set_drafts_aside(checked: Checked, drafts: Drafts | None) -> None:
    for index, case in enumerate(checked.dataset.cases):
        mask = checked.fingerprints[case.name].mask
        is_known = mask and drafts and any(mask.voxels) and drafts.is_unreviewed(case.name, mask.outline)
        if mask and (mask.is_untouched_draft or is_known):
            checked.notes.append(
                f"{case.masks[0]}: it is semiseg's own mask, unchanged, so its scan stays unlabelled. "
                "If it is right, `semiseg accept` makes it a label."
            )
            checked.unreviewed[case.name] = case.masks
            checked.fingerprints[case.name] = replace(checked.fingerprints[case.name], mask=None, signature="")
            checked.dataset.cases[index] = case.with_masks([])


def _join_duplicates(checked: Checked) -> None:
    first_with: dict[str, Case] = {}
    joined: dict[str, str] = {}

    def root(patient: str) -> str:
        while patient in joined:
            patient = joined[patient]
        return patient

    for case in checked.dataset.cases:
        twin = first_with.setdefault(checked.fingerprints[case.name].image.digest, case)
        role, twin_role = (checked.dataset.roles.get(one.patient) for one in (case, twin))
        if twin.patient != case.patient and role and role == twin_role:  # a published split keeps its patient count
            checked.notes.append(f"{case.image} is the same scan as {twin.image}; both are in the {role} split.")
        elif root(twin.patient) != root(case.patient):
            joined[root(case.patient)] = root(twin.patient)
            checked.notes.append(f"{case.image} is the same scan as {twin.image}, so they count as one patient.")
    if joined:
        regroup(checked.dataset, {case.name: root(case.patient) for case in checked.dataset.cases})


def _check_modality(checked: Checked) -> None:
    """Files that do not name their modality: CT has air at -1000, and MR and PET have nothing below 0."""
    if checked.dataset.selection.channels == (ANY,) or checked.dataset.description.channels or checked.problems:
        return
    images = {case: checked.fingerprints[case.name].image for case in checked.dataset.cases}
    ct = [case for case, image in images.items() if image.is_ct and image.is_signed]
    other = [case for case, image in images.items() if not (image.is_ct or image.is_signed)]
    if ct and other:
        checked.problems.append(
            f"The scans are of several modalities: {len(ct)} are CT in Hounsfield units, such as {ct[0].image}, and "
            f"{len(other)} are not, such as {other[0].image}. Keep one kind in the table of cases, "
            f"or pass --channels {ANY} to pool them."
        )


def _check_units(checked: Checked) -> None:
    if spacing := checked.dataset.selection.spacing:
        own = {tuple(sorted(found.image.spacing)) for found in checked.fingerprints.values()}
        if not np.isclose(list(own), sorted(spacing.mm), 1e-3).all(1).any():
            checked.notes.append("--spacing has no effect, because every scan has a spacing of its own.")
    without = [case for case in checked.dataset.cases if checked.fingerprints[case.name].image.unit == "px"]
    if 0 < len(without) < len(checked.dataset.cases):
        checked.notes.append(
            f"{len(without)} scans have no spacing, such as {without[0].image}. Their pixels are taken to be as "
            "large as the dataset's, and their sizes are in pixels. --spacing gives them one."
        )


def _check_split(checked: Checked) -> None:
    labelled = [case for case, _ in checked.masks()]
    if labelled and all(checked.dataset.roles.get(case.patient) in ("val", "test") for case in labelled):
        checked.problems.append(
            "Every labelled scan is for validation or testing. Put some in the split train, in the table of cases."
        )


def _check_channels(checked: Checked) -> None:
    count, declared = checked.channel_count, checked.dataset.description.channels
    if declared and len(declared) != count and not checked.problems:
        checked.problems.append(f"dataset.json names {len(declared)} channels and the scans have {count}. Correct it.")
    elif 1 < len(chosen := checked.dataset.selection.channels) != count and not checked.dataset.cases[0].image.channels:
        checked.problems.append(
            f"--channels names {len(chosen)} channels and the scans have {count}. "
            "Put each name in its files' names, or give the files in the table of cases."
        )
    for case in checked.dataset.cases:
        image = checked.fingerprints[case.name].image
        if count not in (image.channels, image.stored_channels):
            checked.problems.append(
                f"{case.image}: it has {image.channels} channels or frames, and the other scans have {count}. "
                "Convert it or move it away."
            )
        if image.intensity_range == 0:
            checked.problems.append(f"{case.image}: every voxel has the same value. Export it again or move it away.")


def _check_outliers(checked: Checked) -> None:
    images = [checked.fingerprints[case.name].image for case in checked.dataset.cases]
    measures = {
        "spacing": [min(image.spacing) for image in images],
        "size": [max(np.multiply(image.shape, image.spacing)) for image in images],
        "intensity range": [image.intensity_range for image in images],
    }
    for what, values in measures.items():
        ratios = np.maximum(values, 1e-12) / max(np.median(values), 1e-12)
        factors = np.maximum(ratios, 1 / ratios)
        unlike = np.flatnonzero(factors > _UNLIKE_RATIO[what])
        for index in unlike:
            # Such a spacing is a wrong unit, and resampling it would fill the memory or leave a few voxels.
            is_fatal = what == "spacing" and factors[index] > 2 * _UNLIKE_RATIO[what]
            if is_fatal or len(unlike) <= max(2, len(images) // 20):  # more than that is variety
                (checked.problems if is_fatal else checked.notes).append(
                    f"{checked.dataset.cases[index].image}: its {what} is {ratios[index]:.3g} times the median. "
                    + ("Pass --spacing" if images[index].unit == "px" else "Check its header and units")
                    + ", or move it away."
                )
