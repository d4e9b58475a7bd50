"""What trainers, the optimiser and prediction may ask of a network. Nothing else knows its insides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from torch import Tensor, nn

Perturbation = Callable[[Tensor], Tensor]


class WithHeads(nn.Module, ABC):
    @abstractmethod
    def heads(self) -> list[nn.Module]:
        """The layers that give logits, finest first."""


class Network(WithHeads):
    """An encoder and a decoder. Calling it gives the logits at full resolution."""

    @property
    @abstractmethod
    def stage_count(self) -> int:
        """How many skips there are."""

    @property
    @abstractmethod
    def total_stride(self) -> list[int]:
        """What each side of an input must be a multiple of."""

    @abstractmethod
    def skips(self, image: Tensor) -> list[Tensor]:
        """Each encoder stage's features, finest first. The last is the bottleneck."""

    @abstractmethod
    def decode(self, skips: list[Tensor]) -> Tensor:
        """The logits at full resolution."""

    @abstractmethod
    def pyramid(self, image: Tensor, perturbations: Sequence[Perturbation]) -> list[Tensor]:
        """Every head's logits, finest first. From the second on, heads get their features perturbed in this order."""

    @abstractmethod
    def detached_decoder(self) -> nn.Module:
        """The decoder alone, from skips to logits. The network is of no further use."""

    @abstractmethod
    def add_dropout(self) -> None:
        """Give the encoder dropout, without renaming a weight."""

    @abstractmethod
    def folded(self) -> "Network":
        """A frozen copy for inference, with each batch norm folded into its convolution."""


class Decoders(nn.ModuleList, WithHeads):
    """The decoders of several networks."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._heads = [head for network in networks for head in network.heads()]
        super().__init__([network.detached_decoder() for network in networks])

    def heads(self) -> list[nn.Module]:
        return self._heads


def inner_weights(network: nn.Module) -> list[Tensor]:
    """Muon's parameter group: the weights of every convolution and linear layer but the first and the heads."""
    heads = {layer for head in network.heads() for layer in head.modules()} if isinstance(network, WithHeads) else ()
    layers = [module for module in network.modules() if isinstance(module, nn.modules.conv._ConvNd | nn.Linear)]
    return [layer.weight for layer in layers[1:] if layer not in heads]
