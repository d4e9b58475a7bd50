"""Whether a dataset's masks agree with each other, and with --class."""

import itertools
import re
from collections import defaultdict
from difflib import SequenceMatcher

from semiseg.datasets.cases import Case
from semiseg.datasets.checked import Checked
from semiseg.datasets.classes import class_table, is_ignored, merge_classes
from semiseg.datasets.fingerprints import MaskFingerprint
from semiseg.datasets.sources import Origin
from semiseg.errors import SemisegError
from semiseg.images.selection import source_matches
from semiseg.images.types import Label

_LISTED = 40  # names in one message
_WIDE = 4  # slice distances: a structure this wide would reach into the next slice


def check_masks(checked: Checked, origin: Origin) -> None:
    masks = checked.masks()
    if origin.selection.classes:
        _check_rules(checked)
    if not any(any(mask.voxels) for _, mask in masks):
        if (origin.labels or not origin.images) and not checked.problems:
            where = origin.labels or origin.folder
            checked.problems.append(
                f"{where} has no mask with anything drawn. Label at least one scan."
                if masks
                else f"{where} has no mask of these scans, with anything drawn and in a supported format. "
                "Check the path, or label at least one scan."
            )
        return
    _check_classes(checked)
    _check_sparse_masks(checked, origin.undrawn)


def _check_rules(checked: Checked) -> None:
    held = {label: None for _, mask in checked.masks() for file in mask.files for label in file.labels}
    names = list(dict.fromkeys(label.name or label.value_text for label in held))
    drawn = {label.name for _, mask in checked.masks() for label, voxels in zip(mask.labels, mask.voxels) if voxels}
    for rule in checked.dataset.selection.classes if held else ():
        option = f"--class {rule.label.name}={','.join(rule.sources)}"
        idle = [source for source in rule.sources if not any(source_matches(source, x) for x in (Label(0), *held))]
        if rule.label.name not in drawn:
            checked.problems.append(f"{option} gives no voxel. The masks hold {_listing(names)}. Correct it.")
        elif idle and len(idle) < len(rule.sources) and not checked.dataset.description.channels:
            checked.notes.append(f"{option}: no mask holds {' or '.join(idle)}.")
    rules = checked.dataset.selection.classes
    if any(label.name for label in held):  # a corrected prediction among structure sets has only values
        start = f"{rules[0].label.name}={','.join(rules[0].sources)}"
        checked.problems.extend(
            f"{case.masks[0]}: it has values and no names, and no --class lists them. "
            f"Add each to its class, as in --class '{start},{own[0].value_text}'."
            for case, mask in checked.masks()
            if (own := mask.files[0].labels) and not mask.labels and not any(label.name for label in own)
        )
    if rest := [label.name for label in held if label.name and not any(rule.takes(label) for rule in rules)]:
        checked.notes.append(f"No --class lists {_listing(list(dict.fromkeys(rest)))}, so they are background.")


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def _check_classes(checked: Checked) -> None:
    description, masks = checked.dataset.description, checked.masks()
    found = [label for _, mask in masks for label in mask.labels if not is_ignored(label, description.ignore_value)]
    try:
        checked.classes = merge_classes(found, description.labels)
    except SemisegError as error:
        checked.problems.append(
            f"Among the masks in {masks[0][0].masks[0].files[0].parent}, {error} --class NAME=SOURCE chooses classes."
        )
        return
    having: dict[Label, dict[str, Case]] = {label: {} for label in checked.classes}
    tables: dict[tuple[Label, ...], list[int]] = {}
    for case, mask in masks:
        if (own := tuple(mask.labels)) not in tables:
            tables[own] = class_table(own, checked.classes, description.ignore_value)[1:].tolist()
        for index, voxels in zip(tables[own], mask.voxels):
            if voxels and 0 < index <= len(checked.classes):
                having[checked.classes[index - 1]][case.name] = case
    for label, cases in having.items():
        if description.labels and label not in description.labels:
            checked.problems.extend(
                f"{case.masks[0]}: it holds {label.title}, which the dataset does not declare. Correct it."
                for case in cases.values()
            )
        elif len(cases) >= max(2, 0.8 * (len(masks) - 1)):
            checked.notes.extend(
                f"{case.masks[0]}: it lacks {label.title}, which {len(cases)} other masks have. "
                "If the structure is there, draw it; otherwise it is learned as background."
                for case, _ in masks
                if case.name not in cases
            )
        elif len(cases) < len(masks):
            lacking = next(case for case, _ in masks if case.name not in cases)
            checked.notes.append(
                f"{label.title} is drawn in {len(cases)} of {len(masks)} masks. In the others, such as "
                f"{lacking.masks[0]}, it is learned as background. Draw it wherever it is there, or see --class."
            )
    if not description.labels:
        checked.problems.extend(look_alikes({label: set(cases) for label, cases in having.items()}))
        _check_value_sets(checked, having)
        _check_twins(checked)


def look_alikes(cases_with: dict[Label, set[str]]) -> list[str]:
    """A problem for each set of names that are probably one class, as GTV and GTV_1 or tumour and tumor are."""
    named = {label.name: cases for label, cases in cases_with.items() if label.name and cases}
    groups: dict[str, list[str]] = defaultdict(list)
    joined: set[str] = set()
    for one, other in itertools.combinations(sorted(named, key=lambda name: (len(name), name)), 2):
        if not {one, other} & joined and _are_alike(one, other, named[one], named[other]):
            groups[one].append(other)
            joined.add(other)
    return [
        f"The classes {' and '.join(map(repr, [name, *others]))} have nearly one name. Pass --class "
        f"'{name}={','.join([name, *others])}' to merge them, or a --class for each. List every class to keep."
        for name, others in groups.items()
    ]


def _are_alike(one: str, other: str, cases: set[str], other_cases: set[str]) -> bool:
    (side, text, numbers), (other_side, other_text, other_numbers) = _parts(one), _parts(other)
    if side != other_side or text == "label" or cases == other_cases:
        return False
    is_either_or = cases.isdisjoint(other_cases)
    if text == other_text:  # ribs and vertebrae are numbered too, but are drawn together
        return numbers == other_numbers or not (numbers and other_numbers) or (is_either_or and len(text) > 1)
    short, long = sorted((text, other_text), key=len)
    is_extended = len(short) > 2 and long.startswith(short)
    return (
        is_either_or and numbers == other_numbers and (is_extended or SequenceMatcher(None, short, long).ratio() > 0.85)
    )


def _parts(name: str) -> tuple[str, str, list[int]]:
    """A name's side, its other words in any order, and its numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    sides = {"l": "l", "lt": "l", "left": "l", "r": "r", "rt": "r", "right": "r"}
    words = re.findall(r"[^\W\d_]+", spaced)
    side = "".join(sides.get(word, "") for word in words)
    return side, "".join(word for word in words if word not in sides), list(map(int, re.findall(r"\d+", spaced)))


def _check_value_sets(checked: Checked, having: dict[Label, dict[str, Case]]) -> None:
    """Binary masks saved as 0/1 by one program and as 0/255 by another would become two classes."""
    if [label.value for label in having] == [1, 255] and all(having.values()):
        ones, others = having.values()
        if not ones.keys() & others.keys():
            one, other = (next(iter(cases.values())) for cases in (ones, others))
            checked.problems.append(
                f"{one.masks[0]} marks the structure with 1 and {other.masks[0]} with 255. "
                "Save all masks with one value, or pass --class NAME=1,255."
            )


def _check_twins(checked: Checked) -> None:
    several = [(case, mask.twins) for case, mask in checked.masks() if len(case.masks) > 1]
    alike = [(case, twins) for case, twins in several if twins]
    if 2 * len(alike) > len(several):
        case, twins = alike[0]
        checked.problems.append(
            f"{case.masks[twins[0]]} and {case.masks[twins[1]]} have nearly one outline, as two raters would. "
            "Pass --class NAME=SOURCE for each that is a class, or keep one in the table of cases."
        )


def _check_sparse_masks(checked: Checked, undrawn: str | None) -> None:
    drawn = [(case, mask) for case, mask in checked.masks() if any(mask.voxels)]
    flat = sum(mask.sparse_width >= _WIDE / 2 and not case.masks[0].dicom for case, mask in drawn)

    def is_suspect(mask: MaskFingerprint) -> bool:
        is_habit = len(drawn) > 2 and flat == len(drawn)
        return mask.drawn_slices >= 3 or mask.sparse_width >= _WIDE or is_habit

    for case, mask in drawn:
        start = f"{case.masks[0]}: it is drawn on {mask.drawn_slices} separate slice(s) only"
        if mask.sparse_axis is not None and undrawn == "unknown":
            checked.notes.append(f"{start}; the other slices carry no loss.")
        elif undrawn is None and is_suspect(mask):
            checked.problems.append(
                f"{start}. Pass --undrawn unknown if the rest were skipped, or --undrawn background if they are empty."
            )
