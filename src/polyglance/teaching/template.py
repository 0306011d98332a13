"""A phrasebook for a speaker to fill in, with the lines that teach most at the top."""

import random
import re
from collections import Counter
from collections.abc import Collection
from importlib.resources import files
from itertools import zip_longest

from polyglance.language.words import english_words
from polyglance.teaching.english import own_questions
from polyglance.teaching.switching import Switcher

_INSTRUCTIONS = """\
# Replace each ? with the translation, and stop whenever you like: the most useful lines come first.
# Give a word the sense that it has in a photo. Copy a line to give a second way of saying it.
# Keep slots such as {A} (several words) and {x} (one word), and move them to where your language puts them.
# Leave the translation empty for a word that your language does without, such as "the".
"""
_COMMON_ANSWERS = ("yes", "no", "left", "right", "white", "black", "blue", "red", "green", "brown", "yellow", "gray")


def phrasebook_template(lines: int, translated: Collection[str] = ()) -> str:
    """Words, frames and whole questions in turn, each by how much the built-in questions use it.

    Words already `translated` come late, since a speaker then only has to correct their sense.
    """
    questions = [question.lower() for question in own_questions()]
    frames = files("polyglance.teaching").joinpath("frames.txt").read_text("utf-8").splitlines()
    # Each frame is "translated" to its own number, so rewriting a question shows which frames it takes.
    marked = [(frame, f" <{index}> " + " ".join(re.findall(r"\{\w\}", frame))) for index, frame in enumerate(frames)]
    switcher, rng = Switcher({}, marked), random.Random(0)
    texts = [switcher.framed(question, rng).text for question in questions]
    frame_uses = Counter(frames[int(index)] for text in texts for index in re.findall(r"<(\d+)>", text))
    word_uses = Counter(word for text in texts for word, _ in english_words(text) if word.isalpha())
    ranked = sorted(word_uses, key=lambda word: -word_uses[word] / (5 if word in translated else 1))
    words = list(dict.fromkeys([*_COMMON_ANSWERS, *ranked]))
    whole = rng.sample(questions, len(questions))
    turns = zip_longest(words[::2], words[1::2], (frame for frame, _ in frame_uses.most_common()), whole)
    entries = [entry for turn in turns for entry in turn if entry][:lines]
    return _INSTRUCTIONS + "".join(f"{entry}\t?\n" for entry in entries)
