"""Tiny random models and an invented language, for tests that need no download."""

import json
import string
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from polyglance.models.protocols import Region, Reply

SAMPLES = Path(__file__).parents[1] / "src/polyglance/samples"
# Holds a pack of format 1, and the tiny encoder that it names by a relative path. Never rewrite either.
STORED = Path(__file__).parent / "packs/format_1"

_WORDS = """what color is the a there where who how many on in of to left right cat dog car cup table man woman red blue
green white black yes no bird horse bus tree chair plate book bed door window shirt hat ball boat train phone
lamp bag bowl fork girl boy big small wearing holding near behind or and are this any picture"""
WORDS = _WORDS.split()


def invented(word):
    """The invented language spells English backwards and adds an ending."""
    return f"{word[::-1]}o"


def write_dictionary(path, spell=invented):
    path.write_text("".join(f"{word}\t{spell(word)}\n" for word in WORDS), "utf-8")
    return path


def write_english(path):
    nouns = WORDS[15:22] + WORDS[29:49]
    frames = ("what color is the {}?", "where is the {}?", "is there a {}?", "is the {} red?", "is the {} big?")
    path.write_text("question\n" + "".join(f"{frame.format(noun)}\n" for frame in frames for noun in nouns))
    return path


def write_blip(folder):
    """A random BLIP in the hub's layout. Returns `transformers`' own model, to compare with."""
    from transformers import BlipConfig, BlipForQuestionAnswering

    letters = [*string.ascii_lowercase, *string.digits]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"?,.'-", *letters, *(f"##{letter}" for letter in letters), *WORDS]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.decoder = normalizers.BertNormalizer(), decoders.WordPiece()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary) + 2, "bos_token_id": len(vocabulary), "sep_token_id": 3}
    config = BlipConfig(
        text_config=shape | text | {"encoder_hidden_size": 32, "max_position_embeddings": 64},
        vision_config=shape | {"image_size": 64, "patch_size": 16},
    )
    torch.manual_seed(0)
    model = BlipForQuestionAnswering(config).eval()
    for name, parameter in model.named_parameters():
        parameter.data = torch.randn_like(parameter) * 0.2 + ("norm" in name.lower() and name.endswith("weight"))
    model.text_decoder.cls.predictions.bias.data[3] = 3  # So that answers end.
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return model


class Scripted:
    """An `AnswerModel` that answers "red" or the first choice, and boxes the question's last word on the left."""

    name, photo_size = "scripted", 32

    def __init__(self):
        self.encoded, self.asked = 0, []

    def check_question(self, question):
        pass

    def encode_photo(self, photo):
        self.encoded += 1
        return photo

    def answer(self, photos, questions, choices=None):
        self.asked += questions
        best = choices[0] if choices else "red"
        spans = [(question.rfind(" ") + 1, len(question.rstrip("?"))) for question in questions]
        return [Reply(((best, 0.7), ("blue", 0.2)), (Region(span, (0, 0.25, 0.5, 1), 0.9),)) for span in spans]
