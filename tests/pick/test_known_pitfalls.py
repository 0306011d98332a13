"""What users of other tools that match text and photos have reported going wrong."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import torch
from PIL import Image

from polyglance import Picker
from polyglance.models.catalog import MATCHING
from polyglance.models.clip import ClipModel


def test_the_language_reaches_the_model_from_the_option_and_from_a_row(command, tiny, photos, tmp_path):
    def readings(*arguments):
        results = map(json.loads, command("pick", *arguments, "--model", tiny, "--json")[1].splitlines())
        return [(result["language"], result["understood_as"]) for result in results]

    (tmp_path / "rows.csv").write_text("phrase,lang\nHut,\nHut,en\n")
    assert readings("Hut", photos, "--lang", "de") == [("de", "hat")]
    assert readings("--batch", tmp_path / "rows.csv", "--images", photos, "--lang", "de") == [
        ("de", "hat"),
        ("en", None),
    ]


def test_similarity_belongs_to_the_pair_and_probability_to_the_candidates(tiny, photos):
    picker = Picker(tiny)
    among = picker.pick("goose", photos, lang="en").best
    alone = picker.pick("goose", among.image, lang="en").best
    assert among.probability < alone.probability == 1
    assert alone.similarity == pytest.approx(among.similarity, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_huge_file_in_a_folder_is_named_and_the_rest_are_ranked(tiny, photos):
    (photos / "0.ppm").write_text("P6\n20000 20000\n255\n")
    result = Picker(tiny).pick("goose", photos, lang="en", top=None)
    assert (len(result.ranking), len(result.skipped)) == (12, 1)
    assert "0.ppm is over the limit" in result.skipped[0]


def test_after_download_the_default_model_needs_no_network_and_matches_its_folder(
    command, make_model, photos, tmp_path, monkeypatch
):
    """The hub is played by a folder, of which only the files that are asked for reach the hub client's cache."""
    folder = Path(make_model("Siglip"))

    def download(name, allow_patterns):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(snapshot.name)
        for file in allow_patterns:
            shutil.copy(folder / file, snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert command("download")[0] == 0

    def offline(*_, **__):
        pytest.fail("The network was used.")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    monkeypatch.setattr(socket, "getaddrinfo", offline)
    monkeypatch.setattr(socket.socket, "connect", offline)
    assert command("pick", "crane bird", photos)[0] == 0
    named, local, photo = ClipModel(MATCHING.name), ClipModel(str(folder)), Image.open(photos / "0.bmp")
    assert torch.equal(named.encode_texts(["a cat"]), local.encode_texts(["a cat"]))
    assert torch.equal(*(model.encode_photos([model.prepare_photo(photo)]) for model in (named, local)))
