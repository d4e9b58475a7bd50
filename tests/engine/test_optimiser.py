import pytest
import torch

from semiseg.engine.newton_schulz import orthogonalise
from semiseg.engine.optimiser import Optimiser


@pytest.mark.parametrize("shape", [(16, 144), (128, 1152), (96, 32), (32, 32)])
def test_orthogonalising_in_bf16_is_stable_for_any_spectrum(shape):
    torch.manual_seed(0)
    rank = min(shape)
    left, right = (torch.linalg.qr(torch.randn(size, rank))[0] for size in shape)
    spectra = [scale * torch.arange(1.0, rank + 1) ** -decay for decay in (0, 0.5, 1, 2, 20) for scale in (1e-4, 10)]
    *results, zero = orthogonalise([(left * each @ right.T).bfloat16() for each in (*spectra, torch.zeros(rank))])
    assert not zero.any()
    for spectrum, result in zip(spectra, results):
        along = (left.T @ result.float() @ right).diagonal()
        assert torch.linalg.matrix_norm(result.float(), 2) < 1.3 and along[spectrum > spectrum.norm() / 50].min() > 0.6


def test_muon_agrees_with_torch():
    torch.manual_seed(0)
    networks = [torch.nn.Sequential(*(torch.nn.Linear(*size) for size in ((4, 24), (24, 16)))) for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    start = networks[0][1].weight.detach().clone()
    ours = Optimiser([networks[0]], "muon", torch.tensor(1e-2))
    theirs = torch.optim.Muon([networks[1][1].weight], 1e-2, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    for direction in torch.randn(3, 16, 24) / 10:
        ours.step((networks[0][1].weight * direction).sum())
        networks[1][1].weight.grad = direction
        theirs.step()
    own, other = (network[1].weight - start for network in networks)
    assert (own - other).norm() < 0.05 * other.norm()
