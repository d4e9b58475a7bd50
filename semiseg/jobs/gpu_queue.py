"""Keeping several GPUs busy with a benchmark's runs."""

import logging
import os
import queue
import signal
import subprocess
import sys

import torch

from semiseg.errors import Interrupted
from semiseg.parallel import workers

log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def on_gpus(jobs: dict[str, list[str]], gpus: list[str]) -> list[str | None]:
    """One `semiseg train` process at a time on each GPU. `jobs` are their arguments, by name. Returns their errors."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for gpu in gpus:
        free.put(gpu)
    running: list[subprocess.Popen[str]] = []

    def launch(name: str) -> str | None:
        gpu = free.get()
        log.info(f"== {name} on GPU {gpu}")
        process = subprocess.Popen(
            [sys.executable, "-m", "semiseg", "train", f"--name={name}", *jobs[name]],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        running.append(process)
        errors = process.communicate()[1].strip().splitlines() or [f"exit status {process.returncode}"]
        free.put(gpu)
        return f"{name}: {errors[-1].removeprefix('Error: ')}" if process.returncode else None

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with workers(len(gpus)) as pool:
        try:
            return list(pool.map(launch, jobs))
        except KeyboardInterrupt as error:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in running:
                process.terminate()
            raise Interrupted("Stopped. The same command continues.") from error
        finally:
            signal.signal(signal.SIGTERM, previous)
