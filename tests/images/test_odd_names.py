"""File names that are not UTF-8, or very long."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from semiseg.errors import SemisegError
from semiseg.files import write_bytes, write_csv
from semiseg.records.storage import read_record, write_record

NAME = b"M\xfcller".decode(errors="surrogateescape")


@dataclass
class Names:
    by_case: dict[str, str]
    score: float | None


def test_records_and_tables_hold_any_name():
    write_record(Path("a.json"), Names({NAME: NAME + "é\\"}, float("nan")))
    assert read_record(Path("a.json"), Names) == Names({NAME: NAME + "é\\"}, None)
    write_csv(Path("a.csv"), [{"case": NAME}])
    assert Path("a.csv").read_text("utf-8").split() == ["case", "M\\udcfcller"]


@pytest.mark.skipif(os.name == "nt", reason="Windows limits the whole path")
def test_the_longest_name_is_written_and_a_longer_one_is_explained():
    write_bytes(longest := Path("a." + "x" * 249 + ".png"), b"mask")
    with pytest.raises(SemisegError, match="name is too long"):
        write_bytes(Path(f"a{longest}"), b"mask")
    assert os.listdir() == [longest.name]
