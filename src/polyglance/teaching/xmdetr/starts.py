"""Where a new tokenizer's embedding rows start: at the frozen model's rows for the same piece or for its meaning."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from tokenizers import Tokenizer

from polyglance.language.lexicon import Lexicon
from polyglance.language.words import folded_words, is_unspaced
from polyglance.models.vocabulary import WORD_START

Starts = dict[int, dict[int, float]]
"""For each new token, its shares of the frozen model's rows."""
Translations = Mapping[str, Mapping[str, float]]
"""For each English word or phrase, the weights of its translations."""

_MOST_SOURCES = 4
_SHORTEST_INFLECTION = 4


def overlap(old: Tokenizer, new: Tokenizer, ends: tuple[int, int]) -> Starts:
    """Match pieces on their text and on whether they start a word, and special tokens on their role.

    `ends` are the tokens that open and close a question in the frozen model.
    """
    pieces = {}
    # "?" and the never-used "##?" decode alike. The lower id wins, not the vocabulary's order, which differs each run.
    for piece, token in sorted(old.get_vocab().items(), key=lambda item: -item[1]):
        # Tokenizers mark word starts in three ways, and each one's decoder turns its mark into a space.
        pieces[old.decoder.decode(["a", piece]).removeprefix("a")] = token
    starts = {}
    for piece, token in new.get_vocab().items():
        text = piece.replace(WORD_START, " ")
        forms = (text,) if any(map(str.isalnum, text)) else (text, text.strip(), f" {text}")
        if "\ufffd" not in text and (form := next((form for form in forms if form in pieces), None)):
            starts[token] = {pieces[form]: 1.0}
    roles = dict(zip(new.encode("").ids, ends, strict=True))
    for ours, theirs in (("<unk>", "[UNK]"), ("<mask>", "[MASK]")):
        if (found := old.token_to_id(ours) or old.token_to_id(theirs)) and (own := new.token_to_id(ours)):
            roles[own] = found
    return starts | {token: {source: 1.0} for token, source in roles.items()}


def raw_overlap(old: Tokenizer, new: Tokenizer) -> Starts:
    """The reference code's matching, for comparison. It never meets "Ġdog" with "▁dog"."""
    pieces = old.get_vocab()
    return {token: {pieces[piece]: 1.0} for piece, token in new.get_vocab().items() if piece in pieces}


def meanings(translations: Translations, english: Mapping[str, int], words: Iterable[str]) -> dict[str, Counter[str]]:
    """The weights of each word's English meanings: for the listed words, and those of `words` that inflect one.

    By Bayes' rule, a meaning weighs more the more often questions use it (`english` counts words), and the likelier it
    is to be put as this word.
    """
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for entry, options in translations.items():
        parts, total = entry.split(), sum(options.values())
        prior = (0.1 + min(english.get(part, 0) for part in parts)) * 0.02 ** (len(parts) - 1)
        for text, weight in options.items():
            for word in (own := text.split()):
                found[word].update({entry: prior * weight / total * 0.03 ** (len(own) - 1)})
    listed = Lexicon((word, word) for word in found if len(folded_words(word)) == 1 and "(" not in word)
    for word in words:
        if word not in found and len(word) >= _SHORTEST_INFLECTION and len(matches := listed.matches(word)) == 1:
            found[word] = found[matches[0].english[0]]
    return found


def piece(tokenizer: Tokenizer, word: str) -> str:
    """The single piece that would stand for a word."""
    text = tokenizer.normalizer.normalize_str(word)
    return text if is_unspaced(text) else WORD_START + text


def unknown_letters(tokenizer: Tokenizer, texts: Iterable[str]) -> list[str]:
    letters = {letter for text in texts for letter in text}
    normal = {letter for each in letters for letter in tokenizer.normalizer.normalize_str(each)}
    return sorted(letter for letter in normal if not letter.isspace() and tokenizer.token_to_id(letter) is None)


def from_meanings(old: Tokenizer, new: Tokenizer, words: Mapping[str, Counter[str]]) -> Starts:
    """Start each word that is one piece at the mean of its meanings' rows."""
    shares: dict[int, Counter[int]] = defaultdict(Counter)
    for word, weights in words.items():
        own = piece(new, word)
        # A word of a script without spaces carries the start mark only when it opens the text.
        tokens = [new.token_to_id(form) for form in ((own, WORD_START + own) if is_unspaced(own) else (own,))]
        for english, weight in weights.most_common(_MOST_SOURCES):
            sources = old.encode(f" {english}", add_special_tokens=False).ids
            for token in filter(None, tokens):
                shares[token].update(dict.fromkeys(sources, weight))
    starts = {}
    for token, mixture in shares.items():
        best = mixture.most_common(_MOST_SOURCES)
        # Rows are nearly orthogonal, so this keeps a mixture as long as a single row.
        length = sum(weight**2 for _, weight in best) ** 0.5
        starts[token] = {source: weight / length for source, weight in best}
    return starts
