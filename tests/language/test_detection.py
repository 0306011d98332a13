import pytest

from polyglance.errors import LanguageError
from polyglance.packs.finding import find_packs
from polyglance.packs.languages import Languages

WHERE_IS_THE_CAT = {
    "en": "Where is the cat?",
    "bn": "বিড়ালটি কোথায়?",
    "de": "WO IST DIE KATZE",
    "fa": "گربه کجاست؟",
    "id": "Di mana kucingnya?",
    "it": "Dov'è il gatto?",
    "ko": "고양이는 어디에 있나요?",
    "pt": "Onde está o gato?",
    "ru": "Где кошка?",
    "zh": "猫在哪里？",
}


@pytest.fixture(scope="module")
def languages():
    return Languages(find_packs("ask"))


@pytest.mark.parametrize(("code", "question"), WHERE_IS_THE_CAT.items())
def test_each_shipped_language_is_detected(languages, code, question):
    assert languages.resolve(question, None) == code


@pytest.mark.parametrize(
    "question",
    [
        "¿Dónde está el gato?",
        "Où est le chat ?",
        "Якого кольору ця машина?",
        "猫はどこですか",
        "أين القطة؟",
        "Paka yuko wapi?",
    ],
)
def test_a_neighbouring_language_is_refused_with_the_way_to_teach_it(languages, question):
    with pytest.raises(LanguageError, match=r"Choose from en bn de .* `polyglance teach"):
        languages.resolve(question, None)


def test_a_named_language_must_exist_and_fit_the_script(languages):
    assert languages.resolve("Onde está o gato?", "PT_br") == "pt"
    with pytest.raises(LanguageError, match="no pack for the language sw"):
        languages.resolve("Paka yuko wapi?", "sw")
    with pytest.raises(LanguageError, match="script of en"):
        languages.resolve("猫在哪里？", "en")
