"""`polyglance senses`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from polyglance.errors import InputError
from polyglance.files import replacing
from polyglance.language.words import language_code
from polyglance.teaching.request import Request
from polyglance.terminal import say


def senses(
    codes: Annotated[list[str], Argument(help="The languages' codes, such as fa it.")],
    wordnet: Annotated[Path, Option(help="Their Open Multilingual Wordnet files; {lang} stands for each code.")],
    images: Annotated[Path, Option(help="Photos named by WordNet synset, like n02012849_7.jpg, or in such folders.")],
    out: Annotated[Path, Option(help="The JSON file to write.")],
) -> None:
    """Build word-sense records for `teach --task pick --senses`."""
    from polyglance.pick.wordnet import NO_WORDNET, WordNet, find_wordnet, read_lemmas
    from polyglance.teaching.mta.senses import build_records

    if out.exists():
        raise InputError(f"{out} already exists. Choose another --out, or delete it.")
    if (folder := find_wordnet()) is None:
        raise InputError(NO_WORDNET)
    request = Request(tuple(code for code in map(language_code, codes) if code != "en"), {"wordnet": (wordnet,)})
    wordnets = {code: read_lemmas(request.files("wordnet", code)[0]) for code in request.languages}
    records = list(build_records(WordNet(folder), wordnets, images))
    if not records:
        raise InputError(f"{images} has no photos named by a WordNet 3.0 noun, like n02012849_7.jpg. Rename them.")
    with replacing(out) as scratch:
        scratch.write_text(json.dumps(records, ensure_ascii=False, indent=0), "utf-8")
    say(f"Wrote {len(records):,} records of {len({record['sense_id'] for record in records}):,} senses to {out}.")
