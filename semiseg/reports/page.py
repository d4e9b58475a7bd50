"""The HTML report."""

import base64
import hashlib
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from semiseg.evaluation.scores import Scores, distance
from semiseg.images.sizes import SIZE_UNITS, column
from semiseg.images.slicer import colour, colour_bytes
from semiseg.images.units import MM_PER_UNIT
from semiseg.records.backbones import BACKBONES
from semiseg.records.comparison import Row
from semiseg.records.plans import Plans
from semiseg.records.rounds import Round
from semiseg.records.training import RunRecord
from semiseg.reports import rounds, summaries, tables
from semiseg.reports.figures import draw_curves
from semiseg.reports.stacks import Stack

_OPTIMISERS = {"muon": "Muon (AdamW for the other parameters)", "adamw": "AdamW", "sgd": "SGD with momentum"}


@dataclass(frozen=True)
class Card:
    """One case to look through."""

    name: str
    summary: str
    concerns: str
    stack: Stack


@dataclass(frozen=True)
class Gallery:
    cards: list[Card] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # which cases it leaves out, and why


@dataclass(frozen=True)
class Content:
    name: str
    record: RunRecord
    plans: Plans
    role: str  # of the patients behind `scores`
    scores: Scores
    predicted: list[Row]
    rounds: list[Round] = field(default_factory=list)
    scored_cases: Gallery = field(default_factory=Gallery)
    predicted_cases: Gallery = field(default_factory=Gallery)
    mechanisms: bytes | None = None
    missing_pictures: str | None = None


def render(content: Content) -> str:
    record, info = content.record, content.plans.info
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("report.html", "viewer.js"))
    colours = [colour(index, label) for index, label in enumerate(info.labels)]
    class_table = tables.scores_table(content.scores)
    curve_names, comparison = info.target_names, record.comparison
    return environment.from_string(template).render(
        vars(content),
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),
        legend=[(label.title, colour_bytes(index, label).hex()) for index, label in enumerate(info.labels)],
        dice=tables.number(content.scores.mean()),
        patients=len({row["patient"] for row in content.scores.rows}),
        class_table=[[cell for cell, key in zip(row, class_table[0]) if "*" not in key] for row in class_table],
        paper_table=class_table,
        case_table=_case_table(content.scores),
        convention=tables.CONVENTION,
        nothing_held_out=rounds.describe_latest_score(content.rounds) or summaries.NOTHING_HELD_OUT,
        by_round=rounds.section(content.rounds),
        comparison=comparison and summaries.describe_comparison(comparison),
        comparison_table=comparison and tables.comparison_table(comparison.classes),
        predicted_table=_predicted_table(content.predicted),
        masks=len({row["case"] for row in content.predicted}),
        doubtful=len({row["case"] for row in content.predicted if row["needs_a_look"]}),
        calibration=summaries.describe_calibration(info.held_out),
        curves=draw_curves(record.history, curve_names, colours * len(curve_names)),
        methods=_methods(record, content.plans) + rounds.describe_method(content.rounds),
        settings=[
            ["setting", "value"],
            *([key, str(value)] for key, value in (record.settings.by_name() | record.versions).items()),
        ],
    )


def _case_table(scores: Scores) -> tables.Table:
    dice, unit = scores.by_case(), scores.unit
    sizes = {column(side, size): f"{side} {size}" for size in SIZE_UNITS for side in ("predicted", "reference")}
    sizes = {key: heading for key, heading in sizes.items() if any(key in row for row in scores.rows)}
    return [["case", "class", "Dice %", f"HD95 {unit}", *sizes.values()]] + [
        [row["case"], row["name"], tables.number(row["dice"]), tables.number(distance(row, "hd95", unit), "hd95")]
        + [_size(row.get(key)) for key in sizes]
        for row in sorted(scores.rows, key=lambda row: dice[row["case"]])
    ]


def _predicted_table(rows: list[Row]) -> tables.Table:
    sizes = list(dict.fromkeys(key for row in rows for key in row if key.rpartition(" ")[2] in SIZE_UNITS))
    return [["case", "quality", *sizes, "needs a look because"]] + [
        [row["case"], quality_text(row), *(_size(row.get(key)) for key in sizes), row["needs_a_look"]]
        for row in doubtful_first(rows)
    ]


def doubtful_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (not row["needs_a_look"], 2 if row["quality"] is None else row["quality"]))


def quality_text(row: Row) -> str:
    """A mask that the user has edited has no score."""
    return "edited" if row["quality"] is None else f"{row['quality']:.2f}"


def _size(size: float | None) -> str:
    """A count of pixels is a whole number."""
    return str(size) if isinstance(size, int) else tables.number(size, "size")


def _methods(record: RunRecord, plans: Plans) -> str:
    settings, versions, info = record.settings, record.versions, plans.info
    unlabeled, patch = record.unlabeled_scans, " × ".join(map(str, plans.patch))
    backbone = BACKBONES.get(settings.backbone)
    cleaned = [label.title for label, limit in zip(info.labels, info.speck_limits) if limit]
    steps = " × ".join(f"{step / MM_PER_UNIT[info.unit]:.3g}" for step in plans.spacing)
    is_unscaled = info.unit == "px" and set(plans.spacing) == {1}
    resampling = "at their own resolution" if is_unscaled else f"after resampling to {steps} {info.unit}"
    return (
        f"Scans were segmented with semiseg {versions['semiseg']} on nnU-Net {versions['nnunetv2']} (Isensee et al., "
        f"2021), {resampling}. "
        f"A {len(plans.patch)}D U-Net with batch normalisation was trained with {record.trainer} "
        f"({record.reference}) on {record.labeled_scans} labelled scans "
        f"of {len(record.patients.labeled)} patients"
        + f" and {unlabeled} unlabelled scans" * bool(unlabeled)
        + f", for {settings.steps} steps of {settings.labeled_batch} labelled"
        + f" and {settings.unlabeled_batch} unlabelled" * bool(unlabeled)
        + f" patches of {patch} voxels, with {_OPTIMISERS[settings.optimizer]} at a peak rate of "
        f"{settings.learning_rate:g} (seed {record.identity.seed}; {record.device})."
        + f" The network also saw frozen {backbone and backbone.title} features (Oquab et al., 2024), reduced by PCA."
        * bool(backbone)
        + " Predictions were averaged over mirrored views." * bool(info.mirror_axes)
        + f" Small stray components were removed for {', '.join(cleaned)}, as chosen on validation patients."
        * bool(cleaned)
        + " Data was split by patient, and scores were computed on each scan's original grid."
        * bool(record.patients.val or record.patients.test or record.comparison)
    )
