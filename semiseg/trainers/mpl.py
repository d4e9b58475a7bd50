from collections.abc import Callable

import torch
from torch import Tensor, nn

from semiseg.engine import distributed
from semiseg.engine.objective import Objective
from semiseg.engine.optimiser import Optimiser, follow
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, as_float
from semiseg.trainers.mixing import MixingTrainer
from semiseg.trainers.options import PAPER, Option


class MPL(MixingTrainer):
    """Meta Pseudo Labels. A student learns from a teacher's labels, and the teacher from how much they helped."""

    reference = "Pham et al., 2021"
    options = MixingTrainer.options | {
        "feedback": Option(True, "false is the h = 0 control: no feedback term at all"),
        "student_batch": Option(8, "how many of the unlabelled patches the student learns from", 2, 1024),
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
    }

    def build(self) -> None:
        self.teacher, self.student = self.new_network(), self.new_network()
        self.optimizer, self.student_optimiser = self.new_optimiser(self.teacher), self.new_optimiser(self.student)
        self.baseline = torch.zeros((), device=self.device)
        self.export(self.teacher if self.is_fast else self.student)
        self.also_scored = {"student": self.student, "teacher": self.teacher}

    def labeled_losses(self, labeled: Patches) -> Losses:
        return {"labelled loss": self.objective(self.logits(self.teacher, labeled.image), labeled)}

    def on_pretraining_end(self) -> None:
        follow(self.student, self.teacher, decay=0)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        settings, count = self.settings, self.settings["student_batch"]
        on_labeled, on_lesson = self.together(self.teacher, labeled.image, unlabeled[:count])
        with torch.no_grad():
            rest = [self.logits(self.teacher, unlabeled[count:])] if len(unlabeled) > count else []
            probabilities = self.heads.probabilities(torch.cat([on_lesson, *rest]))
        pseudo = self.pseudo_label(unlabeled, probabilities, settings["threshold"])
        lesson = pseudo._replace(weight=torch.ones_like(pseudo.weight)).map(lambda tensor: tensor[:count])

        loss = self.objective if self.is_fast else self.objective.cross_entropy
        losses = {"labelled loss": loss(on_labeled, labeled)}
        shown = lesson._replace(image=self.augmented(lesson.image))
        exam = labeled if settings["feedback"] else None
        gain = teach(self.student, self.student_optimiser, self.objective, self.logits, shown, exam)
        if gain is not None:
            losses["feedback"] = feedback_term(self.objective, gain, self.baseline, on_lesson, lesson)
            self.baseline.lerp_(gain, 0.01)  # only now, so that it does not depend on this step's labels
            self.tally.add("h", gain)
            self.tally.add("b", self.baseline)
        if settings["mix"] != "none":
            mixed, weight = self.mixed(pseudo), settings["consistency"] * (self.progress / 0.1).clamp(max=1)
            losses["mixed loss"] = weight * loss(self.logits(self.teacher, mixed.image), mixed)
        return losses


def teach(
    student: nn.Module,
    optimiser: Optimiser,
    objective: Objective,
    logits: Callable[[nn.Module, Tensor], Tensor],
    lesson: Patches,
    exam: Patches | None,
) -> Tensor | None:
    """Update the student on the lesson alone, and return h: by how much its loss on the exam fell."""
    loss = objective.cross_entropy(logits(student, lesson.image), lesson)
    if exam is None:
        optimiser.step(loss)
        return None
    before = _exact_loss(student, objective, exam)  # after the pass above, which has moved batch norm's statistics
    optimiser.step(loss)
    gain = before - _exact_loss(student, objective, exam)
    distributed.average_([gain])
    return gain


def feedback_term(objective: Objective, gain: Tensor, baseline: Tensor, logits: Tensor, lesson: Patches) -> Tensor:
    """The score-function rule: labels that helped the student more than usual become more likely."""
    return (gain - baseline) * objective.cross_entropy(logits, lesson)


@torch.no_grad()
def _exact_loss(student: nn.Module, objective: Objective, exam: Patches) -> Tensor:
    """h is a small difference of close numbers, so no bf16, no TF32 and no dropout."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        loss = objective.cross_entropy(as_float(student.eval()(exam.image)), exam)
    student.train()
    return loss
