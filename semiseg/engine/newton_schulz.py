"""Muon's five Newton-Schulz steps, which bring a matrix's singular values near 1.

A step multiplies X by a polynomial in its Gram matrix X Xᵀ. A convolution's weights are about nine times as wide as
high, so the steps are taken on the small Gram matrices alone, batched by size, and their product is applied to X.
"""

from collections import defaultdict

import torch
from torch import Tensor

_A, _B, _C = 3.4445, -4.7750, 2.0315
_ROUNDS = (2, 2, 1)  # steps per Gram matrix; with a third, bf16 rounding explodes for a matrix of low rank


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    is_tall = [matrix.shape[0] > matrix.shape[1] for matrix in matrices]
    wide = [matrix.T if tall else matrix for matrix, tall in zip(matrices, is_tall)]
    by_height = defaultdict(list)
    for index, matrix in enumerate(wide):
        by_height[len(matrix)].append(index)
    for group in by_height.values():
        for number, steps in enumerate(_ROUNDS):
            grams = torch.stack([wide[index] @ wide[index].T for index in group])
            for index, factor in zip(group, _factors(grams, steps, normalise=number == 0)):
                wide[index] = factor @ wide[index]
    return [matrix.T if tall else matrix for matrix, tall in zip(wide, is_tall)]


def _factors(grams: Tensor, steps: int, normalise: bool) -> Tensor:
    """What `steps` steps multiply each matrix by, after dividing it by its Frobenius norm if asked."""
    identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-14 if normalise else identity[0, 0]

    def polynomial(grams: Tensor) -> Tensor:
        return torch.baddbmm(grams, grams, grams, beta=_B, alpha=_C).add_(identity, alpha=_A)

    grams = grams / squared_norms
    product = factor = polynomial(grams)
    for _ in range(steps - 1):
        grams = factor @ grams @ factor
        factor = polynomial(grams)
        product = factor @ product
    return product * squared_norms.rsqrt()
