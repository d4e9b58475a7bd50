"""Which mask belongs to which image."""

import re
from collections import defaultdict

from semiseg.images.discovery import stem
from semiseg.images.types import Source

_MASK_WORD = r"(?:gt|masks?|seg|segs|segmentations?|labels?|lbl|annotation|rtstruct|truth)"
_MASK_AFFIX = re.compile(rf"(?:^|[-_. ]+){_MASK_WORD}$|^{_MASK_WORD}[-_. ]+", re.IGNORECASE)
_IMAGE_WORD = r"(?:images?|img|imaging|volume|scan)"
_IMAGE_AFFIX = re.compile(rf"(?:^|[-_. ]+){_IMAGE_WORD}$|^{_IMAGE_WORD}[-_. ]+", re.IGNORECASE)


def is_named_as_mask(source: Source) -> bool:
    return bool(_MASK_AFFIX.search(stem(source))) and not source.dicom


class Matcher:
    """Finds a mask's image by series UID, then by name, then as the only image in a folder of the same name."""

    def __init__(self, images: list[Source]) -> None:
        self.index: dict[tuple[str, ...], list[Source]] = defaultdict(list)
        for image in images:
            folder, name = _split(image)
            bare = _IMAGE_AFFIX.sub("", name, count=1)
            keys = [("path", folder, name), ("name", name), ("bare path", folder, bare), ("bare name", bare)]
            keys += [("folder", folder), ("folder", f"{folder}/{name}".lstrip("/")), ("series", image.series or "")]
            for key in {*keys, ("folder", folder.partition("/")[0])}:
                self.index[key].append(image)

    def candidates(self, mask: Source) -> list[Source]:
        if mask.dicom and mask.series and (referenced := self.index.get(("series", mask.series))):
            return referenced
        folder, name = _split(mask)
        bare = _MASK_AFFIX.sub("", name, count=1)
        keys: list[tuple[str, ...]] = [("path", folder, name), ("path", folder, bare), ("bare path", folder, bare)]
        if folder and not bare:
            keys.append(("folder", folder))
        if bare:
            keys += [("name", name), ("name", bare), ("bare name", bare), ("folder", bare)]
        found = next((self.index[key] for key in keys if self.index.get(key)), [])
        # A mask in one patient's folder never goes to the image of the same name in another's.
        found = [image for image in found if not folder or _same_place(folder, _split(image)[0])]
        if not found and folder and is_named_as_mask(mask):
            found = self.index.get(("folder", folder), [])
        return [image for image in found if not (mask.dicom and mask.series and image.series)]

    def pair(self, masks: list[Source]) -> tuple[dict[Source, Source], list[str]]:
        """Each image's mask, and what could not be paired."""
        pairs: dict[Source, Source] = {}
        problems = []
        for mask in masks:
            images = self.candidates(mask)
            if not images:
                problems.append(f"{mask}: this mask has no image. Name it as its image, or move it away.")
            elif len(images) > 1:
                problems.append(f"{mask}: this mask fits both {images[0]} and {images[1]}. Name it as one of them.")
            elif images[0] in pairs:
                problems.append(f"{images[0]} has two masks, {pairs[images[0]]} and {mask}. Remove or merge one.")
            else:
                pairs[images[0]] = mask
        return pairs, problems


def separate(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """Split a folder that may hold both into its images and the masks that lie beside them."""
    matcher = Matcher([source for source in sources if not is_named_as_mask(source)])
    masks = {source: None for source in sources if is_named_as_mask(source) and matcher.candidates(source)}
    return [source for source in sources if source not in masks], list(masks)


def _split(source: Source) -> tuple[str, str]:
    folder, _, name = source.name.casefold().rpartition("/")
    return folder, name


def _same_place(mask_folder: str, image_folder: str) -> bool:
    """Folders may differ in words, as images/ and masks/ do, but not in numbers."""
    numbers = [re.findall(r"\d+", folder) for folder in (mask_folder, image_folder)]
    return not all(numbers) or numbers[0] == numbers[1]
