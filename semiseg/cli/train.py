from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli import options
from semiseg.cli.options import pairs, say
from semiseg.trainers import DEFAULT


def command(
    dataset: options.Dataset,
    configuration: options.Configuration = None,
    trainer: options.TrainerName = DEFAULT,
    labeled: Annotated[int | None, Option(help="Use the labels of only the first N training patients.")] = None,
    recipe: options.Recipe = "fast",
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    seed: int = 0,
    settings: options.Settings = None,
    name: Annotated[str | None, Option(help="The run's name. By default it is made from the arguments.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run, or start it if nothing was saved.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run, once the new one is done.")] = False,
    init_from: Annotated[str | None, Option(metavar="RUN", help="Start from an earlier model's weights.")] = None,
    device: options.Device = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Train a model, and score it on the held-out patients."""
    from semiseg.reports.summaries import describe_run

    run = semiseg.train(
        dataset,
        configuration,
        trainer=trainer,
        labeled=labeled,
        recipe=recipe,
        steps=steps,
        minutes=minutes,
        seed=seed,
        settings=pairs(settings),
        name=name,
        resume=resume,
        overwrite=overwrite,
        init_from=init_from,
        device=device,
        workspace=workspace,
    )
    say(describe_run(run.record))
    say(f"Model: {run.folder}")
