import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglance.errors import InputError
from polyglance.language.pairs import read_dictionary, read_phrasebook, read_sentences

CLEAN = [("dog", "mbwa"), ("car", "gari"), ("car", "motokaa"), ("red", "nyekundu"), ("table", "meza ndogo")]


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "words.txt").write_text(content, "utf-8")
        return tmp_path / "words.txt"

    return write


@pytest.mark.parametrize(
    "content",
    [
        "dog\tmbwa\ncar\tgari\ncar\tmotokaa\nred\tnyekundu\ntable\tmeza ndogo",
        "dog mbwa\ncar\tgari\ncar motokaa\nred nyekundu\ntable meza ndogo",
        '\ufeffEnglish,Swahili\r\nDog,mbwa\r\ncar,"gari, motokaa"\r\n,\r\nred,nyekundu (rangi)\r\ntable,meza ndogo',
        "My word list;\n\nKiswahili;English\nmbwa;dog\ngari, motokaa;car\nnyekundu;red\nmeza ndogo;table",
        "mbwa\tdog\ngari / motokaa\tcar\nnyekundu\tred\nmeza ndogo\ttable",
        "dog,mbwa\ncar,gari,motokaa\nred,nyekundu\ntable,meza ndogo",
        "# mine\nid,word,translation,note\n1,dog,mbwa,pet\n2,car,gari; motokaa,\n3,red,nyekundu,\n4,table,meza ndogo,",
        "1\tdog\tmbwa\n2\tcar\tgari|motokaa\n3\tred\tnyekundu\n4\ttable\tmeza ndogo",
    ],
)
def test_dictionaries_as_people_make_them_read_like_a_clean_one(file, content):
    assert read_dictionary(file(content)) == CLEAN


def test_an_unnamed_third_column_is_refused_by_line(file):
    with pytest.raises(InputError, match="line 2, has more than two columns"):
        read_dictionary(file("dog\tmbwa\ncar\tgari\tnoun\nred\tnyekundu"))


def test_sentences_keep_their_commas_and_quotes(file):
    pairs = [('"Yes," he said.', '"Ndiyo," alisema.'), ("Is it red, or blue?", "Ni nyekundu, au bluu?")]
    assert read_sentences(file("".join(f"{a}\t{b}\n" for a, b in pairs))) == pairs


def test_a_phrasebook_keeps_slots_and_dropped_words_and_skips_unfilled_lines(file):
    content = "# note\nthe\t\nWhere is {A}\t{A} iko wapi\ndog\t?\ncat\tpaka"
    assert read_phrasebook(file(content)) == [("the", ""), ("where is {A}", "{A} iko wapi"), ("cat", "paka")]


def test_a_slot_that_the_english_lacks_is_refused_by_line(file):
    with pytest.raises(InputError, match=r"line 2: the translation has \{B\}"):
        read_phrasebook(file("dog\tmbwa\nwhere is {A}\t{B} iko wapi"))


@given(content=st.lists(st.sampled_from([*'\t,;|"\n #(', "dog", "english", "word", "ü", "{A}", "1"])).map("".join))
def test_any_text_gives_pairs_or_a_plain_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_text(content, "utf-8")
    for read in (read_dictionary, read_phrasebook, read_sentences):
        with contextlib.suppress(InputError):
            assert all(english for english, _ in read(path))


def test_a_few_space_separated_lines_after_many_tabbed_ones_are_kept(file):
    content = "".join(f"dog{number}\tmbwa{number}\n" for number in range(3000)) + "is ni\n"
    assert read_dictionary(file(content))[-1] == ("is", "ni")
