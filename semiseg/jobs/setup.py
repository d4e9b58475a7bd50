"""Everything that is decided before a run's first step, from the labels that it may see and no others."""

import logging
import random
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table, merge_classes
from semiseg.engine.batches import TrainingData
from semiseg.engine.pool import Volume
from semiseg.errors import SemisegError
from semiseg.files import FORMAT_VERSION, digest
from semiseg.images.appearance import typical
from semiseg.images.io import mask_ending
from semiseg.images.resampling import has_thick_slices, resample_image, resample_labels, resampled_shape
from semiseg.images.types import UNKNOWN, Label
from semiseg.inference.model_files import dataset_json
from semiseg.jobs.prepare import refreshed
from semiseg.planners.anatomy import Anatomy, study
from semiseg.planners.fingerprint_extractor import FingerprintExtractor
from semiseg.planners.prepared import Prepared, open_array
from semiseg.planners.preprocessor import Preprocessor
from semiseg.planners.recipe import plan_run
from semiseg.trainers.base import Trainer
from semiseg.trainers.options import WITHOUT_EFFECT_ON_WEIGHTS

log = logging.getLogger(__name__)
_SIDED_ACROSS_SLICES = "two classes mirror each other across the slices"


@dataclass(frozen=True)
class Roles:
    """The patients whose labels a run sees, and those it must not touch. Everyone else is unlabelled."""

    labeled: list[str]
    val: list[str]
    test: list[str]

    @classmethod
    def first(cls, prepared: Prepared, count: int | None) -> "Roles":
        train = prepared.split["train"]
        if not 1 <= (len(train) if count is None else count) <= len(train):
            raise SemisegError(
                f"--labeled {count} is not possible: {prepared.name} has {len(train)} labelled training patients."
            )
        return cls(train[:count], prepared.split["val"], prepared.split["test"])


@dataclass(frozen=True)
class Setup:
    prepared: Prepared
    configuration: str
    method: type[Trainer]
    roles: Roles
    settings: dict[str, Any]
    seed: int
    inherited: dict[str, Any] | None = None  # the plans of the run that this one continues

    @cached_property
    def labeled_cases(self) -> list[Case]:
        return self.prepared.cases_of(self.roles.labeled)

    @cached_property
    def unlabeled_cases(self) -> list[Case]:
        """With no other scans to learn from, the labelled ones serve as unlabelled too."""
        held_out, labeled = {*self.roles.val, *self.roles.test}, set(self.labeled_cases)
        cases = [case for case in self.prepared.cases if case.patient not in held_out and case not in labeled]
        random.Random(0).shuffle(cases)
        return cases or self.labeled_cases

    def labels_in(self, cases: list[Case]) -> list[Label]:
        masks = [self.prepared.fingerprints[case.name].mask for case in cases]
        ignored = Label(self.prepared.description.ignore_value or 0)
        return [label for mask in masks if mask for label in mask.labels if label != ignored]

    @cached_property
    def classes(self) -> list[Label]:
        return merge_classes(self.labels_in(self.labeled_cases), self.prepared.description.labels)

    def identity(self) -> dict[str, Any]:
        """What decides the weights. A run is resumed only if this has not changed."""
        prepared, configuration = self.prepared, self.configuration
        unlabeled = self.unlabeled_cases if self.method.unlabeled_draws else []
        files = [prepared.labels_path(case, configuration) for case in self.labeled_cases]
        files += [prepared.image_path(case, configuration) for case in unlabeled]
        settings = {name: value for name, value in self.settings.items() if name not in WITHOUT_EFFECT_ON_WEIGHTS}
        data = digest([path.name for path in files], asdict(prepared.description), self.roles.val, self.roles.test)
        return {"trainer": self.method.__name__, "seed": self.seed, "data": data, **settings}

    def _stored_spacing(self, case: Case) -> list[float]:
        image, plan = (
            self.prepared.fingerprints[case.name].image,
            self.prepared.plans["configurations"][self.configuration],
        )
        own = image.slices_first(image.spacing, self.prepared.plans["transpose_forward"][0])
        between_slices = Preprocessor(self.prepared.plans, self.configuration).true_spacing(own, image.is_picture)[0]
        return [between_slices, *plan["spacing"]][-3:]

    def _stored_image(self, case: Case) -> np.ndarray:
        return open_array(self.prepared.image_path(case, self.configuration))[:]

    def _stored_labels(self, case: Case) -> np.ndarray:
        mask = self.prepared.fingerprints[case.name].mask
        table = class_table(mask.labels if mask else [], self.classes, self.prepared.description.ignore_value)
        return table[open_array(self.prepared.labels_path(case, self.configuration))[:][0]]

    @cached_property
    def anatomy(self) -> Anatomy:
        masks = [self.prepared.fingerprints[case.name].mask for case in self.labeled_cases]
        if not any(mask and any(mask.voxels) for mask in masks):
            raise SemisegError(f"The masks of {', '.join(self.roles.labeled)} are empty. Raise --labeled.")
        cases = ((self._stored_labels(case), self._stored_spacing(case)) for case in self.labeled_cases)
        return study(cases, len(self.classes))

    @cached_property
    def plans(self) -> dict[str, Any]:
        """The run's plans.json: stock nnU-Net's entries, and ours under "semiseg"."""
        if self.needs_3d():
            raise SemisegError(f"2d cannot be used, because {_SIDED_ACROSS_SLICES}. Use 3d_fullres.")
        prepared, anatomy, description = self.prepared, self.anatomy, self.prepared.description
        mirror, stored_plan = self.settings["mirror"], prepared.plans["configurations"][self.configuration]
        sided = anatomy.sided_axes if mirror == "auto" else []
        plan = plan_run(stored_plan, self.settings, anatomy)
        dimensions, index_of = len(plan["spacing"]), {label.value: i for i, label in enumerate(self.classes, 1)}
        seen = [prepared.fingerprints[case.name].image for case in (*self.labeled_cases, *self.unlabeled_cases)]
        own = {
            "format": FORMAT_VERSION,
            "settings": self.settings,
            "seed": self.seed,
            "labels": [asdict(label) for label in self.classes],
            "regions": {name: [index_of.get(v, 0) for v in values] for name, values in description.regions.items()},
            "region_classes": [index_of[value] for value in description.region_values],
            "sided_axes": sided,
            "mirror_axes": [a for a in range(dimensions) if mirror != "off" and a + 3 - dimensions not in sided],
            "any_angle": mirror != "off" and not sided and dimensions == 2,
            "file_ending": mask_ending(self.labeled_cases[0].image).lower(),
            "appearance": typical([image.appearance for image in seen]),
            "learned_scans": [prepared.fingerprints[case.name].image.digest for case in self.labeled_cases],
            "volumes": anatomy.volumes,
            "compact": anatomy.compact,
            "single_objects": anatomy.single_objects,
            "speck_limits": [0.0] * len(self.classes),
            "usual_score": 0.0,
        }
        plans = prepared.plans | {"configurations": {self.configuration: plan}, "semiseg": own}
        plans["foreground_intensity_properties_per_channel"] = self._intensities(plan)
        return self._continuing(plans, self.inherited) if self.inherited else plans

    def needs_3d(self) -> bool:
        return self.configuration == "2d" and self.settings["mirror"] == "auto" and 0 in self.anatomy.sided_axes

    def _intensities(self, plan: dict[str, Any]) -> dict[str, Any]:
        if "CTNormalization" not in plan["normalization_schemes"]:
            return {str(channel): {} for channel in range(len(plan["normalization_schemes"]))}
        cases = ((self._stored_image(case), self._stored_labels(case)) for case in self.labeled_cases)
        return FingerprintExtractor.foreground_intensities((image, (y > 0) & (y < UNKNOWN)) for image, y in cases)

    def _continuing(self, plans: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
        """Keep the network, and the spacing and CT window that its weights are used to."""
        differences = {
            "configuration": list(earlier["configurations"]) != [self.configuration],
            "channels": earlier["channel_names"] != plans["channel_names"],
            "classes": dataset_json(earlier)["labels"] != dataset_json(plans)["labels"],
        }
        if any(differences.values()):
            what = " and ".join(name for name in differences if differences[name])
            raise SemisegError(f"The model given to --init-from differs in its {what}. Train without it.")
        kept = {
            key: earlier["configurations"][self.configuration][key] for key in ("architecture", "patch_size", "spacing")
        }
        window = "foreground_intensity_properties_per_channel"
        configurations = {self.configuration: plans["configurations"][self.configuration] | kept}
        learned = {"learned_scans": sorted({*plans["semiseg"]["learned_scans"], *earlier["semiseg"]["learned_scans"]})}
        return plans | {
            "configurations": configurations,
            window: earlier[window],
            "semiseg": plans["semiseg"] | learned,
        }

    def _volume(self, case: Case, labeled: bool) -> Volume:
        preprocessor, spacing = Preprocessor(self.plans, self.configuration), self._stored_spacing(case)
        channels, *stored = open_array(self.prepared.image_path(case, self.configuration)).shape
        shape, thick = resampled_shape(stored, spacing, preprocessor.plan["spacing"]), has_thick_slices(spacing)
        return Volume(
            (channels, *shape),
            float(np.prod(np.multiply(stored, spacing) / shape)),
            lambda: preprocessor.window(resample_image(self._stored_image(case), shape, thick)),
            (lambda: resample_labels(self._stored_labels(case), shape, thick)) if labeled else None,
        )

    def trainer(self, device: torch.device, weights: dict[str, torch.Tensor] | None = None) -> Trainer:
        trainer = self.method(self.plans, self.configuration, 0, dataset_json(self.plans), device)
        trainer.initial_weights = weights
        labeled, unlabeled = (partial(self._volume, labeled=flag) for flag in (True, False))
        data = TrainingData(
            labeled=list(map(labeled, self.labeled_cases)),
            unlabeled=list(map(unlabeled, self.unlabeled_cases)) if self.method.unlabeled_draws else [],
            validation=list(map(labeled, self.prepared.cases_of(self.roles.val))),
        )
        trainer.attach(data)
        return trainer


def sides_apart(build: Callable[[Prepared, str], Setup], prepared: Prepared, configuration: str) -> Setup:
    """The setup for the planner's configuration, or for 3d_fullres if slices cannot tell two classes apart."""
    setup = build(prepared, configuration)
    if not setup.needs_3d():
        return setup
    log.info(f"Configuration: 3d_fullres after all, because {_SIDED_ACROSS_SLICES}.")
    return build(*refreshed(prepared.name, "3d_fullres", prepared.workspace))
