import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglance.errors import InputError
from polyglance.tables import DELIMITERS, read_records, read_table, spreadsheet_safe

CLEAN = [{"image": "a.jpg", "question": "Rot, oder grün?"}, {"image": "b.jpg", "question": "Who?"}]


def rows(tmp_path, content, name="batch.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_table(path, ["image", "question"], ["id"]))


@pytest.mark.parametrize(
    "content",
    [
        'image,question\na.jpg,"Rot, oder grün?"\nb.jpg,Who?',
        "\ufeffImage ; QUESTION\r\n\r\na.jpg ; Rot, oder grün?\r\n;\r\nb.jpg;Who?\r\n",
        "sep=;\nMy questions;;\n\nnote;question;image\nx;Rot, oder grün?;a.jpg\n;Who?;b.jpg\n",
        "image\tquestion\ra.jpg\tRot, oder grün?\rimage\tquestion\rb.jpg\tWho?\t\r",
        '{"image": "a.jpg", "Question": "Rot, oder grün?"}\n\n{"question": "Who?", "image": "b.jpg", "id": null}',
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(tmp_path, content):
    assert [row.cells for row in rows(tmp_path, content)] == CLEAN
    assert [row.cells for row in rows(tmp_path, gzip.compress(content.encode()), "batch.csv.gz")] == CLEAN


def test_a_bad_row_names_its_line_and_costs_only_itself(tmp_path):
    content = b'image,question\na.jpg,red, or blue?\nb.jpg,\nc.jpg,gr\xfcn?\nd.jpg,"open\ne.jpg,fine'
    found = rows(tmp_path, content)
    for row, cause in zip(
        found, ("line 2, has more cells", "line 3, has no question", "line 4, is not UTF-8"), strict=False
    ):
        assert cause in row.error
    assert [row.cells["question"] for row in found[3:]] == ['"open', "fine"]
    assert [bool(row.error) for row in rows(tmp_path, '{"image": "a", "question": 1}\n[1]\n{"im')] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.jpg,Who?", "no header"),
        ("", "no header"),
        ("image,question".encode("utf-16"), "UTF-8"),
        ("image,question,Image", "two columns"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        rows(tmp_path, content)


@given(
    st.lists(st.lists(st.text('ab é,;|\t"\n', min_size=1, max_size=5).map(lambda s: f"x{s}x"), min_size=1, max_size=3)),
    st.sampled_from(DELIMITERS),
)
def test_whatever_a_spreadsheet_writes_is_read_back(table, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(table)
    assert [cells for _, cells in read_records(text.getvalue().split("\n"), delimiter)] == table


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", " =1"])
def test_text_never_becomes_a_formula(cell):
    assert spreadsheet_safe(cell) == f"'{cell}"
