"""Real processes that die, or run out of disk or memory, at a chosen point of their work and not at a chosen time.

They are forked from one server that has done the imports. Forking pytest itself would copy torch's threads' locks.
"""

import gc
import io
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from itertools import count

import psutil

from polyglance.errors import PolyglanceError

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "polyglance.cli.app",
        "polyglance.ask.answerer",
        "polyglance.pick.picker",
        "polyglance.models.clip_photo",
        "polyglance.teaching.recipes.reader",
        "transformers.models.clip.modeling_clip",
        "matplotlib.backends.backend_svg",
        "matplotlib.figure",
        "torch._dynamo",
    ]
)
_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate")
KILLED = "killed"


def in_a_process(work, *arguments, fault=None):
    """What `work` returns or raises, or KILLED. `fault` is a function of this module with its arguments bound."""
    results, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_run, args=(sender, dict(os.environ), fault, work, arguments), daemon=True)
    with results:
        with sender:
            process.start()
        try:
            assert results.poll(600), "The process hangs."
            if isinstance(result := results.recv(), PolyglanceError):
                raise result
            return result
        except EOFError:
            process.join()
            assert process.exitcode in (-signal.SIGKILL, -signal.SIGXFSZ)
            return KILLED
        finally:
            process.kill()
            process.join()


def run_command(*arguments, fault=None):
    """(exit status, standard output, standard error), or KILLED. Training saves a checkpoint after every step."""
    return in_a_process(_command, *map(str, arguments), fault=fault)


def kill_before_change(number, name=""):
    """SIGKILL just before the `number`th change, from 0, to a file or folder with `name` in its path."""
    changes = count()

    def watch(event, details):
        change = event in _CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if change and name in str(details[0]) and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def kill_at_byte(size):
    """The system kills the process in the middle of the write, by Python or by C, that takes a file past `size`."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    fill_at_byte(size)


def fill_at_byte(size):
    """The write that takes a file past `size` stops there and fails, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def cap_memory(more):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + more,) * 2)


def _run(sender, environment, fault, work, arguments):
    import torch

    gc.freeze()  # Or the first full collection copies every page of the server.
    os.environ.clear()
    os.environ.update(environment)
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)
    if fault:
        fault()
    try:
        sender.send(work(*arguments))
    except PolyglanceError as error:
        sender.send(error)


def _command(*arguments):
    from polyglance.cli.app import main
    from polyglance.pick import cache
    from polyglance.teaching import loop

    loop.CHECKPOINT_SECONDS, cache.SETTLED_NS = -1, 0  # So that no clock decides what is written.
    sys.argv = ["polyglance", *arguments]
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0, out.getvalue(), errors.getvalue()
