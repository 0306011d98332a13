"""Each limit, exactly met and just passed. Those of a request are in `server/test_request_limits.py`."""

import os
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from interrupting import cap_memory, in_a_process
from PIL import Image
from tiny import Scripted

from polyglance import Answerer
from polyglance.errors import LimitError
from polyglance.images import load_photo
from polyglance.tables import read_table

caps_memory = pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")


def blank_bitmap(path, width, height):
    """Its file is all holes, and it decodes to one byte a pixel."""
    path.write_text(f"P4\n{width} {height}\n")
    os.truncate(path, path.stat().st_size + -(-width // 8) * height)
    return path


@caps_memory
def test_250_megapixels_load_in_little_more_memory_than_the_decoded_photo(tmp_path):
    path = blank_bitmap(tmp_path / "a.pbm", 20_000, 12_500)
    photo = in_a_process(load_photo, path, 224, fault=partial(cap_memory, 500_000_000))
    assert (photo.size, photo.pixels.getextrema()) == ((20_000, 12_500), ((255, 255),) * 3)
    with pytest.raises(LimitError, match=r"a\.pbm needs more memory"):
        in_a_process(load_photo, path, 224, fault=partial(cap_memory, 50_000_000))


@caps_memory
@pytest.mark.parametrize("size", [(20_000, 12_501), (250_000_001, 1)])
def test_more_pixels_are_refused_before_any_is_decoded(tmp_path, size):
    with pytest.raises(LimitError, match="250 megapixels"):
        in_a_process(load_photo, blank_bitmap(tmp_path / "a.pbm", *size), fault=partial(cap_memory, 50_000_000))


@pytest.mark.parametrize("size", [(1_000_000, 2), (2, 1_000_000)])
def test_a_long_strip_is_shortened_before_a_model_resizes_it(size):
    photo = load_photo(Image.new("L", size, 128), at_least=224)
    assert (photo.size, max(photo.pixels.size) <= 16_384, photo.pixels.getextrema()[0]) == (size, True, (128, 128))


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "I;16"])
def test_reducing_by_tiles_leaves_no_seam_and_keeps_one_scale_of_brightness(mode):
    ramp = Image.linear_gradient("L").resize((1100, 2100))
    image = Image.fromarray(np.asarray(ramp).astype(np.uint16) * 257) if mode == "I;16" else ramp.convert(mode)
    assert load_photo(image, at_least=100).pixels.tobytes() == ramp.convert("RGB").reduce(3).tobytes()


def test_a_photo_may_take_200_mb_and_no_more(tmp_path):
    Image.new("RGB", (8, 8)).save(path := tmp_path / "a.png")
    os.truncate(path, 200_000_000)
    assert load_photo(path).size == (8, 8)
    os.truncate(path, 200_000_001)
    with pytest.raises(LimitError, match="200 MB"):
        load_photo(path)


def test_a_question_may_have_1000_characters_and_no_more():
    ask = partial(Answerer(Scripted()).ask, Image.new("RGB", (8, 8)), lang="en")
    assert ask("café " * 200).answer == "red"
    with pytest.raises(LimitError, match="1,001 characters; the limit is 1,000"):
        ask("café " * 200 + "?")


@pytest.mark.parametrize(
    ("header", "row"),
    [("image,question\n", '{}.jpg,"Red, or blue?"\n'), ("", '{{"image": "{}", "question": "Who?"}}\n')],
)
def test_ten_times_the_rows_are_read_in_the_same_memory(tmp_path, header, row):
    def peak(rows):
        (tmp_path / "rows").write_text(header + "".join(map(row.format, range(rows))))
        tracemalloc.start()
        try:
            assert sum(not each.error for each in read_table(tmp_path / "rows", ["image", "question"])) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(500) + 300_000 > peak(5000)  # Keeping the rows would take over 2 MB more.
