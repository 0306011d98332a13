"""Everyday questions, unlike GQA's: python benchmarks/everyday.py data

1. VQAv2 wordings that training never sees, with model-written translations: how often does a translation get the
   English question's answer? `everyday/<lang>.tsv` names each wording by its CRC-32, so VQAv2 is not copied here.
2. Model-labelled English questions with open answers: is polyglance at least as right as plain BLIP?
"""

import json
import random
import zlib
from pathlib import Path

import typer

from polyglance import Answer, Answerer, Query
from polyglance.benchmarks.grounding import read_boxes
from polyglance.images import load_photo
from polyglance.language.words import folded_words
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.network import BlipNetwork
from polyglance.tables import read_strict_table
from polyglance.teaching.gqa import read_questions

HERE = Path(__file__).parent / "everyday"
PHOTOS_A_QUESTION = 3
PEOPLE = {
    "man",
    "woman",
    "boy",
    "girl",
    "people",
    "men",
    "women",
    "child",
    "player",
    "he",
    "she",
    "guy",
    "lady",
    "they",
}


def agreement(answerer: Answerer, data: Path, photos: list[str]) -> dict[str, float]:
    """Each wording is put to photos that hold a thing it names, or else to random ones. The language is detected."""
    questions = read_questions(data / "english/vqav2.jsonl.gz")
    english = {f"{zlib.crc32(' '.join(folded_words(q.text)).encode()):08x}": q.text for q in questions}
    sets = {p.stem: read_strict_table(p, ["wording", "question"]) for p in sorted(HERE.glob("*.tsv"))}
    labels = read_boxes(data / "coco/val.jsonl")
    things = {name: {word for phrase in labels[name] for word in phrase.split()} for name in photos}
    queries = []
    for rows in zip(*sets.values(), strict=True):
        text = english[key := rows[0]["wording"]]
        words = {"person" if word in PEOPLE else form for word in folded_words(text) for form in (word, word[:-1])}
        shuffled = random.Random(key).sample(photos, len(photos))
        for name in sorted(shuffled, key=lambda name: -len(words & things[name]))[:PHOTOS_A_QUESTION]:
            queries += [Query(data / "coco/images" / name, t) for t in (text, *(row["question"] for row in rows))]
    answers = [result.answer_english if isinstance(result, Answer) else None for result in answerer.ask_many(queries)]
    groups = [answers[first : first + len(sets) + 1] for first in range(0, len(answers), len(sets) + 1)]
    return {
        code: round(
            100 * sum(group[place] is not None and group[place] == group[0] for group in groups) / len(groups), 1
        )
        for place, code in enumerate(sets, 1)
    } | {"pairs": len(groups), "refused": answers.count(None)}


def against_plain_blip(answerer: Answerer, data: Path, rows: list[dict]) -> dict[str, float]:
    """Plain BLIP has no trained heads, and takes no shortcuts."""
    ours = answerer.ask_many([Query(data / "coco/images" / row["image"], row["question"], "en") for row in rows])
    network = BlipNetwork.load(answerer.model.name, answerer.device, pack=False)
    plain, theirs = BlipModel(network, None, "plain", network.native_size), []
    for name in dict.fromkeys(row["image"] for row in rows):
        photo = plain.encode_photo(load_photo(data / "coco/images" / name).pixels)
        questions = [row["question"] for row in rows if row["image"] == name]
        theirs += plain.answer([photo] * len(questions), questions)
    given = {"polyglance": [a.answer_english for a in ours], "plain BLIP": [reply.answers[0][0] for reply in theirs]}
    return {
        name: round(
            100 * sum(answer in row["answers"] for answer, row in zip(answers, rows, strict=True)) / len(rows), 1
        )
        for name, answers in given.items()
    } | {"questions": len(rows)}


def main(data: Path) -> None:
    rows = read_strict_table(HERE / "answered.jsonl", ["image", "question", "answers"])
    photos = list(dict.fromkeys(row["image"] for row in rows))
    answerer = Answerer(keep_photos=len(photos))
    print(json.dumps({"same answer as English, %": agreement(answerer, data, photos)}), flush=True)
    print(json.dumps({"right, %": against_plain_blip(answerer, data, rows)}))


if __name__ == "__main__":
    typer.run(main)
