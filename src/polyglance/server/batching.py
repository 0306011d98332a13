"""A bounded queue in front of one worker thread, which takes the requests that can share work together."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from polyglance.server.refusals import busy

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_STOPPING = "The server is stopping"


@dataclass(eq=False)
class _Job(Generic[Shared, Item, Result]):
    shared: Shared
    item: Item
    future: Future[Result] = field(default_factory=Future)


class Batcher(Generic[Shared, Item, Result]):
    """Calls `work(shared, items)` for the oldest request and those waiting with an equal `shared`.

    `work` gives a result or an error for each item. Nothing waits for company: a batch is whatever arrived while
    the last one ran, so a lone request loses no time.
    """

    def __init__(
        self, work: Callable[[Shared, list[Item]], Sequence[Result | Exception]], room: int, batch: int = 16
    ) -> None:
        self._work, self._room, self._batch = work, room, batch
        self._waiting: list[_Job[Shared, Item, Result]] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1)
        self._closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, shared: Shared, item: Item) -> Future[Result]:
        """Cancelling the future before its turn gives up its place."""
        job: _Job[Shared, Item, Result] = _Job(shared, item)
        with self._lock:
            if self._closed:
                raise busy(_STOPPING)
            if len(self._waiting) >= self._room:
                raise busy()
            self._waiting.append(job)
            self._thread.submit(self._run_next)
        job.future.add_done_callback(self._forget)
        return job.future

    def close(self) -> None:
        """Turn away the waiting requests and any new ones. The batch in hand is finished."""
        with self._lock:
            self._closed = True
            waiting, self._waiting = self._waiting, []
        for job in waiting:
            if job.future.set_running_or_notify_cancel():
                job.future.set_exception(busy(_STOPPING))
        self._thread.shutdown(wait=False)

    def _forget(self, future: Future[Result]) -> None:
        with self._lock:
            self._waiting = [job for job in self._waiting if job.future is not future]

    def _run_next(self) -> None:
        with self._lock:
            jobs = [job for job in self._waiting if job.shared == self._waiting[0].shared][: self._batch]
            self._waiting = [job for job in self._waiting if job not in jobs]
        if jobs := [job for job in jobs if job.future.set_running_or_notify_cancel()]:
            for job, result in zip(jobs, self._attempt(jobs), strict=True):
                if isinstance(result, Exception):
                    job.future.set_exception(result)
                else:
                    job.future.set_result(result)

    def _attempt(self, jobs: list[_Job[Shared, Item, Result]]) -> Sequence[Result | Exception]:
        """If a whole batch fails, say on one language's damaged pack, each request runs alone to find whose it is."""
        try:
            return self._work(jobs[0].shared, [job.item for job in jobs])
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        return [result for job in jobs for result in self._attempt([job])]


def on_passing_thread(work: Callable[..., Result], *arguments: object) -> Result:
    """Call `work` on a thread that ends with it.

    Every thread that has run torch keeps its own OpenMP workers. Once those outnumber the cores, OpenMP puts workers to
    sleep between operations, which slows each question by a quarter. So only the thread that answers may live on.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # A daemon, so that Ctrl-C need not wait for it.
    return outcome.result()
