"""The words of file and folder names. They only propose: content and the table of cases overrule them."""

import re
import unicodedata
from functools import lru_cache

MASK_WORD = (
    r"ground[-_ ]?truths?|segmentations?|annotations?|labelmaps?|labels?|masks?|segm|segs?|lbl|msk|gts?|truth|manual"
    r"|rtstruct"
)
_SCAN_WORD = (
    r"images?|imaging|preds?|predictions?|imgs?|volumes?|scans?|raw|data|dicoms?|nifti|nii|nrrd|png|jpe?g|tiff?"
)
_GLUED = r"(?-i:(?<=[a-z])(?=[A-Z]))"  # as in leftMask
_ROLE = re.compile(rf"(?:(?<![^\W\d_])|{_GLUED})(?:{MASK_WORD}|{_SCAN_WORD})(?:(?![^\W\d_])|{_GLUED})", re.IGNORECASE)
_MASK_WORD = re.compile(rf"(?:(?<![^\W\d_])|{_GLUED})(?:{MASK_WORD})(?![^\W\d_])", re.IGNORECASE)

SPLITS = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "ts"), "test"),
}
_SPLIT_FOLDER = re.compile(r"(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?:data)?(?:set)?\d*", re.IGNORECASE)

# The spellings of each modality and MR sequence, sequences in the order in which they are stacked.
MODALITIES = {"ct": "ct", "ctres": "ctres", "pt": r"pet|pt(?![-_. ]*\d)", "suv": "suv", "mr": "mri?"}
SEQUENCES = {
    "t1": r"t1[wn]?|mprage",
    "t1ce": r"t1w?[-_ ]?(?:ce|c|gd|gad|post)",
    "t2": r"t2w?",
    "flair": r"(?:t2w?[-_ ]?)?flair|t2f",
    "pd": r"pdw?",
    "ir": r"(?:t1[-_ ]?)?ir",
    "stir": "stir",
    "dwi": "dwi",
    "adc": "adc",
    "hbv": "hbv",
    "swi": "swi",
    "t2star": "t2star",
    "ktrans": "ktrans",
    "dce": "dce",
}
_KINDS = {kind: re.compile(spellings, re.IGNORECASE) for kind, spellings in (MODALITIES | SEQUENCES).items()}
_LONGEST_FIRST = "|".join(_KINDS[kind].pattern for kind in sorted(_KINDS, key=lambda kind: kind in ("t1", "t2")))
CHANNEL_WORD = re.compile(rf"(?<![^\W_])(?:{_LONGEST_FIRST})(?![^\W_])", re.IGNORECASE)


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def words(text: str) -> list[str]:
    """The words of a name, as spelt, without those that only say whether it is a scan or a mask."""
    return re.findall(r"[^-_. ()\[\]]+", _ROLE.sub(" ", unicodedata.normalize("NFC", text)))


def has_mask_word(text: str) -> bool:
    return bool(_MASK_WORD.search(text))


def has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


@lru_cache(4096)
def split_named(folder: str) -> str | None:
    """The split that a folder such as train, val_images or TestSet stands for."""
    name = "".join(words(folder)).casefold()
    if match := _SPLIT_FOLDER.fullmatch(name):
        return SPLITS[match[1]]
    return SPLITS.get(name) if name != folder.casefold() else None  # imagesTr, but not someone's initials


@lru_cache(4096)
def channel_kind(word: str) -> str:
    """One spelling for t1, T1w and MPRAGE. Any other word is its own kind."""
    return next((kind for kind, spellings in _KINDS.items() if spellings.fullmatch(word)), folded(word))
