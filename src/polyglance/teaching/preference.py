"""Which of a word's translations to answer with, judged from the dictionary alone and alike in every language."""

from collections import Counter
from collections.abc import Sequence

from polyglance.language.pairs import Pair


def usual_first(dictionary: Sequence[Pair]) -> list[Pair]:
    """The dictionary, with each entry's likeliest everyday translation moved just ahead of its others.

    Translations that stand together were put in order by someone, so the first wins. Scattered ones, as in a list by
    the other language's headwords, are in no useful order. There a translation gains for each longer entry that holds
    both words, as "red wine, Rotwein" does for "red, rot", and loses for each meaning that it has before this one.

    Nothing else moves, because the order of a translation's meanings picks the reader's hints.
    """
    lines: dict[str, list[int]] = {}
    phrases: dict[str, list[str]] = {}
    meanings: Counter[str] = Counter()
    places = []
    for line, (english, text) in enumerate(dictionary):
        lines.setdefault(english, []).append(line)
        meanings[text.lower()] += 1
        places.append(meanings[text.lower()])
        for word in set(english.split()) - {english}:
            phrases.setdefault(word, []).append(text.lower())

    def support(line: int) -> float:
        english, text = dictionary[line][0], dictionary[line][1].lower()
        return (1 + sum(text in phrase and text != phrase for phrase in phrases.get(english, ()))) / places[line]

    usual = {english: max(own, key=support) for english, own in lines.items() if own[-1] - own[0] >= len(own)}
    moved = (each for line, (english, _) in enumerate(dictionary) for each in (usual.get(english, line), line))
    return [dictionary[line] for line in dict.fromkeys(moved)]
