from collections.abc import Callable

import torch
from torch import Tensor, nn

from semiseg.engine import distributed
from semiseg.engine.ema import ema_update
from semiseg.engine.objective import Objective
from semiseg.engine.optimiser import Optimiser
from semiseg.perturbations.patches import Patches
from semiseg.records.checkpoint import Stage
from semiseg.records.settings import Settings
from semiseg.trainers.base import Losses, as_float
from semiseg.trainers.mixing import MixingTrainer
from semiseg.trainers.options import PAPER, Option


class MPL(MixingTrainer):
    """Meta Pseudo Labels. A student learns from a teacher's labels, and the teacher from how much they helped.

    L_student = CE(student(u), q), where q are the teacher's hard labels.
    L_teacher = L_sup + (h - b) · CE(teacher(u), q), where h is the fall in the student's labelled loss over its
    update, and b a lagging average of h (Pham et al., 2021).
    """

    reference = "Pham et al., 2021"
    options = MixingTrainer.options | {
        "feedback": Option(True, "false is the h = 0 control: no feedback term at all"),
        "student_batch": Option(8, "how many of the unlabelled patches the student learns from", 2, 1024),
        "teacher_loss": Option("ce+dice", "on labelled and mixed images", choices=("ce+dice", "ce")),
        "export": Option("teacher", "the network that becomes the model", choices=("teacher", "student")),
    }
    fast = {"mix": "none", "pretraining": 0.1}
    paper = PAPER | {
        "mix": "none",
        "steps": 33000,
        "pretraining": 1 / 11,
        "labeled_batch": 6,
        "unlabeled_batch": 6,
        "student_batch": 6,
        "threshold": 0.0,
        "teacher_loss": "ce",
        "export": "student",
    }

    @classmethod
    def without_effect(cls, settings: Settings) -> dict[str, str]:
        unused = super().without_effect(settings)
        if settings["mix"] == "none":
            unused |= dict.fromkeys(("threshold", "consistency", "deform", "cutout", "noise"), "mix is none")
        if settings["student_batch"] > settings.unlabeled_batch:
            unused["student_batch"] = f"it is more than the {settings.unlabeled_batch} unlabelled patches of a step"
        return unused

    def build(self) -> None:
        self.teacher, self.student = self.new_network(), self.new_network()
        self.optimizer, self.student_optimiser = self.new_optimiser(self.teacher), self.new_optimiser(self.student)
        self.baseline = torch.zeros((), device=self.device)
        self.export(self.teacher if self.settings["export"] == "teacher" else self.student)
        self.also_scored = {"student": self.student, "teacher": self.teacher}

    def labeled_losses(self, labeled: Patches) -> Losses:
        return {"labelled loss": self.objective(self.logits(self.teacher, labeled.image), labeled)}

    def on_stage_start(self, stage: Stage) -> None:
        ema_update(self.student, self.teacher, decay=0)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        settings, count = self.settings, self.settings["student_batch"]
        on_labeled, on_unlabeled = self.together(self.teacher, labeled.image, unlabeled[:count])
        with torch.no_grad():
            rest = [self.logits(self.teacher, unlabeled[count:])] if len(unlabeled) > count else []
            probabilities = self.heads.probabilities(torch.cat([on_unlabeled, *rest]))
        pseudo = self.pseudo_label(unlabeled, probabilities, settings["threshold"])
        for_student = pseudo._replace(weight=torch.ones_like(pseudo.weight)).map(lambda tensor: tensor[:count])

        loss = self.objective if settings["teacher_loss"] == "ce+dice" else self.objective.cross_entropy
        losses = {"labelled loss": loss(on_labeled, labeled)}
        shown = for_student._replace(image=self.augmented(for_student.image))
        judged_on = labeled if settings["feedback"] else None
        gain = teach(self.student, self.student_optimiser, self.objective, self.logits, shown, judged_on)
        if gain is not None:
            stepped = self.student_optimiser.has_stepped  # after an overflow in fp16, h says nothing
            losses["feedback"] = stepped * feedback_term(self.objective, gain, self.baseline, on_unlabeled, for_student)
            self.baseline.lerp_(gain, 0.01 * stepped)  # only now, so that it does not depend on this step's labels
            self.logged.add("h", gain)
            self.logged.add("b", self.baseline)
        if settings["mix"] != "none":
            mixed, weight = self.mixed(pseudo), settings["consistency"] * (self.progress / 0.1).clamp(max=1)
            losses["mixed loss"] = weight * loss(self.logits(self.teacher, mixed.image), mixed)
        return losses


def teach(
    student: nn.Module,
    optimiser: Optimiser,
    objective: Objective,
    logits: Callable[[nn.Module, Tensor], Tensor],
    pseudo: Patches,
    labeled: Patches | None,
) -> Tensor | None:
    """Update the student on the pseudo-labelled batch alone, and return h: by how much its labelled loss fell."""
    loss = objective.cross_entropy(logits(student, pseudo.image), pseudo)
    if labeled is None:
        optimiser.step(loss)
        return None
    before = _exact_loss(student, objective, labeled)  # after the pass above, which has moved batch norm's statistics
    optimiser.step(loss)
    gain = before - _exact_loss(student, objective, labeled)
    distributed.average_([gain])
    return gain


def feedback_term(objective: Objective, gain: Tensor, baseline: Tensor, logits: Tensor, pseudo: Patches) -> Tensor:
    """The score-function rule: labels that helped the student more than usual become more likely."""
    return (gain - baseline) * objective.cross_entropy(logits, pseudo)


@torch.no_grad()
def _exact_loss(student: nn.Module, objective: Objective, labeled: Patches) -> Tensor:
    """h is a small difference of close numbers, so no bf16, no TF32 and no dropout."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        loss = objective.cross_entropy(as_float(student.eval()(labeled.image)), labeled)
    student.train()
    return loss
