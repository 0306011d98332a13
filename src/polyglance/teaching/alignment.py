"""What real sentence pairs reveal about a language: which words go together, and which endings words take."""

from collections import Counter
from collections.abc import Iterable, Sequence

from polyglance.language.lexicon import Lexicon, ending
from polyglance.language.pairs import Pair
from polyglance.language.words import english_words, is_unspaced, word_spans
from polyglance.results import Span


def mine_pairs(sentences: Sequence[Pair], least: int = 3) -> Counter[Pair]:
    """Count word pairs by competitive linking (Melamed 2000): in each sentence, the best Dice scores pair off first."""
    bags = [
        (
            list(dict.fromkeys(word for word, _ in english_words(english) if word[0] != "{")),
            list(dict.fromkeys(w for span in word_spans(text) if not is_unspaced(w := text[slice(*span)].lower()))),
        )
        for english, text in sentences
    ]
    left = Counter(word for english, _ in bags for word in english)
    right = Counter(word for _, words in bags for word in words)
    both = Counter((e, word) for english, words in bags for word in words if right[word] >= least for e in english)
    linked: Counter[Pair] = Counter()
    for english, words in bags:
        scored = [(2 * both[e, w] / (left[e] + right[w]), e, w) for e in english for w in words if both[e, w] >= least]
        free_english, free_words = set(english), set(words)
        for dice, e, word in sorted(scored, reverse=True):
            if dice > 0.1 and e in free_english and word in free_words:
                free_english.remove(e)
                free_words.remove(word)
                linked[e, word] += 1
    return Counter({pair: count for pair, count in linked.items() if count >= max(least, 0.4 * right[pair[1]])})


def link_words(english: str, text: str, lexicon: Lexicon) -> list[tuple[Span, Span]]:
    """Pair the English words with the text's words, where the lexicon leaves no doubt."""
    words = [(word.removesuffix("s"), span) for word, span in english_words(english)]
    counts = Counter(word for word, _ in words)
    places: dict[str, list[Span]] = {}
    for match in lexicon.matches(text):
        meanings = [[word.removesuffix("s") for word in meaning.split()] for meaning in match.english]
        for word in max((m for m in meanings if all(word in counts for word in m)), key=len, default=()):
            places.setdefault(word, []).append(match.span)
    return [(span, places[word][0]) for word, span in words if counts[word] == 1 == len(places.get(word, ()))]


def find_endings(sentences: Iterable[Pair], lexicon: Lexicon) -> dict[str, list[tuple[int, str]]]:
    """For each last letter, the endings that listed words take in real text, repeated as often as they occur."""
    seen: dict[tuple[str, tuple[int, str]], set[str]] = {}
    for english, text in sentences:
        words = {word for word, _ in english_words(english)}
        for match in lexicon.matches(text):
            if not words.isdisjoint(match.english) and len(match.key[-1]) > 2:
                seen.setdefault((match.key[-1][-1], ending(match, text)), set()).add(match.key[-1])
    endings: dict[str, list[tuple[int, str]]] = {}
    for (letter, change), stems in seen.items():
        if len(stems) > 1 and change[0] <= 2:
            endings.setdefault(letter, [(0, "")] * 3).extend([change] * len(stems))
    return endings
