"""Generated questions whose parse is known, to teach the phrase parser how things are placed and asked about."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from polyglance.models.blip.phrases import Relation, Tag

_PHOTO = "(|||of the (photo|picture|image|photograph|scene|frame)|(of|in) this (photo|picture|image))"
_IN_PHOTO = "(|||in (the|this) (photo|picture|image|photograph|scene)|here)"
_SIDES = {Relation.LEFT: "left", Relation.RIGHT: "right"}
_HEIGHTS = {Relation.ABOVE: "(top|top|upper)", Relation.BELOW: "(bottom|bottom|lower)"}
_BESIDE = {
    **{r: f"(to the {w} of|to the {w} of|on the {w} (side|) of|{w} of|at the {w} of)" for r, w in _SIDES.items()},
    Relation.ABOVE: "(above|above|over|higher than)",
    Relation.BELOW: "(below|under|underneath|beneath|lower than)",
    Relation.NEAR: "(near|next to|beside|by|on|in|with|behind|in front of|on top of|inside|at|close to|around|of)",
}
_WITHIN = {
    **{
        r: f"(on the {w}|on the {w} (side|hand side|half)|(to|at) the {w}|on {w}|on the far {w})"
        for r, w in _SIDES.items()
    },
    **{r: f"((in|at|on) the {w} (|part|half))" for r, w in _HEIGHTS.items()},
}
_BEFORE = {r: f"({w}|{w}|far {w}|{w}most)" for r, w in _SIDES.items()} | _HEIGHTS
_VERB = (
    "(wearing|holding|carrying|riding|using|eating|watching|sitting on|standing (on|in|by)|lying on|looking at|"
    "leaning against|hanging (on|from)|playing with|covering|pulling|sitting on top of|parked (on|near)|walking on)"
)
_BE = "(is|is|are)"
_POSED = "(||||standing|sitting|located|lying|parked|hanging)"
_EITHER = {
    Relation.WHICH_SIDE: (("left", "right"), "(on|on|to|at)", "(|side|side|part)"),
    Relation.WHICH_HEIGHT: (("top", "bottom"), "(in|in|on|at)", "(|part|part|half)"),
}
_PLAIN = (
    f"what (color|shape|size|material|brand|pattern) {_BE} N",
    "what is the (color|name|shape|height) of N",
    f"{_BE} N (M|M|M (and|or) M|made of M|{_VERB} (N|I)|I or I|a M (color|one)|the same color as N)",
    "(does|do) N (look|appear|seem to be|appear to be|have) (M|M (and|or) M|M color)",
    f"(what {_BE} N (made of|doing|called|for)|how M {_BE} N|why {_BE} N M|where {_BE} N|where {_BE} N)",
    f"{_BE} (both N and N M|N and N the same color|N (bigger|taller|smaller) than N)",
    f"(is there|are there|do you see|can you see) (I|I|(either|) I or I|(both|) I and I) {_IN_PHOTO}",
    f"how many B (are there|can you see|are visible|are) {_IN_PHOTO}",
    "which is (taller|bigger|older|larger) N or N",
    f"(which way|what direction) {_BE} N (facing|going|looking|pointing)",
    f"{_BE} N (facing|looking|going|turning|pointing) (left|right|to the left|to the right|left or right|up or down)",
    f"{_BE} N (left|right) handed",
    "(find|show me|point to|locate|) N",
)
_KIND = "(what|which) ((kind|type|sort|piece|item) of|) (furniture|animal|vehicle|food|device|clothing|fruit|appliance)"
_CHOICE = re.compile(r"\(([^()]*)\)")


@dataclass(eq=False)
class Word:
    """A link's other end is a word, or None for the photo."""

    text: str
    tag: Tag = Tag.OTHER
    placed: "tuple[Relation, Word | None] | None" = None
    asked: "tuple[Relation, Word | None] | None" = None


class Grammar:
    """In a template, (a|b) is a choice, M a modifier, and N, I and B a definite, indefinite and bare noun phrase."""

    def __init__(self, nouns: Sequence[str], modifiers: Sequence[str], rng: random.Random) -> None:
        self._nouns, self._modifiers, self._rng = nouns, modifiers, rng

    def question(self) -> list[Word]:
        makers = (self._plain, self._for_thing, self._verify, self._choose)
        return self._rng.choices(makers, (4, 2, 3, 3))[0]()

    def _plain(self) -> list[Word]:
        return self._say(self._rng.choice(_PLAIN))

    def _for_thing(self) -> list[Word]:
        opening = self._say(f"(what|what|who|{_KIND})")
        opening[0].tag = Tag.ASKS
        if self._rng.random() < 0.4:
            return opening + self._say(f"({_BE} N {_VERB}|{_BE} {_VERB} N|does N (wear|hold|have|eat)|{_BE} M)")
        relation, (other, head) = self._rng.choice(list(_BESIDE)), self._phrase("N")
        opening[0].placed = relation, head
        named = f"(|||the (animal|device|vehicle|food|thing) (|that is)) {_POSED}" if len(opening) == 1 else _POSED
        return opening + self._say(f"{_BE} {named} {_BESIDE[relation]}") + other

    def _verify(self) -> list[Word]:
        exists = self._rng.random() < 0.45
        subject, head = self._phrase("I" if exists else "N", 0 if exists else 0.25)
        opening = self._say("(is there|are there|do you see)" if exists else _BE) + subject
        opening += self._say(f"{_IN_PHOTO if exists else ''} {_POSED}")
        relation = self._rng.choice([*_WITHIN, *_SIDES])
        if self._rng.random() < 0.35:
            head.asked = relation, None
            return opening + self._say(f"{_WITHIN[relation]} {_PHOTO}")
        other, other_head = self._phrase(self._rng.choice("NNI"))
        head.asked = relation, other_head
        return opening + self._say(_BESIDE[relation]) + other

    def _choose(self) -> list[Word]:
        relation = self._rng.choice([Relation.WHICH_SIDE, *_EITHER])
        (subject, head), (other, other_head) = self._phrase("N"), self._phrase("N")
        pair, on, part = _EITHER[relation]
        first, second = self._rng.sample(pair, 2)
        form, across = self._rng.random(), relation == Relation.WHICH_SIDE
        head.asked = relation, other_head if form < 0.35 else None
        if form < 0.07 and across:
            return self._say("(on|to|) (which|what) side of") + other + self._say(_BE) + subject + self._say("(|on)")
        if form < 0.35:
            upright = "(above or below|below or above|over or under|higher or lower than)"
            sideways = f"({on} the {first} (|side) or ({on} the|the|) {second} (|side) of|{first} or {second} of)"
            return self._say(_BE) + subject + self._say(f"{_POSED} {sideways if across else upright}") + other
        either = f"({on} the {first} {part} or ({on} the|{on} the|the|) {second} {part}|{first} or {second})"
        if form < 0.65:
            return self._say(_BE) + subject + self._say(f"{_POSED} {either} {_PHOTO}")
        options = f"(the {first} or the {second}|{first} or {second})"
        if form < 0.92:
            opening = f"(on|on|in|) (which|which|what) {'side' if across else '(part|half)'} {_PHOTO} {_BE}"
            return self._say(opening) + subject + self._say(f"(||on|located) ({options}{'||' if across else ''})")
        return self._say(f"where (|in the (photo|picture|image)) {_BE}") + subject + self._say(either)

    def _phrase(self, kind: str, extended: float = 0.35) -> tuple[list[Word], Word]:
        rng = self._rng
        words = self._say({"N": "(the|the|the|the|the|this|that|his|)", "I": "(a|a|an|any|any|)", "B": ""}[kind])
        *parts, last = rng.choice(self._nouns).split()
        head = Word(last, Tag.HEAD)
        if kind == "N" and rng.random() < 0.05:
            head.placed = (relation := rng.choice(list(_BEFORE))), None
            words += self._say(_BEFORE[relation])
        words += [Word(rng.choice(self._modifiers), Tag.MODIFIER) for _ in range(rng.choice((0, 0, 0, 1, 1, 2)))]
        words += [*(Word(part, Tag.PART) for part in parts), head]
        if head.placed or rng.random() > extended:
            return words, head
        that, form = f"(||(that|which|who) {_BE})", rng.random()
        if form < 0.2:
            return words + self._say(f"(that|which) ({_BE}|looks|is not|is made of) M"), head
        if form < 0.4 and kind == "N":
            head.placed = (relation := rng.choice(list(_WITHIN))), None
            return words + self._say(f"{that} {_WITHIN[relation]} {_PHOTO}"), head
        other, other_head = self._phrase(rng.choice("NNNI"), extended / 3)
        relation = rng.choice([*_BESIDE, Relation.NEAR]) if form > 0.65 and kind == "N" else Relation.NEAR
        head.placed = relation, other_head
        if 0.4 < form < 0.5:
            return words + self._say("(that|)") + other + self._say(f"{_BE} {_VERB}"), head
        return words + self._say(f"{that} {_VERB if 0.5 < form < 0.6 else _BESIDE[relation]}") + other, head

    def _say(self, template: str) -> list[Word]:
        while "(" in template:
            template = _CHOICE.sub(lambda choice: self._rng.choice(choice[1].split("|")), template)
        words = []
        for text in template.split():
            if text in ("N", "I", "B"):
                words += self._phrase(text)[0]
            else:
                words.append(Word(self._rng.choice(self._modifiers) if text == "M" else text))
        return words
