"""Sharing work between the processes that `accelerate launch` starts. One process alone imports nothing."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def is_main_process() -> bool:
    return process_count() == 1 or int(os.environ.get("RANK", "0")) == 0


@cache
def process_group() -> Any:
    """Join the other processes, over gloo where there is no GPU."""
    # Imported after the group is made, as `transformers` would, this keeps it alive in its default arguments.
    import torch.distributed.nn
    from accelerate import PartialState

    state = PartialState(cpu=not torch.cuda.is_available())
    # A thread of the group that is still freeing tensors when Python shuts down aborts the process.
    atexit.register(state.destroy_process_group)
    return state


def gather(value: T) -> list[T]:
    """Every process's value, in rank order. All processes must call this together."""
    if process_count() == 1:
        return [value]
    from accelerate.utils import gather_object

    process_group()
    return list(gather_object([value]))


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while chunk := list(islice(source, size)):
        yield chunk


def shared_map(work: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    """`map`, with the jobs dealt out to the processes in turn. Every process gets every result, in order."""
    rank = process_group().process_index if process_count() > 1 else 0
    for deal in chunks(jobs, process_count()):
        for results in gather([work(job) for job in deal[rank : rank + 1]]):
            yield from results
