"""Benchmark files that were converted, edited or saved again."""

import json

import pytest

from polyglance.benchmarks.grounding import read_boxes
from polyglance.benchmarks.retrieval import read_task
from polyglance.benchmarks.semeval import pair_files
from polyglance.benchmarks.xgqa import Item, read_xgqa
from polyglance.errors import InputError
from polyglance.teaching.gqa import read_questions

QUESTION = {"question": "How many?", "answer": "3", "imageId": "7"}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "caption": "A cat?"}],
    "categories": [{"id": 1, "name": " cat "}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": ["1", "2.5", "30", "40"], "tokens_positive": [[2, 5]]}],
}


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


@pytest.mark.parametrize("change", [{"answer": 3}, {"answer": " 3 "}, {"imageId": 7}, {"types": None}])
def test_numbers_and_stray_spaces_in_xgqa_do_not_make_an_answer_wrong(file, change):
    assert read_xgqa(file("de.json", {"1": QUESTION | change})) == [Item("1", "7.jpg", "How many?", "3", "")]


@pytest.mark.parametrize("name", QUESTION)
@pytest.mark.parametrize("gap", [None, " "])
def test_a_gap_in_xgqa_is_named_instead_of_scored(file, name, gap):
    with pytest.raises(InputError, match=f"record 12 has no {name}"):
        read_xgqa(file("de.json", {"12": QUESTION | {name: gap}}))


def test_box_numbers_stored_as_text_are_added_not_joined(file):
    box = (1, 2.5, 31, 42.5)
    assert read_boxes(file("INSTANCES.JSON", COCO)) == {"a.jpg": {"cat": [box]}}
    assert read_boxes(file("boxes.csv", 'image,phrase,box\na.jpg,cat,"[1, 2.5, 31, 42.5]"')) == {
        "a.jpg": {"cat": [box]}
    }
    assert read_questions(file("train.json", COCO))[0].links[0].box == box


@pytest.mark.parametrize("box", ["1234", [50, 50, 10, 10], [0, 0, "nan", 1], [1, 2, 3]])
def test_what_is_not_a_box_is_refused(file, box):
    with pytest.raises(InputError, match=r"boxes\.jsonl.*\[x0, y0, x1, y1\]"):
        read_boxes(file("boxes.jsonl", {"image": "a.jpg", "phrase": "cat", "box": box}))


def test_a_file_that_lost_its_tabs_is_the_one_that_is_blamed(file):
    data, gold = file("it.data.txt", "gru,gru cenerina,1.jpg,2.jpg\n"), file("it.gold.txt", "1.jpg\n")
    with pytest.raises(InputError, match=r"No line has a tab in .*it\.data\.txt"):
        pair_files([data, gold])
    with pytest.raises(InputError, match=r"labels\.tsv .* separated by tabs"):
        read_task(file("labels.tsv", "n02012849;gru\n"))
