from semiseg.trainers.mpl import MPL


class MPLSM2C(MPL):
    """Meta Pseudo Labels whose teacher also learns its own labels on images mixed by all three parts of SM²C."""

    reference = "the SM²C paper"
    fast = MPL.fast | {"mix": "sm2c"}
    paper = MPL.paper | {"mix": "sm2c", "unlabeled_batch": 24, "sigma": 4}
