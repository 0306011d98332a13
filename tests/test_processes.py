import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import atexit, os, pathlib

@atexit.register
def report():
    names = [task.joinpath("comm").read_text() for task in pathlib.Path("/proc/self/task").iterdir()]
    pathlib.Path(os.environ["RANK"]).write_text(f"{squares} {[name for name in names if 'gloo' in name]}")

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
