import xml.etree.ElementTree as ET

import pytest
from PIL import Image
from tiny import Scripted

from polyglance import Answerer, Evidence, Query
from polyglance.ask.choices import Choice, read_answers, resolve_choices
from polyglance.ask.drawing import draw
from polyglance.errors import ImageError, InputError, LanguageError, LimitError
from polyglance.language.lexicon import Lexicon


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (200, 100), "white").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_taught_language_is_detected_answered_in_and_given_spans(stored_pack, photo):
    answer = Answerer(Scripted(), [stored_pack]).ask(photo, "🙂 Erehwo sio ehto taco?")
    assert (answer.language, answer.understood_as) == ("zz", "where is the cat?")
    assert (answer.answer, answer.answer_english, answer.alternatives[0].answer) == ("dero", "red", "eulbo")
    assert answer.evidence == (Evidence("taco", (18, 22), (0, 25, 100, 100), 0.9),)


def test_each_photo_is_encoded_once_and_a_bad_query_costs_only_itself(photo):
    model = Scripted()
    questions = ["Who is it?", " ", "Where is the cat?", "a" * 1001, "Who is it?"]
    queries = [*(Query(photo, q) for q in questions), Query("gone.jpg", "Who is it?"), Query(photo, "Who?", "xx")]
    kinds = [type(result).__name__ for result in Answerer(model).ask_many(queries)]
    assert kinds == [
        "Answer",
        InputError.__name__,
        "Answer",
        LimitError.__name__,
        "Answer",
        ImageError.__name__,
        LanguageError.__name__,
    ]
    assert (model.encoded, model.asked) == (1, ["Who is it?", "Where is the cat?"])


def test_a_follow_up_reuses_the_photo_until_it_is_edited(photo):
    answerer = Answerer(model := Scripted())
    answerer.ask(photo, "Who is it?")
    answerer.ask(photo, "Where is it?")
    assert model.encoded == 1
    Image.new("RGB", (400, 100)).save(photo)
    assert answerer.ask(photo, "Where is it?").evidence[0].box[2] == 200


def test_an_image_changed_in_place_is_looked_at_again():
    answerer, image = Answerer(model := Scripted()), Image.new("RGB", (8, 8))
    answerer.ask(image, "Who is it?")
    answerer.ask(image, "Who is it?")
    assert model.encoded == 2


def test_closed_answers_come_back_as_the_user_wrote_them(stored_pack, photo):
    answerer = Answerer(Scripted(), [stored_pack])
    for listed, expected in ((["Godo", "taco"], "Godo"), (["Dog", "cat"], "godo")):
        answer = answerer.ask(photo, "tahwo sio sihto?", "zz", listed)
        assert (answer.answer, answer.answer_english) == (expected, "dog")


def test_the_whole_list_decides_the_language_of_an_ambiguous_answer():
    german = Lexicon([("boat", "Boot"), ("car", "Auto"), ("three", "drei")])
    assert list(resolve_choices(["boot", "shoe"], german, None)) == ["boot", "shoe"]
    assert resolve_choices(["Boot", "Auto", "drei"], german, None) == {
        "boat": Choice("boat", "Boot"),
        "car": Choice("car", "Auto"),
        "3": Choice("three", "drei"),
    }


def test_an_answer_file_may_have_a_header_and_gaps(tmp_path):
    (tmp_path / "answers.csv").write_text('\ufeffAnswer;\r\n\r\nred;\r\n"blue"\r\nred\r\n', "utf-8")
    assert read_answers(tmp_path / "answers.csv") == ["red", "blue"]


def test_drawings_show_the_boxes_and_keep_markup_as_text(photo, tmp_path):
    answer = Answerer(Scripted()).ask(photo, "Where is the\x1b <script>&?", "en")
    draw(photo, answer, tmp_path / "out.svg")
    assert "<script>&" in [node.text for node in ET.parse(tmp_path / "out.svg").iter()]
    draw(photo, answer, tmp_path / "out.png")
    drawn = Image.open(tmp_path / "out.png")
    assert drawn.getpixel((99, 70)) != drawn.getpixel((150, 70)) == (255, 255, 255)
    with pytest.raises(InputError, match="overwrite the photo"):
        draw(photo, answer, photo)
