from semiseg.trainers.base import Trainer


class Supervised(Trainer):
    """Labelled scans only: the baseline that shows what the unlabelled ones are worth."""

    reference = "Ronneberger et al., 2015; Isensee et al., 2021"
    unlabeled_draws = 0
