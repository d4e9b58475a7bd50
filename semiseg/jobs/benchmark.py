"""`benchmark`: trainers x label counts x settings x seeds, under one protocol."""

import itertools
import logging
import math
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from semiseg.devices import choose_device
from semiseg.errors import Interrupted, SemisegError
from semiseg.files import digest
from semiseg.jobs.prepare import refreshed
from semiseg.jobs.settings import choose_settings
from semiseg.jobs.setup import Roles, Setup, sides_apart
from semiseg.jobs.train import run_name, train
from semiseg.parallel import share, workers
from semiseg.planners.prepared import Prepared
from semiseg.reports.benchmark import write_results
from semiseg.trainers import find_trainer
from semiseg.trainers.options import parse_options
from semiseg.workspace import RUN_FILE, PathLike, Workspace, read_run

log = logging.getLogger(__name__)


@dataclass
class Job:
    name: str
    trainer: str
    labeled: int
    seed: int
    settings: dict[str, Any]
    variant: dict[str, Any]  # the settings that tell this row from its neighbours


def benchmark(
    dataset: str,
    configuration: str | None,
    trainers: Sequence[str],
    labeled: Sequence[int | None],
    seeds: int,
    recipe: str,
    settings: Mapping[str, Any],
    variants: Sequence[Mapping[str, Any]],
    output: PathLike | None = None,
    part: str | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> tuple[Path, str, list[str]]:
    """Train what is not finished, and tabulate all that is. Returns the folder, the table and the failures."""
    store, chosen = Workspace(workspace), choose_device(device)
    prepared, planned = refreshed(dataset, configuration, workspace)
    if not (prepared.split["val"] or prepared.split["test"]):
        raise SemisegError(f"{prepared.name} has no held-out patients to compare on. Label more, or pass --patients.")

    def with_most_labels(prepared: Prepared, planned: str) -> Setup:
        method = find_trainer(trainers[0])
        own = choose_settings(method, recipe, {**settings, **variants[0]}, chosen, int(planned[0]))
        return Setup(
            prepared, planned, method, Roles.first(prepared, max(labeled, key=lambda n: n or math.inf)), own, 0
        )

    configuration = configuration or sides_apart(with_most_labels, prepared, planned).configuration
    jobs = []
    for count, trainer, variant, seed in itertools.product(labeled, trainers, variants, range(seeds)):
        method, patients = find_trainer(trainer), len(Roles.first(prepared, count).labeled)
        given = parse_options(method.options, {**settings, **variant}, method.__name__)
        choose_settings(method, recipe, given, chosen, int(configuration[0]))  # a mistake shows before hours are spent
        name = run_name(prepared.name, configuration, method.__name__, patients, seed, recipe, given)
        jobs.append(Job(name, trainer, patients, seed, given, {key: given[key] for key in variant}))
    jobs = list({job.name: job for job in jobs}.values())

    def in_process(job: Job) -> str | None:
        log.info(f"== {job.name}")
        arguments: dict[str, Any] = {
            key: getattr(job, key) for key in ("name", "trainer", "labeled", "seed", "settings")
        }
        try:
            train(dataset, configuration, recipe=recipe, resume=True, device=device, workspace=workspace, **arguments)
        except Interrupted as error:
            raise Interrupted(f"Stopped and saved {job.name}. The same command continues.") from error
        except SemisegError as error:
            return f"{job.name}: {error}"
        return None

    own, gpus = share(jobs, part), visible_gpus() if chosen.type == "cuda" else []
    if len(gpus) > 1:
        common = [dataset, configuration, "--recipe", recipe, "--workspace", str(store.root), "--resume"]
        outcomes = on_gpus(own, common, gpus)
    else:
        outcomes = [in_process(job) for job in own]
    failures = {job.name: outcome for job, outcome in zip(own, outcomes) if outcome}
    finished = [job for job in jobs if job.name not in failures and (store.run_folder(job.name) / RUN_FILE).exists()]
    folder = (
        Path(output) if output else store.root / "benchmarks" / f"{prepared.name}-{digest([j.name for j in jobs])[:6]}"
    )
    runs = [(job.variant, read_run(store.run_folder(job.name))) for job in finished]
    table = write_results(folder, runs, {key: jobs[0].settings[key] for key in settings})
    return folder, table, list(failures.values())


def visible_gpus() -> list[str]:
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def on_gpus(jobs: list[Job], common: list[str], gpus: list[str]) -> list[str | None]:
    """One `semiseg train` process at a time on each GPU. Returns each job's error, if it had one."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for gpu in gpus:
        free.put(gpu)
    running: list[subprocess.Popen[str]] = []

    def launch(job: Job) -> str | None:
        gpu = free.get()
        log.info(f"== {job.name} on GPU {gpu}")
        own = [f"--{key}={getattr(job, key)}" for key in ("name", "trainer", "labeled", "seed")]
        own += [f"--set={key}={value}" for key, value in job.settings.items()]
        process = subprocess.Popen(
            [sys.executable, "-m", "semiseg", "train", *common, *own],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        running.append(process)
        errors = process.communicate()[1].strip().splitlines() or [f"exit status {process.returncode}"]
        free.put(gpu)
        return f"{job.name}: {errors[-1].removeprefix('Error: ')}" if process.returncode else None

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
