"""A folder of images and a folder of masks. An image without a mask is unlabelled."""

from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.pairing import Matcher, is_named_as_mask, separate
from semiseg.datasets.patients import guess_patients
from semiseg.errors import SemisegError
from semiseg.images.discovery import Listing, list_folder, name_clashes, shorten_names, stem


def read_folders(images: Path, labels: Path | None) -> Dataset:
    same = labels is not None and labels.resolve() == images.resolve()
    drawn = list_folder(labels, skip=[images], whole_names=None) if labels and not same else Listing()
    found = list_folder(images, [labels] if labels else [], {stem(mask).casefold() for mask in drawn.scans})
    scans, beside = separate(found.scans)
    notes = found.notes + drawn.notes
    if same:
        masks = [source for source in found.scans if is_named_as_mask(source)] + found.structures
        scans = [source for source in scans if not is_named_as_mask(source)]
    else:
        drawn_on = [source for source in drawn.scans if source.dicom]  # series are often exported with their RTSTRUCT
        masks = [source for source in drawn.scans if source not in drawn_on] + drawn.structures
        notes += [f"{mask}: skipped, because it is a mask among the images." for mask in beside + found.structures]
        notes += [f"{series}: skipped, because it is a scan among the masks." for series in drawn_on]
    if not scans and not found.problems:
        raise SemisegError(f"{images} holds no scans in a supported format. Check the path.")
    pairs, problems = Matcher(scans).pair(masks)
    named = shorten_names(scans)
    cases = [
        Case(short.name, patient, short, (pairs[scan],) if scan in pairs else ())
        for scan, short, patient in zip(scans, named, guess_patients(scans))
    ]
    problems = [*found.problems, *drawn.problems, *name_clashes(named).values(), *problems]
    return Dataset(cases, problems=problems, notes=notes)
