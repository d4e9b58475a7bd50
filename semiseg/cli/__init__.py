"""The command line. It parses, calls and prints; each command imports what it needs, so --help is instant."""

import atexit
import gc
import importlib
import logging
import os
import sys
import warnings
from typing import Annotated

import typer

from semiseg import __version__
from semiseg.errors import Interrupted, SemisegError

COMMANDS = (
    *("run", "review", "accept", "demo", "check", "plan-and-preprocess", "train", "predict", "evaluate"),
    *("report", "suggest", "benchmark", "runs", "trainers"),
)
INTERRUPTED = 75  # EX_TEMPFAIL: a scheduler script can requeue on it

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name in COMMANDS:
    _module = f"list_{_name}" if _name in ("runs", "trainers") else _name.replace("-", "_")
    app.command(_name)(importlib.import_module(f"semiseg.cli.{_module}").command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"semiseg {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    workspace: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Segment medical scans from a few labels. Try `semiseg demo`, then `semiseg run` on your own folders."""
    if workspace:
        os.environ["SEMISEG_WORKSPACE"] = workspace


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_warning = record.levelno >= logging.WARNING
        tqdm.write("Warning: " * is_warning + record.getMessage(), sys.stderr if is_warning else sys.stdout)
        sys.stdout.flush()


def main() -> None:
    # Searching torch's objects for garbage, while it loads and again at exit, is a quarter of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")  # the libraries' own; ours are logged
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("semiseg")
    log.handlers, log.propagate = [_Printer()], False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        app(prog_name="semiseg")
    except Interrupted as error:
        print(error, file=sys.stderr)
        sys.exit(INTERRUPTED)
    except SemisegError as error:
        sys.exit("\n".join(f"Error: {line}" for line in str(error).splitlines()))
    except OSError as error:
        sys.exit(
            f"Error: {error.filename or 'A file'}: {error.strerror or error}. Check the path, permissions and space."
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        sys.exit("Error: Out of memory. Close other jobs, or lower patch, pool_mb or the batch with --set.")
