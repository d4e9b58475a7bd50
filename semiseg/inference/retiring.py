"""Taking out of a folder the masks of scans that are gone or have been labelled."""

from collections.abc import Callable
from pathlib import Path

from semiseg.files import file_digest, set_aside
from semiseg.inference.outputs import write_tables
from semiseg.records.receipts import Receipt, all_receipts, doubt_path, receipt_path


def retire_masks(folder: Path, is_over: Callable[[str], bool]) -> list[Path]:
    """Those of the cases that are over, with their rows. Files that the user has edited are set aside, and returned."""
    kept = [path for receipt in all_receipts(folder) if is_over(receipt.case) for path in retire_mask(folder, receipt)]
    write_tables(folder)
    return kept


def retire_mask(folder: Path, receipt: Receipt) -> list[Path]:
    """The tables are left as they are."""
    ours = {folder / receipt.mask: list(receipt.jobs)}
    ours |= {folder / (receipt.case + ending): digests for ending, digests in receipt.beside.items()}
    found = [path for path in ours if path.is_file()]
    kept = set_aside([path for path in found if file_digest(path) not in ours[path]], folder)
    for path in (*found, doubt_path(folder, receipt.case), receipt_path(folder, receipt.case)):
        path.unlink(missing_ok=True)
    return kept
