"""What --class, --channels and --spacing say. It is stored with a dataset and its models, so `predict` reads alike."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from semiseg.errors import SemisegError
from semiseg.images.types import Label, Value
from semiseg.images.units import Spacing

Classes = Mapping[str, str | int | Sequence[str | int | tuple[int, int, int]]] | Sequence[str] | str
Channels = Sequence[str] | str


@dataclass(frozen=True)
class ClassRule:
    label: Label
    sources: tuple[str, ...]  # mask values, ranges, colours, segment names or patterns

    def takes(self, label: Label) -> bool:
        """A draft by `suggest` has the class's own name, so that counts too."""
        is_own = label.name and _folded(label.name) == _folded(self.label.title)
        return bool(is_own) or any(source_matches(source, label) for source in self.sources)


@dataclass(frozen=True)
class Selection:
    classes: tuple[ClassRule, ...] = ()  # if there are none, every label is a class
    channels: tuple[str, ...] = ()
    spacing: Spacing | None = None
    background: Value | None = None  # None until the user or the masks have said
    each_value: bool = False  # --class '*=*': each value is a class, however much they look like numbered cells

    @classmethod
    def parse(
        cls, classes: Classes | None = None, channels: Channels | None = None, spacing: str | None = None
    ) -> "Selection":
        sources = _sources_by_class(classes or ())
        each_value = sources.pop("*", None) is not None
        if each_value and set(map(str.casefold, sources)) - {"background"}:
            raise SemisegError("--class '*=*' makes each value a class, so it goes with no other class. Remove one.")
        stated = next((sources.pop(name) for name in list(sources) if name.casefold() == "background"), None)
        background = _value(stated[0]) if stated and len(stated) == 1 else None
        if stated and background is None:
            raise SemisegError("--class background takes one value or colour. Whatever no class lists is background.")
        names = _split(channels) if isinstance(channels, str) else [str(name).strip() for name in channels or ()]
        if len({name.casefold() for name in names}) < len(names):
            raise SemisegError(f"--channels {','.join(names)} names a channel twice. Name each once.")
        voxel = Spacing.parse(spacing) if spacing else None
        return cls(_rules(sources, background), tuple(names), voxel, background, each_value)

    def over(self, earlier: "Selection") -> "Selection":
        """With what `earlier` says wherever this says nothing."""
        of_masks = self if self.classes or self.each_value or self.background is not None else earlier
        return replace(of_masks, channels=self.channels or earlier.channels, spacing=self.spacing or earlier.spacing)

    def lists(self, value: Value) -> bool:
        """Whether a class names this very value."""
        return any(_value(source) == value for rule in self.classes for source in rule.sources)


AS_FOUND = Selection()


def source_matches(source: str, label: Label) -> bool:
    """A segment goes by its name alone: its number differs from file to file."""
    if label.name and label.name != Label(label.value).title:  # as a draft calls a class that has no name
        return _folded(label.name) == _folded(source) or fnmatchcase(_folded(label.name), _folded(source))
    if span := re.fullmatch(r"(\d+)-(\d+)", source):
        return isinstance(label.value, int) and int(span[1]) <= label.value <= int(span[2])
    return _value(source) == label.value or fnmatchcase(label.value_text, source)


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _value(source: str) -> Value | None:
    """A number, or a colour as CSS spells it. Grey is a number, as in a mask."""
    from PIL import ImageColor

    if re.fullmatch(r"-?\d+", source):
        return int(source)
    try:
        colour = ImageColor.getrgb(source)[:3]
    except ValueError:
        return None
    return colour[0] if len(set(colour)) == 1 else colour


def _split(text: str) -> list[str]:
    """At commas, but not those of rgb(255, 0, 0)."""
    return [part.strip() for part in re.split(r",(?![^(]*\))", text) if part.strip()]


def _sources_by_class(classes: Classes) -> dict[str, list[str]]:
    pairs: Iterable[tuple[str, object]]
    if isinstance(classes, Mapping):
        pairs = classes.items()
    else:
        pairs = (text.partition("=")[::2] for text in ([classes] if isinstance(classes, str) else classes))
    found: dict[str, list[str]] = {}
    for name, given in pairs:
        parts = given if isinstance(given, list | tuple) else _split(str(given))
        sources = [f"rgb{part}" if isinstance(part, tuple) else str(part) for part in parts]
        if not name.strip() or not sources:
            raise SemisegError(f"--class {name} should be NAME=SOURCE[,SOURCE], such as liver=1,2 or 'GTV=GTV*'.")
        if len(sources) == 3 and all(map(str.isdecimal, sources)) and len({*sources} - {"0"}) < 3:
            raise SemisegError(f"--class {name}: write a colour as 'rgb({','.join(sources)})' or as '#ff0000'.")
        spelling = next((other for other in found if _folded(other) == _folded(name)), name.strip())
        found.setdefault(spelling, []).extend(sources)
    return found


def _rules(sources: dict[str, list[str]], background: Value | None) -> tuple[ClassRule, ...]:
    """A class is predicted as the first of its values that no narrower class has, or else as a free number."""
    listed = {name: [value for value in map(_value, parts) if value is not None] for name, parts in sources.items()}
    if any(background in values for values in listed.values()):
        raise SemisegError("--class gives one value to the background and to a class. Remove one.")
    taken = {background, *itertools.chain(*listed.values())}
    free = (number for number in itertools.count(1) if number not in taken)
    chosen: dict[str, Value] = {}
    for name in sorted(sources, key=lambda name: len(sources[name])):
        unused = [value for value in listed[name] if value not in chosen.values()]
        chosen[name] = unused[0] if unused else next(free)
    return tuple(ClassRule(Label(chosen[name], name), tuple(parts)) for name, parts in sources.items())
