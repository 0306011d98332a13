"""What users of other tools that answer questions or draw boxes have reported going wrong."""

import json
import shutil
import xml.etree.ElementTree as ET

import pytest
from PIL import Image, ImageOps
from tiny import Scripted, write_dictionary

from polyglance import Answerer
from polyglance.errors import ModelError
from polyglance.models.protocols import Region, Reply
from polyglance.packs.finding import SHIPPED
from polyglance.packs.format import open_pack


class BoxesWhatIsLit(Scripted):
    def answer(self, photos, questions, choices=None):
        box = tuple(x / side for x, side in zip(photos[0].getbbox(), photos[0].size * 2, strict=True))
        return [Reply((("yes", 1.0),), (Region((0, 3), box, 1.0),)) for _ in questions]


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.setattr("polyglance.ask.answerer.load_answer_model", lambda *_: Scripted())
    Image.new("RGB", (200, 100), "white").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_the_language_reaches_the_model_from_the_option_and_from_a_row(command, stored_pack, photo):
    def languages(*arguments):
        out = command("ask", *arguments, "--pack", stored_pack, "--json")[1]
        return [json.loads(line)["language"] for line in out.splitlines()]

    question, batch = "Where is the cat?", photo.with_name("rows.csv")
    batch.write_text(f"image,question,lang\nphoto.png,{question},\nphoto.png,{question},en\n")
    assert (languages(photo, question), languages(photo, question, "--lang", "zz")) == (["en"], ["zz"])
    assert languages("--batch", batch, "--lang", "zz") == ["zz", "en"]


def test_teaching_prints_both_scores_changes_no_other_language_and_leaves_nothing_random(
    command, stored_pack, photo, user_folders
):
    def replies(code, question):
        answerer = Answerer(packs=[stored_pack])
        return [answerer.ask(photo, question, code) for _ in range(2)]

    before = replies("zz", "tahwo roloco sio ehto godo?")
    dictionary = write_dictionary(photo.with_name("yy.tsv"), "{}ka".format)
    out = command("teach", "yy", "--dictionary", dictionary, "--from", stored_pack, "--steps", 2, "--set", "batch=4")[1]
    scores = Answerer().languages.packs["yy"].manifest.scores
    assert out.split()[-2:] == [f"{score:.3f}" for when in ("before", "after") for score in scores[when].values()]
    assert replies("zz", "tahwo roloco sio ehto godo?") == before
    first, second = replies("yy", "whatka colorka iska theka dogka?")
    assert first == second


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_gives_the_upright_box_from_a_path_and_from_pil(tmp_path, orientation):
    stored, exif = Image.new("RGB", (64, 32)), Image.Exif()
    stored.paste("white", (8, 4, 24, 12))
    exif[0x0112] = orientation
    stored.save(path := tmp_path / "photo.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path)).getbbox()
    for source in (path, Image.open(path)):
        assert Answerer(BoxesWhatIsLit()).ask(source, "Who is it?", "en").evidence[0].box == expected


def test_tiny_and_thin_photos_are_answered(tiny_blip):
    answerer = Answerer(tiny_blip[0])
    for size in ((1, 1), (5000, 1), (3, 4000)):
        assert answerer.ask(Image.new("RGB", size, "red"), "Who is it?", "en", ["man"]).answer == "man"


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_huge_file_in_a_folder_is_named_and_the_rest_are_answered(command, photo):
    photo.with_name("a.ppm").write_text("P6\n20000 20000\n255\n")
    status, out, errors = command("ask", photo.parent, "Where is the cat?")
    assert (status, "photo.png" in out, "a.ppm is over the limit" in errors) == (1, True, True)


def test_a_png_has_numbers_that_the_legend_explains_and_an_svg_has_the_words(command, photo):
    def drawn(word, name):
        status, legend, _ = command(
            "ask", photo, f"Where is the big {word}", "--lang", "en", "--draw", photo.parent / name
        )
        assert (status, f"[1] {word}" in legend) == (0, True)
        return photo.with_name(name).read_bytes()

    assert drawn("گربه", "a.png") == drawn("cat", "b.png")
    assert "گربه" in [node.text for node in ET.fromstring(drawn("گربه", "a.svg")).iter()]


def test_weights_that_are_not_finite_give_an_error_not_an_answer(tiny_blip, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny_blip[0], tmp_path / "blip")
    weights = load_file(tiny_blip[0] / "model.safetensors")
    weights["vision_model.post_layernorm.bias"] = weights["vision_model.post_layernorm.bias"] * float("nan")
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match="not finite"):
        Answerer(folder).ask(Image.new("RGB", (8, 8)), "Who is it?", "en")


def test_the_shipped_confidences_were_close_to_the_accuracy_on_held_out_questions():
    after = open_pack(SHIPPED / "blip-answers").manifest.scores["after"]
    assert max(score for name, score in after.items() if "calibration error" in name) < 0.1
