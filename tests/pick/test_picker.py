import pytest
import torch

from polyglance import Picker
from polyglance.errors import ImageError, InputError, LanguageError, LimitError
from polyglance.pick import photos as photos_module
from polyglance.pick import queries
from polyglance.pick.queries import PickQuery


@pytest.fixture
def picker(tiny):
    return Picker(tiny)


def test_probabilities_sum_to_one_over_all_photos_whatever_the_top(picker, photos, monkeypatch):
    everything = picker.pick("crane marshes", photos, top=None).ranking
    monkeypatch.setattr(photos_module, "_LOOKUP_BATCH", 5)
    best = picker.pick("crane marshes", photos, top=3).ranking
    assert sum(match.probability for match in everything) == pytest.approx(1)
    assert [match.image for match in best] == [match.image for match in everything[:3]]
    assert best[0].probability == pytest.approx(everything[0].probability, rel=1e-4)


def test_a_phrase_ranks_the_same_alone_and_among_others(picker, photos):
    together = picker.rank([picker.read(PickQuery("goose")), picker.read(PickQuery("tall crane", "crane"))], photos)[0]
    alone = picker.pick("goose", photos)
    assert [m.probability for m in together.ranking] == pytest.approx([m.probability for m in alone.ranking], rel=1e-4)


def test_a_photo_given_twice_is_ranked_once(picker, photos):
    assert len(picker.pick("goose", [photos / "0.bmp", photos, photos], top=None).ranking) == 12


@pytest.mark.parametrize(("phrase", "sense"), [("crane bird", "wader"), ("device crane", "hoist"), ("geese", "goose")])
def test_the_context_picks_the_word_and_its_sense(picker, ids, phrase, sense):
    result = picker.read(PickQuery(phrase)).pick
    assert (result.senses[0].id, result.gloss) == (ids[sense], result.senses[0].gloss)


@pytest.mark.parametrize("phrase", ["crane", "two cranes", "white horse"])
def test_no_sense_is_forced_on_an_everyday_phrase(picker, phrase):
    reading = picker.read(PickQuery(phrase))
    assert reading.pick.gloss is None
    assert torch.equal(reading.vectors, picker.model.encode_texts([phrase]))


def test_another_languages_article_points_to_no_sense(picker, ids):
    result = picker.read(PickQuery("ein Pferd", lang="de")).pick
    assert (result.word, result.gloss, result.senses[0].id) == ("Pferd", None, ids["horse"])


def test_one_pack_in_place_of_a_list_is_refused_plainly(tiny, tmp_path):
    for pack in ("my-pack", tmp_path):
        with pytest.raises(InputError, match="list of folders"):
            Picker(tiny, packs=pack)


def test_another_listed_sense_can_be_chosen(picker, ids):
    first = picker.read(PickQuery("crane bird"))
    second = picker.read(PickQuery("crane bird", sense=first.pick.senses[1].id))
    assert [sense.id for sense in second.pick.senses] == [ids["hoist"], ids["wader"]]
    assert second.pick.gloss == "lifts heavy loads"
    assert not torch.allclose(first.vectors[0], second.vectors[0])


def test_a_wordnet_file_leads_another_language_to_its_sense(tiny, ids, tmp_path):
    path = tmp_path / "wn.tab"
    path.write_text(f"# A wordnet\n{ids['wader']}\tfin:lemma\tkurki\n")
    result = Picker(tiny, wordnet=path).read(PickQuery("kurki", lang="fi")).pick
    assert (result.language, result.gloss) == ("fi", "a tall wader of marshes")


def test_the_ask_packs_words_serve_pick(picker):
    result = picker.read(PickQuery("Pferd", lang="de-AT")).pick
    assert (result.language, result.understood_as) == ("de-at", "horse")


def test_a_region_does_not_change_the_prompt(picker):
    plain, regional = (picker.read(PickQuery("goose", gloss="a bird", lang=code)) for code in ("en", "en-GB"))
    assert plain.vectors.equal(regional.vectors)


def test_a_short_german_phrase_is_not_taken_for_english(picker):
    assert picker.read(PickQuery("Angeln am See")).pick.language == "de"


def test_an_english_model_refuses_what_it_cannot_read(picker):
    with pytest.raises(LanguageError, match="teach th --task pick"):
        picker.read(PickQuery("นกกระเรียน"))


def test_a_long_gloss_is_cut_after_the_phrase_and_reported(picker):
    one, other = (picker.read(PickQuery(phrase, gloss="very " * 100)) for phrase in ("goose", "horse"))
    assert one.pick.truncated
    assert not torch.allclose(one.vectors, other.vectors)
    assert not picker.read(PickQuery("goose", gloss="a bird")).pick.truncated


def test_without_wordnet_it_works_and_says_so_once(tiny, photos, monkeypatch, capsys):
    monkeypatch.setattr(queries, "find_wordnet", lambda: None)
    queries._say_once.cache_clear()
    picker = Picker(tiny)
    assert all(picker.pick("crane bird", photos, lang="en").ranking for _ in range(2))
    assert capsys.readouterr().err.count("polyglance download") == 1


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"phrase": " ?"}, InputError),
        ({"gloss": "x" * 1001}, LimitError),
        ({"sense": "12345678-n"}, InputError),
        ({"top": 0}, InputError),
        ({"lang": "German!"}, LanguageError),
        ({"photos": "nowhere.jpg"}, ImageError),
        ({"photos": []}, ImageError),
    ],
)
def test_bad_input_is_refused(picker, photos, change, error):
    with pytest.raises(error):
        picker.pick(**{"phrase": "goose", "photos": photos} | change)
