import io
import os
import subprocess
import sys

import pytest
from PIL import Image
from tiny import SAMPLES

from polyglance import Answerer, Query
from polyglance.benchmarks.grounding import iou
from polyglance.models.catalog import ANSWERS, model_folder

pytestmark = pytest.mark.real

COFFEE = SAMPLES / "coffee.jpg"
IS_THERE_A_SPOON = {
    "en": ("Is there a spoon in the picture?", "spoon", "yes"),
    "bn": ("ছবিতে কি কোনো চামচ আছে?", "চামচ", "হ্যাঁ"),
    "de": ("Ist auf dem Bild ein Löffel?", "Löffel", "ja"),
    "fa": ("آیا در تصویر قاشق هست؟", "قاشق", "بله"),
    "id": ("Apakah ada sendok di gambar ini?", "sendok", "ya"),
    "it": ("C'è un cucchiaio nella foto?", "cucchiaio", "sì"),
    "ko": ("사진에 숟가락이 있나요?", "숟가락이", "네"),
    "pt": ("Há uma colher na foto?", "colher", "sim"),
    "ru": ("Есть ли на фото ложка?", "ложка", "да"),
    "zh": ("图片里有勺子吗？", "勺子", "有"),
}


@pytest.fixture(scope="module")
def answerer():
    return Answerer()


@pytest.mark.parametrize("code", IS_THERE_A_SPOON)
def test_ten_languages_get_the_same_box_and_an_answer_of_their_own(answerer, code):
    question, phrase, yes = IS_THERE_A_SPOON[code]
    answer = answerer.ask(COFFEE, question)
    assert (answer.language, answer.answer, answer.evidence[0].phrase) == (code, yes, phrase)
    assert iou(answer.evidence[0].box, answerer.ask(COFFEE, IS_THERE_A_SPOON["en"][0]).evidence[0].box) > 0.9
    assert answer.confidence > answer.alternatives[0].confidence


@pytest.mark.parametrize("question", ["Is there a zebra?", "What color is the zebra?"])
def test_an_absent_thing_gets_no_box(answerer, question):
    answer = answerer.ask(COFFEE, question)
    assert answer.evidence == ()
    assert answer.answer == "no" or question.startswith("What")


def test_the_thing_that_answers_is_tied_to_the_question_word(answerer):
    answer = answerer.ask(COFFEE, "Was ist in der Tasse?")
    assert answer.answer == "Kaffee"
    assert {evidence.phrase for evidence in answer.evidence} == {"Was", "Tasse"}


def test_left_and_right_follow_the_photo(answerer):
    question = "Is the spoon to the left or to the right of the cup?"
    mirrored = Image.open(COFFEE).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert [answerer.ask(photo, question).answer for photo in (COFFEE, mirrored)] == ["right", "left"]


def test_batch_mates_and_orientation_change_neither_answer_nor_box(answerer):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.open(COFFEE).transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)
    alone = answerer.ask(Image.open(COFFEE), "What color is the cup?")
    mates = ["Why?", "What color is the cup?", "Is the long spoon that lies on the saucer made of metal or of wood?"]
    together = answerer.ask_many([Query(file.getvalue(), question, "en") for question in mates])[1]
    assert together.answer == alone.answer
    assert together.confidence == pytest.approx(alone.confidence, abs=0.03)
    assert iou(together.evidence[0].box, alone.evidence[0].box) > 0.95


def test_a_question_that_the_reader_cannot_follow_gets_a_low_confidence(answerer):
    assert answerer.ask(COFFEE, "Ist frubel wanzig krolten bumpfe?", "de").confidence < 0.3


def test_a_copy_of_the_model_in_a_folder_answers_alike_offline(answerer):
    folder = model_folder(ANSWERS.name, ANSWERS.files)
    expected = answerer.ask(COFFEE, "Wo ist der Löffel?")
    arguments = [sys.executable, "-m", "polyglance", "ask", COFFEE, expected.question, "--model", folder]
    printed = subprocess.check_output(arguments, env=os.environ | {"HF_HUB_OFFLINE": "1"}, text=True)
    assert f"  {expected.answer}  " in printed
    assert "[1] Löffel" in printed


def test_photos_that_share_a_pass_keep_their_own_answers_and_boxes(answerer):
    photos, questions = sorted(COFFEE.parent.glob("*.jpg")), ["What is in the middle?", "Is there a cat or a cup?"]
    queries = [Query(photo.read_bytes() + b" ", question, "en") for photo in photos for question in questions]
    for query, together in zip(queries, answerer.ask_many(queries), strict=True):
        alone = answerer.ask(query.image + b" ", query.question, "en")
        assert (together.answer, len(together.evidence)) == (alone.answer, len(alone.evidence))
        for one, other in zip(together.evidence, alone.evidence, strict=True):
            assert one.box == pytest.approx(other.box, abs=8)


def test_an_unknown_noun_lowers_the_confidence_and_is_not_read_as_a_swear_word(answerer):
    known, unknown = (answerer.ask(COFFEE, f"Какого цвета {noun}?", "ru") for noun in ("ложка", "куздра"))
    assert unknown.confidence < min(0.3, known.confidence)
    assert "fuck" not in unknown.understood_as
