"""Rebuild the small English parts that sit on frozen BLIP. See docs/methods.md for the data that it expects.

python scripts/train_heads.py data                 # every part, in order
python scripts/train_heads.py data --part boxes
"""

import json
import random
from pathlib import Path

import torch
import typer

from polyglance.ask.choices import read_answers
from polyglance.benchmarks.grounding import read_boxes
from polyglance.images import load_photo
from polyglance.language.words import folded_words
from polyglance.models.blip.answers import AnswerHead
from polyglance.models.blip.boxes import BoxHead
from polyglance.models.blip.heads import Heads, load_part
from polyglance.models.blip.model import BlipModel
from polyglance.models.blip.network import BlipNetwork
from polyglance.models.blip.phrases import PhraseParser
from polyglance.models.catalog import ANSWERS
from polyglance.models.hardware import choose_device, choose_dtype
from polyglance.packs.finding import SHIPPED
from polyglance.packs.format import Manifest, write_pack
from polyglance.teaching.card import card_files
from polyglance.teaching.english import GRAMMAR_WORDS
from polyglance.teaching.gqa import Question, read_questions
from polyglance.teaching.heads.answers import AnswerLesson, Case, draft_cases
from polyglance.teaching.heads.boxes import BoxLesson, View, make_view
from polyglance.teaching.heads.detector import DETECTOR, detect
from polyglance.teaching.heads.grids import fit_grids
from polyglance.teaching.heads.phrases import PhraseLesson
from polyglance.teaching.heads.things import Things, harvest
from polyglance.teaching.loop import Budget, Lesson, train
from polyglance.teaching.stream import is_held_out
from polyglance.terminal import track

CREDITS = {
    "gqa": "GQA, Hudson and Manning 2019 (CC BY 4.0)",
    "vqav2": "VQAv2, Goyal et al. 2017 (CC BY 4.0)",
    "wordnet": "WordNet 3.0, Princeton University (WordNet licence)",
    "coco": "COCO, Lin et al. 2014 (boxes CC BY 4.0)",
    "genome": f"Visual Genome, Krishna et al. 2017 (CC BY 4.0); boxes model-labelled by {DETECTOR} (Apache-2.0)",
    "xgqa": "xGQA's English train_25, Pfeiffer et al. 2022 (CC BY 4.0)",
}


def english(data: Path) -> list[Question]:
    questions = [q for name in ("gqa", "vqav2") for q in read_questions(data / f"english/{name}.jsonl.gz")]
    return [question for question in questions if not is_held_out(question.text)]


def box_views(network: BlipNetwork, data: Path, wordnet: Path, scratch: Path) -> tuple[list[View], list[View]]:
    """Training and held-out views. Photos on which boxes are scored are left out."""
    scoring = ("coco/val", "coco/referring", "genome/named_objects", "genome/referring")
    scored = {name for file in scoring for name in read_boxes(data / f"{file}.jsonl")}
    if not (detected := scratch / "detected.jsonl").exists():
        texts = [question.text for question in english(data)]
        counts = harvest(Things(wordnet, texts), texts)[0]
        nouns = [noun for noun, _ in counts.most_common(700) if not noun.endswith("s") or noun[:-1] not in counts]
        names = sorted({question.image for question in read_questions(data / "genome/questions.jsonl")} - scored)
        rows = detect([data / "genome/images" / name for name in names], nouns, network.device)
        detected.write_text("".join(json.dumps(row) + "\n" for row in rows))

    coco = {name: objects for name, objects in read_boxes(data / "coco/train.jsonl").items() if name not in scored}
    categories = sorted({phrase for objects in coco.values() for phrase in objects})
    photos = [(data / "coco/images" / n, o, [c for c in categories if c not in o]) for n, o in coco.items()]
    held_out, photos = photos[:40], photos[40:]
    labelled = [(data / "genome/images" / name, objects, []) for name, objects in read_boxes(detected).items()]
    rng = random.Random(0)
    jobs = [(*photo, crop) for crop in (None, rng, rng, rng) for photo in photos]
    jobs += [(*photo, crop) for crop in (None, rng) for photo in labelled]
    return tuple(
        [view for job in track(part, "Encoding") if (view := make_view(network, network.native_size, *job))]
        for part in (jobs, [(*photo, crop) for crop in (None, rng) for photo in held_out])
    )


def answer_cases(network: BlipNetwork, data: Path) -> tuple[list[Case], list[Case]]:
    """Training and held-out cases, split by photo. Each photo also gets everyday questions that fit it."""
    device, dtype = network.device, choose_dtype(network.device)
    boxes = load_part(BoxHead(), "boxes", device).to(dtype)
    heads = Heads(load_part(PhraseParser(), "phrases", device), boxes, AnswerHead().to(device))
    model = BlipModel(network, heads, ANSWERS.name, network.native_size)
    by_word: dict[str, list[str]] = {}
    for question in read_questions(data / "english/vqav2.jsonl.gz"):
        for word in () if is_held_out(question.text) else set(folded_words(question.text)) - GRAMMAR_WORDS:
            by_word.setdefault(word, []).append(question.text)
    by_photo: dict[Path, list[Question]] = {}
    for file, folder in (("genome/questions.jsonl", "genome/images"), ("xgqa/en/train_25.json", "xgqa/images")):
        for question in read_questions(data / file):
            by_photo.setdefault(data / folder / question.image, []).append(question)
    choices = tuple(read_answers(data / "xgqa/gqa_answer2id_by_type.json"))
    rng, parts = random.Random(0), ([], [])
    for index, (photo, questions) in enumerate(track(by_photo.items(), "Encoding", len(by_photo))):
        words = [word for q in questions for word in folded_words(f"{q.text} {q.answer}") if word in by_word]
        everyday = [rng.choice(by_word[rng.choice(words)]) for _ in range(min(12, len(questions)) if words else 0)]
        parts[index % 10 == 0].extend(draft_cases(model, photo, questions, choices, everyday))
    return parts


def save_grids(data: Path, out: Path) -> None:
    """The 8-bit grids come from what BLIP's layers see on training photos and questions, probes included."""
    network = BlipNetwork.load(ANSWERS.name, torch.device("cpu"), pack=False)
    model = BlipModel(network, Heads.load(network.device), ANSWERS.name, network.native_size)
    rng, questions = random.Random(0), [question.text for question in english(data)]
    photos = [data / "coco/images" / name for name in read_boxes(data / "coco/train.jsonl")]

    def run(paths: list[Path]) -> None:
        for path in track(paths, "Watching"):
            model.answer([model.encode_photo(load_photo(path).pixels)] * 12, rng.sample(questions, 12))

    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)}
    grids = fit_grids(layers, lambda: run(photos[:48]), lambda: run(photos[48:64]))
    write_pack(out / "blip-grids", manifest("grids", {}, ["coco", "gqa", "vqav2"], {}), grids, {}, overwrite=True)
    print(f"grids: {len(grids)} of {len(layers)} layers")


def manifest(part: str, settings: dict, sources: list[str], scores: dict) -> Manifest:
    data = [{"input": "english", "file": name, "licence": CREDITS[name]} for name in sources]
    return Manifest("blip", part, [], ANSWERS.name, settings, data, scores, "CC BY-SA 4.0")


def save(part: str, lesson: Lesson, steps: int, sources: list[str], out: Path) -> None:
    report = train(lesson, Budget(steps=steps))
    about = manifest(part, {"steps": steps}, sources, {"before": report.before, "after": report.after})
    tensors = {name: t.half() if t.is_floating_point() else t for name, t in lesson.model.state_dict().items()}
    write_pack(out / f"blip-{part}", about, tensors, card_files(about, report), overwrite=True)
    print(part, report.after)


def main(
    data: Path,
    part: list[str] = ["grids", "phrases", "boxes", "answers"],  # noqa: B006
    wordnet: Path = Path("/usr/share/wordnet"),
    scratch: Path = Path("build"),
    out: Path = SHIPPED,
) -> None:
    torch.manual_seed(0)
    scratch.mkdir(exist_ok=True)
    if "grids" in part:
        save_grids(data, out)
    network = BlipNetwork.load(ANSWERS.name, choose_device())
    if "phrases" in part:
        questions = english(data)
        lesson = PhraseLesson(network, Things(wordnet, [question.text for question in questions]), questions)
        save("phrases", lesson, 1200, ["gqa", "vqav2", "wordnet"], out)
    if "boxes" in part:
        save("boxes", BoxLesson(*box_views(network, data, wordnet, scratch)), 1600, ["coco", "genome"], out)
    if "answers" in part:
        save("answers", AnswerLesson(*answer_cases(network, data)), 300, ["gqa", "xgqa", "vqav2"], out)


if __name__ == "__main__":
    typer.run(main)
