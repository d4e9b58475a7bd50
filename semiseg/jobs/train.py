"""`train`: from a user's arguments to a request and its training set."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from semiseg.errors import SemisegError
from semiseg.files import file_digest
from semiseg.jobs.finished import Run
from semiseg.jobs.prepare import refreshed
from semiseg.planners.prepared import Prepared
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.workspace import PathLike, Workspace

if TYPE_CHECKING:
    from semiseg.jobs.request import EarlierModel
    from semiseg.trainers.base import Trainer

log = logging.getLogger(__name__)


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
    """Train on a prepared dataset, score the model on its held-out patients, and store it in the workspace.

    Args:
        dataset: A name given to `prepare`.
        configuration: "2d" or "3d_fullres". By default the planner's choice.
        trainer: A method's name, a .py file with one of your own, or its class.
        labeled: Use the labels of only this many training patients, the first ones.
        recipe: "fast", "best" (three times as long) or "paper".
        steps: The run's length.
        minutes: Or a time budget for the whole call, scoring included.
        seed: Decides the initial weights and every random draw.
        settings: Values for what `semiseg trainers` lists.
        name: The run's name. By default it is made from the arguments.
        resume: Continue the run of that name, or start it if nothing was saved.
        overwrite: Replace the run of that name, once the new one is done.
        init_from: A run or model folder whose weights, network and spacing to start from.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where datasets and runs are kept.
    """
    store, started = Workspace(workspace), time.monotonic()
    given = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    if resume and overwrite:
        raise SemisegError("Pass --resume or --overwrite, not both.")
    if minutes is not None and ("steps" in given or not minutes > 0):
        raise SemisegError("Pass either --steps, or --minutes above 0.")
    if seed < 0:
        raise SemisegError("--seed cannot be negative.")
    Prepared.load(store.dataset_folder(dataset))  # fails before the slow imports
    method = find_trainer(trainer)

    from semiseg.devices import choose_device
    from semiseg.engine.distributed import process_group
    from semiseg.jobs.budget import Deadline
    from semiseg.jobs.choosing import with_choices
    from semiseg.jobs.fitting import fit
    from semiseg.jobs.request import Request, parse_options
    from semiseg.jobs.scoring import SCANS_FOR_USUAL_SCORE
    from semiseg.planners.training_set import TrainingSet, first_patients

    request = Request(method, recipe, parse_options(method, given), seed, minutes)
    with process_group(device):
        chosen = choose_device(device)
        prepared, planned = refreshed(dataset, configuration, workspace)
        cases = TrainingSet(prepared, planned, first_patients(prepared, labeled))
        if init_from is not None:
            request = replace(request, earlier=_earlier_model(Run.open(init_from, workspace), prepared))
        cases, request = with_choices(cases, request, chosen, free_configuration=not configuration)
        scans = max(len(cases.validation), SCANS_FOR_USUAL_SCORE) + len(prepared.cases_of(cases.roles.test))
        folder = store.run_folder(request.name(cases) if name is None else name)
        return fit(
            cases, request, folder, chosen, resume=resume, overwrite=overwrite, deadline=Deadline(started, scans)
        )


def _earlier_model(earlier: Run, prepared: Prepared) -> "EarlierModel":
    from semiseg.inference.model_files import WEIGHTS, load_model
    from semiseg.jobs.request import EarlierModel

    plans, weights = load_model(earlier.folder)
    held_out, learned = prepared.cases_of(prepared.split["val"] + prepared.split["test"]), set(plans.info.learned_scans)
    if leaked := [case.name for case in held_out if prepared.fingerprints[case.name].image.digest in learned]:
        raise SemisegError(
            f"{earlier.folder} was trained on the label of {leaked[0]}, which is held out here, so the scores would "
            "be false. Put that patient in the train split with --patients, or train without --init-from."
        )
    return EarlierModel(plans, weights, file_digest(earlier.folder / WEIGHTS))
