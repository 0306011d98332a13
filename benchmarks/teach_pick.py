"""What teaching `pick` gains: ImageNet class names in three languages, and MTA's ablation.

python benchmarks/teach_pick.py names data/languages data/imagenet OUT
python benchmarks/teach_pick.py ablation data/languages data/imagenet OUT
"""

import argparse
import json
import random
import shutil
from pathlib import Path

from polyglance import Picker
from polyglance.benchmarks.retrieval import Task, read_task, retrieve
from polyglance.benchmarks.semeval import Instance, rank_scores
from polyglance.cli.senses import senses
from polyglance.language.words import folded_words
from polyglance.models.clip import ClipModel
from polyglance.packs.format import open_pack
from polyglance.pick.photos import PhotoEncoder, name_photos
from polyglance.pick.prompts import prompt
from polyglance.teaching.mta.data import read_material
from polyglance.teaching.request import Request
from polyglance.teaching.teach import teach

ABLATIONS = {"both losses": {}, "without image-text": {"image_loss": 0}, "without language": {"language_loss": 0}}


def tower_ranks(model: ClipModel, pack: Path | None, texts: dict[Instance, str], images: Path) -> dict[Instance, int]:
    """Ranks by the text tower alone, with no word list and no senses."""
    paths = name_photos(images)
    (photos,) = PhotoEncoder(model).stream([paths[instance.gold] for instance in texts])
    weights = model.adapt(open_pack(pack).tensors()) if pack else None
    scores = model.encode_texts(list(texts.values()), weights) @ photos.vectors().T
    return dict(zip(texts, ((scores > scores.diag()[:, None]).sum(1) + 1).tolist(), strict=True))


def recall(ranks: dict[Instance, int], among: list[Instance] | None = None) -> float | None:
    return rank_scores([ranks[instance] for instance in (ranks if among is None else among)], "r@1")["r@1"]


def names(languages: Path, imagenet: Path, out: Path, codes: list[str], pairs: int, steps: int) -> None:
    """Teach each language from its dictionary, wordnet and sentences. No photo or ImageNet label is an input."""
    model, images = ClipModel(), imagenet / "images"
    english = {each: each.phrase for each in read_task(imagenet / "labels/en.tsv").instances}
    print(json.dumps({"language": "en", "base": recall(tower_ranks(model, None, english, images))}), flush=True)
    for code in codes:
        inputs = {
            "dictionary": (languages / code / "dictionary.tsv.gz", languages / code / "wordnet.tsv.gz"),
            "sentences": (languages / code / "sentences.tsv.gz",),
        }
        request = Request((code,), inputs, "pick", "mta", steps=steps, settings={"most_pairs": pairs})
        if not (pack := out / code).exists():
            teach(request, pack)
        material = read_material(request, code)
        seen = "|".join(f" {' '.join(folded_words(text))} " for _, text in material.words + material.sentences)
        task = read_task(imagenet / f"labels/{code}.tsv")
        unseen = [each for each in task.instances if f" {' '.join(folded_words(each.phrase))} " not in seen]
        texts = {each: each.phrase for each in task.instances}
        runs = {
            "base": tower_ranks(model, None, texts, images),
            "weights alone": tower_ranks(model, pack, texts, images),
            "taught": retrieve(Picker(packs=[pack]), Task(task.instances, closed=True), code, images).ranks,
        }
        row = {"language": code, "names": len(texts), "unseen names": len(unseen)}
        row |= {name: [recall(ranks), recall(ranks, unseen)] for name, ranks in runs.items()}
        row["English through the pack"] = recall(tower_ranks(model, pack, english, images))
        print(json.dumps(row), flush=True)


def ablation(languages: Path, imagenet: Path, out: Path, classes: int, held_out: int, steps: int) -> None:
    """Train on some classes' records, and rank other classes' photos under the paper's Prompt 3."""
    model, images, codes = ClipModel(), imagenet / "images", ("en", "fa", "it")
    labels = {
        code: {each.gold: each for each in read_task(imagenet / f"labels/{code}.tsv").instances} for code in codes
    }
    common = sorted(set.intersection(*map(set, labels.values())))
    random.Random(0).shuffle(common)
    folder, records = out / "photos", out / "senses.json"
    if not records.exists():
        folder.mkdir(parents=True, exist_ok=True)
        paths = name_photos(images)
        for synset in common[held_out : held_out + classes]:
            shutil.copy(paths[synset], folder)
        senses(["fa", "it"], languages / "{lang}/wordnet.tsv.gz", folder, records)
    for name, settings in {"base": None, **ABLATIONS}.items():
        pack = None if settings is None else out / name.replace(" ", "-")
        if pack and not pack.exists():
            teach(Request(codes, {"senses": (records,)}, "pick", "mta", folder, steps=steps, settings=settings), pack)
        row = {}
        for code in codes:
            texts = {labels[code][synset]: prompt(code, labels[code][synset].phrase) for synset in common[:held_out]}
            row[code] = recall(tower_ranks(model, pack, texts, images))
        print(json.dumps({"model": name, **row, "average": round(sum(row.values()) / len(row), 1)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["names", "ablation"])
    for folder in ("languages", "imagenet", "out"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--codes", nargs="+", default=["bn", "sw", "fa"])
    parser.add_argument("--pairs", type=int, default=600)
    parser.add_argument("--classes", type=int, default=120)
    parser.add_argument("--held-out", type=int, default=200)
    parser.add_argument("--steps", type=int, default=60)
    given = parser.parse_args()
    if given.table == "names":
        names(given.languages, given.imagenet, given.out, given.codes, given.pairs, given.steps)
    else:
        ablation(given.languages, given.imagenet, given.out, given.classes, given.held_out, given.steps)


if __name__ == "__main__":
    main()
