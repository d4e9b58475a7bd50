import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers.files import nifti, write_segments
from helpers.runs import SHARED, cli, needs_data, prepare_phantoms, train
from PIL import Image

import semiseg
from semiseg.datasets import acdc
from semiseg.datasets.folders import read_folders
from semiseg.datasets.phantom import phantom, write_phantoms
from semiseg.errors import SemisegError
from semiseg.images.io import read_scan
from semiseg.images.types import UNKNOWN
from semiseg.planners.prepared import open_array

SHAPE = (4, 32, 32)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def pairs(images="i", labels="l"):
    dataset = read_folders(Path(images), Path(labels))
    return {case.name: case.masks[0].files[0].as_posix() if case.masks else None for case in dataset.cases}, dataset


def test_masks_are_paired_by_name_and_clutter_is_ignored():
    masks = {"a": "l/a.nii", "b": "l/b_gt.nrrd", "c": "l/C_mask.png", "d": "l/d_seg.mha", "e": "l/e-label.nii.gz"}
    touch("i/a_0000.nii.gz", *(f"i/{name}.nii" for name in "bcdef"), *masks.values())
    touch("i/._a.nii.gz", "i/.DS_Store", "l/Thumbs.db", "l/notes.txt", "i/scan.czi")
    found, dataset = pairs()
    assert found == masks | {"f": None} and not dataset.problems
    assert len(dataset.notes) == 1 and "scan.czi" in dataset.notes[0]


@pytest.mark.parametrize("labels", ["i", "l"])
def test_a_folder_per_patient(labels):
    touch(
        *(f"i/{patient}/t2.nii" for patient in ("ann", "bob", "cy")), f"{labels}/ann/seg.nii", f"{labels}/bob/t2_gt.nii"
    )
    found, dataset = pairs("i", labels)
    assert found == {"ann/t2": f"{labels}/ann/seg.nii", "bob/t2": f"{labels}/bob/t2_gt.nii", "cy/t2": None}
    assert [case.patient for case in dataset.cases] == ["ann", "bob", "cy"]


def test_orphans_and_two_candidates_are_errors():
    touch("i/a.nii", "i/b.nii", "i/b.nrrd", "l/a.nii", "l/a_gt.nii", "l/z.nii")
    problems = "\n".join(pairs()[1].problems)
    assert "two masks" in problems and "z.nii: this mask has no image" in problems and "same case name" in problems


def test_numbered_pictures_are_not_channels():
    touch(*(f"i/slice_{index:04}.png" for index in range(12)), "i/x_0000.png", "i/x_0001.png", "l/slice_0000.png")
    found, dataset = pairs()
    assert len(found) == 13 and found["slice_0000"] and len(dataset.cases[-1].image.files) == 2


def test_check_lists_every_problem_in_one_pass():
    write_phantoms(Path(), 8, 2, SHAPE)
    Path("images/scan09.nii.gz").write_bytes(Path("images/scan09.nii.gz").read_bytes()[:900])
    shutil.copy("labels/scan00.nii.gz", "labels/orphan.nii.gz")
    nifti("images/microns.nii", phantom(30, SHAPE)[0], (0.0015, 0.0015, 0.008))
    nifti("labels/scan01.nii.gz", phantom(1, (4, 20, 20))[1])
    image = nibabel.load("labels/scan02.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj) % 3, image.affine), "labels/scan02.nii.gz")
    result = cli("check", "--images", "images", "--labels", "labels", ok=False)
    assert len(result.stderr.splitlines()) == 4
    assert all(name in result.stderr for name in ("scan09", "orphan", "microns", "scan01"))
    assert "scan02.nii.gz: it lacks label 3" in result.stdout
    with pytest.raises(SemisegError, match="microns"):
        semiseg.prepare("P", images="images", labels="labels")


def test_one_patient_and_one_scan_never_straddle_a_split():
    for index in range(12):
        for frame in (1, 2):
            image, mask = phantom(2 * index + frame, SHAPE)
            nifti(f"i/patient{index}_frame{frame}.nii", image), nifti(f"l/patient{index}_frame{frame}.nii", mask)
    nibabel.save(nibabel.load("i/patient11_frame1.nii").as_reoriented([[1, -1], [0, 1], [2, 1]]), "i/a copy.nii.gz")
    prepared = semiseg.prepare("P", images="i", labels="l")
    patient = {case.name: case.patient for case in prepared.cases}
    assert len(set(patient.values())) == 12
    assert patient["a copy"] == patient["patient11_frame1"] == patient["patient11_frame2"]
    assert [len(prepared.split[role]) for role in ("train", "val", "test")] == [9, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "case,patient\nscan00,A\nscan01,A\n",
        "\ufeffMy patients;\r\n;\r\nPatient ; Case\r\n a;scan00.nii.gz\r\n\r\nA;SCAN01\r\n",
        'note\tcase\tpatient\n"x\ty"\tscan00\t007\n\tscan01\t7',
    ],
)
def test_patient_table_as_spreadsheets_save_it(text):
    write_phantoms(Path(), 3, 0, SHAPE)
    Path("p.csv").write_bytes(text.encode())
    checked = semiseg.check("images", "labels", patients="p.csv")
    assert not checked.problems and list(checked.patients.values()) == [["scan00", "scan01"], ["scan02"]]


def test_patient_pattern_and_split_column():
    write_phantoms(Path(), 12, 0, SHAPE)
    assert list(semiseg.check("images", patient_pattern=r"scan(\d)").patients) == ["0", "1"]
    Path("p.csv").write_text("case,split\nscan00,test\nscan01,val\n")
    split = semiseg.prepare("P", images="images", labels="labels", patients="p.csv").split
    assert (split["test"], split["val"], len(split["train"])) == (["scan00"], ["scan01"], 10)


def test_new_labels_process_one_case_and_keep_the_held_out(tmp_path):
    before = prepare_phantoms(tmp_path)

    def arrays():
        return {path: path.stat().st_mtime_ns for path in before.folder.glob("2d/*")}

    old = arrays()
    shutil.copy("references/scan13.nii.gz", "labels")
    after = semiseg.prepare("P", workspace="workspace")
    assert len(arrays().items() - old.items()) == 1
    assert after.split == before.split | {"train": [*before.split["train"], "scan13"]}

    first = train(after, steps=2, name="first")
    shutil.copy("labels/scan01.nii.gz", "labels/scan00.nii.gz")  # corrected, and plan-and-preprocess is forgotten
    assert train(after, steps=2, name="second").record.identity.data != first.record.identity.data
    with pytest.raises(SemisegError, match="labels have changed"):
        train(after, steps=2, name="first", resume=True)


def test_slicer_classes_are_matched_by_name():
    write_phantoms(Path(), 0, 2, SHAPE)
    Path("labels").mkdir()
    for index, (ring, core) in enumerate([(1, 2), (2, 1)]):
        grid = read_scan(read_folders(Path("images"), None).cases[index].image).grid
        layer = np.array([0, 0, ring, core])[phantom(index, SHAPE)[1]]
        write_segments(f"labels/scan0{index}.seg.nrrd", [layer], [("Ring", 0, ring), ("core", 0, core)], grid)
    run = train(semiseg.prepare("P", images="images", labels="labels", workspace="w"), trainer="supervised", steps=150)
    model = semiseg.Model(run)
    value = {label.name: label.value for label in model.labels}
    image, truth = phantom(1, SHAPE)
    assert (model.predict(image, (8, 1.5, 1.5)) == np.array([0, 0, value["Ring"], value["core"]])[truth]).mean() > 0.97


def test_sparse_masks_must_be_declared():
    image, mask = phantom(0, (12, 32, 32))
    mask[np.arange(12) % 4 > 0] = 0
    nifti("i/a.nii", image), nifti("l/a.nii", mask)
    with pytest.raises(SemisegError, match=r"a.nii: it is drawn on 3 separate.*--undrawn"):
        semiseg.prepare("P", images="i", labels="l")
    prepared = semiseg.prepare("P", images="i", labels="l", undrawn="unknown")
    stored = open_array(prepared.labels_path(prepared.cases[0], "2d"))[:][0]
    assert (stored == UNKNOWN).all((1, 2)).tolist() == [z % 4 > 0 for z in range(12)]


def test_two_spellings_of_a_binary_mask_are_refused():
    for name, value in (("a", 1), ("b", 255)):
        image, mask = phantom(value, SHAPE)
        nifti(f"i/{name}.nii", image), nifti(f"l/{name}.nii", (mask > 0) * np.uint8(value))
    assert "with 255" in semiseg.check("i", "l").problems[0]


def test_nnunet_raw_with_regions_ignore_and_an_unlabelled_folder(monkeypatch):
    root = Path("raw/Dataset007_Rings")
    for index in range(7):
        image, mask = phantom(index, SHAPE)
        for channel in range(2):
            nifti(root / f"images{'Tr' if index < 5 else 'Unlabeled'}/r{index}_000{channel}.nii.gz", image + channel)
        mask[:, :, :12][mask[:, :, :12] > 0] = 4
        if index < 5:
            nifti(root / f"labelsTr/r{index}.nii.gz", mask)
    labels = {"background": 0, "all": [1, 2, 3], "disc": [2, 3], "core": 3, "ignore": 4}
    described = {"channel_names": {"0": "T1", "1": "T2"}, "labels": labels, "regions_class_order": [1, 2, 3]}
    (root / "dataset.json").write_text(json.dumps(described), encoding="utf-16")
    monkeypatch.setenv("nnUNet_raw", "raw")
    files = sorted(root.rglob("*"))
    prepared = semiseg.prepare("Rings")
    assert [bool(case.masks) for case in prepared.cases] == [True] * 5 + [False] * 2
    run = train(prepared, steps=600, settings={"learning_rate": 0.01})
    assert run.scores("val").mean() > 0.8 and semiseg.Model(run).label_space.count == 3
    assert sorted(root.rglob("*")) == files
    for trainer in ("MPLSM2C", "UAMT", "URPC", "BCP", "UniMatch"):
        assert np.isfinite(train(prepared, trainer=trainer, steps=3).record.history[-1].means["labelled loss"])


def test_scgm():
    for site in range(1, 5):
        for subject in range(1, 12):
            image, _ = phantom(20 * site + subject, SHAPE)
            nifti(f"SCGM/site{site}-sc{subject:02}-image.nii.gz", image)
            for rater in range(4) if subject <= 10 else ():
                votes = np.zeros(SHAPE, np.uint8)
                votes[:, 0, :4] = [[1, 1, 1, 0], [1, 1, 2, 0], [1, 2, 0, 2], [0, 2, 0, 0]][rater]
                nifti(f"SCGM/site{site}-sc{subject:02}-mask-r{rater + 1}.nii.gz", votes)
    prepared = semiseg.prepare("SCGM")
    assert [len(prepared.split[role]) for role in ("train", "val", "test")] == [32, 4, 4]
    for group in (prepared.split["train"][:4], prepared.split["val"], prepared.split["test"]):
        assert sorted(patient[4] for patient in group) == list("1234")
    case = prepared.cases[0]
    assert case.read_mask(read_scan(case.image).grid).indices[0, 0, :4].tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("name, counts", [("PROSTATE", [28, 0, 4]), ("Other", [23, 3, 6])])
def test_decathlon(name, counts):
    root = Path("data/Task05_Prostate")
    for index in range(34):
        image, mask = phantom(index, SHAPE)
        nifti(root / f"images{'Tr' if index < 32 else 'Ts'}/prostate_{index:02}.nii.gz", np.stack([image, -image]))
        if index < 32:
            nifti(root / f"labelsTr/prostate_{index:02}.nii.gz", mask.clip(0, 1 if index == 18 else 2))
    touch(root / "imagesTr/._prostate_00.nii.gz")
    labels = {"0": "background", "1": "PZ", "2": "TZ"}
    described = {"name": name, "modality": {"0": "T2", "1": "ADC"}, "labels": labels, "training": []}
    (root / "dataset.json").write_text(json.dumps(described))
    prepared = semiseg.prepare("Prostate")
    assert [len(prepared.split[role]) for role in ("train", "val", "test")] == counts
    assert len(prepared.cases) == (32 if name == "PROSTATE" else 34)
    assert list(train(prepared, labeled=4, steps=2).scores().by_class()) == ["PZ", "TZ"]


def test_colour_pictures_from_folders_to_masks():
    for folder in ("i", "l"):
        Path(folder).mkdir()
    palette = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
    for index in range(6):
        image, mask = (array[0] for array in phantom(index, (1, 32, 32)))
        grey = (image / 2).clip(0, 255)
        Image.fromarray(np.stack([grey, 255 - grey, grey / 2], -1).astype(np.uint8)).save(f"i/{index}.JPG", quality=98)
        if index < 3:
            Image.fromarray(palette[mask]).save(f"l/{index}_mask.png")
    run = train(semiseg.prepare("P", images="i", labels="l"), trainer="supervised", steps=150)
    semiseg.predict("i", "out", [run])
    assert (np.array(Image.open("out/5.png")) == palette[mask]).all(-1).mean() > 0.93


@needs_data
def test_acdc_has_the_standard_split():
    dataset, expected = acdc.read(SHARED / "ACDC"), json.loads((SHARED / "acdc-split.json").read_text())
    assert {role: [p for p in dataset.roles if dataset.roles[p] == role] for role in expected} == expected
    assert len(dataset.cases) == 200 and all(case.masks for case in dataset.cases)
    assert read_scan(dataset.cases[0].image).grid.spacing.tolist() == [10, 1.5625, 1.5625]
