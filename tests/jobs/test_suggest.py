import csv
import shutil
from pathlib import Path

import SimpleITK as sitk
from helpers.runs import cli, prepare_phantoms, train

import semiseg


def test_drafts_count_as_labels_only_once_corrected(tmp_path, trained):
    run = train(prepare_phantoms(tmp_path, 3, 5), steps=2, init_from=trained)
    cli("suggest", run.folder, "-n", "3", "--rule", "uncertain", "--csv", "next.csv", "--drafts", "drafts")
    rows = list(csv.DictReader(Path("next.csv").read_text().splitlines()))
    assert len(rows) == 3 and all(row["reason"] and row["case"] > "scan02" for row in rows)
    untouched, converted, corrected = (Path(row["draft"]) for row in rows)
    shutil.copy(untouched, "labels")
    sitk.WriteImage(sitk.ReadImage(converted), f"labels/{rows[1]['case']}.nii.gz")
    draft = sitk.ReadImage(corrected)
    assert draft.GetMetaData("Segment2_Name") == "label 3" and draft.GetMetaData("Segment2_Color")
    draft[0, 0, 0] = 1
    sitk.WriteImage(draft, f"labels/{corrected.name}")
    prepared = semiseg.prepare("P", workspace="workspace")
    assert [case.name for case in prepared.cases if case.masks][3:] == [rows[2]["case"]]
    checked = semiseg.check("images", "labels")
    assert len(checked.classes) == 3 and any(untouched.name in note for note in checked.notes)
    assert rows[2]["case"] not in [suggestion.case for suggestion in semiseg.suggest(run, 9)]
