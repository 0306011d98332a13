"""Drawing an answer's evidence on its photo.

A PNG's boxes carry numbers, since Pillow's own font has no Bengali, Chinese or joined Persian. An SVG has words.
"""

import base64
import io
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from polyglance.errors import InputError
from polyglance.files import replacing
from polyglance.images import ImageSource, load_photo
from polyglance.results import Answer, Evidence
from polyglance.text import printable

SUFFIXES = (".png", ".svg")
COLOURS = ("#ffb000", "#3ec1ff", "#ff6b9a", "#52d273", "#c49bff", "#ff7d45")
_LONGEST_SIDE = 2000


def colour_of(phrase: str, taken: dict[str, str]) -> str:
    """Boxes of the same words share a colour. `taken` remembers those given out."""
    return taken.setdefault(phrase, COLOURS[len(taken) % len(COLOURS)])


def _boxes(answers: Sequence[Answer]) -> list[tuple[str, Evidence]]:
    taken: dict[str, str] = {}
    return [(colour_of(evidence.phrase, taken), evidence) for answer in answers for evidence in answer.evidence]


def draw(image: ImageSource, answers: Answer | Sequence[Answer], out: str | os.PathLike[str]) -> None:
    """Write the photo with its boxes to a .png or .svg file."""
    out, answers = Path(out), [answers] if isinstance(answers, Answer) else answers
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot draw to {out}: its name must end in .png or .svg.")
    if isinstance(image, str | os.PathLike) and out.exists() and out.samefile(image):
        raise InputError(f"Drawing to {out} would overwrite the photo. Choose another name.")
    photo = load_photo(image, at_least=_LONGEST_SIDE)
    pixels = photo.pixels.copy()
    pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    content = (_png if out.suffix.lower() == ".png" else _svg)(pixels, photo.size, answers)
    with replacing(out) as scratch:
        scratch.write_bytes(content)


def _png(pixels: Image.Image, size: tuple[int, int], answers: Sequence[Answer]) -> bytes:
    unit, scale = max(2, round(max(pixels.size) / 200)), pixels.width / size[0]
    pen, font = ImageDraw.Draw(pixels), ImageFont.load_default(6 * unit)
    boxes = [(number, colour, [x * scale for x in e.box]) for number, (colour, e) in enumerate(_boxes(answers), 1)]
    for _, colour, box in boxes:
        pen.rectangle(box, outline=colour, width=unit)
    for number, colour, (x, y, *_) in boxes:
        pen.rectangle((x, y, x + pen.textlength(str(number), font) + 3 * unit, y + 8 * unit), fill=colour)
        pen.text((x + 1.5 * unit, y + 4 * unit), str(number), "black", font, anchor="lm")
    file = io.BytesIO()
    pixels.save(file, "PNG")
    return file.getvalue()


def _svg(pixels: Image.Image, size: tuple[int, int], answers: Sequence[Answer]) -> bytes:
    jpeg = io.BytesIO()
    pixels.save(jpeg, "JPEG", quality=88)
    (width, height), unit = size, max(size) / 200
    data = base64.b64encode(jpeg.getvalue()).decode()
    parts = [f'<image width="{width}" height="{height}" href="data:image/jpeg;base64,{data}"/>']
    for colour, evidence in _boxes(answers):
        x0, y0, x1, y1 = evidence.box
        parts += [
            f'<rect x="{x0}" y="{y0}" width="{x1 - x0}" height="{y1 - y0}" fill="none" stroke="{colour}" '
            f'stroke-width="{unit:.1f}"/>',
            f'<text x="{x0 + 2 * unit:.1f}" y="{y0 + 8 * unit:.1f}" fill="{colour}" stroke="#000" paint-order="stroke" '
            f'stroke-width="{1.2 * unit:.1f}" font-weight="bold">{escape(printable(evidence.phrase))}</text>',
        ]
    bottom = float(height)
    for answer in answers:
        for text, style in ((answer.question, ""), (f"{answer.answer} ({answer.confidence:.0%})", "bold")):
            bottom += 9 * unit
            parts.append(
                f'<text x="{width / 2}" y="{bottom:.1f}" text-anchor="middle" fill="#fff" '
                f'font-size="{min(6.5 * unit, 1.7 * width / len(text)):.1f}" font-weight="{style or "normal"}" '
                f'style="unicode-bidi:plaintext">{escape(printable(text))}</text>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 4 * unit:.0f}" '
        f'font-family="sans-serif" font-size="{6.5 * unit:.1f}">'
        f'<rect width="100%" height="100%" fill="#16181d"/>{"".join(parts)}</svg>\n'
    ).encode()
