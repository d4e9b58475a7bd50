from semiseg.trainers.mpl import MPL


class MPLSM2C(MPL):
    """Meta Pseudo Labels whose teacher also learns its own labels on images mixed by all three parts of SM²C.

    L_teacher = MPL's + w(t) · CE(teacher(mix(u)), mix(q)), as in the SM²C paper. With teacher_loss=ce+dice, this
    term and the labelled one are (CE + Dice) / 2.
    """

    reference = "the SM²C paper"
    fast = MPL.fast | {"mix": "sm2c"}
    paper = MPL.paper | {"mix": "sm2c", "unlabeled_batch": 24, "sigma": 4}
