from functools import partial
from itertools import count

import pytest
import torch
from interrupting import KILLED, in_a_process, kill_before_change

from polyglance.errors import PackError
from polyglance.packs.finding import by_language, find_packs, taught_folder
from polyglance.packs.format import Manifest, check_destination, open_pack, write_pack

MANIFEST = Manifest("ask", "reader", ["zz"], "some/model")


def test_a_kill_at_any_point_of_replacing_a_pack_leaves_the_old_or_the_new_and_a_rerun_tidies_up(user_folders):
    folder, served = taught_folder() / "mine", ""
    for change in count():
        write_pack(folder, MANIFEST, {"o": torch.ones(1)}, {}, overwrite=True)
        assert list(folder.parent.iterdir()) == [folder]
        new = partial(write_pack, folder, MANIFEST, {}, {"new.txt": "new"}, overwrite=True)
        if in_a_process(new, fault=partial(kill_before_change, change)) != KILLED:
            break
        pack = by_language(find_packs("ask"))["zz"]
        assert pack == open_pack(folder)
        assert all(pack.file(name) for name in pack.checksums)
        served += "n" if "new.txt" in pack.checksums else "o" if folder.exists() else "_"
        with pytest.raises(PackError, match="--overwrite"):
            check_destination(folder, overwrite=False)
    assert served.strip("on") == "_"  # One of the kills came between the two renames.
    assert list(folder.parent.iterdir()) == [folder]
