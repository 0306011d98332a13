import io
import os

import numpy as np
import pytest
from PIL import Image

from polyglance import images
from polyglance.errors import ImageError, LimitError
from polyglance.images import check_photo, find_photos, load_photo

# What a camera stores for each EXIF orientation, given the upright picture.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def upright():
    image = Image.new("RGB", (96, 64), "blue")
    image.paste("red", (0, 0, 48, 32))
    return image


def is_red(pixel):
    return pixel[0] > 200 and pixel[1] < 70 and pixel[2] < 70


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright_from_bytes_and_from_pil(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright().transpose(STORED_AS[orientation]) if orientation > 1 else upright()
    content = saved(stored, kind, exif=exif)
    for source in (content, Image.open(io.BytesIO(content))):
        photo = load_photo(source)
        assert photo.size == photo.pixels.size == (96, 64)
        assert is_red(photo.pixels.getpixel((10, 10)))
        assert not is_red(photo.pixels.getpixel((80, 10)))


def test_a_reduced_decode_still_reports_the_full_size():
    photo = load_photo(saved(upright().resize((3200, 2400)), "JPEG"), at_least=300)
    assert photo.size == (3200, 2400)
    assert 300 <= photo.pixels.height < 700


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_art_on_a_clear_ground_stays_visible(mode, ink):
    art = Image.new("RGBA", (20, 20), (ink, ink, ink, 0))
    art.paste((ink, ink, ink, 255), (5, 5, 15, 15))
    pixels = load_photo(saved(art.quantize() if mode == "P" else art.convert(mode), "PNG")).pixels
    assert abs(pixels.getpixel((10, 10))[0] - pixels.getpixel((1, 1))[0]) > 150


def test_16_bit_grey_is_scaled_not_clipped():
    ramp = Image.fromarray(np.array([[0, 32768, 65535]], np.uint16))
    assert np.asarray(load_photo(saved(ramp, "PNG")).pixels)[0, :, 0].tolist() == [0, 128, 255]


def test_a_red_cmyk_jpeg_is_red():
    assert is_red(load_photo(saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")).pixels.getpixel((4, 4)))


def test_heic_loads():
    from tiny import STORED

    photo = load_photo(STORED.parents[1] / "corner.heic")
    assert photo.size == (96, 64)
    assert is_red(photo.pixels.getpixel((10, 10)))


@pytest.mark.parametrize("shape", [(1, 3, 3), (3, 1, 3), (1, 1), (1, 500, 4), (5, 7, 1)])
def test_arrays_are_height_by_width_however_thin(shape):
    assert load_photo(np.full(shape, 0.5)).size == (shape[1], shape[0])


def test_bad_photos_are_named_with_the_cause(tmp_path):
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "cut.png").write_bytes(saved(Image.effect_noise((99, 99), 50), "PNG")[:2000])
    os.mkfifo(tmp_path / "pipe.jpg")
    causes = {"text.jpg": "not a photo", "cut.png": "damaged", "gone.jpg": "does not exist", "pipe.jpg": "not a photo"}
    for name, cause in causes.items():
        with pytest.raises(ImageError, match=f"{name}.*{cause}"):
            load_photo(tmp_path / name)
    with pytest.raises(ImageError, match="shape"):
        load_photo(np.zeros((3, 50, 50)))


@pytest.mark.filterwarnings("ignore:Image size")
def test_limits_are_checked_from_the_header_and_leave_pillow_as_it_was(monkeypatch):
    before = Image.MAX_IMAGE_PIXELS
    check_photo(b"P4\n15000 15000\n")  # Past Pillow's own limit, within ours.
    for side in (16_000, 60_000):
        with pytest.raises(LimitError, match="250 megapixels"):
            load_photo(f"P4\n{side} {side}\n".encode())
    assert before == Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(images, "MAX_BYTES", 10)
    with pytest.raises(LimitError, match="MB"):
        load_photo(saved(upright(), "PNG"))


def test_folders_are_searched_in_order_without_hidden_files_or_loops(tmp_path):
    for name in ("b.JPG", "a/z.png", "a/notes.txt", ".trash/x.jpg", "._b.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list(find_photos(tmp_path)) == [str(tmp_path / "a/z.png"), str(tmp_path / "b.JPG")]
