"""What only all masks together can say: which value is the background, and which values are one class."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.drawings import MaskFile
from semiseg.images.cells import are_cells
from semiseg.images.types import Label, Source, Value

_JPEG_ERROR = 8  # grey levels
_UNCLEAR_SHARE = 0.2  # if more masks have no plain surroundings, they are tiles or crops, and their rims say nothing


@dataclass(frozen=True)
class Conventions:
    background: Value = 0
    cells: bool = False
    aliases: tuple[tuple[Value, Value], ...] = ()

    @classmethod
    def of(cls, case: Case) -> "Conventions":
        return cls(case.masks[0].background, case.masks[0].cells, case.masks[0].aliases)

    def applied(self, case: Case) -> Case:
        masks = (replace(mask, **vars(self)) for mask in case.masks)
        return replace(case, masks=tuple(masks)) if case.masks and self != self.of(case) else case


def settle_conventions(
    dataset: Dataset, files: Sequence[tuple[Source, MaskFile]], expected: Sequence[Label] = ()
) -> Conventions:
    """Record the outcome in the dataset's selection, notes and problems. `expected` are classes known already."""
    selection = dataset.selection
    plain = [(source, file) for source, file in files if file.has_values]
    is_declared = bool(dataset.description.labels) and not selection.classes
    background = selection.background
    if background is None:
        background = 0 if is_declared else _background(dataset, plain)
        dataset.selection = replace(selection, background=background or None)
    aliases = _aliases(dataset, [file for _, file in plain], expected)
    if selection.classes or selection.each_value or is_declared:
        takes_all = [rule.sources for rule in selection.classes] == [("*",)]
        return Conventions(background, takes_all and any(len(file.labels) > 2 for _, file in plain), aliases)
    cells = are_cells([file.numbering for _, file in plain])
    if cells:
        dataset.notes.append("The masks give each object a number of its own, so they are one class. See --class.")
    elif cells is None:
        source, file = max(plain, key=lambda pair: len(pair[1].labels))
        dataset.problems.append(
            f"{source}: its {len(file.labels)} values may be classes, or may number the objects of one class. "
            "Pass --class 'cells=*' if they are one class, or --class '*=*' if each is a class."
        )
    return Conventions(background, bool(cells), aliases)


def _aliases(dataset: Dataset, files: list[MaskFile], expected: Sequence[Label]) -> tuple[tuple[Value, Value], ...]:
    """JPEG leaves one class as 85 in one file and 86 in the next. The value that is surest stands for both."""
    exact = {label.value for file in files if not file.is_blended for label in file.labels}
    estimated = Counter(label.value for file in files if file.is_blended for label in file.labels)
    known = [label.value for label in (*expected, *dataset.description.labels)]
    known += [*exact, *filter(dataset.selection.lists, estimated)]
    aliases = []
    for value, _ in estimated.most_common():
        beside = {label.value for file in files if Label(value) in file.labels for label in file.labels}
        near = [
            other for other in known if other not in beside and np.abs(np.subtract(other, value)).max() <= _JPEG_ERROR
        ]
        if near and value not in known and np.max(value) > 2 * _JPEG_ERROR:
            aliases.append((value, near[0]))
        else:
            known.append(value)
    return tuple(aliases)


def _background(dataset: Dataset, files: list[tuple[Source, MaskFile]]) -> Value:
    selection = dataset.selection
    votes = Counter(file.border for _, file in files)
    is_clear = votes.pop(None, 0) <= _UNCLEAR_SHARE * len(files)
    others = [value for value in votes if value is not None and value != 0]
    if len(others) == 1 and not votes[0] and 2 * votes.total() >= len(files) and not selection.lists(others[0]):
        text = Label(others[0]).value_text
        dataset.notes.append(
            f"{text} surrounds what is drawn, so it is the background. If it is not, pass --class background=0."
        )
        return others[0]
    if len(others) == 1 and votes[0] and is_clear:
        usual, odd = sorted((0, others[0]), key=lambda value: -votes[value])
        text = Label(usual).value_text
        dataset.problems += [
            f"{source}: its background is {Label(odd).value_text}, and that of {votes[usual]} other mask(s) is "
            f"{text}. Invert it, or pass --class background={text} if it is right as it is."
            for source, file in files
            if file.border == odd and (len(file.labels) == 1 or others[0] == 255)
        ]
    return next(value for value in itertools.chain([0], itertools.count(255)) if not selection.lists(value))
