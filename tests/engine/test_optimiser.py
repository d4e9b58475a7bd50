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


def test_adamw_agrees_with_torch():
    torch.manual_seed(0)
    networks = [torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3))) for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    ours = Optimiser([networks[0]], "adamw", torch.tensor(1e-2))
    theirs = torch.optim.AdamW(networks[1].parameters(), 1e-2, (0.9, 0.99), weight_decay=0)
    for inputs in torch.randn(5, 8, 4):
        ours.step(networks[0](inputs).square().mean())
        theirs.zero_grad(), networks[1](inputs).square().mean().backward(), theirs.step()
    torch.testing.assert_close(*(network.state_dict() for network in networks), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["muon", "adamw", "sgd"])
def test_an_overflow_in_fp16_skips_the_step_and_lowers_the_scale(kind):
    torch.manual_seed(0)
    network = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
    optimiser, inputs = Optimiser([network], kind, torch.tensor(1e-2), torch.float16), torch.randn(8, 4)

    def step(size):
        before = [parameter.clone() for parameter in network.parameters()]
        with torch.autocast("cpu", torch.float16):
            optimiser.step(size * network(inputs).float().mean())
        return [not parameter.equal(old) for parameter, old in zip(network.parameters(), before)]

    assert all(step(1)) and optimiser.has_stepped
    scale = optimiser.loss_scale.item()
    assert not any(step(1e4)) and not optimiser.has_stepped and optimiser.loss_scale == scale / 2
    assert all(step(1)) and all(tensor.isfinite().all() for tensor in optimiser.state())


def test_loss_scaling_keeps_gradients_that_fp16_would_round_to_zero():
    moved = []
    for dtype in (torch.float32, torch.float16):
        network = torch.nn.Linear(4, 4)
        optimiser = Optimiser([network], "adamw", torch.tensor(1e-2), dtype)
        with torch.autocast("cpu", torch.float16):
            optimiser.step(1e-9 * network(torch.ones(1, 4)).float().sum())
        moved.append(optimiser.momenta[0].mean().item())
    assert moved == [0, pytest.approx(1e-10, rel=0.01, abs=0)]
