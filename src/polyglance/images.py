"""The one image loader: any source in, an upright 8-bit RGB photo out."""

import io
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageStat, UnidentifiedImageError

from polyglance.errors import ImageError, LimitError, PolyglanceError

pi_heif.register_heif_opener()

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000
MAX_BYTES = 200_000_000
# Pillow reads more, but some of its other formats (EPS, for one) run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif"),
    *(".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"),
)
# Threads decode huge photos in turn and shrink them at once, so memory never holds several of them.
_HUGE_PIXELS = 30_000_000
_one_huge_decode = threading.Lock()
_TILE = 1024
# Resizing takes memory in proportion to the longer side, however short the other one is.
_LONGEST_SIDE = 16_384
_UPRIGHT: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Photo:
    """`size` is the upright original's width and height; `pixels` may have been decoded smaller."""

    pixels: Image.Image
    size: tuple[int, int]


def source_name(source: ImageSource) -> str | None:
    """The path of a photo that has one."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def load_photo(source: ImageSource, at_least: int | None = None, name: str | None = None) -> Photo:
    """Decode a photo. With `at_least`, a large one may come back reduced, but with no side under that many pixels,
    unless it is a long, thin strip.

    `name` is what errors call a source that has no path.
    """
    with _opened(source, name) as image:
        width, height = image.size
        if at_least and image is not source:
            image.draft(None, (at_least, at_least))
        with _one_huge_decode if image.width * image.height > _HUGE_PIXELS else nullcontext():
            image.load()
            # TIFF turns itself upright while loading, and its header size is already the upright one.
            if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in (5, 6, 7, 8):
                width, height = height, width
            factor = (
                max(min(image.size) // (3 * at_least), math.ceil(max(image.size) / _LONGEST_SIDE)) if at_least else 1
            )
            pixels = _on_a_ground(_reduced(image, factor))
            if image is not source:
                image.close()
        turn = _UPRIGHT.get(orientation)
        return Photo(pixels if turn is None else pixels.transpose(turn), (width, height))


def check_photo(source: ImageSource, name: str | None = None) -> None:
    """Raise what `load_photo` would for a file's header and size, without decoding any pixel."""
    with _opened(source, name):
        pass


def find_photos(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield `path` itself, or every photo under a folder in name order. Hidden entries and folder links are skipped."""
    if not Path(path).is_dir():
        yield os.fspath(path)
        return
    try:
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError:
        yield os.fspath(path)  # Loading it gives the error that names it.
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from find_photos(entry.path)
        elif entry.name.lower().endswith(SUFFIXES):
            yield entry.path


class _PillowLimit:
    """Lifts Pillow's process-wide pixel limit to ours, only while one of our loads is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loads = 0
        self._theirs = Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._loads:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._loads += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._loads -= 1
            if not self._loads:
                Image.MAX_IMAGE_PIXELS = self._theirs


_pillow_limit = _PillowLimit()


@contextmanager
def _opened(source: ImageSource, name: str | None) -> Iterator[Image.Image]:
    name = name or source_name(source) or "The input"
    too_large = f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        with _pillow_limit, _open(source, name) as image:
            if image.width * image.height > MAX_PIXELS:
                raise LimitError(too_large)
            if not image.width or not image.height:
                raise ImageError(f"{name} has no pixels.")
            yield image
    except PolyglanceError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(too_large) from None
    except FileNotFoundError:
        raise ImageError(f"{name} does not exist. Check the path.") from None
    except PermissionError:
        raise ImageError(f"{name} cannot be read: permission denied.") from None
    except UnidentifiedImageError:
        raise ImageError(f"{name} is not a photo. Use JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF.") from None
    except MemoryError:
        raise LimitError(f"{name} needs more memory than is free. Scale it down.") from None
    except Exception as error:  # Decoders raise anything from SyntaxError to EOFError on a damaged file.
        raise ImageError(f"{name} is damaged and cannot be decoded ({error}). Save or copy it again.") from error


@contextmanager
def _open(source: ImageSource, name: str) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
    elif isinstance(source, np.ndarray):
        yield _from_array(source, name)
    elif isinstance(source, bytes | str | os.PathLike):
        size = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
        if not isinstance(source, bytes) and not Path(source).is_file():
            raise ImageError(f"{name} is not a photo file, or is a folder that cannot be read.")
        if size > MAX_BYTES:
            raise LimitError(f"{name} is over the limit of {MAX_BYTES // 10**6} MB a photo. Scale it down.")
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            yield image
    else:
        raise ImageError(f"A photo is a path, bytes, a PIL image or a NumPy array, not {type(source).__name__}.")


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (2, 3, 4))):
        raise ImageError(f"{name} has shape {array.shape}. Give [height, width] or [height, width, channels].")
    return Image.fromarray(_to_8_bits(array))


def _to_8_bits(array: np.ndarray, peak: float | None = None) -> np.ndarray:
    """Scale, never clip. Floats run to 1, 255 or 65,535; deep integers often use only their low 10 to 14 bits.

    `peak` is the whole photo's brightest value, where `array` is only a part of it.
    """
    if array.dtype == np.uint8:
        return array
    values = _levels(array)
    peak = float(values.max()) if peak is None else peak
    white = 1 if peak <= 1 and array.dtype.kind in "fb" else 2 ** max(8, int(peak).bit_length()) - 1
    return (values * (255 / white)).round().clip(max=255).astype(np.uint8)


def _levels(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(array.astype(np.float32), copy=False, posinf=0).clip(min=0)


def _reduced(image: Image.Image, factor: int) -> Image.Image:
    """An RGB or RGBA copy, `factor` times smaller. It goes by tiles, as a whole copy can take gigabytes."""
    if image.mode == "RGB" and not image.has_transparency_data:
        return image.reduce(factor)
    profile = image.info.get("icc_profile") if image.mode == "CMYK" else None
    mode = "CMYK" if profile else "RGBA" if image.has_transparency_data else "RGB"
    side, (width, height) = factor * math.ceil(_TILE / factor), image.size
    boxes = [
        (x, y, min(x + side, width), min(y + side, height))
        for y in range(0, height, side)
        for x in range(0, width, side)
    ]
    deep = image.mode.startswith(("I", "F"))
    peak = max(float(_levels(np.asarray(image.crop(box))).max()) for box in boxes) if deep else None
    reduced = Image.new(mode, (math.ceil(width / factor), math.ceil(height / factor)))
    for box in boxes:
        tile = Image.fromarray(_to_8_bits(np.asarray(image.crop(box)), peak)) if deep else image.crop(box)
        reduced.paste(tile.convert(mode).reduce(factor), (box[0] // factor, box[1] // factor))
    if profile:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(reduced, io.BytesIO(profile), srgb, outputMode="RGB") or reduced
    return reduced


def _on_a_ground(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    # White is the usual ground, but white art would vanish on it.
    light = alpha.getbbox() is not None and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 230
    ground = Image.new("RGB", image.size, (64, 64, 64) if light else "white")
    ground.paste(image, mask=alpha)
    return ground
