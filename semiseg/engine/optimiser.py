"""Optimisers whose state and rate are device tensors from the start, so a step can be captured and undone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from semiseg.engine.distributed import average_
from semiseg.engine.newton_schulz import orthogonalise
from semiseg.networks.interface import inner_weights

_MAX_GRADIENT_NORM = 12.0
_BESIDE_MUON = 4  # times the rate: norms and heads would otherwise lag behind the matrices
_FIRST_SCALE, _LARGEST_SCALE = 2.0**14, 2.0**24
_SCALE_GROWTH = 2 ** (1 / 500)  # per step, so that about one step in 500 overflows


class Optimiser:
    """Muon on the inner weight matrices with AdamW on the rest; AdamW alone; or the papers' SGD."""

    def __init__(
        self, networks: Sequence[nn.Module], kind: str, rate: Tensor, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is what the networks compute in."""
        self.kind, self.rate = kind, rate
        inner = {weight for network in networks for weight in inner_weights(network)} if kind == "muon" else set()
        parameters = [parameter for network in networks for parameter in network.parameters()]
        self.matrices = [parameter for parameter in parameters if parameter in inner]
        self.others = [parameter for parameter in parameters if parameter not in inner]
        self.parameters: list[Tensor] = [*self.matrices, *self.others]
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.others] if kind != "sgd" else []
        self.count = torch.zeros_like(rate)
        self.buffers = [buffer for network in networks for buffer in network.buffers() if buffer.is_floating_point()]
        self.precision = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32  # Gram matrices underflow in fp16
        self.scales_loss = dtype == torch.float16
        self.loss_scale, self.has_stepped = torch.full_like(rate, _FIRST_SCALE), torch.ones_like(rate)

    def state(self) -> list[Tensor]:
        return [*self.momenta, *self.squares, self.count, self.loss_scale]

    def step(self, loss: Tensor) -> None:
        """Descend on `loss`. In fp16, a step whose gradients overflow changes no weight and sets `has_stepped` to 0."""
        scaled = loss * self.loss_scale if self.scales_loss else loss
        gradients = list(torch.autograd.grad(scaled, self.parameters, materialize_grads=True))
        with torch.no_grad():
            average_([*gradients, *self.buffers])
            if self.scales_loss:
                gradients = self._unscaled(gradients)
            self.count += 1
            if self.kind == "sgd":
                return self._sgd(gradients)
            shrink = (_MAX_GRADIENT_NORM / (_norm(gradients) + 1e-6)).clamp(max=1)
            gradients = list(torch._foreach_mul(gradients, shrink))
            if self.matrices:
                self._muon(gradients[: len(self.matrices)])
            self._adam(gradients[len(self.matrices) :])

    def _unscaled(self, gradients: list[Tensor]) -> list[Tensor]:
        """Dynamic loss scaling. GradScaler would ask the host whether to step, which a graph cannot."""
        gradients = list(torch._foreach_div(gradients, self.loss_scale))
        is_finite = _norm(gradients).isfinite()
        self.has_stepped.copy_(is_finite)
        self.loss_scale.mul_(torch.where(is_finite, _SCALE_GROWTH, 0.5)).clamp_(1, _LARGEST_SCALE)
        return [torch.where(is_finite, gradient, 0) for gradient in gradients]

    def _current_rate(self) -> Tensor:
        return self.rate * self.has_stepped if self.scales_loss else self.rate

    def _descend(self, parameters: Sequence[Tensor], updates: Sequence[Tensor]) -> None:
        torch._foreach_sub_(list(parameters), torch._foreach_mul(list(updates), self._current_rate()))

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
        torch._foreach_mul_(list(self.matrices), 1 - 0.05 * self._current_rate())
        stored = [gradient.movedim(1, -1) for gradient in gradients]  # the order of channels-last memory
        flat = orthogonalise([gradient.flatten(1).to(self.precision) for gradient in stored])
        for gradient, update in zip(stored, flat):
            gradient.copy_(update.reshape(gradient.shape))
        torch._foreach_mul_(gradients, [0.2 * math.sqrt(max(update.shape)) for update in flat])
        self._descend(self.matrices, gradients)


def _norm(tensors: list[Tensor]) -> Tensor:
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
