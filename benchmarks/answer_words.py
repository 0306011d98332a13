"""How often a dictionary alone gives the right word for an answer: python benchmarks/answer_words.py data

A word counts as right if the language's phrasebook lists it. Only GQA's answers that both files have are scored.
"""

import json
from pathlib import Path

import typer

from polyglance.ask.choices import read_answers
from polyglance.language.pairs import read_dictionary, read_phrasebook
from polyglance.language.words import folded_words
from polyglance.teaching.preference import usual_first

PHRASEBOOKS = Path(__file__).parents[1] / "phrasebooks"


def score(data: Path, code: str) -> dict[str, float]:
    answers = set(read_answers(data / "xgqa/gqa_answer2id_by_type.json"))
    listed = {
        (entry.partition("(")[0].strip(), folded_words(text))
        for entry, text in read_phrasebook(PHRASEBOOKS / f"{code}.tsv")
        if text
    }
    pairs = read_dictionary(data / f"languages/{code}/dictionary.tsv.gz")
    dictionary = [(english, text) for english, text in pairs if english != text.lower()]  # As `teach` reads it.
    scored = answers & {english for english, _ in listed} & {english for english, _ in dictionary}
    shown = {
        "first listed": dict(reversed(dictionary)).items(),
        "chosen by teach": dict(reversed(usual_first(dictionary))).items(),
        "any translation": dictionary,
    }
    right = {name: {e for e, t in own if e in scored and (e, folded_words(t)) in listed} for name, own in shown.items()}
    return {"answers": len(scored)} | {name: round(100 * len(own) / len(scored), 1) for name, own in right.items()}


def main(data: Path) -> None:
    for code in sorted(path.stem for path in PHRASEBOOKS.glob("??.tsv")):
        print(json.dumps({code: score(data, code)}), flush=True)


if __name__ == "__main__":
    typer.run(main)
