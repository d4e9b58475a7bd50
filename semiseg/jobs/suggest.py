"""`suggest`: which scans to label next, with a draft mask for each."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from semiseg.datasets.cases import Case
from semiseg.datasets.drafts import DRAFTS, Drafts
from semiseg.errors import SemisegError
from semiseg.images import slicer
from semiseg.images.appearance import deviations
from semiseg.images.types import Mask
from semiseg.inference.model import Model
from semiseg.inference.quality import Quality
from semiseg.jobs.finished import Run
from semiseg.jobs.prepare import refreshed
from semiseg.jobs.scoring import predictions
from semiseg.planners.prepared import Prepared
from semiseg.workspace import PathLike

# The first is the default: choosing uncertain scans did no better in benchmarks/suggestions.py.
RULES = ("random", "uncertain")
_DRAWN = "drawn at random, to be representative"


@dataclass
class Suggestion:
    case: str
    patient: str
    reason: str
    quality: float
    draft: Path


def suggest(
    run: PathLike,
    count: int = 5,
    *,
    rule: str = RULES[0],
    drafts: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> list[Suggestion]:
    """Rank unlabelled scans, best first and one per patient. A draft that already exists is left as it is.

    Args:
        run: A run, its name or a model folder.
        count: How many scans.
        rule: "random", or "uncertain" to rank by doubt and by distance from what is labelled.
        drafts: The folder for the draft masks. By default in the workspace.
        seed: Of the random rule.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names and the run's dataset are looked up.
    """
    if count < 1 or rule not in RULES:
        raise SemisegError(f"-n must be at least 1, and --rule one of {', '.join(RULES)}.")
    opened = Run.open(run, workspace)
    stored = opened.dataset(workspace)
    prepared, _ = refreshed(stored.name, opened.record.configuration, stored.workspace)
    model = Model(opened, device=device)
    held_out = {*opened.record.patients.val, *opened.record.patients.test}
    hidden = set(opened.record.hidden_labels)
    unlabeled = [case for case in prepared.cases if not case.masks or case.name in hidden]
    candidates = [case for case in unlabeled if case.patient not in held_out]
    if not candidates:
        raise SemisegError(f"{prepared.name} has no unlabelled scans left. Add scans to its images folder.")
    if rule == "random":
        random.Random(seed).shuffle(candidates)
        chosen = dict.fromkeys(list({case.patient: case for case in candidates}.values())[:count], _DRAWN)
    else:
        qualities = [prediction.quality for *_, prediction in predictions(model, candidates, "Ranking", tta=False)]
        labeled = [
            case for case in prepared.cases if case.masks and case.name not in hidden and case.patient not in held_out
        ]
        chosen = _uncertain_and_diverse(candidates, qualities, labeled, prepared, model, count)

    folder = Path(drafts) if drafts else prepared.workspace / DRAFTS / prepared.name
    suggestions = []
    for case, scan, raw in predictions(model, list(chosen), "Drafting"):
        prediction = raw.finished(model.info)
        path = folder / f"{case.name}.seg.nrrd"
        if not path.exists():
            mask = Mask(prediction.parted, model.labels, scan.grid)
            Drafts(prepared.workspace).remember(prepared.folder, case.name, mask.outline())
            slicer.write_segments(path, mask, is_draft=True)
        quality = prediction.quality
        reason = "; ".join([chosen[case], f"its draft's quality is {quality.score:.2f}", *quality.concerns])
        suggestions.append(Suggestion(case.name, case.patient, reason, quality.score, path))
    slicer.write_itksnap_labels(folder / "itksnap-labels.txt", model.labels)
    return sorted(suggestions, key=lambda each: each.quality) if rule == "random" else suggestions


def _uncertain_and_diverse(
    cases: list[Case], qualities: list[Quality], labeled: list[Case], prepared: Prepared, model: Model, count: int
) -> dict[Case, str]:
    """Greedily, by the sum of two ranks: doubt, and distance from all that is labelled or chosen so far."""

    def looks(group: list[Case]) -> np.ndarray:
        usual = model.info.appearance
        return np.array([deviations(prepared.fingerprints[case.name].image.appearance, usual) for case in group])

    def ranks(values: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(values), values) / len(values)

    points, doubt = looks(cases), ranks(-np.array([quality.score for quality in qualities]))
    distance = KDTree(looks(labeled)).query(points)[0]
    chosen: dict[Case, str] = {}
    is_open = np.ones(len(cases), bool)
    while is_open.any() and len(chosen) < count:
        novelty = ranks(distance)
        best = int(np.where(is_open, doubt + novelty / 2, -1).argmax())
        chosen[cases[best]] = (
            f"the model is less sure of it than of {doubt[best]:.0%} of the unlabelled scans, and it is further "
            f"than {novelty[best]:.0%} of them from those labelled or listed above"
        )
        is_open &= [case.patient != cases[best].patient for case in cases]
        distance = np.minimum(distance, np.linalg.norm(points - points[best], axis=1))
    return chosen
