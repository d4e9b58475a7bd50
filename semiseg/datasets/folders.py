"""A folder of images and a folder of masks. An image without a mask is unlabelled."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.channels import stack_channels
from semiseg.datasets.matching import is_named_as_mask
from semiseg.datasets.names import split_named, words
from semiseg.datasets.pairing import pair_masks, separate
from semiseg.datasets.patients import guess_patients
from semiseg.errors import SemisegError
from semiseg.images.content import looks_like_mask
from semiseg.images.discovery import Listing, list_folder, name_clashes, shorten_names, stem
from semiseg.images.io import read_scan
from semiseg.images.selection import AS_FOUND, Selection
from semiseg.images.types import Source
from semiseg.parallel import in_threads, or_error


def read_folders(
    images: Path,
    labels: Path | None,
    selection: Selection = AS_FOUND,
    drawn: Collection[Path] = (),
    skip: Collection[Path] = (),
) -> Dataset:
    """`drawn` are files among the images that are masks by their content."""
    same = labels is not None and labels.resolve() == images.resolve()
    apart = list_folder(labels, skip=[images], whole_names=None) if labels and not same else Listing()
    found = list_folder(images, [*skip, labels] if labels else skip, {stem(mask).casefold() for mask in apart.scans})
    scans, beside = separate(list(map(_with_number, found.scans)), drawn)
    notes, misnamed = found.notes + apart.notes, [] if same else misnamed_scans(beside)
    if same:
        masks = beside + [source for source in scans if is_named_as_mask(source)] + found.structures
        scans = [source for source in scans if not is_named_as_mask(source)]
    else:
        masks = [source for source in apart.scans if not source.dicom] + apart.structures
        notes += [f"{mask}: skipped, because it is a mask among the images." for mask in beside + found.structures]
        # Series are often exported with their RTSTRUCT.
        notes += [f"{series}: skipped, because it is a scan among the masks." for series in apart.scans if series.dicom]
    if not scans and not found.problems:
        raise SemisegError(
            "\n".join([*found.notes[:3], f"{images} holds no scans in a supported format. Check the path."])
        )
    stacked = stack_channels(scans, masks, selection.channels)
    scans = stacked.scans
    pairs = pair_masks(scans, stacked.masks, bool(selection.classes), one_folder=same)
    named = shorten_names(scans)
    patients, doubt = guess_patients(scans, [short.name for short in named])
    cases = [
        Case(short.name, patient, short).with_masks(pairs.masks.get(scan, []))
        for scan, short, patient in zip(scans, named, patients)
    ]
    unpaired = pairs.orphans + pairs.ambiguities
    # Until the channels are settled, what does not pair is only a consequence.
    problems = [
        *found.problems,
        *apart.problems,
        *misnamed,
        *name_clashes(named).values(),
        *(stacked.problems or unpaired),
    ]
    return Dataset(
        cases,
        problems=problems,
        notes=notes + stacked.notes + pairs.notes,
        selection=replace(selection, channels=stacked.channels),
        splits=_splits_of_folders(cases, [scan.name for scan in scans]),
        strays=pairs.strays,
        unnamed=stacked.unnamed,
        patient_doubt=doubt,
    )


def _with_number(source: Source) -> Source:
    """In img_0000 and mask_0000, the number is all the name that there is, and no channel."""
    file = source.files[0]
    is_cut = len(source.files) == 1 and file.name.startswith(f"{stem(source)}_0000.")
    return replace(source, name=f"{source.name}_0000") if is_cut and not words(stem(source)) else source


def misnamed_scans(skipped: list[Source]) -> list[str]:
    """A problem for each file that is passed over as a mask, and is none."""
    return [
        f"{source}: it is named as a mask, and looks like a scan. Rename it, move it away, or list it in --cases."
        for source, is_mask in zip(skipped, are_masks(skipped))
        if is_mask is False
    ]


def are_masks(sources: list[Source]) -> list[bool | None]:
    """By their content. None for a file that has layers, or cannot be read."""

    def is_mask(source: Source) -> bool | None:
        scan = read_scan(source)
        return None if scan.has_frames or scan.channels not in (1, 3) else looks_like_mask(scan)

    return [None if isinstance(found, SemisegError) else found for found in in_threads(or_error(is_mask), sources)]


def _splits_of_folders(cases: list[Case], paths: list[str]) -> dict[str, str]:
    """What train/, val/ and test/ say. If no held-out scan has a mask, the labelled ones are still to be divided."""
    folders = [path.split("/")[: None if case.image.dicom else -1] for case, path in zip(cases, paths)]
    roles = [next(filter(None, map(split_named, own[::-1])), None) for own in folders]
    if len(set(roles)) < 2:
        return {}
    is_decided = any(case.masks and role in ("val", "test") for case, role in zip(cases, roles))
    return {case.name: role for case, role in zip(cases, roles) if role and (is_decided or role != "train")}
