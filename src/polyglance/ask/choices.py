"""A closed answer set, given in English or in the question's language."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from polyglance.errors import InputError, LimitError
from polyglance.language.lexicon import DIGITS, Lexicon
from polyglance.language.pairs import common_english
from polyglance.language.words import folded_words
from polyglance.tables import read_json, read_lines, read_records
from polyglance.text import check_text

MAX_ANSWERS, MAX_ANSWER_CHARACTERS = 20_000, 100


@dataclass(frozen=True)
class Choice:
    """`given` is the user's own wording, if it was not English."""

    english: str
    given: str | None


def read_answers(path: Path) -> list[str]:
    """One answer a line, or MDETR's JSON of answer lists."""
    if ".json" in path.suffixes:
        stored = read_json(path)
        nested = isinstance(stored, dict) and all(isinstance(part, dict) for part in stored.values())
        if not isinstance(stored, list | dict):
            raise InputError(f"{path} holds no list of answers.")
        answers = [str(answer) for part in (dict(stored).values() if nested else [stored]) for answer in part]
    else:
        answers = []
        for number, cells in read_records(read_lines(path), "\t"):
            if len(filled := [text for cell in cells if (text := cell.strip(",; "))]) > 1:
                raise InputError(f"{path}, line {number}, has several columns. Put one answer on each line.")
            answers += [text for text in filled if not text.startswith("#")]
        if answers and answers[0].casefold() in ("answer", "answers"):
            del answers[0]
    if not answers:
        raise InputError(f"{path} lists no answers. Put one on each line.")
    return list(dict.fromkeys(answers))


def check_answers(answers: Sequence[str]) -> tuple[str, ...]:
    if isinstance(answers, str) or not answers:
        raise InputError("The closed answer set must be a list with at least one answer.")
    if len(answers) > MAX_ANSWERS:
        raise LimitError(f"There are {len(answers):,} answers; the limit is {MAX_ANSWERS:,}.")
    for answer in answers:
        check_text(answer, "answer")
        if len(answer) > MAX_ANSWER_CHARACTERS:
            raise LimitError(f"The answer {answer[:30]!r}… is over the limit of {MAX_ANSWER_CHARACTERS} characters.")
    return tuple(" ".join(answer.split()) for answer in answers)


def resolve_choices(answers: Sequence[str], lexicon: Lexicon, read: Callable[[str], str] | None) -> dict[str, Choice]:
    """What to offer the model, and the answer that each stands for. `read` translates what the word list lacks.

    A word such as "boot" is both English and German, so the list as a whole decides which it is.
    """

    def is_english(answer: str) -> bool:
        return all(word in common_english() or word.isdigit() for word in folded_words(answer))

    foreign = sum(bool(lexicon.english(a)) - is_english(a) for a in answers) > 0
    choices: dict[str, Choice] = {}
    for answer in answers:
        meanings = lexicon.english(answer)
        latin = all(word[0].isascii() for word in folded_words(answer))
        if meanings and (foreign or not is_english(answer)):
            choice = Choice(next((each for each in meanings if each not in choices), meanings[0]), answer)
        elif is_english(answer) or (latin and not (foreign and read)):
            choice = Choice(answer.lower(), None)
        elif read:
            choice = Choice(read(answer).rstrip("?."), answer)
        else:
            raise InputError(f"The answer {answer!r} is neither English nor a known word. Give it in English.")
        choices.setdefault(DIGITS.get(choice.english, choice.english), choice)  # The models count in digits.
    return choices
