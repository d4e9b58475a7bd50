"""`trainers`: each method with its options."""

from collections.abc import Iterator

from semiseg.records.settings import COMMON, Option, Settings
from semiseg.trainers import MODULES, find_trainer


def list_trainers(name: str | None) -> Iterator[str]:
    """The lines for one method, or for all."""
    for method in map(find_trainer, [name] if name else MODULES):
        defaults = {key: option.default for key, option in method.options.items()} | method.fast
        yield f"{method.title(Settings().changed(defaults))}: {method.reference}"
        yield from (f"  {line.strip()}" for line in (method.__doc__ or "").splitlines() if line.strip())
        own = [key for key in method.options if key not in COMMON or key in method.fast]
        yield from (_line(key, method.options[key], defaults[key]) for key in own)
    yield "Every method:"
    yield from (_line(key, option, option.default) for key, option in COMMON.items())


def _line(key: str, option: Option, default: object) -> str:
    shown = "(by device)" if option.planned else str(default).lower()
    return f"    {f'{key}={shown}':28} {option.help}" + f" [{'|'.join(option.choices)}]" * bool(option.choices)
