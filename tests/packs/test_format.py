import json
import os
import shutil

import pytest
import torch

from polyglance.errors import PackError, StorageError
from polyglance.language.lexicon import Lexicon
from polyglance.language.pairs import read_word_list
from polyglance.language.reader import Reader
from polyglance.models.multilingual import MultilingualEncoder
from polyglance.packs.finding import SHIPPED, by_language, find_packs, taught_folder
from polyglance.packs.format import Manifest, open_pack, quantized, write_pack

MANIFEST = Manifest("ask", "reader", ["de"], "some/model")


def test_a_pack_of_format_1_still_opens_whole_and_reads(stored_pack):
    pack = open_pack(stored_pack)
    assert all(pack.file(name).is_file() for name in pack.checksums)
    reader = Reader.load(pack, MultilingualEncoder(torch.device("cpu"), pack.manifest.base_model))
    tokens = reader.tokenize("tahwo roloco sio ehto godo?", Lexicon(read_word_list(pack.word_list("zz"))))
    assert reader.read([tokens])[0].english == "what color is the dog?"


def test_what_is_saved_comes_back_within_rounding(tmp_path):
    tensors = {"large": torch.randn(300, 100), "small": torch.randn(5), "ids": torch.arange(3)}
    loaded = write_pack(tmp_path / "pack", MANIFEST, quantized(tensors), {}).tensors()
    torch.testing.assert_close(loaded, tensors, atol=0.03, rtol=0)


def test_damaged_newer_and_foreign_packs_are_refused_by_name(stored_pack, tmp_path):
    folder = shutil.copytree(stored_pack, tmp_path / "mine")
    with pytest.raises(PackError, match=r"mine was taught for encoder, not other/model"):
        open_pack(folder).require_base("other/model")
    os.truncate(folder / "weights.safetensors", 1000)
    with pytest.raises(PackError, match=r"mine is damaged: weights\.safetensors"):
        open_pack(folder).tensors()
    for content, cause in ((json.dumps({"format": 2}), "has format 2"), ("{", "is damaged"), ("[]", "is damaged")):
        (folder / "pack.json").write_text(content)
        with pytest.raises(PackError, match=f"mine {cause}"):
            open_pack(folder)


def test_nothing_is_replaced_unasked_and_a_failed_write_keeps_the_old_pack(tmp_path, monkeypatch):
    write_pack(tmp_path / "pack", MANIFEST, {"a": torch.ones(1)}, {})
    with pytest.raises(PackError, match="--overwrite"):
        write_pack(tmp_path / "pack", MANIFEST, {}, {})
    with pytest.raises(PackError, match="is not a pack"):
        write_pack(tmp_path, MANIFEST, {}, {}, overwrite=True)
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(StorageError, match="pack cannot be written: No space"):
        write_pack(tmp_path / "pack", MANIFEST, {"b": torch.ones(1)}, {}, overwrite=True)
    assert list(open_pack(tmp_path / "pack").tensors()) == ["a"]
    assert [path.name for path in tmp_path.iterdir()] == ["pack"]


def test_a_taught_pack_takes_over_only_its_own_language(user_folders):
    write_pack(taught_folder() / "mine", MANIFEST, {}, {})
    packs = by_language(find_packs("ask"))
    assert (packs["de"].folder.name, packs["pt"].folder.parent) == ("mine", SHIPPED)


def test_the_shipped_packs_are_whole_open_and_small():
    packs = [open_pack(path.parent) for path in SHIPPED.glob("*/pack.json")]
    assert {pack.manifest.licence for pack in packs} == {"CC BY-SA 4.0"}
    assert sum(pack.file(name).stat().st_size for pack in packs for name in pack.checksums) < 40e6
