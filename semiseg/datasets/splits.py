"""Which patients are held out."""

from semiseg.datasets.cases import Dataset

Split = dict[str, list[str]]  # train, val and test: labelled patients, in order


def split_patients(dataset: Dataset, earlier: dict[str, str]) -> Split:
    """Keep the source's roles, then each case's `earlier` role, and divide the patients who have neither.

    The last fifth by name are for testing and the tenth before them for validation. Never more than 30% of the new
    patients are held out, so a few added labels all go to training.
    """
    labeled = dict.fromkeys(case.patient for case in dataset.cases if case.masks)
    order = ("train", "val", "test")
    remembered = sorted(
        ((case.patient, earlier[case.name]) for case in dataset.cases if case.name in earlier),
        key=lambda pair: order.index(pair[1]),  # of two roles, the more held-out one comes last and stays
    )
    roles = dataset.roles | {patient: role for patient, role in remembered if patient not in dataset.roles}
    new = [patient for patient in labeled if patient not in roles]
    source_decides = any(role != "train" and patient in labeled for patient, role in dataset.roles.items())
    allowance = 0 if source_decides else len(new) * 3 // 10
    wanted = {"test": len(labeled) // 5 if len(labeled) >= 10 else 0, "val": max(1, len(labeled) // 10)}
    for role, count in wanted.items():
        for _ in range(min(allowance, count - sum(roles.get(patient) == role for patient in labeled))):
            roles[new.pop()] = role
            allowance -= 1
    roles |= dict.fromkeys(new, "train")
    present = dict.fromkeys(case.patient for case in dataset.cases)
    train = [patient for patient in (*dataset.roles, *labeled) if patient in labeled and roles[patient] == "train"]
    held_out = {role: [patient for patient in present if roles.get(patient) == role] for role in ("val", "test")}
    return {"train": list(dict.fromkeys(train)), **held_out}
