import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import atexit, contextlib, os, pathlib, time

def gloo_threads():
    for task in pathlib.Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if "gloo" in (name := task.joinpath("comm").read_text()):
                yield name

@atexit.register
def report():
    for _ in range(600):  # A thread stays listed for a moment after it has been joined.
        if not (left := list(gloo_threads())):
            break
        time.sleep(0.1)
    pathlib.Path(os.environ["RANK"]).write_text(f"{squares} {left}")

from polyglance.processes import shared_map
squares = list(shared_map(lambda number: number**2, range(5)))
from transformers import SiglipModel
import torch._dynamo
"""


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads Linux's list of threads")
def test_two_processes_get_every_result_and_leave_no_thread_to_abort_their_exit(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    subprocess.run([*launch, "--nproc-per-node", "2", "script.py"], cwd=tmp_path, check=True, timeout=300)
    assert [(tmp_path / rank).read_text() for rank in "01"] == ["[0, 1, 4, 9, 16] []"] * 2
