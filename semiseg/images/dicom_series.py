"""Sorting DICOM files into scans, their RTSTRUCTs and SEGs, and what is neither."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid

from semiseg.errors import SemisegError
from semiseg.images import dicom_headers as headers
from semiseg.images.dicom_stacks import by_plane
from semiseg.images.discovery import Listing
from semiseg.images.io import reading
from semiseg.images.types import Source

_STRUCTURES = (uid.RTStructureSetStorage, uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # label map SEG
_SCREENSHOT = re.compile(r"SCREEN ?(SAVE|SHOT)|DOSE_INFO|CT_SOM5 PROT|CSA REPORT")
_LOCALISER = re.compile(r"locali[sz]er|scout|topogram|surview|^survey", re.IGNORECASE)


@dataclass
class _Image:
    """The little that grouping needs of one file's header."""

    source: Source
    study: str
    number: str  # of its series
    plane: np.ndarray | None  # direction cosines, if it has a place in the patient
    is_capture: bool
    frames: int

    @property
    def path(self) -> Path:
        return self.source.files[0]


def group_dicom(files: Iterable[Path], base: Path) -> Listing:
    """Sources are named by their path below `base`. Each file that is passed over is named in a note."""
    grouped, images = Listing(), []
    skipped: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in files:
        try:
            with reading(path):
                header = headers.read_header(path)
                if headers.sop_class(header) in _STRUCTURES:
                    grouped.structures.append(_structures(header, path, base))
                elif kind := _not_a_scan(header):
                    skipped[path.parent, kind].append(path)
                else:
                    images.append(_image(header, path, base))
        except SemisegError as error:
            grouped.problems.append(str(error))
    scanned = {image.study for image in images if image.plane is not None}
    series, scans = defaultdict(list), []
    for image in images:
        if image.plane is not None:
            series[image.source.series].append(image)
        elif image.is_capture and image.study in scanned:  # without slices beside it, it may be a converted X-ray
            skipped[image.path.parent, "a screenshot"].append(image.path)
        else:
            scans.append([image])
    for members in series.values():
        for stack, is_localiser in _stacks(members):
            if is_localiser:
                skipped[stack[0].path.parent, "a localiser"] += [image.path for image in stack]
            else:
                scans.append(stack)
    grouped.scans = _named(scans, base)
    for (_, kind), paths in skipped.items():
        more = f" and {len(paths) - 1} more beside it" if len(paths) > 1 else ""
        grouped.notes.append(f"{paths[0]}{more}: skipped, because {kind} is not a scan.")
    return grouped


def _not_a_scan(header: pydicom.Dataset) -> str | None:
    """What a file is, if it is no scan."""
    kind, image_type = headers.sop_class(header), "/".join(headers.image_type(header))
    if kind.is_private:
        return "a vendor's private object"
    if "Image Storage" not in kind.name and kind != uid.EnhancedUSVolumeStorage:
        return f"a DICOM {kind.name.removesuffix(' Storage')}"
    if _SCREENSHOT.search(image_type):
        return "a screenshot"
    is_described = header.get("Modality") in ("CT", "MR") and _LOCALISER.search(header.get("SeriesDescription") or "")
    return "a localiser" if "LOCALIZER" in image_type or is_described else None


def _source(header: pydicom.Dataset, path: Path, base: Path) -> Source:
    def text(keyword: str) -> str | None:
        return str(header.get(keyword) or "").strip() or None

    return Source(
        re.sub(r"(\.seg)?\.(dcm|dicom|ima)$", "", path.relative_to(base).as_posix(), flags=re.IGNORECASE),
        (path,),
        dicom=True,
        patient=text("PatientID"),
        series=text("SeriesInstanceUID") or str(path.parent),
        modality=text("Modality"),
        frame_of_reference=text("FrameOfReferenceUID"),
        description=text("SeriesDescription"),
    )


def _image(header: pydicom.Dataset, path: Path, base: Path) -> _Image:
    study, number = (str(header.get(keyword) or "") for keyword in ("StudyInstanceUID", "SeriesNumber"))
    is_capture = "Secondary Capture" in headers.sop_class(header).name
    source, frame = _source(header, path, base), headers.Frame(header)
    if not frame.is_placed and headers.frame_count(header) == 1:
        source = replace(source, series=f"{source.series}/{header.get('SOPInstanceUID')}")
    return _Image(
        source, study, number, frame.cosines if frame.is_placed else None, is_capture, headers.frame_count(header)
    )


def _structures(header: pydicom.Dataset, path: Path, base: Path) -> Source:
    source, series = _source(header, path, base), next(iter(headers.referenced_series(header)), None)
    if header.get("Rows") and not headers.Frame(header).is_placed:  # a SEG of one picture among the views of a series
        instances = headers.referenced(header, "ReferencedSOPInstanceUID", "ReferencedSeriesSequence")
        series = f"{series}/{instances[0]}" if len(instances) == 1 else series
    frames = headers.referenced(header, "FrameOfReferenceUID", "ReferencedFrameOfReferenceSequence")
    frames += headers.referenced(header, "ReferencedFrameOfReferenceUID", "StructureSetROISequence")
    return replace(source, series=series, frame_of_reference=next(iter(frames), source.frame_of_reference))


def _stacks(series: list[_Image]) -> Iterator[tuple[list[_Image], bool]]:
    """A series' sets of parallel slices, and whether each is a localiser."""
    planes = [image.plane for image in series if image.plane is not None]
    sets = by_plane(planes)
    sizes = [sum(series[index].frames for index in members) for members in sets]
    normals = [np.cross(*planes[members[0]].reshape(2, 3)) for members in sets]
    is_three_plane = len(sets) == 3 and abs(np.linalg.det(normals)) > 0.99 and max(sizes) < min(16, 3 * min(sizes) + 1)
    for members, size in zip(sets, sizes):
        yield [series[index] for index in members], is_three_plane or (size == 1 and max(sizes) > 2)


def _named(scans: list[list[_Image]], base: Path) -> list[Source]:
    """A scan is named after its folder if it is alone there, and else after its file or its header."""
    folders = [Path(os.path.commonpath({image.path.parent for image in images})) for images in scans]
    per_folder, names = Counter(folders), []
    for folder, (first, *others) in zip(folders, scans):
        name = folder.relative_to(base).as_posix() if folder != base else base.resolve().name
        if per_folder[folder] > 1:
            words = re.findall(
                r"[\w.-]+", f"{first.source.patient or ''} {first.number} {first.source.description or ''}"
            )
            name = "_".join([name, *words]) if others else first.source.name
        names.append(name)
    for detail in (lambda image: image.source.series, lambda image: image.path.stem):
        uses = Counter(names)
        names = [f"{name}_{detail(images[0])}" if uses[name] > 1 else name for name, images in zip(names, scans)]
    return [
        replace(images[0].source, name=name, files=tuple(image.path for image in images))
        for name, images in zip(names, scans)
    ]
