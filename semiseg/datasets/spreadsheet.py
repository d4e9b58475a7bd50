"""CSV files as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from semiseg.errors import SemisegError


@dataclass
class Line:
    number: int
    header: list[str]
    cells: list[str]

    def __getitem__(self, column: str) -> str:
        return next((cell for name, cell in zip(self.header, self.cells) if heading_key(name) == column), "")


def heading_key(heading: str) -> str:
    """The same for patient, Patient ID and patient_id."""
    return re.sub(r"[-_ ]*(id|name)$|[:*]$", "", cell_key(heading)).strip()


def cell_key(text: str) -> str:
    """Spreadsheets drop the leading zeros of a number."""
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".").replace("\\", "/")


def read_lines(path: Path, is_header: Callable[[list[str]], bool], columns: str) -> list[Line]:
    """The rows below the first that `is_header` accepts. `columns` says in words what that needs."""
    if not path.is_file():
        raise SemisegError(f"{path} is not a file. Check the path.")
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        lines = []
        try:
            for cells in (list(map(_text, row)) for row in reader):
                if cells == header or (not header and is_header(list(map(heading_key, cells)))):
                    header = cells
                elif header and any(cells):
                    lines.append(Line(reader.line_num, header, cells + [""] * (len(header) - len(cells))))
        except csv.Error as error:
            raise SemisegError(f"{path}, line {reader.line_num}: {error}. Save it as CSV UTF-8.") from error
        if header:
            return lines
    raise SemisegError(f"{path} has no header row with {columns}. Add one, and save it as CSV UTF-8.")


def _text(cell: str) -> str:
    """Undo what `write_csv` does to formulas, and to file names that are not UTF-8."""
    text = re.sub(r"^'(?=[-=+@])", "", cell.strip())
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), text)
