import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglance.language.lexicon import Lexicon
from polyglance.language.reader import Reading

PAIRS = [
    ("dog", "собака"),
    ("table", "탁자"),
    ("fire", "消防"),
    ("fire truck", "消防车"),
    ("cup", "Tasse"),
    ("one", "یک"),
]
LEXICON = Lexicon([*PAIRS, ("orange", "orange"), ("orange (fruit)", "Apfelsine"), ("and", "und"), ("red", "rot")])


@pytest.mark.parametrize(
    ("text", "phrase", "english"),
    [
        ("Вижу СОБАКУ?", "СОБАКУ", "dog"),
        ("큰 탁자는", "탁자는", "table"),
        ("有消防车吗", "消防车", "fire truck"),
        ("🙂 Kaffeetasse", "Kaffeetasse", "cup"),
        ("يك", "يك", "one"),
    ],
)
def test_entries_are_found_through_case_inflection_and_compounds(text, phrase, english):
    (match,) = LEXICON.matches(text)
    assert (text[slice(*match.span)], match.english) == (phrase, (english,))


def test_an_answer_takes_the_sense_that_the_question_calls_for():
    assert LEXICON.answer("orange", "what color is it?") == "orange"
    assert LEXICON.answer("orange", "what fruit is it?") == "Apfelsine"
    assert LEXICON.answer("red and orange") == "rot und orange"
    assert LEXICON.answer("zebra") == "zebra"


@given(
    st.lists(st.sampled_from([*(word for _, word in PAIRS), " ", "\u0301", "👩‍🚀", "İ", "ﷺ", "\u200c"])).map("".join)
)
def test_matches_are_ordered_slices_of_the_text(text):
    ends = [0, *(end for match in LEXICON.matches(text) for end in match.span), len(text)]
    assert ends == sorted(ends)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 6)), min_size=1, max_size=5))
def test_a_phrase_maps_to_a_span_that_holds_its_head_word(sources):
    links = tuple(((2 * i, 2 * i + 1), (start, start + size)) for i, (start, size) in enumerate(sources))
    reading = Reading("x " * len(links), links, (0.0,))
    start, end = reading.source_span((0, len(reading.english)))
    assert (
        min(s[0] for _, s in links) <= start <= links[-1][1][0] < links[-1][1][1] <= end <= max(s[1] for _, s in links)
    )
    assert reading.source_span((90, 91)) is None
