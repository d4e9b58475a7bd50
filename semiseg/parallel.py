"""Threads for work per case: decompression and array code release the GIL, and nothing is imported twice."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from semiseg.errors import SemisegError
from semiseg.limits import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(8, usable_cores())


def workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=_without_openmp)


def _without_openmp() -> None:
    """With a second team of threads, OpenMP stops the first from spinning, and a training step takes 50% longer."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # torch sets a thread's limit on first use, which would undo ours
        threadpool_limits(1, "openmp")  # this thread's only


def in_threads(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = WORKERS,
    alone: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Result]:
    """Yield results in order, working on at most `ahead` more, so that memory stays flat.

    An item that is to run `alone` waits for the others, and then has this thread and every core.
    """
    with workers(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            if alone(item):
                while pending:
                    yield pending.popleft().result()
                yield work(item)
            else:
                pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def or_error(work: Callable[[Item], Result]) -> Callable[[Item], Result | SemisegError]:
    """Return a user error instead of raising it, so that one bad file does not stop the others."""

    def attempt(item: Item) -> Result | SemisegError:
        try:
            return work(item)
        except SemisegError as error:
            return SemisegError(str(error))  # without the traceback, which would keep the scan in memory

    return attempt


def share(items: list[Item], part: str | None) -> list[Item]:
    """The items of part "K/N" of a job array, with K from 1 to N."""
    if part is None:
        return items
    index, _, count = part.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise SemisegError(f"--part {part} should be K/N with K from 1 to N, such as 2/8.")
    return items[int(index) - 1 :: int(count)]
