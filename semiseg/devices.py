"""Choosing a device that works, and the settings that make it fast."""

import ctypes
import functools
import logging
import os
import platform
import shutil
import subprocess
import warnings

import torch

from semiseg.errors import SemisegError
from semiseg.limits import usable_cores, usable_memory

log = logging.getLogger(__name__)
_INSTALL = "install a build of torch for this card and driver (https://pytorch.org/get-started/locally)"


def choose_device(name: str | None = None) -> torch.device:
    """By default the GPU. One that is there but cannot be used is explained."""
    if name in (None, "cuda") and (problem := cuda_problem()):
        if name:
            raise SemisegError(f"{problem} Or pass --device cpu.")
        _warn_once(f"{problem} Until then, the CPU is used.")
    available = {
        "cuda": name != "cpu" and not cuda_problem() and torch.cuda.is_available(),
        "cpu": True,
        "mps": torch.backends.mps.is_available(),
    }
    name = name or ("cuda" if available["cuda"] else "cpu")
    if not available.get(name):
        usable = " or ".join(kind for kind in available if available[kind])
        raise SemisegError(f"There is no {name} device here. Pass --device {usable}.")
    _keep_freed_memory()
    if torch.get_num_threads() > usable_cores():  # torch counts the machine's cores, not a container's share
        torch.set_num_threads(usable_cores())
    return torch.device(name, torch.cuda.current_device()) if name == "cuda" else torch.device(name)


@functools.cache
def cuda_problem() -> str | None:
    """Why this machine's NVIDIA card cannot be used, with the remedy. None if it can, or if there is none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                torch.ones(1, device="cuda").add(1).item()  # a card that this build has no kernels for fails only here
                return None
        except RuntimeError as error:
            is_taken = "memory" in str(error) or "busy" in str(error)
            remedy = "Free it, or choose another with CUDA_VISIBLE_DEVICES" if is_taken else f"To use it, {_INSTALL}"
            return f"torch {torch.__version__} cannot run on the GPU ({_first_sentence(error)}). {remedy}."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_nvidia_card():
        return None
    if not torch.version.cuda:
        return f"There is a GPU, but torch {torch.__version__} is built without CUDA. To use it, {_INSTALL}."
    cause = _first_sentence(caught[0].message) if caught else "check CUDA_VISIBLE_DEVICES"
    return f"torch {torch.__version__} cannot reach the GPU ({cause}). Update the NVIDIA driver, or {_INSTALL}."


def _has_nvidia_card() -> bool:
    program = shutil.which("nvidia-smi")
    listing = subprocess.run([program, "-L"], capture_output=True).stdout if program else b""
    return listing.startswith(b"GPU") or b"mismatch" in listing  # of a driver that was updated since the last boot


def _first_sentence(message: object) -> str:
    return str(message).strip().partition("\n")[0].partition(". ")[0]


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def compute_dtype(device: torch.device) -> torch.dtype:
    """The fastest type that the hardware computes in. Emulating bf16 is slower than fp32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32  # tensor cores
    # oneDNN's answer respects ONEDNN_MAX_CPU_ISA, but is also yes where it would emulate.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return torch.float32


def memory_bytes(device: torch.device) -> int:
    """What a run can count on: a card's free memory with what we already hold, or this process's share of the RAM."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return usable_memory() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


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
