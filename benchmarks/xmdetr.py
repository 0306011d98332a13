"""xMDETR's configurations and few-shot runs on BLIP, scored on xGQA dev.

    python benchmarks/xmdetr.py DATA OUT [RUN...]

Packs and `scores.json` go to OUT. A run that is already scored is skipped. Runs share one BLIP, so its photos and its
English answers are computed once.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from polyglance.ask.answerer import Answerer
from polyglance.ask.choices import read_answers
from polyglance.benchmarks.xgqa import evaluate_xgqa, read_xgqa
from polyglance.language.pairs import read_sentences
from polyglance.models.blip.model import BlipModel, BlipPhoto
from polyglance.models.blip.network import BlipNetwork
from polyglance.tables import read_lines
from polyglance.teaching.request import Request
from polyglance.teaching.teach import teach
from polyglance.teaching.xmdetr.settings import XmdetrSettings
from polyglance.teaching.xmdetr.student import load_student

LANGUAGES = ("pt", "bn")
SHOTS, EPOCHS, FEW_SHOT_BATCH = (5, 10, 25), 3, 16
CAPTIONS = 128
PHOTO_SIZE = 320
SMALL = {"unanswered": 3000, "photo_size": PHOTO_SIZE}
# The paper's rates are for 100,000 steps. These runs have under a hundredth of that.
SHORT = SMALL | {"row_rate": 5e-3, "rate": 1e-3, "decay": True}


class PlainBlip(BlipModel):
    """No evidence, and each photo encoded once for all the runs."""

    def __init__(self, network: BlipNetwork) -> None:
        super().__init__(network, None, network.name, PHOTO_SIZE)
        self._seen: dict[bytes, BlipPhoto] = {}

    def encode_photo(self, photo):
        if (key := photo.tobytes()) not in self._seen:
            self._seen[key] = super().encode_photo(photo)
        return self._seen[key]


def plain_text(data: Path, out: Path, language: str) -> Path:
    """The language's own side of its sentence pairs. The English side is never seen."""
    pairs = read_sentences(data / f"languages/{language}/sentences.tsv.gz")
    (path := out / f"text-{language}.txt").write_text("".join(f"{text}\n" for _, text in pairs), "utf-8")
    return path


def class_names(data: Path, out: Path, language: str) -> Path:
    """ImageNet's class names stand in for captions. Their photos are named from the folder of the other photos."""
    english, own = (
        dict(line.split("\t")[:2] for line in read_lines(data / f"imagenet/labels/{code}.tsv"))
        for code in ("en", language)
    )
    names = sorted(own)[:: len(own) // CAPTIONS][:CAPTIONS]
    rows = [{"image": f"../../imagenet/images/{n}.jpg", "english": english[n], "caption": own[n]} for n in names]
    (path := out / f"captions-{language}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def runs(data: Path, out: Path) -> Iterator[tuple[str, Request]]:
    def base(language: str, *dictionaries: Path) -> Request:
        inputs = {
            "dictionary": (*dictionaries, data / f"muse/en-{language}.txt.gz"),
            "text": (plain_text(data, out, language),),
            "english": (data / "english/gqa.jsonl.gz",),
        }
        return Request((language,), inputs, method="xmdetr", images=data / "genome/images")

    def paper(language: str, preset: str) -> Request:
        return replace(base(language), steps=40 if preset in "ab" else 400, settings=SHORT | {"preset": preset})

    for language in LANGUAGES:
        quick = base(language, data / f"languages/{language}/dictionary.tsv.gz")
        yield f"{language}-quick", replace(quick, steps=200, settings=SMALL)
        yield f"{language}-quick-bare", replace(quick, steps=200, settings=SMALL | {"adapters": False})
        for shots in SHOTS:
            path = data / f"xgqa/{language}/train_{shots}.json"
            yield (
                f"{language}-quick-{shots}",
                replace(
                    quick,
                    inputs={"questions": (path,)},
                    images=data / "xgqa/images",
                    start=out / f"{language}-quick",
                    steps=math.ceil(EPOCHS * len(read_xgqa(path)) / FEW_SHOT_BATCH),
                    settings={"batch": FEW_SHOT_BATCH},
                ),
            )
    for language in LANGUAGES:
        for preset in "abcd":
            yield f"{language}-{preset}", paper(language, preset)
    yield "de-d", (german := replace(paper("de", "d"), steps=100))
    inputs = {**german.inputs, "captions": (class_names(data, out, "de"),)}
    settings = SHORT | {"preset": "e", "batch": 32, "row_rate": 2.5e-3, "rate": 5e-4}
    yield "de-e", replace(german, inputs=inputs, start=out / "de-d", steps=50, settings=settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("only", nargs="*", help="runs such as pt-d or bn-quick-25; default: all")
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    out.mkdir(parents=True, exist_ok=True)
    scores = json.loads(path.read_text()) if (path := out / "scores.json").exists() else {}
    answers = read_answers(data / "xgqa/gqa_answer2id_by_type.json")
    student = load_student(Request((), {}), XmdetrSettings(photo_size=PHOTO_SIZE))
    model = PlainBlip(student.network)

    for name, request in runs(data, out):
        if name in scores or (arguments.only and name not in arguments.only):
            continue
        language, started = request.languages[0], time.process_time()
        pack, _ = teach(request, out / name, overwrite=True, student=student)
        cost = {"steps": request.steps, "cpu_minutes": round((time.process_time() - started) / 60, 1)}
        questions = {language: read_xgqa(data / f"xgqa/{language}/dev.json")}
        scores[name] = cost | evaluate_xgqa(Answerer(model, [pack]), questions, data / "xgqa/images", answers)[language]
        path.write_text(json.dumps(scores, indent=1))
        print(name, json.dumps(scores[name]), flush=True)


if __name__ == "__main__":
    main()
