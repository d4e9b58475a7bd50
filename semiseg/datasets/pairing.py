"""Giving each scan its masks, and each mask file its class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from semiseg.datasets.matching import Match, Matcher, is_named_as_mask
from semiseg.datasets.names import folded, words
from semiseg.images.discovery import stem
from semiseg.images.types import Source

_OBJECT = re.compile(r"(lesion|tumou?r|nodule|polyp|mass|cell|nucleus|roi|object|instance|part)_?(\d+)", re.IGNORECASE)
_VERSION = re.compile(
    r"(?:^|_)(?:(?:r|v|rater|reader|observer|obs|expert|annotator|rad)_?\d+|(?:rater|reader|observer|expert)_?[a-z]?"
    r"|1st|2nd|old|new|final|corrected|edited|copy|backup|auto)(?:ho)?(?:_|$)",
    re.IGNORECASE,
)


@dataclass
class Pairs:
    masks: dict[Source, list[tuple[Source, str]]] = field(default_factory=dict)  # with the class that each file holds
    strays: list[Source] = field(default_factory=list)
    orphans: list[str] = field(default_factory=list)  # the problems of strays that fit no scan
    ambiguities: list[str] = field(default_factory=list)  # and of the others
    notes: list[str] = field(default_factory=list)

    def refuse(self, mask: Source, problem: str) -> None:
        self.strays.append(mask)
        self.ambiguities.append(problem)


def separate(sources: list[Source], drawn: Collection[Path] = ()) -> tuple[list[Source], list[Source]]:
    """Split a folder that may hold both into its scans and the masks that lie beside them.

    `drawn` are files that are masks by their content.
    """
    likely = dict.fromkeys(source for source in sources if source.files[0] in drawn or is_named_as_mask(source))
    if not likely:
        return sources, []
    matcher = Matcher([source for source in sources if source not in likely], one_folder=True)
    masks = {match.mask: None for match in matcher.matches(list(likely)) if match.scans}
    return [source for source in sources if source not in masks], list(masks)


def pair_masks(
    scans: list[Source], masks: list[Source], classes_given: bool = False, one_folder: bool = False
) -> Pairs:
    """With `classes_given`, the user has said what the files' names mean."""
    pairs, by_scan = Pairs(), defaultdict(list)
    for match in Matcher(scans, one_folder).matches(masks):
        if not match.scans:
            pairs.strays.append(match.mask)
            pairs.orphans.append(
                f"{match.mask}: this mask has no image. Name it as its image, move it away, "
                "or give it its image in the table of cases."
            )
        elif len(match.scans) > 1 and not match.by_frame:
            pairs.refuse(match.mask, _fits_several(match))
        else:
            for scan in match.scans:
                by_scan[scan].append(match)
    _name_classes(by_scan, pairs, classes_given)
    return pairs


def _fits_several(match: Match) -> str:
    shared = set.intersection(*(set(map(folded, words(stem(scan)))) for scan in match.scans))
    names = ["_".join(word for word in words(stem(scan)) if folded(word) not in shared) for scan in match.scans]
    stack = f"pass --channels {','.join(names)} if they are its channels, " if all(names) else ""
    return (
        f"{match.mask}: this mask fits both {match.scans[0]} and {match.scans[1]}. "
        f"Name it as one of them, {stack}or pair it in the table of cases."
    )


def _name_classes(by_scan: dict[Source, list[Match]], pairs: Pairs, classes_given: bool) -> None:
    """Names are classes where they tell one scan's masks apart. Numbers are more objects of one class."""
    suffixes = Counter(folded(match.suffix) for matches in by_scan.values() for match in matches)

    def numbered(match: Match) -> Match:
        if counted := _OBJECT.fullmatch(match.suffix):
            return replace(match, suffix=counted[1], number=counted[2])
        is_serial = len(by_scan) > 1 and suffixes[folded(match.suffix)] == 1 and re.search(r"\d.*\d.*\d", match.suffix)
        return replace(match, suffix="", number=match.suffix) if is_serial else match

    groups = {scan: list(map(numbered, matches)) for scan, matches in by_scan.items()}
    by_suffix = any(len({folded(match.suffix) for match in group}) > 1 for group in groups.values())
    by_folder = any(len({folded(match.folder) for match in group}) > 1 for group in groups.values())
    uses = Counter(folded(match.suffix) for group in groups.values() for match in group)
    usual = {"", max(filter(None, uses), key=uses.__getitem__, default="")}

    def class_of(match: Match) -> str:
        suffix = match.suffix * (by_suffix or classes_given)
        return "_".join(filter(None, [match.folder * (by_folder or (classes_given and not suffix)), suffix]))

    for scan, group in groups.items():
        kept: dict[tuple[str, str], Match] = {}
        for match in group:
            name = class_of(match)
            first = next(iter(kept.values()), match)
            twin = kept.get((folded(name), match.mask.name if match.mask.dicom else match.number))
            is_version = _VERSION.search(name) or _VERSION.search(class_of(first))
            is_unlike = bool(name) != bool(class_of(first)) or match.mask.dicom != first.mask.dicom
            if twin or (first is not match and (is_version or (is_unlike and not classes_given))):
                pairs.refuse(
                    match.mask,
                    f"{scan} has two masks, {(twin or first).mask} and {match.mask}. "
                    "Remove or merge one, or keep one in the table of cases.",
                )
            elif not (by_suffix or classes_given) and folded(match.suffix) not in usual:
                pairs.refuse(
                    match.mask,
                    f"{match.mask}: it is not named like the other masks. Name it as they are, "
                    f"or pass --class NAME={match.suffix} for each class if the names are classes.",
                )
            else:
                kept[folded(name), match.mask.name if match.mask.dicom else match.number] = match
        if kept:
            pairs.masks[scan] = [(match.mask, class_of(match)) for match in kept.values()]
        if not pairs.notes and len({name for name, _ in kept}) < len(kept) and not group[0].mask.dicom:
            pairs.notes.append(
                f"Numbered masks, as {scan} has, are joined. If each is a class, name them so in the table of cases."
            )
