"""`train`: from a user's arguments to a run's setup."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from semiseg.errors import SemisegError
from semiseg.files import digest, file_digest
from semiseg.jobs.finished import Run
from semiseg.jobs.prepare import refreshed
from semiseg.planners.prepared import Prepared
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.workspace import PathLike, Workspace

if TYPE_CHECKING:
    from semiseg.trainers.base import Trainer


def train(
    dataset: str,
    configuration: str | None = None,
    *,
    trainer: "str | type[Trainer]" = DEFAULT,
    labeled: int | None = None,
    recipe: str = "fast",
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    init_from: PathLike | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Run:
    """Train on a prepared dataset, score the model on its held-out patients, and store it in the workspace."""
    store = Workspace(workspace)
    if resume and overwrite:
        raise SemisegError("Pass --resume or --overwrite, not both.")
    if minutes is not None and (steps is not None or not minutes > 0):
        raise SemisegError("Pass either --steps, or --minutes above 0.")
    if seed < 0:
        raise SemisegError("--seed cannot be negative.")
    Prepared.load(store.dataset_folder(dataset))  # fails before the slow imports
    method = find_trainer(trainer)

    from semiseg.devices import choose_device
    from semiseg.engine.distributed import process_group
    from semiseg.inference.model_files import WEIGHTS, load_model
    from semiseg.jobs.fitting import fit
    from semiseg.jobs.settings import choose_settings
    from semiseg.jobs.setup import Roles, Setup, sides_apart
    from semiseg.trainers.options import parse_options

    given = parse_options(
        method.options, {**(settings or {}), **({} if steps is None else {"steps": steps})}, method.__name__
    )
    with process_group(device):
        chosen = choose_device(device)

        def set_up(prepared: Prepared, planned: str) -> Setup:
            own = choose_settings(method, recipe, given, chosen, int(planned[0]))
            return Setup(prepared, planned, method, Roles.first(prepared, labeled), own, seed)

        found = refreshed(dataset, configuration, workspace)
        setup = set_up(*found) if configuration else sides_apart(set_up, *found)
        prepared, configuration, roles = setup.prepared, setup.configuration, setup.roles
        weights, request = None, {"recipe": recipe, "minutes": minutes, "init_from": None}
        if init_from is not None:
            earlier = Run.open(init_from, workspace)
            plans, weights = load_model(earlier.folder)
            _refuse_leak(earlier, set(plans["semiseg"]["learned_scans"]), prepared)
            setup, request["init_from"] = replace(setup, inherited=plans), file_digest(earlier.folder / WEIGHTS)
        if name is None:
            options = given | {key: request[key] for key in ("minutes", "init_from") if request[key]}
            name = run_name(prepared.name, configuration, method.__name__, len(roles.labeled), seed, recipe, options)
        return fit(setup, store.run_folder(name), chosen, request, resume, overwrite, weights)


def run_name(
    dataset: str, configuration: str, trainer: str, labeled: int, seed: int, recipe: str, options: Mapping[str, Any]
) -> str:
    """Runs that were asked for differently get different names."""
    options = {key: value for key, value in options.items() if key != "checkpoint_minutes"}
    parts = [dataset, configuration, trainer, f"{labeled}labeled", f"seed{seed}"]
    parts += [recipe] * (recipe != "fast") + ([f"{options.pop('steps')}steps"] if "steps" in options else [])
    return "-".join(parts + [digest(options)[:6]] * bool(options))


def _refuse_leak(earlier: Run, learned: set[str], prepared: Prepared) -> None:
    held_out = prepared.cases_of(prepared.split["val"] + prepared.split["test"])
    if leaked := [case.name for case in held_out if prepared.fingerprints[case.name].image.digest in learned]:
        raise SemisegError(
            f"{earlier.folder} was trained on the label of {leaked[0]}, which is held out here, so the scores would "
            "be false. Put that patient in the train split with --patients, or train without --init-from."
        )
