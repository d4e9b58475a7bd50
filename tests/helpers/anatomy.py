"""Generated anatomy that is not a heart."""

import numpy as np

import semiseg
from helpers.files import nifti


def ball(shape, centre, radii):
    return (((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii) ** 2).sum(-1) < 1


def write(generate, labeled, total):
    for index in range(total):
        image, mask = generate(index)
        nifti(f"i/s{index}.nii", image)
        if index < labeled:
            nifti(f"l/s{index}.nii", mask)
    return semiseg.prepare("P", images="i", labels="l")
