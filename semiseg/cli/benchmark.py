import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

import semiseg
from semiseg.cli import options
from semiseg.cli.options import fail_on, pairs, say
from semiseg.errors import SemisegError
from semiseg.trainers import DEFAULT, MODULES


def command(
    dataset: options.Dataset,
    configuration: options.Configuration = None,
    trainers: Annotated[str, Option(metavar="A,B|all")] = f"{DEFAULT},Supervised",
    labeled: Annotated[str | None, Option(metavar="3,7", help="Numbers of labelled patients. Default: all.")] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds, from 0.")] = 1,
    recipe: options.Recipe = "fast",
    steps: options.Steps = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=A[,B]", help="Repeatable. Several values make a grid.")
    ] = None,
    variants: Annotated[
        list[str] | None, Option("--variant", metavar="KEY=A,KEY=B", help="One row of an ablation. Repeatable.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="ROW", help="What the other rows are tested against. Default: Supervised, or the first."),
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="Folder for the tables and the plot.")] = None,
    part: options.Part = None,
    device: options.Device = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Compare trainers, label counts and settings over seeds."""
    if labeled and not all(count.strip().isdecimal() for count in labeled.split(",")):
        raise SemisegError(f"--labeled {labeled} should be whole numbers, such as 3,7.")
    counts = [int(count) for count in labeled.split(",")] if labeled else []
    names = list(MODULES) if trainers == "all" else [name.strip() for name in trainers.split(",")]
    given = pairs(settings)
    grid = {key: given.pop(key).split(",") for key in list(given) if "," in given[key]}
    rows = [pairs(variant.split(",")) for variant in variants or []] or [{}]
    rows = [row | dict(zip(grid, values)) for row in rows for values in itertools.product(*grid.values())]

    result = semiseg.benchmark(
        dataset,
        configuration,
        trainers=names,
        labeled=counts,
        seeds=seeds,
        recipe=recipe,
        steps=steps,
        settings=given,
        variants=rows,
        baseline=baseline,
        output=output,
        part=part,
        device=device,
        workspace=workspace,
    )
    say(f"{result.table}\nTables and plot: {result.folder}")
    fail_on(result.problems)
