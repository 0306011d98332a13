"""`teach --method xmdetr` (Wang et al. 2023): train a new vocabulary and adapters through the frozen model."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain

import torch
from torch import Tensor, nn

from polyglance.errors import InputError, PackError
from polyglance.language.pairs import Pair, format_pairs, read_word_list
from polyglance.models.vocabulary import WORD_START, Vocabulary, load_tokenizer
from polyglance.packs.format import Pack, open_pack, word_list_name
from polyglance.packs.vocabulary import ADDED_PIECES, added_pieces, pack_vocabulary
from polyglance.teaching.objectives.exercises import Captioning, Exercise, FewShot, Masking, Switching, hold_out
from polyglance.teaching.request import Request
from polyglance.teaching.stream import Material, read_material
from polyglance.teaching.switching import Switcher
from polyglance.teaching.teach import Learned, PackLesson
from polyglance.teaching.xmdetr import starts
from polyglance.teaching.xmdetr.data import read_answered, read_captions, read_english, read_text
from polyglance.teaching.xmdetr.drills import SwitchedQuestions, endings_in, plain, weigh_translations, words_of
from polyglance.teaching.xmdetr.settings import XmdetrSettings, read_settings
from polyglance.teaching.xmdetr.student import Student, load_student

USES = ("dictionary", "phrasebook", "text", "captions", "questions", "english")

_RANDOM_ROWS = 0.02
_LONGEST_ENTRY = 3


class XmdetrLesson(PackLesson):
    """The exercises take turns, and share the optimizers. `files` go into the pack."""

    def __init__(self, exercises: Sequence[Exercise], files: dict[str, str]) -> None:
        self._exercises, self._files = exercises, files
        self.student, self.vocabulary, self.settings = (
            exercises[0].student,
            exercises[0].vocabulary,
            exercises[0].settings,
        )
        touched = set().union(*(exercise.tokens for exercise in exercises))
        self.vocabulary.add_rows(touched, 0 if self.settings.start == "dictionary" else _RANDOM_ROWS)
        rows, self.device = self.vocabulary.rows, self.vocabulary.rows.device
        trained = nn.ModuleList([self.vocabulary, *(exercise.head for exercise in exercises)]).to(self.device)
        self.model = nn.ModuleList([trained, self.student.network])  # The frozen layers' dropout is on in training.
        self.optimizers = [
            torch.optim.SparseAdam([rows], self.settings.row_rate),
            torch.optim.AdamW([each for each in trained.parameters() if each is not rows], self.settings.rate),
        ]

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        return self._exercises[step % len(self._exercises)].losses(rng, progress)

    def rate(self, progress: float) -> float:
        return min(0.1 + 20 * progress, super().rate(progress)) if self.settings.decay else 1.0

    def score(self) -> dict[str, float]:
        return {name: value for exercise in self._exercises for name, value in exercise.score().items()}

    def learned(self) -> Learned:
        tensors = dict(self.vocabulary.state_dict())
        kept = tensors["rows"].any(1) | (tensors["row_ids"] < 0)
        tensors |= {"rows": tensors["rows"][kept].half(), "row_ids": tensors["row_ids"][kept]}
        return Learned(self.student.name, asdict(self.settings), tensors, self._files)


def plan(request: Request, student: Student | None = None) -> XmdetrLesson:
    """Pass the `student` of an earlier lesson to reuse its encoded photos and English answers."""
    settings = read_settings(request)
    if len(request.languages) > 1:
        raise InputError("An xmdetr pack holds one language. Teach each with its own command.")
    language, objectives = request.languages[0], settings.objectives.split(",")
    earlier = _earlier_pack(request, settings)
    material, text = read_material(request, language), read_text(request, settings)
    answered, captions = read_answered(request), read_captions(request)
    english, usage = read_english(request, settings) if "switching" in objectives else ([], Counter())
    student = student or load_student(request, settings)

    counts = Counter(word for line in (*text, *(each.question.text for each in answered)) for word in words_of(line))
    dictionary = _usable(material, {*usage, *_whole_words(student)})
    translations = weigh_translations(dictionary, material.words, None if settings.in_place else counts)
    listed = [(entry, word) for entry, own in translations.items() for word in sorted(own, key=own.get, reverse=True)]  # type: ignore[arg-type]
    listed.sort(key=lambda pair: -min(usage[word] for word in pair[0].split() or [""]))  # Likeliest meanings first.
    if "switching" in objectives and not any(entry in usage for entry in translations):
        raise InputError(
            f"No entry for {language} translates a word of the English questions. Give a larger --dictionary."
        )

    meanings = starts.meanings(translations, usage, counts) if settings.start == "dictionary" and not earlier else {}
    letters = chain(counts, (word for _, word in listed), (each.text for each in captions))
    vocabulary, added = _vocabulary(student, settings, earlier, meanings, letters)
    if settings.adapters:
        vocabulary.add_adapters()

    exercises: list[Exercise] = []
    for name in objectives:
        if name == "switching":
            asked = {word for entry, word in listed if entry in usage}
            switcher = Switcher(translations, material.frames, None if settings.in_place else endings_in(counts, asked))
            training, held_out = hold_out(english, lambda drill: drill.question.text)
            stream = SwitchedQuestions(switcher, training, settings.in_place, text)
            exercises.append(Switching(student, vocabulary, settings, stream, held_out))
        elif name == "masking":
            exercises.append(Masking(student, vocabulary, settings, text))
        elif name == "captions":
            exercises.append(Captioning(student, vocabulary, settings, captions))
        else:
            exercises.append(FewShot(student, vocabulary, settings, answered))

    kept = read_word_list(path) if earlier and (path := earlier.word_list(language)) else []
    word_list = dict.fromkeys(pair for pair in (*material.words, *kept, *_as_written(listed, dictionary)) if pair[1])
    return XmdetrLesson(exercises, {word_list_name(language): format_pairs(word_list), ADDED_PIECES: "\n".join(added)})


def _earlier_pack(request: Request, settings: XmdetrSettings) -> Pack | None:
    if not request.start:
        if settings.preset in ("e", "few-shot"):
            raise InputError(f"The preset {settings.preset} goes on from a taught pack. Give it with --from.")
        return None
    pack = open_pack(request.start)
    if pack.manifest.method != "xmdetr" or pack.manifest.settings.get("tokenizer") != settings.tokenizer:
        raise PackError(
            f"The pack {pack.folder} is not an xmdetr pack with the tokenizer {settings.tokenizer}. Use one."
        )
    return pack


def _whole_words(student: Student) -> set[str]:
    return {student.tokenizer.decoder.decode([piece]).strip() for piece in student.tokenizer.get_vocab()}


def _usable(material: Material, known: set[str]) -> list[Pair]:
    """Large dictionaries are mostly names, rare words and definitions, which no question will hold."""
    return [
        (english, text)
        for english, text in material.dictionary
        if len(words := english.split()) <= _LONGEST_ENTRY and known.issuperset(words)
    ]


def _as_written(listed: Iterable[Pair], dictionary: Sequence[Pair]) -> list[Pair]:
    """The words that answers are shown in: with the dictionary's own capitals, and first if several list them."""
    written = {(english, plain(text)): text for english, text in dictionary}
    listings = Counter((english, plain(text)) for english, text in dictionary)
    agreed = sorted((pair for pair in listed if pair in written), key=lambda pair: -listings[pair])
    return [(pair[0], written[pair]) for pair in agreed]


def _vocabulary(
    student: Student,
    settings: XmdetrSettings,
    earlier: Pack | None,
    meanings: Mapping[str, Counter[str]],
    texts: Iterable[str],
) -> tuple[Vocabulary, list[str]]:
    """The vocabulary to train, and the pieces that it adds: letters that the tokenizer lacks, and whole words."""
    kept = added_pieces(earlier) if earlier else []
    tokenizer = load_tokenizer(settings.tokenizer, kept)
    words = {starts.piece(tokenizer, word) for word in meanings}
    new = {piece for piece in words if tokenizer.token_to_id(piece) is None and len(piece.split()) == 1}
    added = sorted(new.union(starts.unknown_letters(tokenizer, texts)))
    if earlier:
        return pack_vocabulary(earlier, student.name, student.encoder, added), [*kept, *added]
    if added:
        tokenizer = load_tokenizer(settings.tokenizer, added)
    rows: starts.Starts = {}
    if settings.start == "raw-overlap":
        rows = starts.raw_overlap(student.tokenizer, tokenizer)
    elif settings.start != "random":
        rows = starts.overlap(student.tokenizer, tokenizer, student.ends)
    if settings.start == "dictionary":
        # An English model's rows for the letters of other scripts mean nothing, so those start at zero.
        latin = {token for piece, token in tokenizer.get_vocab().items() if piece.lstrip(WORD_START).isascii()}
        rows = {token: own for token, own in rows.items() if token in latin}
        rows |= starts.from_meanings(student.tokenizer, tokenizer, meanings)
    return Vocabulary(student.encoder, tokenizer, rows), added
