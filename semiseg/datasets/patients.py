"""Which scans are of one patient."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.names import CHANNEL_WORD, SPLITS, folded, has_digit, split_named, words
from semiseg.datasets.spreadsheet import Line, cell_key, read_lines
from semiseg.errors import SemisegError
from semiseg.images.io import ending
from semiseg.images.types import Source

_PATIENT = re.compile(
    r"(?<![^\W_])(?:patient|pat|pt|participant|subject|subj|sub|case)[-_ ]?\d+|^p[-_ ]?\d+(?![^\W_])|^sub-[a-z]+\d+",
    re.IGNORECASE,
)
_VISIT = (
    r"(?:frame|phase|slice|visit|ses|session|time|timepoint|tp|day|week|month|echo)[-_ ]?\d+"
    r"|ed|es|pre|post|baseline|follow[-_ ]?up\d*|left|right"
)
_AFTER_A_NUMBER = r"(?:scan|run|view|t|v|z)[-_ ]?\d+|l|r|od|os|cc|mlo|ap|pa|lat|[2-4]ch"  # too short to trust alone
_SUFFIX = re.compile(
    rf"(?:(?<=\d)[-_ .]+(?:{_AFTER_A_NUMBER})|(?<=[^-_ .])[-_ .]+(?:{_VISIT}))(?:[-_ .].*)?$", re.IGNORECASE
)
_OCCASION = re.compile(
    rf"(?:(?:{_VISIT}|{_AFTER_A_NUMBER}|ses-\w+|anat|axial|coronal|sagittal|\d{{4}}-\d\d-\d\d|{CHANNEL_WORD.pattern})"
    r"(?:[-_ .]+|$))*",
    re.IGNORECASE,
)
_GROUP = re.compile(
    r"(?:site|cent(?:er|re)|hospital|clinic|vendor|scanner|batch|fold|part|set|group|class|grade|cohort|dataset|task)"
    r"(?:[-_ ]?(?:\d+|[a-z])(?![^\W_]).*)?|benign|malignant|normal|abnormal|healthy|controls?|positive|negative"
    r"|(?:un)?label+ed|(?:19|20)\d\d",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"(.*\d)[-_ ]+\(?\d+\)?")
_VOLUME_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".hdr")
_ROLES = SPLITS | dict.fromkeys(("", "unlabelled", "unlabeled", "none", "-"), "")


def guess_patients(scans: list[Source], names: list[str]) -> tuple[list[str], str | None]:
    """Each scan's patient, and a doubt about them if there is one. A scan on its own gets its name from `names`.

    The evidence is a DICOM patient ID, a name such as patient7, a suffix such as _visit2, or a folder whose files
    have no names of their own.
    """
    paths = {scan.name: _meaningful(scan.name) for scan in scans if not scan.patient}
    patients = _by_identifier(list(paths))
    rest = {name: path for name, path in paths.items() if name not in patients}
    by_folder, doubt = _by_folder(rest)
    patients |= by_folder
    volumes = {scan.name for scan in scans if any(ending(f) in _VOLUME_ENDINGS for f in scan.files[:1])}
    patients |= _by_suffix([name for name in rest if name not in patients], volumes)
    spelling: dict[str, str] = {}
    guessed = [scan.patient or patients.get(scan.name, name) for scan, name in zip(scans, names)]
    return [spelling.setdefault(folded(patient), patient) for patient in guessed], doubt


def _is_occasion(part: str) -> bool:
    """Whether a name says only what, when or where in the body, and not who."""
    return bool(_OCCASION.fullmatch(part) or _OCCASION.fullmatch("_".join(words(part))))


def _is_group(folder: str) -> bool:
    return bool(split_named(folder) or _GROUP.fullmatch(folder))


def _meaningful(name: str) -> tuple[str, ...]:
    """The parts of a path that may say who."""
    return tuple(part for part in name.split("/") if not _is_occasion(part))


def _by_identifier(names: list[str]) -> dict[str, str]:
    """north/case1 and south/case1 are two patients, and pre/case1 and post/case1 are one."""
    found = defaultdict(list)
    for name in names:
        start = 0
        for part in name.split("/"):
            if match := _PATIENT.search(part):
                before = name[: start + match.start()]
                site = tuple(w for w in re.split(r"[/_ ]", before) if not (_is_occasion(w) or split_named(w)))
                found[folded(match[0])].append((name, site, before + match[0], name[start + match.start() :]))
                break
            start += len(part) + 1
    patients = {}
    for members in found.values():
        sites = {site for _, site, _, _ in members}
        is_reused = len({(site, rest) for _, site, _, rest in members}) > len({rest for *_, rest in members})
        first: dict[tuple[str, ...], str] = {}
        for name, site, path, _ in members:
            is_apart = len(sites) > 1 and (is_reused or any(map(_GROUP.fullmatch, site)))
            patients[name] = first.setdefault(site, path) if is_apart else first.setdefault((), path.split("/")[-1])
    return patients


def _by_folder(paths: dict[str, tuple[str, ...]]) -> tuple[dict[str, str], str | None]:
    patients: dict[str, str] = {}
    doubt = None
    for depth in range(1, max(map(len, paths.values()), default=0)):
        folders: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for name, path in paths.items():
            if name not in patients and len(path) > depth and not _is_group(path[depth - 1]):
                folders[path[:depth]][name] = folded(path[depth])
        uses = Counter(child for members in folders.values() for child in set(members.values()))
        unsure = []
        for path, members in folders.items():
            children, is_numbered = set(members.values()), has_digit(path[-1])
            recur = 2 * sum(uses[child] > 1 for child in children) >= len(children)
            repeats = all(re.match(rf"{re.escape(folded(path[-1]))}(?!\d)", child) for child in children)
            if (is_numbered and (recur or repeats) and len(folders) > 1) or (len(children) == 1 and recur):
                patients |= dict.fromkeys(members, "/".join(path))
            elif len(children) > 1 and len(folders) > 2 and (is_numbered or recur):
                unsure.append((path, members))
        for path, members in unsure if len(unsure) > 1 else ():
            patients |= dict.fromkeys(members, "/".join(path))
            doubt = doubt or _folder_doubt(path[-1], next(iter(members)), len(members))
    for name, path in paths.items():  # ann/t2 and ann/visit1/ct
        is_nameless = path and _is_occasion(name.rpartition("/")[2])
        if name not in patients and is_nameless and not _is_group(path[-1]):
            patients[name] = "/".join(path)
    return patients, doubt


def _folder_doubt(folder: str, name: str, count: int) -> str:
    below = len(name.split("/")) - name.split("/").index(folder) - 1
    pattern = "([^/]+)" + "/[^/]+" * below + "$"
    return (
        f"The folder {folder} holds {count} scans, and may be a patient or only a group. If such folders are patients, "
        f"pass --patient-pattern '{pattern}'; if each scan is one, --patient-pattern '.+'."
    )


def _by_suffix(names: list[str], volumes: set[str]) -> dict[str, str]:
    """x_visit2 is x's. So is x3_17 x3's, unless a few such names would each hold many volumes, as sites do."""
    bases, counted = {}, {}
    for name in names:
        folder, _, own = name.rpartition("/")
        site = "/".join(_meaningful(folder))
        if (base := _SUFFIX.sub("", own)) != own and not _is_occasion(base):
            bases[name] = site, base
        elif (match := _COUNTED.fullmatch(own)) and not _GROUP.fullmatch(match[1]):
            counted[name] = site, match[1]
    sizes = Counter(counted.values())
    if len(sizes) > 2 and (largest := max(sizes.values())) > 1:
        bases |= {name: base for name, base in counted.items() if name not in volumes or largest <= len(sizes) + 2}
    # In two folders, one base is one patient unless a whole name recurs, as when numbering starts anew.
    stems = Counter((base, name.rpartition("/")[2]) for name, (_, base) in bases.items())
    reused = {base for (base, _), count in stems.items() if count > 1}
    return {name: f"{site}/{base}".lstrip("/") if base in reused else base for name, (site, base) in bases.items()}


def apply_pattern(dataset: Dataset, pattern: str) -> None:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise SemisegError(f"--patient-pattern {pattern} is not a regular expression: {error}.") from error
    patients = {}
    for case in dataset.cases:
        match = expression.search(case.name) or expression.search(case.image.files[0].as_posix())
        if match and (patient := match[min(1, expression.groups)]):
            patients[case.name] = patient
        else:
            dataset.problems.append(f"{case.image}: --patient-pattern does not match its name. Widen the pattern.")
    regroup(dataset, patients)
    dataset.patient_doubt = None


def apply_table(dataset: Dataset, path: Path) -> None:
    """A CSV file with a `case` column, and a `patient` column, a `split` column or both."""
    by_name = {cell_key(name): case for case in dataset.cases for name in _spellings(case)}
    by_name |= {cell_key(case.name): case for case in dataset.cases}
    rows = []
    for line in read_lines(path, _is_header, "case, and patient or split"):
        if case := by_name.get(cell_key(line["case"])):
            rows.append((case, line))
        else:
            dataset.problems.append(
                f"{path}, line {line.number}: there is no case {line['case']!r}. Correct it; save as CSV UTF-8."
            )
    apply_rows(dataset, path, rows)


def _is_header(names: list[str]) -> bool:
    return "case" in names and ("patient" in names or "split" in names)


def apply_rows(dataset: Dataset, path: Path, rows: list[tuple[Case, Line]]) -> None:
    """Take the cases' patients and splits from the lines of a table."""
    patients: dict[str, str] = {}
    roles: dict[str, str] = {}
    for case, line in rows:
        patient, role, where = line["patient"], _ROLES.get(cell_key(line["split"])), f"{path}, line {line.number}"
        if role is None:
            dataset.problems.append(f"{where}: the split {line['split']!r} is not train, val or test. Correct it.")
        elif (patient and patients.setdefault(case.name, patient) != patient) or (
            role and roles.setdefault(case.name, role) != role
        ):
            dataset.problems.append(f"{where}: {case.name} is listed twice, differently. Remove one.")
    spelling: dict[str, str] = {}
    regroup(dataset, {name: spelling.setdefault(cell_key(patient), patient) for name, patient in patients.items()})
    dataset.splits |= roles
    if patients:
        dataset.patient_doubt = None


def settle_roles(dataset: Dataset) -> None:
    """Give each patient the split of their cases, now that it is known who they are."""
    first: dict[str, Case] = {}
    divided = set()
    for case in (case for case in dataset.cases if case.name in dataset.splits):
        other = first.setdefault(case.patient, case)
        roles = dataset.splits[other.name], dataset.splits[case.name]
        if roles[0] != roles[1] and case.patient not in divided:
            divided.add(case.patient)
            dataset.problems.append(
                f"Patient {case.patient} is in two splits: {other.name} in {roles[0]} and {case.name} in {roles[1]}. "
                "Keep each patient in one, or correct the patient column in the table of cases."
            )
    dataset.roles |= {patient: dataset.splits[case.name] for patient, case in first.items()}
    dataset.problems += filter(None, [dataset.patient_doubt])


def regroup(dataset: Dataset, patients: dict[str, str]) -> None:
    """Give cases, by name, other patients. A patient who joins a held-out one is held out."""
    roles: dict[str, str] = {}
    rank = {patient: index for index, patient in enumerate(dataset.roles)}
    for case in sorted((c for c in dataset.cases if c.patient in rank), key=lambda case: rank[case.patient]):
        patient, role = patients.get(case.name, case.patient), dataset.roles[case.patient]
        roles[patient] = max(role, roles.get(patient, role), key=("train", "val", "test").index)
    dataset.cases = [replace(case, patient=patients.get(case.name, case.patient)) for case in dataset.cases]
    dataset.roles = roles


def _spellings(case: Case) -> list[str]:
    file = case.image.files[0]
    return [case.name + (ending(file) or ""), file.name]
