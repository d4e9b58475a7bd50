"""Matching the classes of different masks: by name where they have one, and otherwise by value."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.types import UNKNOWN, Label, Value, refuse_many_classes


def merge_classes(found: Iterable[Label], declared: Sequence[Label] = ()) -> list[Label]:
    """One class for each distinct label in the masks, after the declared ones."""
    found = list(found)
    classes = {label.value: label for label in declared}
    plain = sorted({label.value for label in found if not label.name}, key=lambda v: (isinstance(v, tuple), v))
    classes |= {value: Label(value) for value in plain if value not in classes}
    plain_values, titles = set(classes), {label.title.casefold() for label in classes.values()}
    values_by_name: dict[str, Counter[Value]] = defaultdict(Counter)
    spelling: dict[str, str] = {}
    for label in found:
        if label.name and label.name.casefold() not in titles:
            values_by_name[label.name.casefold()][label.value] += 1
            spelling.setdefault(label.name.casefold(), label.name)
    for name, values in sorted(values_by_name.items()):
        value = values.most_common(1)[0][0]
        if plain_values & set(values) and (len(values) > 1 or classes[value].name):
            known = ", ".join(label.title for label in classes.values())
            raise SemisegError(f"the segment {spelling[name]!r} matches none of {known} for certain. Rename it.")
        if value in classes and value not in plain_values:
            value = next(free for free in itertools.count(1) if free not in classes)
        classes[value] = Label(value, spelling[name])
    refuse_many_classes(len(classes))
    return list(classes.values()) if declared else sorted(classes.values(), key=_by_value)


def is_ignored(label: Label, ignore_value: int | None) -> bool:
    return not label.name and label.value == ignore_value


def _by_value(label: Label) -> tuple[bool, Value]:
    return isinstance(label.value, tuple), label.value


def class_table(labels: Sequence[Label], classes: Sequence[Label], ignore_value: int | None = None) -> np.ndarray:
    """A table from one mask's indices to those of `classes`. A label that is not among them becomes background."""
    by_value = {label.value: index for index, label in enumerate(classes, 1)}
    by_title = {Label(label.value).title: index for index, label in enumerate(classes, 1)}
    by_title |= {label.title.casefold(): index for index, label in enumerate(classes, 1)}
    table = np.zeros(UNKNOWN + 1, np.uint8)
    table[UNKNOWN] = UNKNOWN
    for index, label in enumerate(labels, 1):
        same_value = by_value.get(label.value, 0)
        if label.name:
            is_free = same_value and not classes[same_value - 1].name
            table[index] = by_title.get(label.name.casefold(), same_value if is_free else 0)
        else:
            table[index] = UNKNOWN if is_ignored(label, ignore_value) else same_value
    return table
