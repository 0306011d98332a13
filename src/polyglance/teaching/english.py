"""The English questions that teaching rewrites: the user's, or the project's own, varied word by word."""

import random
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files

from polyglance.language.words import english_words
from polyglance.results import Span

# Swapping one of these changes a question's grammar, not its subject.
_GRAMMAR = (
    "a an the this that these those it its he she they his her their there here is are was were be been being am do "
    "does did has have had can could will would should what which who whose where when why how many much any some "
    "both either or and not no of to in on at by for with from as than 's kind type sort color side left right front "
    "top bottom middle next same different made called look looks appear appears seem seems see you i we my your"
)
GRAMMAR_WORDS = frozenset(_GRAMMAR.split())


def own_questions() -> list[str]:
    """Model-written questions, both everyday and compositional."""
    return files("polyglance.teaching").joinpath("questions.txt").read_text("utf-8").splitlines()


class QuestionVarier:
    """Makes new questions by swapping a word for another that some question has between the same two neighbours.

    Swaps are drawn evenly from the distinct words, so rare nouns come up as often as common ones.
    """

    def __init__(self, questions: Sequence[str], nouns: Sequence[str] = ()) -> None:
        self.questions, self._nouns = questions, nouns
        self.counts: Counter[str] = Counter()
        seen: dict[tuple[str, str], dict[str, None]] = {}
        for question in questions:
            words = ["", *(word for word, _ in english_words(question)), ""]
            self.counts.update(words[1:-1])
            for before, word, after in zip(words, words[1:], words[2:], strict=False):
                if word not in GRAMMAR_WORDS:
                    seen.setdefault((before, after), {})[word] = None
        self._swaps = {context: list(words) for context, words in seen.items() if len(words) > 2}

    def swaps(self, question: str, rng: random.Random, share: float) -> list[tuple[Span, str]]:
        """Replacements for about `share` of the content words, last first, never for two neighbours."""
        words = [("", (0, 0)), *english_words(question), ("", (0, 0))]
        swaps: list[tuple[Span, str]] = []
        for (before, previous), (word, span), (after, _) in zip(words, words[1:], words[2:], strict=False):
            options = self._swaps.get((before, after))
            free = word not in GRAMMAR_WORDS and not (swaps and swaps[-1][0] == previous)
            if options and free and rng.random() < share:
                is_noun = before in ("the", "a", "this") and (not after or after in GRAMMAR_WORDS)
                swaps.append(
                    (span, rng.choice(self._nouns if self._nouns and is_noun and rng.random() < 0.3 else options))
                )
        return swaps[::-1]

    def draw(self, rng: random.Random, share: float = 0.3) -> str:
        question = rng.choice(self.questions)
        for (start, end), word in self.swaps(question, rng, share):
            question = question[:start] + word + question[end:]
        return question
