"""Which files and series are the channels of one scan."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from semiseg.datasets.names import CHANNEL_WORD, MODALITIES, SEQUENCES, channel_kind, folded
from semiseg.images.discovery import stem
from semiseg.images.types import Source

ANY = "any"  # --channels any: every scan is a case, whatever its modality
_FAMILIES = {"ctres": "ct", "suv": "pt", "cr": "dx", "rg": "dx"} | dict.fromkeys(SEQUENCES, "mr")
_VAGUE = ("ot", "sc")  # DICOM's "other" and "secondary capture"
_TIME_POINT = re.compile(r"(?<![^\W_])t[03-9](?![^\W_])", re.IGNORECASE)


@dataclass
class Stacked:
    scans: list[Source]
    masks: list[Source] = field(default_factory=list)
    channels: tuple[str, ...] = ()  # what `predict` must look for
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unnamed: list[Source] = field(default_factory=list)  # files that are left out because they name no channel


@dataclass(frozen=True)
class _Tagged:
    source: Source
    word: str  # the modality or sequence as its name or header spells it; empty if they do not say

    @property
    def kind(self) -> str:
        return channel_kind(self.word)

    @property
    def modality(self) -> str:
        own = folded(self.source.modality or "") if self.source.dicom else self.kind
        known = (self.source.dicom and own not in _VAGUE) or own in MODALITIES or own in SEQUENCES
        return _FAMILIES.get(own, own) if known else ""

    @property
    def bare_name(self) -> str:
        """Its name without the word."""
        if not self.word or self.source.dicom:
            return self.source.name
        word = re.escape(self.word)
        pattern = rf"[-_. ]+{word}(?![^\W_])|(?<![^\W_]){word}(?:[-_. ]+|$)"
        parts = (re.sub(pattern, "", part, flags=re.IGNORECASE) for part in self.source.name.split("/"))
        return "/".join(filter(None, parts))

    @property
    def group(self) -> tuple[str | None, ...]:
        """What the channels of one scan share."""
        if self.source.dicom:
            return self.source.patient, self.source.frame_of_reference or self.source.name
        return (folded(self.bare_name),)


def stack_channels(scans: list[Source], masks: list[Source], wanted: tuple[str, ...], by_name: bool = True) -> Stacked:
    """Keep and stack the `wanted` channels. With none, stack MR sequences that share a mask, and pool nothing.

    Without `by_name`, as in a table, only DICOM headers count.
    """
    if wanted == (ANY,):
        return Stacked(scans, masks, wanted)
    if wanted and all(map(str.isdecimal, wanted)):
        return Stacked([replace(scan, picked=tuple(map(int, wanted))) for scan in scans], masks, wanted)
    if by_name:
        return _chosen(scans, masks, wanted) if wanted else _proposed(scans, masks)
    series, files = ([scan for scan in scans if scan.dicom == is_dicom] for is_dicom in (True, False))
    if wanted:
        stacked = _chosen(series, masks, wanted)
        return replace(stacked, scans=stacked.scans + files)
    return Stacked(scans, masks, usual_modality(scans), list(filter(None, [modality_problem(series)])))


def modality_problem(scans: list[Source]) -> str | None:
    """Why these scans cannot be one channel of a dataset."""
    examples = {tag.modality.upper(): tag.source for tag in _tagged(scans, ())[::-1] if tag.modality}
    if len(examples) < 2:
        return None
    names = sorted(examples)
    return (
        f"The scans are of several modalities: {' and '.join(f'{name} ({examples[name]})' for name in names)}. "
        f"Pass --channels {names[0]} to use one, --channels {','.join(names)} to stack them, "
        f"or --channels {ANY} to pool them."
    )


def usual_modality(scans: list[Source]) -> tuple[str, ...]:
    """The channel to remember for scans that are all DICOM CT, all MR or all PET."""
    modalities = {None if scan.channels else scan.modality for scan in scans}
    return tuple(name for name in ("CT", "MR", "PT") if modalities == {name})


def _tagged(sources: list[Source], wanted: tuple[str, ...]) -> list[_Tagged]:
    kinds = set(map(channel_kind, wanted))
    own = sorted((name for name in wanted if not CHANNEL_WORD.fullmatch(name)), key=len, reverse=True)
    spellings = "|".join(r"[\W_]*".join(map(re.escape, re.split(r"[-_. ]+", name))) for name in own)
    own_word = re.compile(rf"(?<![^\W_])(?:{spellings})(?![^\W_])", re.IGNORECASE)
    has_time_points = not wanted and any(_TIME_POINT.search(source.name) for source in sources)

    def tag(source: Source) -> _Tagged:
        texts = [source.description or "", stem(source)] if source.dicom else [stem(source), source.name]
        if own and (match := next(filter(None, map(own_word.search, texts)), None)):
            return _Tagged(source, match[0])
        found = next(filter(None, map(CHANNEL_WORD.findall, texts)), [])
        found = [word for word in found if not (has_time_points and folded(word) in ("t1", "t2"))]
        sequences = [word for word in found if channel_kind(word) in SEQUENCES]
        if source.dicom:
            modality = source.modality or ""
            is_named = sequences and modality == "MR" and ("mr" not in kinds or channel_kind(sequences[-1]) in kinds)
            return _Tagged(source, sequences[-1] if is_named else modality)
        return _Tagged(source, (sequences or found or [""])[-1])

    return list(map(tag, sources))


def _channel_of(tag: _Tagged, wanted: tuple[str, ...]) -> int | None:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", channel_kind(name))

    names = list(map(plain, wanted))
    if tag.word and plain(tag.word) in names:
        return names.index(plain(tag.word))
    families = [_FAMILIES.get(name, name) if name not in SEQUENCES else None for name in names]
    is_by_modality = (tag.source.dicom or tag.modality == "mr") and tag.modality in families
    return families.index(tag.modality) if is_by_modality else None


def _proposed(scans: list[Source], masks: list[Source]) -> Stacked:
    tags = _tagged(scans, ())
    if problem := modality_problem(scans):
        # The table shows them side by side, so that one is dropped by deleting a column.
        side_by_side = _chosen(scans, masks, tuple(sorted({tag.modality.upper() for tag in tags} - {""})))
        proposal = Stacked(scans, masks) if side_by_side.problems or side_by_side.notes else side_by_side
        return replace(proposal, problems=[problem])
    groups = defaultdict(set)
    for tag in tags:
        if tag.kind in SEQUENCES:
            groups[tag.group].add(tag.kind)
    if all(len(kinds) == 1 for kinds in groups.values()):
        return Stacked(scans, masks, usual_modality(scans))
    spelling = {tag.kind: tag.word for tag in tags}
    names = tuple(spelling[kind] for kind in SEQUENCES if kind in spelling)
    drawn_on = {tag.kind for tag in _tagged([mask for mask in masks if not mask.dicom], ())} & {*SEQUENCES}
    if not drawn_on and not any(scan.dicom for scan in scans):
        stacked = _chosen(scans, masks, names)
        stacked.problems += [
            f"{source}: it is none of {', '.join(names)}. Add its name to --channels {','.join(names)}, "
            "or pass just those to leave it out."
            for source in stacked.unnamed[:1]
        ]
        return replace(stacked, notes=[])
    if drawn_on == {"t1", "t2"} == {*spelling} - {""}:  # as often time points
        return Stacked(scans, masks, notes=["t1 and t2 have masks of their own, so they are separate scans."])
    problem = (
        f"The scans are of several sequences: {', '.join(names)}. Pass --channels {names[0]} to use one, "
        f"--channels {','.join(names)} to stack them, or --channels {ANY} to pool them."
    )
    return Stacked(scans, masks, problems=[problem])


def _chosen(scans: list[Source], masks: list[Source], wanted: tuple[str, ...]) -> Stacked:
    tags, option = _tagged(scans, wanted), f"--channels {','.join(wanted)}"
    indices = [_channel_of(tag, wanted) for tag in tags]
    if all(index is None for index in indices):
        # Files that do not say what they are, such as x.nii or x_0000.nii, are taken at the user's word.
        is_unsaid = all(not tag.word or (tag.kind == "mr" and channel_kind(wanted[0]) in SEQUENCES) for tag in tags)
        if is_unsaid:
            return Stacked(scans, masks, wanted)
        found = ", ".join(dict.fromkeys(tag.word for tag in tags if tag.word))
        return Stacked(
            [], [], wanted, [f"No scan is {' or '.join(wanted)}; there are {found}. Choose with --channels."]
        )
    stacked = Stacked([], _masks_of(masks, wanted), wanted)
    groups: dict[tuple[str | None, ...], list[list[_Tagged]]] = defaultdict(lambda: [[] for _ in wanted])
    left_out = defaultdict(list)
    for tag, index in zip(tags, indices):
        if index is None:
            left_out[tag.word].append(tag.source)
        elif len(wanted) == 1:
            stacked.scans.append(tag.source)
        else:
            groups[tag.group][index].append(tag)
    stacked.unnamed = [source for source in left_out.get("", []) if not source.dicom]
    for sources in left_out.values():
        more = f" and {len(sources) - 1} more like it" if len(sources) > 1 else ""
        stacked.notes.append(f"{sources[0]}{more}: left out, because of {option}.")
    complete = []
    for group in groups.values():
        if all(len(found) == 1 for found in group):
            complete.append([found[0] for found in group])
        else:
            stacked.problems.append(_incomplete(group, wanted))
    names = list(map(_name, complete))
    uses = Counter(names)
    for name, members in zip(names, complete):
        channels = [tag.source for tag in members]
        stacked.scans.append(Source.of_channels(name if uses[name] == 1 else channels[0].name, channels))
    return stacked


def _masks_of(masks: list[Source], wanted: tuple[str, ...]) -> list[Source]:
    """Masks without the channel in their names. Where each channel has one, that of the first is kept."""
    best: dict[tuple[str | None, ...], list[tuple[int, Source]]] = defaultdict(list)
    for tag in _tagged([mask for mask in masks if not mask.dicom], wanted):
        index = _channel_of(tag, wanted)
        best[tag.group].append((len(wanted) if index is None else index, replace(tag.source, name=tag.bare_name)))
    kept = [mask for group in best.values() for rank, mask in group if rank == min(rank for rank, _ in group)]
    return kept + [mask for mask in masks if mask.dicom]


def _name(group: list[_Tagged]) -> str:
    first = group[0]
    if not first.source.dicom:
        return first.bare_name or first.source.files[0].absolute().parent.name
    return posixpath.commonpath([tag.source.name for tag in group]) or first.source.name


def _incomplete(group: list[list[_Tagged]], wanted: tuple[str, ...]) -> str:
    present = {name: found for name, found in zip(wanted, group) if found}
    for name, found in present.items():
        if len(found) > 1:
            return (
                f"{found[0].source} and {found[1].source} are both {name}. "
                "Name one more closely in --channels, or choose in the table of cases."
            )
    source = next(iter(present.values()))[0].source
    missing = " or ".join(name for name in wanted if name not in present)
    where = "in its frame of reference" if source.dicom else "of its name"
    return (
        f"{source}: there is no {missing} {where}. Add it, move this scan away, or pass --channels {','.join(present)}."
    )
