"""Every problem in a dataset, found in one pass."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.classes import class_table, merge_classes
from semiseg.datasets.fingerprints import Fingerprint, MaskFingerprint, examine, signature
from semiseg.datasets.patients import regroup
from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.images.types import Label
from semiseg.parallel import in_threads, or_error

_UNLIKE_RATIO = {"spacing": 4, "size": 4, "intensity range": 20}


@dataclass
class Checked:
    """A dataset with its fingerprints. `problems` stop training; `notes` say what was done about the rest."""

    dataset: Dataset
    fingerprints: dict[str, Fingerprint]
    classes: list[Label] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return self.dataset.problems

    @property
    def notes(self) -> list[str]:
        return self.dataset.notes

    @property
    def patients(self) -> dict[str, list[str]]:
        """The names of each patient's cases."""
        grouped = defaultdict(list)
        for case in self.dataset.cases:
            grouped[case.patient].append(case.name)
        return dict(grouped)

    def masks(self) -> list[tuple[Case, MaskFingerprint]]:
        return [(case, mask) for case in self.dataset.cases if (mask := self.fingerprints[case.name].mask)]

    def summary(self) -> str:
        cases, labeled = len(self.dataset.cases), len(self.masks())
        classes = ", ".join(label.title for label in self.classes) or "none"
        lines = [
            f"Found {cases} scans of {len(self.patients)} patients: {labeled} labelled, {cases - labeled} unlabelled.",
            f"Classes: {classes}.",
        ]
        return "\n".join(lines)


def check_origin(
    origin: Origin, known: Mapping[str, Fingerprint] | None = None, drafts: Collection[str] = ()
) -> Checked:
    """`known` holds fingerprints by signature from an earlier pass, and `drafts` the outlines that `suggest` wrote."""
    dataset, fingerprints = origin.read(), {}

    def fingerprint_of(case: Case) -> Fingerprint:
        return (known or {}).get(signature(case)) or examine(case)

    for case, result in zip(dataset.cases, in_threads(or_error(fingerprint_of), dataset.cases)):
        if isinstance(result, SemisegError):
            dataset.problems.append(str(result))
        else:
            fingerprints[case.name] = result
            dataset.notes += result.notes
    dataset.cases = [case for case in dataset.cases if case.name in fingerprints]
    checked = Checked(dataset, fingerprints)
    if fingerprints:
        _set_drafts_aside(checked, drafts)
        _join_duplicates(checked)
        _check_channels(checked)
        _check_outliers(checked)
        _check_classes(checked)
        _check_sparse_masks(checked, origin.undrawn)
    return checked


def _set_drafts_aside(checked: Checked, drafts: Collection[str]) -> None:
    for case, mask in checked.masks():
        if mask.is_untouched_draft or (mask.outline in drafts and any(mask.voxels)):
            checked.notes.append(f"{case.masks[0]}: this draft has not been corrected, so its scan stays unlabelled.")
            checked.fingerprints[case.name] = replace(checked.fingerprints[case.name], mask=None, signature="")
            checked.dataset.cases[checked.dataset.cases.index(case)] = replace(case, masks=())


def _join_duplicates(checked: Checked) -> None:
    first_with: dict[str, Case] = {}
    joined: dict[str, str] = {}

    def root(patient: str) -> str:
        return root(joined[patient]) if patient in joined else patient

    for case in checked.dataset.cases:
        twin = first_with.setdefault(checked.fingerprints[case.name].image.digest, case)
        role, twin_role = (checked.dataset.roles.get(one.patient) for one in (case, twin))
        if twin.patient != case.patient and role and role == twin_role:  # a published split keeps its patient count
            checked.notes.append(f"{case.image} is the same scan as {twin.image}; both are in the {role} split.")
        elif root(twin.patient) != root(case.patient):
            joined[root(case.patient)] = root(twin.patient)
            checked.notes.append(f"{case.image} is the same scan as {twin.image}, so they count as one patient.")
    regroup(checked.dataset, {case.name: root(case.patient) for case in checked.dataset.cases})


def channel_count(checked: Checked) -> int:
    counts = Counter(found.image.channels for found in checked.fingerprints.values())
    if all(found.image.stored_channels == max(counts) for found in checked.fingerprints.values()):
        return max(counts)
    return counts.most_common(1)[0][0]


def _check_channels(checked: Checked) -> None:
    count, declared = channel_count(checked), checked.dataset.description.channels
    if declared and len(declared) != count and not checked.problems:
        checked.problems.append(f"dataset.json names {len(declared)} channels and the scans have {count}. Correct it.")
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
                    "Check its header and units, or move it away."
                )


def _check_classes(checked: Checked) -> None:
    description, masks = checked.dataset.description, checked.masks()
    found = [label for _, mask in masks for label in mask.labels if label != Label(description.ignore_value or 0)]
    try:
        checked.classes = merge_classes(found, description.labels)
    except SemisegError as error:
        checked.problems.append(f"Among the masks in {masks[0][0].masks[0].files[0].parent}, {error}")
        return
    present = {}
    for case, mask in masks:
        table = class_table(mask.labels, checked.classes, description.ignore_value)
        present[case] = {int(table[index]) for index, voxels in enumerate(mask.voxels, 1) if voxels}
    for index, label in enumerate(checked.classes, 1):
        having = [case for case in present if index in present[case]]
        if description.labels and label not in description.labels:
            checked.problems.extend(
                f"{case.masks[0]}: it holds {label.title}, which the dataset does not declare. Correct it."
                for case in having
            )
        elif len(having) >= max(2, 0.8 * (len(present) - 1)):
            checked.notes.extend(
                f"{case.masks[0]}: it lacks {label.title}, which {len(having)} other masks have. "
                "If the structure is there, draw it; otherwise it is learned as background."
                for case in present
                if index not in present[case]
            )
    _check_value_sets(checked, present)


def _check_value_sets(checked: Checked, present: dict[Case, set[int]]) -> None:
    """Binary masks saved as 0/1 by one program and as 0/255 by another would become two classes."""
    if [label.value for label in checked.classes] == [1, 255] and all(len(found) < 2 for found in present.values()):
        one, other = (next(case for case in present if index in present[case]) for index in (1, 2))
        checked.problems.append(
            f"{one.masks[0]} marks the structure with 1 and {other.masks[0]} with 255. Save all masks with one value."
        )


def _check_sparse_masks(checked: Checked, undrawn: str | None) -> None:
    for case, mask in checked.masks():
        start = f"{case.masks[0]}: it is drawn on {mask.drawn_slices} separate slice(s) only"
        if mask.sparse_axis is not None and undrawn == "unknown":
            checked.notes.append(f"{start}; the other slices carry no loss.")
        elif mask.drawn_slices >= 3 and undrawn is None:
            checked.problems.append(
                f"{start}. Pass --undrawn unknown if the rest were skipped, or --undrawn background if they are empty."
            )
