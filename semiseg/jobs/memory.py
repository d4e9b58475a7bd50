"""Starting again with a smaller batch when the device runs out of memory."""

import gc
import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from semiseg.devices import describe
from semiseg.engine import distributed
from semiseg.errors import SemisegError
from semiseg.jobs.request import Request, divide_batch
from semiseg.records.settings import Settings

log = logging.getLogger(__name__)
Result = TypeVar("Result")


def within_memory(
    work: Callable[[Settings], Result],
    request: Request,
    settings: Settings,
    device: torch.device,
    may_restart: Callable[[], bool],
) -> Result:
    while True:
        try:
            return work(settings)
        except torch.OutOfMemoryError as error:
            smaller = divide_batch(request.method, settings, 2)
            # A change part-way, in one process only or to a published batch would not be the run that was asked for.
            if smaller == settings or not may_restart() or distributed.world_size() > 1 or request.recipe == "paper":
                remedy = "lower" if may_restart() else "resume on a larger device, or start again with a lower"
                raise SemisegError(
                    f"{describe(device)} ran out of memory. Free it, or {remedy} patch, pool_mb or batch (--set)."
                ) from error
            log.warning(f"Out of memory; starting again with {smaller.labeled_batch} + {smaller.unlabeled_batch}.")
            settings = smaller
        finally:
            gc.collect()  # a trainer and its stepper refer to each other
            torch.cuda.empty_cache()
