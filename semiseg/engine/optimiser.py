"""Optimisers whose state and rate are device tensors from the start, so a step can be captured and undone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from semiseg.devices import has_bfloat16
from semiseg.engine.distributed import average_
from semiseg.engine.newton_schulz import orthogonalise

_MAX_GRADIENT_NORM = 12.0
_BESIDE_MUON = 4  # times the rate: norms and heads would otherwise lag behind the matrices


class Optimiser:
    """Muon on the inner weight matrices with AdamW on the rest; AdamW alone; or the papers' SGD."""

    def __init__(self, networks: Sequence[nn.Module], kind: str, rate: Tensor) -> None:
        self.kind, self.rate = kind, rate
        inner = {weight for network in networks for weight in _inner_weights(network)} if kind == "muon" else set()
        parameters = [parameter for network in networks for parameter in network.parameters()]
        self.matrices = [parameter for parameter in parameters if parameter in inner]
        self.others = [parameter for parameter in parameters if parameter not in inner]
        self.parameters: list[Tensor] = [*self.matrices, *self.others]
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.others] if kind != "sgd" else []
        self.count = torch.zeros_like(rate)
        self.buffers = [buffer for network in networks for buffer in network.buffers() if buffer.is_floating_point()]
        self.precision = torch.bfloat16 if has_bfloat16(rate.device) else torch.float32

    def state(self) -> list[Tensor]:
        return [*self.momenta, *self.squares, self.count]

    def step(self, loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        with torch.no_grad():
            average_([*gradients, *self.buffers])
            self.count += 1
            if self.kind == "sgd":
                return self._sgd(gradients)
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            shrink = (_MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1)
            gradients = list(torch._foreach_mul(gradients, shrink))
            if self.matrices:
                self._muon(gradients[: len(self.matrices)])
            self._adam(gradients[len(self.matrices) :])

    def _descend(self, parameters: Sequence[Tensor], updates: Sequence[Tensor]) -> None:
        torch._foreach_sub_(list(parameters), torch._foreach_mul(list(updates), self.rate))

    def _sgd(self, gradients: list[Tensor]) -> None:
        torch._foreach_mul_(self.momenta, 0.9)
        torch._foreach_add_(self.momenta, torch._foreach_add(gradients, self.parameters, alpha=1e-4))
        self._descend(self.parameters, self.momenta)

    def _adam(self, gradients: list[Tensor]) -> None:
        momenta = self.momenta[len(self.matrices) :]
        torch._foreach_lerp_(momenta, gradients, 0.1)
        torch._foreach_mul_(self.squares, 0.99)
        torch._foreach_addcmul_(self.squares, gradients, gradients, 0.01)
        scales = torch._foreach_sqrt(self.squares)
        torch._foreach_add_(scales, 1e-8)
        unbias = (1 - 0.99**self.count).sqrt() / (1 - 0.9**self.count) * (_BESIDE_MUON if self.matrices else 1)
        self._descend(self.others, torch._foreach_mul(torch._foreach_div(momenta, scales), unbias))

    def _muon(self, gradients: list[Tensor]) -> None:
        momenta = self.momenta[: len(self.matrices)]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        torch._foreach_lerp_(gradients, momenta, 0.95)  # Nesterov
        torch._foreach_mul_(list(self.matrices), 1 - 0.05 * self.rate)
        stored = [gradient.movedim(1, -1) for gradient in gradients]  # the order of channels-last memory
        flat = orthogonalise([gradient.flatten(1).to(self.precision) for gradient in stored])
        for gradient, update in zip(stored, flat):
            gradient.copy_(update.reshape(gradient.shape))
        torch._foreach_mul_(gradients, [0.2 * math.sqrt(max(update.shape)) for update in flat])
        self._descend(self.matrices, gradients)


def _inner_weights(network: nn.Module) -> list[Tensor]:
    """The weights of every convolution and linear layer but the first and the output heads."""
    layers = [
        (name, module)
        for name, module in network.named_modules()
        if isinstance(module, nn.modules.conv._ConvNd | nn.Linear)
    ]
    return [module.weight for name, module in layers[1:] if "seg_layers" not in name and not name.startswith("head")]


@torch.no_grad()
def follow(average: nn.Module, network: nn.Module, decay: Tensor | float, buffers: bool = True) -> None:
    """average = decay * average + (1 - decay) * network. A state dict would list nnU-Net's shared layers twice."""
    pairs: list[tuple[Tensor, Tensor]] = list(zip(average.parameters(), network.parameters()))
    if buffers:
        pairs += [pair for pair in zip(average.buffers(), network.buffers()) if pair[0].is_floating_point()]
    own, other = map(list, zip(*pairs))
    torch._foreach_add_(own, torch._foreach_mul(torch._foreach_sub(other, own), 1 - decay))
