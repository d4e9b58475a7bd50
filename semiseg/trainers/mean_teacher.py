from torch import Tensor

from semiseg.engine.ema import ema_update, frozen_copy
from semiseg.perturbations.intensity import input_noise
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, RampedTrainer, squared_error
from semiseg.trainers.options import Option


class MeanTeacher(RampedTrainer):
    """The student matches its weight average's probabilities on a noisy copy (Tarvainen and Valpola, 2017).

    L = L_sup + w(t) · MSE(student(u), teacher(u + noise))
    """

    reference = "Tarvainen and Valpola, 2017, as in SSL4MIS"
    options = RampedTrainer.options | {"input_noise": Option(0.1, "the teacher's input noise, of the image's range")}

    def build(self) -> None:
        super().build()
        self.teacher = frozen_copy(self.student)  # stays in training mode

    def after_update(self) -> None:
        ema_update(self.teacher, self.student, self.decay(), buffers=False)

    def noisy_teacher(self, image: Tensor) -> Tensor:
        return self.with_prior(self.predict(self.teacher, input_noise(image, self.settings["input_noise"])))

    def student_pass(self, labeled: Patches, unlabeled: Tensor) -> tuple[Losses, Tensor]:
        """The labelled loss, and the student's probabilities for the unlabelled images."""
        on_labeled, on_unlabeled = self.together(self.student, labeled.image, self.augmented(unlabeled))
        return {"labelled loss": self.objective(on_labeled, labeled)}, self.heads.probabilities(on_unlabeled)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        losses, student = self.student_pass(labeled, unlabeled)
        teacher = self.watched(self.noisy_teacher(unlabeled))
        return losses | {"consistency": self.weight() * (self.progress >= 1 / 30) * squared_error(student, teacher)}
