"""`teach --method reader`: train the reader on code-switched questions, whole questions and sentence pairs."""

import random
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from statistics import mean

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from polyglance.errors import InputError, LimitError, PackError
from polyglance.language.lexicon import Lexicon
from polyglance.language.pairs import format_pairs, read_word_list
from polyglance.language.reader import PIECES_FILE, SPECIAL_PIECES, Reader, Tokenized
from polyglance.language.reader_network import ReaderNetwork, ReaderShape
from polyglance.models.catalog import ANSWERS, MULTILINGUAL, model_folder
from polyglance.models.hardware import choose_device
from polyglance.models.multilingual import MultilingualEncoder
from polyglance.packs.finding import SHIPPED
from polyglance.packs.format import Pack, open_pack, quantized, word_list_name
from polyglance.teaching.english import QuestionVarier, own_questions
from polyglance.teaching.gqa import read_questions
from polyglance.teaching.objectives.reading import reading_losses, word_f1
from polyglance.teaching.request import Request
from polyglance.teaching.stream import Material, Stream, dictionary_nouns, is_held_out, read_material
from polyglance.teaching.switching import Example
from polyglance.teaching.teach import Learned, PackLesson

USES = ("dictionary", "phrasebook", "sentences", "english", "questions")


@dataclass(frozen=True)
class ReaderSettings:
    """`scratch` starts a new reader. `keep_dictionary` puts the dictionary in the pack's word list.

    `favour` lists languages that get twice their share of the examples. `max_rows` caps the pack's size.
    """

    batch: int = 96
    matrix_rate: float = 2e-3
    row_rate: float = 3e-2
    other_rate: float = 1e-3
    hint_dropout: float = 0.15
    scratch: bool = False
    pieces: int = 8000
    max_rows: int = 60_000
    keep_dictionary: bool = True
    favour: str = ""


class ReaderLesson(PackLesson):
    def __init__(self, reader: Reader, streams: list[Stream], held_out: list[str], settings: ReaderSettings) -> None:
        self.reader, self.streams, self.settings = reader, streams, settings
        self.model, self.device = reader.network, reader.encoder.device
        self._held_out = held_out
        self._weights = [1 + (stream.language in settings.favour.split(",")) for stream in streams]
        network = reader.network
        matrices = [module.weight for module in network.modules() if isinstance(module, torch.nn.Linear)]
        special = {id(parameter) for parameter in (*matrices, network.rows.weight)}
        others = [parameter for parameter in network.parameters() if id(parameter) not in special]
        self.optimizers = [
            torch.optim.Muon(matrices, settings.matrix_rate, weight_decay=0.03),
            torch.optim.SparseAdam([network.rows.weight], settings.row_rate),
            torch.optim.AdamW(others, settings.other_rate, betas=(0.9, 0.98), weight_decay=0, fused=True),
        ]

    def losses(self, rng: random.Random, step: int, progress: float) -> dict[str, Tensor]:
        examples, questions = [], []
        for stream in rng.choices(self.streams, self._weights, k=self.settings.batch):
            example = stream.draw(rng)
            with suppress(LimitError):
                question = self.reader.tokenize(
                    example.text, stream.wide_lexicon if rng.random() < 0.1 else stream.lexicon
                )
                kept = [match for match in question.matches if rng.random() > self.settings.hint_dropout]
                questions.append(replace(question, matches=kept))
                examples.append(example)
        return reading_losses(self.reader, examples, questions)

    def rate(self, progress: float) -> float:
        return min(0.1 + 50 * progress, 1.0, (1 - progress) / 0.7)

    def score(self) -> dict[str, float]:
        scores = {}
        for stream in self.streams:
            rng = random.Random(0)
            switched = [stream.switch(english, rng) for english in self._held_out[:100]]
            for name, examples in (("rewritten questions", switched), ("real sentences", stream.held_out[:100])):
                if pairs := list(self._tokenized(examples, stream.lexicon)):
                    readings = self.reader.read([question for _, question in pairs])
                    f1 = mean(word_f1(r.english, e.english) for r, (e, _) in zip(readings, pairs, strict=True))
                    scores[f"{stream.language}: word F1 on {name}"] = f1
        return scores

    def learned(self) -> Learned:
        tensors = {name: tensor.cpu() for name, tensor in self.reader.network.state_dict().items()}
        norms = tensors["rows.weight"].norm(dim=1)
        norms[0] = torch.inf
        kept = norms.topk(min(self.settings.max_rows, int((norms > 0).sum()))).indices.sort().values
        tensors |= {"rows.weight": tensors["rows.weight"][kept], "row_ids": tensors["row_ids"][kept]}
        files = {word_list_name(stream.language): format_pairs(stream.word_list) for stream in self.streams}
        files[PIECES_FILE] = "\n".join(self.reader.pieces) + "\n"
        settings = asdict(self.settings) | {"shape": asdict(self.reader.network.shape)}
        return Learned(self.reader.encoder.name, settings, quantized(tensors), files)

    def _tokenized(self, examples: Sequence[Example], lexicon: Lexicon) -> Iterable[tuple[Example, Tokenized]]:
        for example in examples:
            with suppress(LimitError):
                yield example, self.reader.tokenize(example.text, lexicon)


def plan(request: Request) -> ReaderLesson:
    settings = request.configure(ReaderSettings(), may_be_zero=("matrix_rate", "other_rate", "hint_dropout"))
    start = None if settings.scratch else open_pack(request.start or SHIPPED / "ask")
    if start and start.manifest.method != "reader":
        raise PackError(f"The pack {start.folder} is not a reader. Start from one, or leave --from out.")
    materials = [_material(request, language, start) for language in request.languages]
    given = [question.text for path in request.files("english") for question in read_questions(path, boxes=False)]
    english = [text.lower() for text in (*given, *own_questions()) if any(c.isalpha() for c in text)]
    training = [text for text in english if not is_held_out(text)]

    encoder = MultilingualEncoder(
        choose_device(request.device), start.manifest.base_model if start else MULTILINGUAL.name
    )
    reader = Reader.load(start, encoder, frozen=False) if start else new_reader(encoder, training, materials, settings)
    known = {piece for piece in reader.pieces if piece.isalpha()}
    varier = QuestionVarier(training, dictionary_nouns(materials, known))
    known |= {word for word, count in varier.counts.items() if count > 1}
    if request.files("questions"):
        from polyglance.teaching.few_shot import add_answered_questions

        add_answered_questions(request, reader, materials)
    streams = [Stream(material, varier, known, settings.keep_dictionary) for material in materials]
    _add_rows(reader, streams)
    return ReaderLesson(reader, streams, [text for text in english if is_held_out(text)], settings)


def new_reader(
    encoder: MultilingualEncoder, english: Sequence[str], materials: Sequence[Material], settings: ReaderSettings
) -> Reader:
    """An untrained reader. It writes the commonest English word pieces, each started at its meaning in the encoder."""
    wordpiece = Tokenizer.from_file(str(model_folder(ANSWERS.name, ANSWERS.files) / "tokenizer.json"))
    written = [text for material in materials for text, _ in (*material.words, *material.questions)]
    sentences = [text for material in materials for text, _ in material.sentences]
    counts: Counter[str] = Counter()
    for texts, weight in ((english, 6), (written, 6), (sentences, 1)):
        for encoding in wordpiece.encode_batch_fast(list(texts), add_special_tokens=False):
            counts.update({str(wordpiece.id_to_token(token)): weight for token in encoding.ids})
    letters = string.ascii_lowercase + string.digits  # With these, any word can be spelled.
    always = [*SPECIAL_PIECES, *letters, *(f"##{letter}" for letter in letters), *"?,.'-"]
    pieces = list(dict.fromkeys([*always, *(piece for piece, _ in counts.most_common())]))[: settings.pieces]

    shape = ReaderShape(width=encoder.config.hidden_size)
    network = ReaderNetwork(shape, len(pieces), torch.tensor([-1]))
    meanings = encoder.embed([piece.removeprefix("##") for piece in pieces])
    with torch.no_grad():
        network.pieces.weight.copy_(F.normalize(meanings - meanings.mean(0), dim=1) * shape.width**0.5)
        network.piece_bias.copy_(0.5 * torch.tensor([1.0 + counts[piece] for piece in pieces]).log())
    return Reader(network, pieces, encoder)


def _material(request: Request, language: str, start: Pack | None) -> Material:
    """The inputs for a language. Without any words of its own, it goes on from the starting pack's word list."""
    material = read_material(request, language)
    if not material.dictionary and not material.words:
        if not (path := start.word_list(language) if start else None):
            raise InputError(f"Teaching {language} needs words. Give a --dictionary or a --phrasebook.")
        material.words = [pair for pair in read_word_list(path) if pair[0]]
    return material


def _add_rows(reader: Reader, streams: Sequence[Stream]) -> None:
    """Give a row, starting at zero, to each token that the material holds."""
    network, nothing, rng = reader.network, Lexicon(()), random.Random(0)
    ids = set(network.row_ids.tolist())
    for stream in streams:
        for text in {*stream.texts(), *(stream.draw(rng).text for _ in range(1000))}:
            with suppress(LimitError):
                ids.update(reader.tokenize(text, nothing).ids)
    row_ids = torch.tensor(sorted(ids), device=network.row_ids.device)
    rows = network.rows.weight.new_zeros(len(row_ids), network.shape.width)
    rows[torch.searchsorted(row_ids, network.row_ids)] = network.rows.weight.detach()
    network.row_ids, network.rows.weight = row_ids, torch.nn.Parameter(rows)
