import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglance.errors import InputError
from polyglance.language.lexicon import Lexicon
from polyglance.pick.translation import translate
from polyglance.pick.wordnet import WordNet, download_wordnet, find_wordnet, read_lemmas

LEXICON = Lexicon([("crane", "gru"), ("hoist", "gru"), ("red", "rosso"), ("ab", "ab"), ("ba", "ab")])


@given(st.text(max_size=12) | st.sampled_from(["bird", "Cranes", "white horse", "whitecap", "zzz", " ", "00000201-n"]))
def test_any_text_finds_only_synsets_that_have_it(wordnet_files, text):
    wordnet = WordNet(wordnet_files[0])
    found = wordnet.senses(text)
    assert bool(found) == (text in ("bird", "Cranes", "white horse", "whitecap"))
    assert wordnet.synset(text) is None


@given(st.text("ab gru rosso,é1", max_size=40))
def test_a_translation_stays_small_and_its_coverage_a_share(text):
    translation = translate(text, LEXICON)
    assert len(translation.readings) <= 6
    assert 0 <= translation.coverage <= 1


def test_every_meaning_of_a_word_is_a_reading_and_names_are_kept():
    assert translate("gru Liebherr", LEXICON).readings == ("crane Liebherr", "hoist Liebherr")


def test_both_forms_of_a_wordnet_file_are_read(tmp_path):
    path = tmp_path / "wn.tab"
    path.write_text(
        "02012849-n\tgru\n02012849-n\tita:lemma\tla_gru\n02012849-n\tita:def\t0\tun uccello\n00005526-v\tfare\n"
    )
    lemmas = read_lemmas(path)
    assert (lemmas.words, lemmas.definitions) == ({"02012849-n": ["gru", "la gru"]}, {"02012849-n": "un uccello"})


def test_a_download_is_found_afterwards_and_a_bad_one_leaves_nothing(tmp_path, wordnet_files, monkeypatch, ids):
    monkeypatch.delenv("WNSEARCHDIR")
    with tarfile.open(tmp_path / "good.tar.gz", "w:gz") as archive:
        archive.add(wordnet_files[0], "WordNet-3.0/dict")
    (tmp_path / "short.tar.gz").write_bytes((tmp_path / "good.tar.gz").read_bytes()[:200])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in ("short.tar.gz", "absent.tar.gz"):
            with pytest.raises(InputError, match="could not be downloaded"):
                download_wordnet(f"{address}/{name}")
        assert not (tmp_path / "data").exists()
        folder = download_wordnet(f"{address}/good.tar.gz")
        server.shutdown()
    assert find_wordnet() == folder
    assert WordNet(folder).senses("goose")[0].id == ids["goose"]
