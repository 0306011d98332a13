import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from polyglance import Picker
from polyglance.errors import StorageError
from polyglance.files import cache_folder
from polyglance.models.clip import ClipModel
from polyglance.pick import cache
from polyglance.pick import photos as module
from polyglance.pick.photos import PhotoEncoder


class Counting(ClipModel):
    encoded, fail_after = 0, None

    def encode_photos(self, prepared):
        if self.encoded == self.fail_after:
            raise KeyboardInterrupt
        self.encoded += len(prepared)
        return super().encode_photos(prepared)


def vectors(model, folder):
    parts = PhotoEncoder(model).stream([str(folder)])
    return {os.path.relpath(n, folder): v for part in parts for n, v in zip(part.names, part.vectors(), strict=True)}


def test_cached_photos_need_no_image_tower(tiny, photos):
    first = Picker(tiny).pick("goose", photos)
    picker = Picker(tiny)
    assert picker.pick("goose", photos) == first
    assert picker.model._photo is None


def test_an_edit_that_keeps_size_and_time_is_noticed(tiny, photos, paint):
    model, path = ClipModel(tiny), photos / "0.bmp"
    before, stat = vectors(model, photos), path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:  # The file system's clock may not have ticked yet.
        paint(path, 5)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert torch.equal(vectors(model, photos)["0.bmp"], before["5.bmp"])


def test_moved_photos_are_not_encoded_again_and_deleted_ones_are_gone(tiny, photos):
    model = Counting(tiny)
    before = vectors(model, photos)
    (photos / "1.bmp").replace(photos / "0.bmp")
    after = vectors(model, photos)
    assert "1.bmp" not in after
    assert torch.equal(after["0.bmp"], before["1.bmp"])
    assert model.encoded == 12


def test_a_file_changed_a_moment_ago_gets_no_stamp(photos, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_NS", 10**12)
    assert cache.stamps([str(photos / "0.bmp")]) == [None]


def test_each_model_has_its_own_vectors(tiny, make_model, photos):
    other = ClipModel(make_model("CLIP", seed=1))
    assert not torch.allclose(vectors(ClipModel(tiny), photos)["0.bmp"], vectors(other, photos)["0.bmp"])


def test_an_interruption_loses_only_the_batch_in_hand(tiny, photos, monkeypatch):
    monkeypatch.setattr(module, "ENCODE_BATCH", 4)
    stopped, resumed = Counting(tiny), Counting(tiny)
    stopped.fail_after = 8
    with pytest.raises(KeyboardInterrupt):
        vectors(stopped, photos)
    assert len(vectors(resumed, photos)) == 12
    assert resumed.encoded == 4


def test_several_connections_fill_one_cache_at_once(tiny, photos, monkeypatch):
    monkeypatch.setattr(module, "ENCODE_BATCH", 2)
    model = ClipModel(tiny)
    with ThreadPoolExecutor(4) as pool:
        assert [len(found) for found in pool.map(lambda _: vectors(model, photos), range(4))] == [12] * 4


def test_photos_in_memory_never_reach_the_disk(tiny, photos):
    uploads = [("a.bmp", (photos / "0.bmp").read_bytes()), ("bad.jpg", b"text"), (photos / "1.bmp").read_bytes()]
    result = Picker(tiny).pick("goose", uploads)
    assert {match.image for match in result.ranking} == {"a.bmp", "2"}
    assert result.skipped[0].startswith("bad.jpg is not a photo")
    assert not cache_folder().exists()


def test_a_damaged_cache_is_named(tiny, photos):
    model = ClipModel(tiny)
    vectors(model, photos)
    next(cache_folder().glob("photos/*.sqlite")).write_bytes(b"rubbish" * 500)
    with pytest.raises(StorageError, match=r"photo cache .* delete it"):
        vectors(model, photos)


def test_two_processes_share_the_photos_and_the_rows(tiny, tmp_path, paint):
    for number in range(40):
        paint(tmp_path / "many" / f"{number}.bmp", number)
    (tmp_path / "rows.csv").write_text("phrase\n" + "goose\n" * 70)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    pick = ["pick", "--batch", "rows.csv", "--images", "many", "--out", "out.jsonl", "--model", tiny, "--top", "99"]
    subprocess.run([*launch, "--nproc-per-node", "2", "-m", "polyglance", *pick], cwd=tmp_path, check=True, timeout=300)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [len(row["ranking"]) for row in rows] == [40] * 70
