"""`benchmark`: trainers x label counts x settings x seeds, under one protocol."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from semiseg.devices import choose_device
from semiseg.errors import Interrupted, SemisegError
from semiseg.files import digest
from semiseg.jobs.choosing import SHARED, neutral_request, with_choices
from semiseg.jobs.finished import Run
from semiseg.jobs.fitting import fit
from semiseg.jobs.gpu_queue import on_gpus, visible_gpus
from semiseg.jobs.prepare import refreshed
from semiseg.jobs.request import Request, parse_options
from semiseg.jobs.run_folder import RunFolder
from semiseg.parallel import share
from semiseg.planners.training_set import TrainingSet, first_patients
from semiseg.records.training import Identity
from semiseg.reports.results import write_results
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.trainers.base import Trainer
from semiseg.workspace import RUN_FILE, PathLike, Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    folder: Path  # of the tables and the plot
    table: str
    runs: list[Run]  # those that are finished
    problems: list[str]  # why others failed


@dataclass(frozen=True)
class _Entry:
    trainer: str | type[Trainer]  # as it was given
    request: Request
    cases: TrainingSet
    variant: list[str]  # the names of the settings that tell this row from its neighbours

    def title(self, device: torch.device) -> str:
        given, method = self.request.given, self.request.method
        variant = [f"{name}={str(given[name]).lower()}" for name in self.variant if name in given]
        return " ".join([method.title(self.request.settings(self.cases, device)), *variant])

    def planned(self, cases: TrainingSet, like: Request) -> "_Entry":
        return replace(self, cases=cases, request=replace(self.request, choices=like.choices))

    def arguments(self, configuration: str | None) -> list[str]:
        """For `semiseg train`."""
        request, prepared = self.request, self.cases.prepared
        options = {"trainer": self.trainer, "labeled": len(self.cases.roles.labeled), "workspace": prepared.workspace}
        options |= {"seed": request.seed, "recipe": request.recipe}
        own = [f"--{key}={value}" for key, value in options.items()] + [
            f"--set={k}={v}" for k, v in request.given.items()
        ]
        return [prepared.name, *([configuration] if configuration else []), "--resume", *own]


def benchmark(
    dataset: str,
    configuration: str | None = None,
    *,
    trainers: Sequence[str | type[Trainer]] = (DEFAULT, "Supervised"),
    labeled: Sequence[int] = (),
    seeds: int = 1,
    recipe: str = "fast",
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    variants: Sequence[Mapping[str, Any]] = (),
    baseline: str | None = None,
    output: PathLike | None = None,
    part: str | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Benchmark:
    """Train each combination that is not finished, and tabulate all that are.

    Args:
        dataset: A name given to `prepare`.
        configuration: "2d" or "3d_fullres". By default the planner's choice.
        trainers: Methods, each as `train` takes one.
        labeled: Numbers of labelled patients. By default all of them.
        seeds: How many, from 0.
        recipe: "fast", "best" or "paper".
        steps: Each run's length.
        settings: For every run on which they have an effect.
        variants: Further settings, one mapping for each row of an ablation.
        baseline: The row that the others are tested against. By default Supervised, or else the first.
        output: The folder for the tables and the plot. By default in the workspace.
        part: "K/N" trains only the K-th of N parts, for a job array.
        device: "cuda", "cpu" or "mps". By default the GPUs, if there are any.
        workspace: Where datasets and runs are kept.
    """
    store, chosen = Workspace(workspace), choose_device(device)
    prepared, planned = refreshed(dataset, configuration, workspace)
    if not (prepared.split["val"] or prepared.split["test"]):
        raise SemisegError(f"{prepared.name} has no held-out patients to compare on. Label more, or pass --patients.")
    if not trainers or seeds < 1:
        raise SemisegError("A benchmark needs at least one trainer and one seed.")
    sets = [TrainingSet(prepared, planned, first_patients(prepared, count)) for count in list(labeled) or [None]]  # type: ignore[list-item]
    common = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    rows = _entries(sets, trainers, recipe, common, variants or [{}], chosen)
    neutral = neutral_request(recipe, common)
    plans = {id(cases): with_choices(cases, neutral, chosen, free_configuration=not configuration) for cases in sets}
    rows = [row.planned(*plans[id(row.cases)]) for row in rows]
    seeded = [replace(row, request=replace(row.request, seed=seed)) for row in rows for seed in range(seeds)]
    entries = {_name(entry, store, chosen): entry for entry in seeded}
    titles = {name: entry.title(chosen) for name, entry in entries.items()}
    baseline = _baseline_title(baseline, list(dict.fromkeys(titles.values())))
    failures = _train_all({name: entries[name] for name in share(list(entries), part)}, configuration, store, chosen)
    finished = [name for name in entries if name not in failures and (store.run_folder(name) / RUN_FILE).exists()]
    folder = Path(output) if output else store.root / "benchmarks" / f"{prepared.name}-{digest(list(entries))[:6]}"
    runs = [Run.open(store.run_folder(name)) for name in finished]
    table = write_results(folder, [(titles[run.folder.name], run.record) for run in runs], baseline)
    return Benchmark(folder, table, runs, list(failures.values()))


def _entries(
    sets: list[TrainingSet],
    trainers: Sequence[str | type[Trainer]],
    recipe: str,
    common: Mapping[str, Any],
    variants: Sequence[Mapping[str, Any]],
    device: torch.device,
) -> list[_Entry]:
    """Each trainer takes the settings that it has and that have an effect on it. One that none takes is an error."""
    reasons: dict[str, str] = {}
    entries, methods = [], [find_trainer(trainer) for trainer in trainers]
    if len({method.__name__ for method in methods}) < len(set(trainers)):
        raise SemisegError("Two of the trainers have the same name. Rename or remove one.")
    for cases, (trainer, method), variant in itertools.product(sets, zip(trainers, methods), variants):
        wanted = {**common, **variant}
        request = Request(
            method, recipe, parse_options(method, {k: v for k, v in wanted.items() if k in method.options})
        )
        unused = request.without_effect(request.unchecked_settings(cases, device))
        request = replace(request, given={name: value for name, value in request.given.items() if name not in unused})
        request.settings(cases, device)  # a mistake shows before hours are spent
        entries.append(_Entry(trainer, request, cases, list(variant)))
        reasons = dict.fromkeys(wanted, "none of these trainers has it") | reasons | unused
    for name in reasons.keys() - {name for entry in entries for name in entry.request.given}:
        raise SemisegError(f"{name} would have no effect, because {reasons[name]}. Leave it out.")
    return entries


def _name(entry: _Entry, store: Workspace, device: torch.device) -> str:
    """`train`'s name, unless other code has trained a run under it. That one is kept, but never tabulated."""

    def version(identity: Identity) -> str:
        return digest(identity.release, identity.code)[:6]

    name, own = entry.request.name(entry.cases), version(entry.request.identity(entry.cases, device))
    folder = RunFolder(store.run_folder(name))
    stored = folder.started() or folder.finished()
    return name if stored is None or version(stored.identity) == own else f"{name}-{own}"


def _baseline_title(wanted: str | None, titles: list[str]) -> str:
    """A row is named by its title, with or without the caveat in brackets."""
    words = set((wanted or "Supervised").casefold().replace(",", " ").split())
    matching = [title for title in titles if words <= set(title.casefold().split())]
    if wanted and not matching:
        raise SemisegError(f"--baseline {wanted} is no row of this benchmark. Use one of: {'; '.join(titles)}.")
    return (matching or titles)[0]


def _train_all(
    entries: dict[str, _Entry], configuration: str | None, store: Workspace, device: torch.device
) -> dict[str, str]:
    """The failures, by name."""

    def here(name: str) -> str | None:
        log.info(f"== {name}")
        try:
            fit(entries[name].cases, entries[name].request, store.run_folder(name), device)
        except Interrupted as error:
            raise Interrupted(f"Stopped and saved {name}. The same command continues.") from error
        except SemisegError as error:
            return f"{name}: {error}"
        return None

    gpus = visible_gpus() if device.type == "cuda" else []
    # `train` would plan anew for a variant that changes the network or its patches.
    if len(gpus) > 1 and all(isinstance(e.trainer, str) and not SHARED & {*e.variant} for e in entries.values()):
        outcomes = on_gpus({name: entry.arguments(configuration) for name, entry in entries.items()}, gpus)
    else:
        outcomes = list(map(here, entries))
    return {name: outcome for name, outcome in zip(entries, outcomes) if outcome}
