from semiseg.trainers.base import Trainer


class Supervised(Trainer):
    """Labelled scans only: the baseline that shows what the unlabelled ones are worth (Ronneberger et al., 2015).

    L = L_sup = (CE + Dice) / 2
    """

    reference = "Ronneberger et al., 2015; Isensee et al., 2021"
    unlabeled_draws = 0
