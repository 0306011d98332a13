"""A contact sheet of the best photos."""

import base64
import io
import math
from pathlib import Path
from xml.sax.saxutils import escape

from PIL import Image, ImageDraw, ImageFont, ImageOps

from polyglance.errors import InputError, LimitError
from polyglance.files import replacing
from polyglance.images import load_photo
from polyglance.results import Pick
from polyglance.text import printable

MAX_TILES = 200
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".svg": "SVG"}
_TILE, _GAP, _LINE = 256, 12, 24
_GROUND, _INK = "#f6f6f4", "#1c1c1c"


def check_sheet(path: Path, top: int) -> None:
    """Refuse, before any work is done, a sheet that could not be drawn."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot draw {path}. Give a name that ends in .png, .jpg or .svg.")
    if top > MAX_TILES:
        raise LimitError(f"A contact sheet holds at most {MAX_TILES} photos. Lower --top.")


def draw_sheet(pick: Pick, path: Path) -> None:
    """Draw a ranking of files. A PNG or JPEG carries only numbers, as no font has every script. SVG has words."""
    check_sheet(path, len(pick.ranking))
    if path.exists() and any(path.samefile(match.image) for match in pick.ranking):
        raise InputError(f"{path} is one of the photos. Draw the sheet under another name.")
    tiles = [ImageOps.pad(load_photo(m.image, _TILE).pixels, (_TILE, _TILE), color=_GROUND) for m in pick.ranking]
    labels = [f"{rank}.  {match.probability:.0%}" for rank, match in enumerate(pick.ranking, 1)]
    columns = min(len(tiles), max(5, math.isqrt(len(tiles))))
    kind = _FORMATS[path.suffix.lower()]
    top = _GAP + 2 * _LINE * (kind == "SVG")
    across, down = _TILE + _GAP, _TILE + _LINE + _GAP
    corners = [(_GAP + i % columns * across, top + i // columns * down) for i in range(len(tiles))]
    size = (_GAP + columns * across, corners[-1][1] + down)
    with replacing(path) as scratch:
        if kind == "SVG":
            scratch.write_text(_svg(pick, tiles, labels, corners, size), "utf-8")
            return
        sheet = Image.new("RGB", size, _GROUND)
        pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
        for tile, label, (x, y) in zip(tiles, labels, corners, strict=True):
            sheet.paste(tile, (x, y))
            pen.text((x, y + _TILE + 4), label, _INK, font)
        sheet.save(scratch, kind)


def _svg(
    pick: Pick, tiles: list[Image.Image], labels: list[str], corners: list[tuple[int, int]], size: tuple[int, int]
) -> str:
    def text(x: int, y: int, words: str, points: int) -> str:
        return f'<text x="{x}" y="{y}" font-size="{points}">{escape(printable(words))}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" font-family="sans-serif" '
        f'fill="{_INK}"><rect width="100%" height="100%" fill="{_GROUND}"/>',
        text(_GAP, _LINE + 4, pick.phrase, 20),
        text(_GAP, 2 * _LINE, pick.gloss or "", 13),
    ]
    for match, tile, label, (x, y) in zip(pick.ranking, tiles, labels, corners, strict=True):
        jpeg = io.BytesIO()
        tile.save(jpeg, "JPEG", quality=85)
        link = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
        parts.append(f'<image x="{x}" y="{y}" width="{_TILE}" height="{_TILE}" href="{link}"/>')
        parts.append(text(x, y + _TILE + 17, f"{label}  {Path(match.image).name[:28]}", 13))
    return "\n".join([*parts, "</svg>\n"])
