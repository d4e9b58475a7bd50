"""Building a network from a plans file. The file names classes to import, so only known names are allowed."""

from typing import Any

from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from semiseg.errors import SemisegError
from semiseg.networks.interface import Network
from semiseg.networks.label_space import LabelSpace
from semiseg.records.plans import Plans
from semiseg.records.settings import Settings

ARCHITECTURES = {
    "plain": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
    "reference": "semiseg.networks.reference.ReferenceUNet",
    "guided": "semiseg.networks.guided.GuidedUNet",
}
_FEATURE_CHANNELS = 64
_LAYERS = {None, *(f"torch.nn.{name}" for name in ("Conv2d", "Conv3d", "BatchNorm2d", "BatchNorm3d", "LeakyReLU"))}


def describe_network(settings: Settings, widths: list[int], kernels: Any, strides: Any) -> dict[str, Any]:
    """The `architecture` entry of a plans file."""
    dimensions, is_light, is_guided = len(strides[0]), settings.network == "light", settings.backbone != "none"
    kind = "guided" if is_guided else "plain" if is_light else settings.network
    return {
        "network_class_name": ARCHITECTURES[kind],
        "arch_kwargs": {
            "n_stages": len(widths),
            "features_per_stage": widths,
            "conv_op": f"torch.nn.Conv{dimensions}d",
            "kernel_sizes": [list(kernel) for kernel in kernels],
            "strides": [list(stride) for stride in strides],
            "n_conv_per_stage": [1] + [2] * (len(widths) - 1) if is_light else 2,
            "n_conv_per_stage_decoder": 1 if is_light else 2,
            "conv_bias": False,  # batch norm would cancel it
            "norm_op": f"torch.nn.BatchNorm{dimensions}d",
            "norm_op_kwargs": {},
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        }
        | ({"feature_channels": _FEATURE_CHANNELS} if is_guided else {}),
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }


def build_network(plans: Plans, initialise: bool = True) -> Network:
    name, arguments, imported = (
        plans.architecture[key] for key in ("network_class_name", "arch_kwargs", "_kw_requires_import")
    )
    if name not in ARCHITECTURES.values() or not {arguments[key] for key in imported} <= _LAYERS:
        raise SemisegError("its plans name a network or layer that semiseg does not build. Use an unedited model.")
    own = "semiseg.networks.unet.UNet" if name == ARCHITECTURES["plain"] else name
    channels, heads = len(plans.channels), LabelSpace.of(plans.info).count
    return get_network_from_plans(own, arguments, imported, channels, heads, initialise, deep_supervision=False)
