"""Starting other processes that listen on a port."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """A loopback port for a server to listen on. It stays bound, so the system gives it to no one else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # Only Linux lets a second socket bind beside one that does not listen.
            holder.close()
        yield port


def launch_two(*arguments):
    """`--multi_gpu` starts one process a device; where there is no GPU they run on the CPU, over loopback."""
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    with reserved_port() as port:
        address = ["--main_process_ip", "127.0.0.1", "--main_process_port", str(port)]
        run = subprocess.run(
            [*launch, *address, "-m", "polyglance", *map(str, arguments)],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout
