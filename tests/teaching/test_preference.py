from hypothesis import given
from hypothesis import strategies as st

from polyglance.language.lexicon import Lexicon
from polyglance.teaching.preference import usual_first
from polyglance.teaching.request import Request
from polyglance.teaching.stream import read_material

BY_HEADWORD = [("red", "feuerfarben"), ("fish", "Fisch"), ("red", "rot"), ("red wine", "Rotwein")]


def answer(english, dictionary):
    return Lexicon(usual_first(dictionary)).answer(english)


def test_the_translation_that_longer_entries_use_wins():
    assert answer("red", BY_HEADWORD) == "rot"


def test_a_first_meaning_beats_a_later_one():
    dictionary = [("thus", "hivyo"), ("yes", "hivyo"), ("dog", "mbwa"), ("yes", "ndiyo")]
    assert answer("yes", dictionary) == "ndiyo"


def test_translations_that_stand_together_keep_their_order():
    dictionary = sorted(BY_HEADWORD)
    assert usual_first(dictionary) == dictionary


def test_the_first_dictionary_beats_a_later_one(tmp_path):
    own, large = tmp_path / "own.tsv", tmp_path / "large.tsv"
    own.write_text("red\tknallrot\n")
    large.write_text("".join(f"{english}\t{text}\n" for english, text in BY_HEADWORD))
    material = read_material(Request(("de",), {"dictionary": (own, large)}), "de")
    assert Lexicon(material.dictionary).translations["red"] == ["knallrot", "rot", "feuerfarben"]


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "a b", "c a"]), st.text("xyX ", min_size=1, max_size=3))))
def test_no_pair_is_lost_and_the_entries_keep_their_order(dictionary):
    ordered = usual_first(dictionary)
    assert sorted(ordered) == sorted(dictionary)
    assert list(dict(ordered)) == list(dict(dictionary))
