"""A world small enough to train an MDETR on in seconds, and an invented language to teach it."""

import json
import random
from dataclasses import asdict, dataclass

import torch
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch.nn import functional as F

from polyglance.models.bert import BertConfig, Ragged
from polyglance.models.mdetr.checkpoint import ANSWER_LIST
from polyglance.models.mdetr.geometry import batch_photos
from polyglance.models.mdetr.network import TYPES, Mdetr, MdetrConfig, Sight
from polyglance.teaching.objectives.detection import WEIGHTS, answer_losses, detection_losses, make_targets
from polyglance.teaching.xmdetr.augmentation import fractions

SIDE, SIZE = 64, 24
COLORS, SHAPES = ["red", "lime", "blue"], ["square", "ring", "cross"]
ANSWERS = {"obj": ["yes", "no"], "attr": COLORS, "rel": ["unknown"], "global": ["unknown"], "cat": SHAPES}
# Its grammar words take more tokens than the English ones, so spans that did not move would be wrong.
INVENTED = {
    **{"what": "ka", "which": "kamu", "color": "lomi", "shape": "peso", "is": "ni", "the": "su", "there": "toka"},
    **{"a": "mi", "red": "rupe", "lime": "vali", "blue": "dozo", "square": "benaku", "ring": "gi", "cross": "fafe"},
    **{"yes": "sika", "no": "nulo"},
}
CONFIG = MdetrConfig(
    backbone="resnet",
    resnet_blocks=(1, 1, 1),
    resnet_width=8,
    photo_size=SIDE,
    text=BertConfig(32, 32, 1, 2, 64, max_position_embeddings=260, type_vocab_size=1, first_position=2),
    width=48,
    heads=4,
    feed_forward=96,
    layers=2,
    queries=2,
    dropout=0.0,
    answers={kind: len(answers) for kind, answers in ANSWERS.items()},
)


@dataclass
class Scene:
    """A photo of two shapes and a question. `word` names the shape in `box`, if it is there."""

    photo: Image.Image
    question: str
    kind: str
    answer: str
    word: str
    box: tuple | None

    @property
    def span(self):
        return (start := self.question.index(self.word)), start + len(self.word)


def draw_scene(rng):
    photo = Image.new("RGB", (SIDE, SIDE), "gray")
    pen, colors, shapes = ImageDraw.Draw(photo), rng.sample(COLORS, 2), rng.sample(SHAPES, 3)
    for corner, color, shape in zip(rng.sample(range(4), 2), colors, shapes, strict=False):
        x, y = 4 + 32 * (corner % 2), 4 + 32 * (corner // 2)
        box = x, y, x + SIZE, y + SIZE
        if shape == "square":
            pen.rectangle(box, color)
        elif shape == "ring":
            pen.ellipse(box, "white", color, 6)
        else:
            pen.rectangle(box, "black")
            pen.line((x, y + 12, x + SIZE, y + 12), color, 8)
            pen.line((x + 12, y, x + 12, y + SIZE), color, 8)
    asked = [
        (f"What color is the {shape}?", "attr", color, shape, box),
        (f"Which shape is {color}?", "cat", shape, color, box),
        (f"Is there a {shape}?", "obj", "yes", shape, box),
        (f"Is there a {shapes[2]}?", "obj", "no", shapes[2], None),
    ]
    return Scene(photo, *rng.choices(asked, (2, 2, 1, 1))[0])


def translate(question):
    return " ".join(INVENTED[word] for word in question.lower().rstrip("?").split()) + "?"


def _finished(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    return tokenizer


def english_tokenizer():
    words = ["What", "Which", "Is", "?", "Ġvery", *(f"Ġ{word}" for word in INVENTED)]
    vocabulary = {word: index for index, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", "<mask>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return _finished(tokenizer)


def save_syllable_tokenizer(folder):
    """Stands in for XLM-R's. It has English words and the invented colours and shapes whole, the rest in syllables."""
    syllables = sorted({word[at : at + 2] for word in INVENTED.values() for at in range(0, len(word), 2)})
    pieces = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        "<mask>",
        "?",
        "▁",
        *syllables,
        *(f"▁{p}" for p in (*syllables, *INVENTED, *(INVENTED[word] for word in COLORS + SHAPES))),
    ]
    tokenizer = Tokenizer(models.Unigram([(piece, -8.0) for piece in dict.fromkeys(pieces)], 3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    folder.mkdir()
    _finished(tokenizer).save(str(folder / "tokenizer.json"))
    return str(folder)


def new_network():
    torch.manual_seed(0)
    network = Mdetr(CONFIG)
    for module in network.backbone.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return network


def save_checkpoint(network, folder, **more):
    stored = {"model": network.state_dict(), "config": asdict(CONFIG), "tokenizer": english_tokenizer().to_str()}
    torch.save(stored | more, folder / "mdetr.pth")
    lists = {f"answer_{kind}": {answer: i for i, answer in enumerate(own)} for kind, own in ANSWERS.items()}
    (folder / ANSWER_LIST).write_text(json.dumps(lists))
    return folder / "mdetr.pth"


def train_in_english(steps=900):
    """With MDETR's own losses. The backbone stays random, so each photo passes through it once."""
    rng, network, tokenizer = random.Random(0), new_network(), english_tokenizer()
    scenes = [draw_scene(rng) for _ in range(1000)]
    with torch.no_grad():
        sight = network.look(*batch_photos([scene.photo for scene in scenes], "cpu"))
    mean, deviation = sight.features.mean((0, 2, 3)), sight.features.std((0, 2, 3)) + 0.01
    features = (sight.features - mean[:, None, None]) / deviation[:, None, None]
    rows = []
    for scene in scenes:
        # MDETR names a token by its place, so it must meet the word in every place that the new language will use.
        scene.question = scene.question.replace(scene.word, "very " * rng.randrange(3) + scene.word)
        tokens, boxes = tokenizer.encode(scene.question), [scene.box] if scene.box else []
        targets = make_targets(fractions(boxes, scene.photo.size), [[scene.span]] * len(boxes), tokens.offsets)
        answer = torch.tensor([each == scene.answer for each in ANSWERS[scene.kind]]).float()
        rows.append((tokens.ids, targets, TYPES.index(scene.kind), answer))

    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 30, 1, 2.5 * (1 - step / steps))
    )
    for _ in range(steps):
        batch = rng.sample(range(len(rows)), 32)
        questions, targets, kinds, answers = zip(*(rows[row] for row in batch), strict=True)
        ids, layout = Ragged.of(questions, "cpu")
        tokens = network.transformer.text_encoder.embeddings(ids, layout.position)
        found = network(Sight(features[batch], sight.padding[batch]), tokens, layout)
        loss = sum(WEIGHTS[name] * each for name, each in detection_losses(found, targets).items())
        loss += 2 * sum(answer_losses(found.answers, F.one_hot(torch.tensor(kinds), 5).float(), answers).values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
    with torch.no_grad():  # Fold the standardising of the features into the layer that reads them.
        network.input_proj.weight /= deviation[:, None, None]
        network.input_proj.bias -= network.input_proj.weight.flatten(1) @ mean
    return network
