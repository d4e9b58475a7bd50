"""Which scans a mask may belong to, by its DICOM references, its name or its folder."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from semiseg.datasets.names import CHANNEL_WORD, MASK_WORD, SPLITS, folded, has_digit, has_mask_word, split_named, words
from semiseg.images.discovery import stem
from semiseg.images.types import Source

_MASK_AFFIX = re.compile(rf"(?:^|[-_. ]+)(?:{MASK_WORD})$|^(?:{MASK_WORD})[-_. ]+", re.IGNORECASE)
_NUMBERED = re.compile(rf"(.*?(?<![^\W\d_])(?:{MASK_WORD}))[-_. (]*(\d{{1,3}})\)?", re.IGNORECASE)
_MAX_DEPTH = 6  # the folders nearest to a file that are compared; subsets of them are tried

Place = tuple[str, ...]  # folders, without those such as images/ and masks/
Key = tuple[str, ...]


@dataclass(frozen=True)
class Match:
    """The scans that a mask may belong to, and what its path says beyond their name."""

    mask: Source
    scans: Sequence[Source] = ()
    suffix: str = ""  # liver, in x_liver
    folder: str = ""  # liver, in liver/x
    number: str = ""  # 1, in x_mask_1
    by_place: bool = False  # only its folder speaks for it
    by_frame: bool = False  # it labels all of `scans`


def is_named_as_mask(source: Source) -> bool:
    *folders, name = source.name.split("/")
    if source.dicom:
        return False
    roles = [folder for folder in folders if all(folded(word) in SPLITS for word in words(folder))]
    roles = [folder for folder in roles if has_mask_word(folder) or not words(folder)]
    return bool(_MASK_AFFIX.search(name) or _NUMBERED.fullmatch(name) or (roles and has_mask_word(roles[-1])))


class Matcher:
    """Finds a mask's scan by DICOM reference, then by name, then as the only scan in a folder."""

    def __init__(self, scans: list[Source], one_folder: bool = False) -> None:
        """If scans and masks are in `one_folder`, a subfolder that holds every scan says only that they are scans."""
        self.scans = scans
        folders = [set(_place(scan.name.split("/")[:-1])) for scan in scans] if one_folder else []
        self._shared = set.intersection(*folders) if folders else set()
        self._index: dict[Key, dict[Place, list[Source]]] = defaultdict(lambda: defaultdict(list))
        self._by_folder: dict[tuple[Key, str], list[Place]] = defaultdict(list)
        self._by_uid: dict[str, dict[Source, None]] = defaultdict(dict)
        self._folders: set[str] = set()
        self._is_loose = False
        for scan in scans:
            self._add(("name", folded(stem(scan))), self._place(scan.name.split("/")[:-1]), scan)
            for part in (scan.channels or [scan]) if scan.dicom else ():
                for uid in filter(None, (part.series, part.frame_of_reference)):
                    self._by_uid[uid][scan] = None

    def matches(self, masks: list[Source]) -> list[Match]:
        """An unknown word beside a scan's name may be another scan's, so it counts only if more speaks for it."""
        matches = [self._match(mask) for mask in masks]
        per_suffix = Counter(folded(match.suffix) for match in matches if match.scans)
        per_folder = Counter(folded(match.folder) for match in matches if match.scans)
        per_scan = Counter(match.scans[0].name for match in matches if match.scans)

        def is_credible(match: Match) -> bool:
            if not match.scans or per_scan[match.scans[0].name] > 1:
                return True
            if match.by_place and match.folder and per_folder[folded(match.folder)] == 1:
                return False
            is_said = has_mask_word(stem(match.mask)) or (match.by_place and is_named_as_mask(match.mask))
            return not match.suffix or per_suffix[folded(match.suffix)] > 1 or is_said

        return [match if is_credible(match) else Match(match.mask) for match in matches]

    def _match(self, mask: Source) -> Match:
        if referenced := self._by_uid.get(mask.series or ""):
            return Match(mask, list(referenced), by_frame=all(scan.frame_of_reference for scan in referenced))
        if in_frame := list(self._by_uid.get(mask.frame_of_reference or "", ())):
            own = [scan for scan in in_frame if scan.patient == mask.patient]  # some anonymisers give all one frame
            return Match(mask, own or in_frame, by_frame=len({scan.patient for scan in own or in_frame}) == 1)
        *folders, name = mask.name.split("/")
        place = _place(folders)
        if match := self._near(mask, ("name", folded(name)), place):
            return self._plausible(match)
        first_channel = name.endswith("_0000") and self._near(mask, ("name", folded(name[:-5])), place)
        if first_channel and any("_0000." in file.name for file in first_channel.scans[0].files):
            return first_channel if len(first_channel.scans[0].files) == 1 else Match(mask)
        match = self._by_name(mask, name, folders)
        if numbered := _NUMBERED.fullmatch(name):
            part = replace(self._by_name(mask, numbered[1], folders, is_part=True), number=numbered[2])
            if not match.scans or match.suffix:
                match = part if part.scans else match
            elif part.scans and not part.suffix and _key(words(numbered[1])) and part.scans != match.scans:
                match = Match(mask, [*match.scans, *part.scans])  # x_mask_1, beside both x and x_1
        return self._plausible(match)

    @staticmethod
    def _plausible(match: Match) -> Match:
        """A structure set that refers to a missing series does not go to another series of its name."""
        is_foreign = match.mask.dicom and match.mask.series and any(scan.series for scan in match.scans)
        files = [scan for scan in match.scans if not scan.dicom]
        if len(files) == 1 and has_mask_word(stem(files[0])) and not has_mask_word(stem(match.mask)):
            return Match(match.mask)  # that word is part of the scan's name
        if len(files) == 1 and not match.mask.dicom and not words(stem(files[0])):
            return replace(match, scans=files)  # mask.nii goes with image.nii, and not with the series that it was
        return Match(match.mask) if is_foreign else match

    def _by_name(self, mask: Source, name: str, folders: list[str], is_part: bool = False) -> Match:
        place = _place(folders)
        if match := self._near(mask, ("name", folded(_MASK_AFFIX.sub("", name, count=1))), place):
            return match
        self._add_loose_keys()
        own = words(name)
        for keys, rest in _readings(own):
            match = _agreed([self._near(mask, key, place) for key in keys])
            if match and self._is_class_name(rest, match.scans[0]):
                return replace(match, suffix="_".join(rest))
        if (match := self._near(mask, ("channel", *_key(own)), place)) and len(match.scans) > 1:
            return match
        return self._by_place(mask, own, folders, is_part)

    def _by_place(self, mask: Source, own: list[str], folders: list[str], is_part: bool) -> Match:
        """By a folder that is named as the scan, or holds only it."""
        for depth in range(len(folders), 0, -1):
            if named := _key(words(folders[depth - 1])):
                above = _place(folders[: depth - 1])
                if match := _agreed([self._near(mask, (kind, *named), above) for kind in ("words", "folder")]):
                    break
        else:
            depth, named = 0, ()
            if _place(folders) or not (match := self._near(mask, ("folder",), ())):
                return Match(mask)
        scan, rest = match.scans[0], [word for word in own if folded(word) not in named]
        scan_rest = _bare([word for word in words(stem(scan)) if folded(word) not in named])
        numbers_differ = (is_part or has_digit("".join(rest))) and not scan.dicom and has_digit("".join(scan_rest))
        if numbers_differ or self._folders & {*_place(folders[depth:])} or not self._is_class_name(rest, scan, True):
            return Match(mask)
        below = filter(None, [match.folder, *(word for folder in folders[depth:] for word in words(folder))])
        return replace(match, suffix="_".join(rest), folder="_".join(below), by_place=True)

    def _is_class_name(self, rest: list[str], scan: Source, below: bool = False) -> bool:
        """Not a number, nor what tells other scans apart."""
        if not rest:
            return True
        foreign = {*_key(rest)} - {*_key(words(stem(scan)))}
        is_number = rest[0].isdecimal() and not (below and len(rest) > 1)
        return (
            not is_number
            and not (foreign and all(map(self._scan_words.get, foreign)))
            and not CHANNEL_WORD.fullmatch(rest[-1])
        )

    @cached_property
    def _scan_words(self) -> Counter[str]:
        return Counter(word for scan in self.scans for word in set(_key(words(stem(scan)))))

    def _place(self, folders: list[str]) -> Place:
        return tuple(folder for folder in _place(folders) if folder not in self._shared)

    def _add(self, key: Key, place: Place, scan: Source) -> None:
        if place not in self._index[key]:
            for folder in place:
                self._by_folder[key, folder].append(place)
            self._folders.update(place)
        self._index[key][place].append(scan)

    def _add_loose_keys(self) -> None:
        """Only once a mask is not named exactly as its scan."""
        if self._is_loose:
            return
        self._is_loose = True
        pieces = [_pieces(_bare(words(stem(scan)))) for scan in self.scans]
        constant = set.intersection(*map(set, pieces)) if pieces else set()
        everywhere = {word for word, count in self._scan_words.items() if count == len(self.scans) > 1}
        for scan, own in zip(self.scans, pieces):
            *folders, name = scan.name.split("/")
            place = self._place(folders)
            self._add(("words", *_key(words(name))), place, scan)
            self._add(("pieces", *own), place, scan)
            if numbers := [piece for piece in own if piece.isdecimal() or piece not in constant]:
                self._add(("numbers", *numbers), place, scan)
            varying = _pieces([word for word in words(name) if folded(word) not in everywhere])
            if varying and list(varying) != numbers:
                self._add(("numbers", *varying), place, scan)
            if len(words(name)) > 1:
                self._add(("channel", *_key(words(name)[:-1])), place, scan)
            for depth, folder in enumerate(folders):
                if named := _key(words(folder)):
                    self._add(("folder", *named), self._place(folders[:depth]), scan)
                    if not _place(folders[depth + 1 :]):
                        self._add(("own folder", *named), self._place(folders[:depth]), scan)
            if not place and len(self.scans) == 1 and (scan.dicom or not own):
                self._add(("folder",), (), scan)

    def _near(self, mask: Source, key: Key, place: Place) -> Match | None:
        """The scans under `key` whose folders include the mask's or are among them. North never goes with south."""
        if not (by_place := self._index.get(key)):
            return None
        place = tuple(folder for folder in place if folder not in self._shared)
        if place in by_place:
            return Match(mask, by_place[place][:9])
        for size in range(len(place) - 1, -1, -1):
            for part in itertools.combinations(place, size):
                extra = [folder for folder in place if folder not in part]
                is_certain = part or (len(by_place) == 1 and len(key) > 1)
                if part in by_place and is_certain and not self._folders.intersection(extra):
                    spelt = {_folder_key(folder): "_".join(words(folder)) for folder in mask.name.split("/")[:-1]}
                    return Match(mask, by_place[part][:9], folder="_".join(spelt[folder] for folder in extra))
        wider = min((self._by_folder.get((key, folder), []) for folder in place), key=len) if place else by_place
        scans = (scan for other in wider if {*place} <= {*other} for scan in by_place[other])
        return Match(mask, found) if (found := list(itertools.islice(scans, 9))) else None


def _key(parts: Sequence[str]) -> Key:
    return tuple(map(folded, parts))


def _folder_key(folder: str) -> str:
    return split_named(folder) or " ".join(_key(words(folder)))


def _place(folders: list[str]) -> Place:
    return tuple(filter(None, map(_folder_key, folders)))[-_MAX_DEPTH:]


def _bare(parts: list[str]) -> list[str]:
    """Without the modality or the split, which a scan's name may have and its mask's not."""
    return [word for word in words(CHANNEL_WORD.sub("", "_".join(parts))) if folded(word) not in SPLITS]


def _pieces(parts: Sequence[str]) -> Key:
    """The same for case07 and Case_7."""
    return tuple(piece.lstrip("0") or "0" for piece in re.findall(r"\d+|[^\d ]+", folded(" ".join(parts))))


def _readings(own: list[str]) -> Iterator[tuple[list[Key], list[str]]]:
    """The ways in which a mask's words may name a scan, fullest first, each with the words that are left."""
    spelt, pieces = _key(own), _pieces(own)
    yield [("words", *spelt), ("pieces", *pieces), *[("folder", *spelt), ("numbers", *pieces)] * bool(own)], []
    for cut in range(len(own) - 1, 0, -1):
        yield [("words", *spelt[:cut]), ("pieces", *_pieces(own[:cut])), ("own folder", *spelt[:cut])], own[cut:]
    for cut in range(1, len(own)):
        yield [("words", *spelt[cut:])], own[:cut]


def _agreed(matches: list[Match | None]) -> Match | None:
    """The first match, with the scans of any other that contradicts it."""
    found = [match for match in matches if match]
    rival = next((match for match in found[1:] if not set(match.scans) & set(found[0].scans)), None)
    return replace(found[0], scans=[*found[0].scans, *rival.scans]) if rival else next(iter(found), None)
