"""The cases of one run, and what its own labels, and no others, say about them."""

import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table, is_ignored, merge_classes
from semiseg.errors import SemisegError
from semiseg.files import digest
from semiseg.images.types import Label
from semiseg.planners.anatomy import Anatomy, study
from semiseg.planners.pose import fixed_axes
from semiseg.planners.prepared import Prepared, open_array
from semiseg.planners.preprocessor import Preprocessor
from semiseg.planners.twins import axes_with_unlabelled_twins
from semiseg.progress import tracked
from semiseg.records.training import Roles

_POSE_SCANS = 40


def first_patients(prepared: Prepared, count: int | None) -> Roles:
    """The dataset's split, with the labels of its first `count` training patients."""
    train = prepared.split["train"]
    if not 1 <= (len(train) if count is None else count) <= len(train):
        raise SemisegError(
            f"--labeled {count} is not possible: {prepared.name} has {len(train)} labelled training patients."
        )
    return Roles(train[:count], prepared.split["val"], prepared.split["test"])


@dataclass(frozen=True)
class TrainingSet:
    prepared: Prepared
    configuration: str
    roles: Roles

    @property
    def dimensions(self) -> int:
        return len(self.prepared.plans["configurations"][self.configuration]["spacing"])

    @cached_property
    def labeled(self) -> list[Case]:
        return self.prepared.cases_of(self.roles.labeled)

    @cached_property
    def validation(self) -> list[Case]:
        return self.prepared.cases_of(self.roles.val)

    @cached_property
    def unlabeled(self) -> list[Case]:
        """With no other scans to learn from, the labelled ones serve as unlabelled too."""
        held_out, labeled = {*self.roles.val, *self.roles.test}, set(self.labeled)
        cases = [case for case in self.prepared.cases if case.patient not in held_out and case not in labeled]
        random.Random(0).shuffle(cases)
        return cases or self.labeled

    def classes_in(self, cases: list[Case]) -> list[Label]:
        masks, description = [self.prepared.fingerprints[case.name].mask for case in cases], self.prepared.description
        found = [label for mask in masks if mask for label in mask.labels]
        return merge_classes((x for x in found if not is_ignored(x, description.ignore_value)), description.labels)

    @cached_property
    def classes(self) -> list[Label]:
        return self.classes_in(self.labeled)

    @cached_property
    def drawn_patients(self) -> list[str]:
        """The labelled patients whose masks are not all empty."""
        masks = ((case.patient, self.prepared.fingerprints[case.name].mask) for case in self.labeled)
        drawn = {patient for patient, mask in masks if mask and any(mask.voxels)}
        return [patient for patient in self.roles.labeled if patient in drawn]

    @cached_property
    def anatomy(self) -> Anatomy:
        if not self.drawn_patients:
            raise SemisegError(f"The masks of {', '.join(self.roles.labeled)} are empty. Raise --labeled.")
        cases = tracked(self.labeled, "Studying the labels", len(self.labeled))
        return study(((self.stored_labels(case), self.stored_spacing(case)) for case in cases), len(self.classes))

    @cached_property
    def sided_axes(self) -> list[int]:
        """Those along which only the side tells a class from another class, or from its unlabelled twin."""
        pairs = ((self.stored_image(case)[0], self.stored_labels(case)) for case in self.labeled)
        return sorted({*self.anatomy.sided_axes, *axes_with_unlabelled_twins(pairs)})

    @cached_property
    def fixed_axes(self) -> list[int]:
        """Those along which the training scans all lie the same way round."""
        sample = list(dict.fromkeys([*self.unlabeled, *self.labeled]))[:_POSE_SCANS]
        images = (self.stored_image(case)[0] for case in tracked(sample, "Comparing the scans' poses", len(sample)))
        labeled = ((self.stored_image(case)[0], self.stored_labels(case)) for case in self.labeled[:_POSE_SCANS])
        return fixed_axes(images, labeled, self.dimensions)

    def digest(self, with_unlabeled: bool) -> str:
        """Changes with any scan or label that training sees. The arrays are named by their content."""
        prepared, description = self.prepared, self.prepared.description
        files = [prepared.labels_path(case, self.configuration) for case in self.labeled]
        files += [prepared.image_path(case, self.configuration) for case in self.unlabeled if with_unlabeled]
        meaning = {
            name: getattr(description, name) for name in ("channels", "regions", "region_values", "ignore_value")
        }
        meaning["labels"] = [{"value": label.value, "name": label.name} for label in description.labels]
        return digest([path.name for path in files], meaning, self.roles.val, self.roles.test)

    def stored_spacing(self, case: Case) -> list[float]:
        plans, image = self.prepared.plans, self.prepared.fingerprints[case.name].image
        own = image.slices_first(image.spacing, plans["transpose_forward"][0])
        between_slices = Preprocessor(plans, self.configuration).true_spacing(own, image.is_picture)[0]
        return [between_slices, *plans["configurations"][self.configuration]["spacing"]][-3:]

    def stored_shape(self, case: Case) -> tuple[int, ...]:
        return open_array(self.prepared.image_path(case, self.configuration)).shape

    def stored_image(self, case: Case) -> np.ndarray:
        return open_array(self.prepared.image_path(case, self.configuration))[:]

    def stored_labels(self, case: Case) -> np.ndarray:
        mask = self.prepared.fingerprints[case.name].mask
        table = class_table(mask.labels if mask else [], self.classes, self.prepared.description.ignore_value)
        return table[open_array(self.prepared.labels_path(case, self.configuration))[:][0]]
