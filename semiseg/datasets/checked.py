"""A dataset once its files have been read."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.fingerprints import Fingerprint, MaskFingerprint
from semiseg.datasets.names import channel_kind
from semiseg.images.types import Label, Source
from semiseg.images.units import Unit


@dataclass
class Checked:
    """A dataset with its fingerprints. `problems` stop training; `notes` say what was done about the rest."""

    dataset: Dataset
    fingerprints: dict[str, Fingerprint]
    classes: list[Label] = field(default_factory=list)
    unreadable: list[Case] = field(default_factory=list)
    sheet: Path | None = None
    unreviewed: dict[str, tuple[Source, ...]] = field(default_factory=dict)  # by case: our masks among the labels

    @property
    def problems(self) -> list[str]:
        return self.dataset.problems

    @property
    def notes(self) -> list[str]:
        return self.dataset.notes

    @property
    def patients(self) -> dict[str, list[str]]:
        """The names of each patient's cases."""
        grouped = defaultdict(list)
        for case in self.dataset.cases:
            grouped[case.patient].append(case.name)
        return dict(grouped)

    @property
    def channel_count(self) -> int:
        counts = Counter(found.image.channels for found in self.fingerprints.values())
        if all(found.image.stored_channels == max(counts) for found in self.fingerprints.values()):
            return max(counts)
        return counts.most_common(1)[0][0]

    @property
    def channel_names(self) -> list[str]:
        """As nnU-Net wants them: a channel called CT is normalised as one."""
        if self.dataset.description.channels:
            return self.dataset.description.channels
        first, chosen = self.dataset.cases[0].image, self.dataset.selection.channels
        modalities = [part.modality for part in first.channels] or [None] * len(chosen)
        is_ct = [kind == "CT" or channel_kind(name) in ("ct", "ctres") for name, kind in zip(chosen, modalities)]
        if len(chosen) == self.channel_count > 1 and not chosen[0].isdecimal():
            return ["CT" if ct else name for name, ct in zip(chosen, is_ct)]
        looks_so = 2 * sum(found.image.is_ct for found in self.fingerprints.values()) > len(self.fingerprints)
        return ["CT" if looks_so or is_ct == [True] else "zscore"] * self.channel_count

    @property
    def unit(self) -> Unit:
        """That of most scans."""
        return Counter(found.image.unit for found in self.fingerprints.values()).most_common(1)[0][0]

    def masks(self) -> list[tuple[Case, MaskFingerprint]]:
        return [(case, mask) for case in self.dataset.cases if (mask := self.fingerprints[case.name].mask)]

    def summary(self) -> str:
        cases, labeled = len(self.dataset.cases), len(self.masks())
        classes = ", ".join(label.title for label in self.classes) or "none"
        lines = [
            f"Found {cases} scans of {len(self.patients)} patients: {labeled} labelled, {cases - labeled} unlabelled.",
            f"Classes: {classes}.",
        ]
        if channels := self.dataset.description.channels or self.dataset.selection.channels:
            lines.append(f"Channels: {', '.join(channels)}.")
        if self.fingerprints and self.unit != "mm":
            lines.append(
                "Sizes are in µm." if self.unit == "µm" else "Sizes are in pixels; --spacing gives them a unit."
            )
        return "\n".join(lines)
