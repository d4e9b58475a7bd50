"""Choosing a device, and the settings that make it fast."""

import ctypes
import platform

import psutil
import torch

from semiseg.errors import SemisegError


def choose_device(name: str | None = None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "cpu": True, "mps": torch.backends.mps.is_available()}
    name = name or ("cuda" if available["cuda"] else "cpu")
    if not available.get(name):
        usable = " or ".join(kind for kind in available if available[kind])
        raise SemisegError(f"There is no {name} device here. Pass --device {usable}.")
    _keep_freed_memory()
    return torch.device(name, torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(psutil.virtual_memory().total)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type.upper()}, {torch.get_num_threads()} thread(s)"


def channels_last(dimensions: int) -> torch.memory_format:
    return torch.channels_last if dimensions == 2 else torch.channels_last_3d


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faulting it in again doubles a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 1 << 30)
