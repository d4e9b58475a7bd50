from typing import Annotated

from typer import Argument

from semiseg.cli.options import WorkspaceOption, say
from semiseg.trainers import MODULES, find_trainer


def command(
    name: Annotated[str | None, Argument(help="Show only this method.")] = None, workspace: WorkspaceOption = None
) -> None:
    """List each method, its options and its paper."""
    from semiseg.trainers.options import COMMON, Option

    def line(key: str, option: Option, default: object) -> str:
        shown = "(by device)" if option.planned else str(default).lower()
        return f"    {f'{key}={shown}':28} {option.help}" + f" [{'|'.join(option.choices)}]" * bool(option.choices)

    for method in map(find_trainer, [name] if name else MODULES):
        defaults = {key: option.default for key, option in method.options.items()} | method.fast
        say(f"{method.title(defaults)}: {method.reference}\n  {(method.__doc__ or '').strip()}")
        for key, option in method.options.items():
            if key not in COMMON or key in method.fast:
                say(line(key, option, defaults[key]))
    say("\n".join(["Every method:", *(line(key, option, option.default) for key, option in COMMON.items())]))
