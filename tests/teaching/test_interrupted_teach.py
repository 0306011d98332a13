import re
from functools import partial

import pytest
from interrupting import KILLED, fill_at_byte, kill_at_byte, kill_before_change, run_command
from tiny import write_dictionary

from polyglance.packs.format import open_pack


@pytest.fixture
def teach(stored_pack, tmp_path):
    inputs = ["--dictionary", write_dictionary(tmp_path / "yy.tsv", "{}ka".format), "--from", stored_pack]
    return ["teach", "yy", *inputs, "--set", "batch=4", "--steps", 3, "--out"]


def test_kills_and_a_full_disk_cost_no_checkpointed_step_and_leave_no_litter(teach, tmp_path):
    out = tmp_path / "packs/broken"
    assert run_command(*teach, tmp_path / "whole")[0] == 0

    # A checkpoint is synced, renamed and tidied up, so this is just before the second one takes the first one's place.
    assert run_command(*teach, out, fault=partial(kill_before_change, 4, ".checkpoint")) == KILLED
    (checkpoint,) = out.parent.glob("*.checkpoint")
    first = checkpoint.read_bytes()
    assert run_command(*teach, out, fault=partial(kill_at_byte, len(first) // 2)) == KILLED
    status, _, errors = run_command(*teach, out, fault=partial(fill_at_byte, len(first) // 2))
    assert status == 1
    assert re.fullmatch(r"Resuming from step 1\.\nError: .*checkpoint cannot be written.* Free some disk.*\n", errors)
    assert (list(out.parent.iterdir()), checkpoint.read_bytes()) == ([checkpoint], first)

    # After two more checkpoints and the pack, only the checkpoint is left to delete.
    assert run_command(*teach, out, fault=partial(kill_before_change, 6, ".checkpoint")) == KILLED
    assert out.exists()
    status, _, errors = run_command(*teach, out)
    assert (status, "Resuming from step 3" in errors) == (0, True)
    timed = {"README.md": None}  # The card gives the minutes.
    assert open_pack(out).checksums | timed == open_pack(tmp_path / "whole").checksums | timed
    assert list(out.parent.iterdir()) == [out]
