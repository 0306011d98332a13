"""Teach readers and score them on xGQA `dev`: python benchmarks/teaching.py data build/base-reader build/taught

The base is the first stage of `scripts/train_reader`, which never saw Bengali, Indonesian or Korean.
Packs that are already in the output folder are only scored.
"""

import json
from pathlib import Path

import torch
import typer
from speed_ask import COMMAND, run

from polyglance import Answerer
from polyglance.ask.choices import read_answers
from polyglance.benchmarks.xgqa import evaluate_xgqa, read_xgqa
from polyglance.models.loading import load_answer_model
from polyglance.packs.format import open_pack

PHRASEBOOKS = Path(__file__).parents[1] / "phrasebooks"
LEFT_OUT, XGQA = ["bn", "id", "ko"], ["bn", "de", "id", "ko", "pt", "ru", "zh"]


class Remembering:
    """The default model, but no photo is encoded twice and no question is put twice, whichever pack reads it."""

    def __init__(self) -> None:
        self.model = load_answer_model(None, torch.device("cpu"))
        self.name, self.photo_size, self.check_question = (
            self.model.name,
            self.model.photo_size,
            self.model.check_question,
        )
        self.photos, self.replies = {}, {}

    def encode_photo(self, photo):
        if (key := hash(photo.tobytes())) not in self.photos:
            self.photos[key] = self.model.encode_photo(photo)
        return self.photos[key]

    def answer(self, photos, questions, choices=None):
        asked = list(zip(photos, questions, strict=True))
        if new := [pair for pair in asked if pair not in self.replies]:
            self.replies.update(zip(new, self.model.answer(*zip(*new, strict=True), choices), strict=True))
        return [self.replies[pair] for pair in asked]


def experiments(data: Path, base: Path, minutes: float) -> dict[str, tuple[list[str], list]]:
    """Each experiment's languages and its arguments to `teach`."""
    dictionary, sentences = (
        [f"--{kind}", data / f"languages/{{lang}}/{kind}.tsv.gz"] for kind in ("dictionary", "sentences")
    )
    phrasebook = [
        part for name in ("{lang}.tsv", "{lang}.questions.tsv") for part in ("--phrasebook", PHRASEBOOKS / name)
    ]
    english = [part for name in ("gqa", "vqav2") for part in ("--english", data / f"english/{name}.jsonl.gz")]
    start = ["--from", base, "--minutes", minutes]
    runs = {f"dictionary-{code}": ([code], [*start, *dictionary]) for code in LEFT_OUT}
    runs |= {f"everything-{code}": ([code], [*start, *dictionary, *sentences, *phrasebook]) for code in LEFT_OUT}
    scratch = ["--set", "scratch=true", "--set", "matrix_rate=0.006", "--set", "other_rate=0.003", "--set", "batch=128"]
    runs["no-phrasebooks"] = XGQA, [*dictionary, *sentences, *english, *scratch, "--steps", 600]
    for code in ("pt", "bn"):
        for photos in (5, 10, 25):
            questions = ["--questions", data / f"xgqa/{code}/train_{photos}.json", "--images", data / "xgqa/images"]
            gentle = ["--set", "matrix_rate=0.0005", "--set", "row_rate=0.01", "--set", "other_rate=0.0003"]
            runs[f"few-shot-{code}-{photos}"] = [code], [*questions, *phrasebook, *gentle, "--steps", 30]
    return runs


def main(data: Path, base: Path, out: Path, only: str = "", minutes: float = 3, score: bool = True) -> None:
    """`--only` takes the start of some experiments' names."""
    model = Remembering() if score else None
    answers = read_answers(data / "xgqa/gqa_answer2id_by_type.json")
    for name, (codes, arguments) in experiments(data, base, minutes).items():
        if not name.startswith(only):
            continue
        result = {} if (out / name).exists() else run(*COMMAND, "teach", *codes, *arguments, "--out", out / name)
        result |= {key: open_pack(out / name).manifest.settings[key] for key in ("steps", "minutes")}
        if model:
            sets = {code: read_xgqa(data / f"xgqa/{code}/dev.json") for code in codes}
            scores = evaluate_xgqa(Answerer(model, [out / name]), sets, data / "xgqa/images", answers)
            result |= {code: [scores[code]["accuracy"], scores[code]["interval"]] for code in codes}
        print(json.dumps({name: result}), flush=True)


if __name__ == "__main__":
    typer.run(main)
