"""A run's plans: the dataset's, completed from the run's settings and its own labels."""

from dataclasses import replace
from typing import Any

from semiseg.errors import SemisegError
from semiseg.images.appearance import typical
from semiseg.images.io import mask_ending
from semiseg.images.types import UNKNOWN
from semiseg.planners.fingerprint_extractor import FingerprintExtractor
from semiseg.planners.recipe import size_configuration
from semiseg.planners.training_set import TrainingSet
from semiseg.records.plans import ModelInfo, Plans
from semiseg.records.settings import Settings

SIDED_ACROSS_SLICES = "a class has a mirror-image twin across the slices"
# The settings that --init-from decides.
INHERITED = ("network", "backbone", "width", "max_width", "stages", "patch", "coarsen")
_SEAM_ROOM = 10  # voxels; a class so thin is coarsened by two at most, and a seam is two wide
_CT_WINDOW = "foreground_intensity_properties_per_channel"


def needs_3d(cases: TrainingSet, mirror: str) -> bool:
    return cases.configuration == "2d" and mirror in ("auto", "pose") and 0 in cases.sided_axes


def plan_run(cases: TrainingSet, settings: Settings, seed: int, earlier: Plans | None = None) -> Plans:
    """`earlier` are the plans of the model that the run starts from."""
    if needs_3d(cases, settings.mirror):
        raise SemisegError(f"2d cannot be used, because {SIDED_ACROSS_SLICES}. Use 3d_fullres.")
    stock = cases.prepared.plans
    plan, anatomy = stock["configurations"][cases.configuration], cases.anatomy
    if any(case.masks[0].cells for case in cases.labeled):  # the seams between cells must survive coarsening
        anatomy = replace(anatomy, thickness=min(anatomy.thickness, _SEAM_ROOM * min(plan["spacing"])))
    plan = size_configuration(plan, settings, anatomy)
    stock = stock | {"configurations": {cases.configuration: plan}, _CT_WINDOW: _intensities(cases, plan)}
    plans = Plans(stock, _describe(cases, settings, seed))
    return _continuing(plans, earlier) if earlier else plans


def _describe(cases: TrainingSet, settings: Settings, seed: int) -> ModelInfo:
    anatomy, description, dimensions = cases.anatomy, cases.prepared.description, cases.dimensions
    sided, may_mirror = cases.sided_axes if settings.mirror != "on" else [], settings.mirror != "off"
    kept = [*sided, *(cases.fixed_axes if settings.mirror == "pose" else ())]
    index_of = {label.value: index for index, label in enumerate(cases.classes, 1)}
    images = [cases.prepared.fingerprints[case.name].image for case in (*cases.labeled, *cases.unlabeled)]
    return ModelInfo(
        settings=settings,
        seed=seed,
        labels=cases.classes,
        regions={name: [index_of.get(value, 0) for value in values] for name, values in description.regions.items()},
        region_classes=[index_of[value] for value in description.region_values],
        sided_axes=sided,
        mirror_axes=[axis for axis in range(dimensions) if may_mirror and axis + 3 - dimensions not in kept],
        any_angle=may_mirror and not kept and dimensions == 2,
        file_ending=mask_ending(cases.labeled[0].image).lower(),
        appearance=typical([image.appearance for image in images]),
        learned_scans=[image.digest for image in images[: len(cases.labeled)]],
        volumes=anatomy.volumes,
        compact=anatomy.compact,
        single_objects=anatomy.single_objects,
        selection=cases.prepared.selection,
        unit=cases.prepared.unit,
    )


def _intensities(cases: TrainingSet, plan: dict[str, Any]) -> dict[str, Any]:
    if "CTNormalization" not in plan["normalization_schemes"]:
        return {str(channel): {} for channel in range(len(plan["normalization_schemes"]))}
    pairs = ((cases.stored_image(case), cases.stored_labels(case)) for case in cases.labeled)
    return FingerprintExtractor.foreground_intensities((image, (y > 0) & (y < UNKNOWN)) for image, y in pairs)


def _continuing(plans: Plans, earlier: Plans) -> Plans:
    """Keep the network, and the spacing and CT window that its weights are used to."""
    differences = {
        "configuration": earlier.configuration != plans.configuration,
        "channels": earlier.channels != plans.channels,
        "classes": earlier.dataset_json()["labels"] != plans.dataset_json()["labels"],
    }
    if any(differences.values()):
        what = " and ".join(name for name in differences if differences[name])
        raise SemisegError(f"The model given to --init-from differs in its {what}. Train without it.")
    own, other = (each.stock["configurations"][plans.configuration] for each in (plans, earlier))
    kept = {key: other[key] for key in ("architecture", "patch_size", "spacing", "median_image_size_in_voxels")}
    stock = plans.stock | {"configurations": {plans.configuration: own | kept}, _CT_WINDOW: earlier.stock[_CT_WINDOW]}
    learned = sorted({*plans.info.learned_scans, *earlier.info.learned_scans})
    return Plans(stock, plans.info).with_info(learned_scans=learned)
