import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from tiny import SAMPLES
from torch.nn import functional as F

from polyglance import Picker
from polyglance.errors import ModelError
from polyglance.models.catalog import MATCHING, MULTILINGUAL, model_folder
from polyglance.models.clip import ClipModel
from polyglance.pick.wordnet import find_wordnet

TEXTS = ["a cat", "a much longer text about a dog"]


@pytest.mark.parametrize(("kind", "saving"), [("CLIP", {}), ("Siglip", {"max_shard_size": "40KB"}), ("Siglip2", {})])
def test_both_towers_agree_with_transformers(make_model, photos, kind, saving):
    import transformers

    folder = make_model(kind, **saving)
    model, photo = ClipModel(folder), Image.open(photos / "0.bmp")
    tokens = transformers.PreTrainedTokenizerFast.from_pretrained(folder)(TEXTS, padding="max_length", max_length=48)
    pixels = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)(photo, return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(folder)(torch.tensor(tokens["input_ids"]), **pixels)
    assert torch.allclose(model.encode_texts(TEXTS), theirs.text_embeds, atol=1e-4)
    assert torch.allclose(model.encode_photos([model.prepare_photo(photo)]), theirs.image_embeds, atol=1e-4)
    assert torch.allclose(model.encode_texts(TEXTS[:1]), model.encode_texts(TEXTS)[:1], atol=1e-5)


def test_case_does_not_matter(tiny):
    assert torch.equal(*ClipModel(tiny).encode_texts(["Red  CAR", "red car"]))


@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (3, 4000)])
def test_tiny_and_thin_photos_are_encoded(tiny, size):
    model = ClipModel(tiny)
    assert model.encode_photos([model.prepare_photo(Image.new("RGB", size, "red"))]).shape == (1, 24)


def test_damaged_weights_and_other_kinds_of_model_are_refused(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny, tmp_path / "copy"))
    (folder / "model.safetensors").write_bytes(b"broken")
    with pytest.raises(ModelError, match="damaged"):
        ClipModel(str(folder)).encode_texts(["a"])
    (folder / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ModelError, match="not a CLIP or SigLIP"):
        ClipModel(str(folder))


@pytest.mark.real
def test_the_real_models_pick_offline():
    for model in (MATCHING, MULTILINGUAL):
        model_folder(model.name, model.files)
    arguments = [sys.executable, "-m", "polyglance", "pick", "eine Katze mit Augen", SAMPLES, "--word", "Katze"]
    printed = subprocess.check_output(arguments, env=os.environ | {"HF_HUB_OFFLINE": "1"}, text=True)
    assert printed.splitlines()[0] == str(SAMPLES / "cat.jpg")


@pytest.mark.real
def test_siglip_2_matches_colours_in_any_language_and_from_a_folder():
    picker = Picker()
    colours = [(name, Image.new("RGB", (64, 64), name)) for name in ("green", "red")]
    assert picker.pick("a red square", colours).best.image == "red"
    chinese = picker.pick("绿色", colours)
    assert (chinese.best.image, chinese.language) == ("green", "zh")
    alone = ClipModel(str(model_folder(MATCHING.name, MATCHING.files))).encode_texts(TEXTS[:1])
    assert F.cosine_similarity(alone, picker.model.encode_texts(TEXTS)[:1]) > 0.999
    if find_wordnet():
        assert "shrub" in picker.pick("andromeda tree", colours[:1]).gloss
