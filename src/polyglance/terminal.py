"""Messages and progress bars. They go to standard error, which leaves standard output to the results."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from polyglance.processes import is_main_process
from polyglance.text import printable

T = TypeVar("T")

messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str, style: str = "dim") -> None:
    if is_main_process():
        messages.print(printable(message), style=style)


def progress_bar(show: bool = True) -> Progress:
    """A bar with the time left. It shows only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=messages,
        transient=True,
        redirect_stdout=False,
        disable=not (show and messages.is_terminal and is_main_process()),
    )


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
