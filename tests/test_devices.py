"""Cards that torch cannot use, and machines that we get only a part of. torch's answers are staged."""

import warnings

import pytest
import torch

from semiseg import devices, limits
from semiseg.errors import SemisegError


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver is too old (found 11040). Please", stacklevel=1)
    return False


def no_kernels(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors")


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(devices, "_has_nvidia_card", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.cuda_problem.cache_clear()
    yield
    devices.cuda_problem.cache_clear()


@pytest.mark.parametrize(
    "is_available, build, message",
    [
        (old_driver, "13.0", "too old.*Update the NVIDIA driver"),
        (lambda: False, None, "built without CUDA.*pytorch.org"),
        (lambda: True, "13.0", "no kernel image.*pytorch.org"),
    ],
)
def test_an_unusable_card_is_explained(card, monkeypatch, caplog, is_available, build, message):
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch, "ones", no_kernels)
    with pytest.raises(SemisegError, match=message):
        devices.choose_device("cuda")
    assert devices.choose_device("cpu").type == "cpu" and not caplog.text
    assert devices.choose_device().type == "cpu" and "the CPU is used" in caplog.text


@pytest.mark.parametrize(
    "capability, dtype", [((6, 1), torch.float32), ((7, 5), torch.float16), ((8, 6), torch.bfloat16)]
)
def test_each_card_computes_in_what_it_is_fast_at(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability >= (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.compute_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": 2**28, "slurm/job_7/step_0/memory.max": "max", "cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {"memory/memory.limit_in_bytes": 2**28, "cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_a_jobs_or_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert limits.usable_cores() == 1 and devices.memory_bytes(torch.device("cpu")) == 2**28
