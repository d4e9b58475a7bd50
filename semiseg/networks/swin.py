"""Swin-UNet (Cao et al., 2022), from timm's Swin Transformer blocks."""

import torch
from timm.models.swin_transformer import SwinTransformerStage
from torch import Tensor, nn
from torch.nn import functional

from semiseg.networks.extractor import timm_stages
from semiseg.networks.interface import WithHeads

_TINY_WIDTH = 96
_STRIDE = 32
_WINDOW = 7


class SwinUNet(WithHeads):
    """Sees a 3D patch slice by slice. At width 96 the encoder is Swin-T, which can take ImageNet weights."""

    def __init__(self, channels: int, heads: int, patch: tuple[int, ...], width: int, pretrained: bool) -> None:
        super().__init__()
        self.size = [-(-size // _STRIDE) * _STRIDE for size in patch[-2:]]
        attention_heads = [max(1, width // 32) * 2**stage for stage in range(4)]
        self.encoder = timm_stages(
            "swin_tiny_patch4_window7_224",
            pretrained=pretrained,
            in_chans=channels,
            img_size=self.size,
            embed_dim=width,
            num_heads=attention_heads,
            depths=(2, 2, 6, 2) if width == _TINY_WIDTH else (2, 2, 2, 2),
        )
        self.expand, self.join, self.stages = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for stage in (2, 1, 0):
            features, resolution = width * 2**stage, tuple(size // 4 // 2**stage for size in self.size)
            self.expand.append(_Expand(2 * features, features, 2))
            self.join.append(nn.Linear(2 * features, features))
            self.stages.append(
                SwinTransformerStage(
                    features, features, resolution, 2, False, num_heads=attention_heads[stage], window_size=_WINDOW
                )
            )
        self.head = nn.Sequential(nn.LayerNorm(width), _Expand(width, width, 4), nn.Linear(width, heads))

    def heads(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[-2:]
        slices = image.movedim(1, -3).flatten(0, -4)
        *skips, tokens = self.encoder(functional.pad(slices, (0, self.size[1] - columns, 0, self.size[0] - rows)))
        for expand, join, stage, skip in zip(self.expand, self.join, self.stages, reversed(skips)):
            tokens = stage(join(torch.cat([expand(tokens), skip], -1)))
        logits = self.head(tokens)[:, :rows, :columns]
        return logits.reshape(len(image), *image.shape[2:], -1).movedim(-1, 1)


class _Expand(nn.Module):
    """Each token becomes `factor` x `factor` tokens."""

    def __init__(self, features_in: int, features_out: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.project = nn.Linear(features_in, features_out * factor**2, bias=False)
        self.norm = nn.LayerNorm(features_out)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(functional.pixel_shuffle(self.project(tokens).movedim(-1, 1), self.factor).movedim(1, -1))
