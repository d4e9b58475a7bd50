"""Which scans are of one patient."""

import csv
import io
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.errors import SemisegError
from semiseg.images.io import ending
from semiseg.images.types import Source

_PATIENT_PREFIX = re.compile(r"(?:patient|pat|pt|subject|subj|sub|case|p)[-_ ]?\d+(?=[-_ .][a-z])", re.IGNORECASE)
_VISIT_SUFFIX = re.compile(
    r"(?<=\d)[-_ .]+(?:(?:frame|phase|slice|visit|scan|ses|session|run|time|tp|t|v|day|week|month)[-_ ]?\d+"
    r"|ed|es|pre|post|baseline|followup|left|right|l|r)(?:[-_ .].*)?$",
    re.IGNORECASE,
)
_ROLES = {"train": "train", "training": "train", "val": "val", "validation": "val", "test": "test"}


def guess_patients(scans: list[Source]) -> list[str]:
    """By DICOM patient ID, by folder, or by a name such as patient7_frame02."""
    folders = {scan.name.partition("/")[0] for scan in scans if "/" in scan.name}

    def guess(scan: Source) -> str:
        if scan.patient:
            return scan.patient
        if prefix := _PATIENT_PREFIX.match(scan.name):
            return prefix[0]
        if "/" in scan.name and len(folders) > 2:  # one or two folders are sites or groups
            return scan.name.partition("/")[0]
        return _VISIT_SUFFIX.sub("", scan.name)

    return [guess(scan) for scan in scans]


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


def apply_table(dataset: Dataset, path: Path) -> None:
    """A CSV file with a `case` column, and a `patient` column, a `split` column or both."""
    by_name = {_key(name): case for case in dataset.cases for name in _spellings(case)}
    patients: dict[str, str] = {}
    roles: dict[str, str] = {}
    for line, row in _read_rows(path):
        case, patient, role = by_name.get(_key(row["case"])), row.get("patient"), row.get("split", "").casefold()
        if case is None:
            dataset.problems.append(
                f"{path}, line {line}: there is no case {row['case']!r}. Correct it; save as CSV UTF-8."
            )
        elif role and role not in _ROLES:
            dataset.problems.append(f"{path}, line {line}: the split {role!r} is not train, val or test. Correct it.")
        elif (patient and patients.setdefault(case.name, patient) != patient) or (
            role and roles.setdefault(case.name, _ROLES[role]) != _ROLES[role]
        ):
            dataset.problems.append(f"{path}, line {line}: {case.name} is listed twice, differently. Remove one.")
    spelling: dict[str, str] = {}
    regroup(dataset, {name: spelling.setdefault(_key(patient), patient) for name, patient in patients.items()})
    chosen: dict[str, str] = {}
    for case in dataset.cases:
        if case.name in roles and chosen.setdefault(case.patient, roles[case.name]) != roles[case.name]:
            dataset.problems.append(f"{path}: patient {case.patient} is in two splits. Keep each patient in one.")
    dataset.roles |= chosen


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
    return [case.name + (ending(file) or ""), file.name, case.name]


def _key(text: str) -> str:
    """Spreadsheets drop the leading zeros of a number."""
    return (
        str(int(text))
        if text.isdecimal()
        else unicodedata.normalize("NFKC", text).casefold().rstrip(".").replace("\\", "/")
    )


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        rows = []
        for cells in ([cell.strip() for cell in row] for row in reader):
            names = [cell.casefold() for cell in cells]
            if "case" in names and {"patient", "split"} & set(names):
                header = names
            elif header and any(cells):
                rows.append((reader.line_num, {"case": ""} | dict(zip(header, cells))))
        if header:
            return rows
    raise SemisegError(f"{path} has no header row with case, and patient or split. Add one, and save it as CSV UTF-8.")
