"""The differentiable network: a photo and embedded question tokens in; answers, boxes and their words out."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from polyglance.models.bert import Bert, BertConfig, Ragged
from polyglance.models.mdetr.backbones import EfficientNetB5, ResNet
from polyglance.models.mdetr.transformer import Decoder, DecoderLayer, Encoder, EncoderLayer, sine_positions

TYPES = ("obj", "attr", "rel", "global", "cat")
"""The answer types, in the order of the type head's outputs."""
_HEADS = ("type", "obj", "rel", "attr", "cat", "global")  # The order of the question-answering queries.
SLOTS = 256
"""A box's distribution has a slot for each token of the question. The last slot means "no object"."""

ROBERTA = BertConfig(
    50265, max_position_embeddings=514, type_vocab_size=1, layer_norm_eps=1e-5, dropout=0.1, first_position=2
)


@dataclass(frozen=True)
class MdetrConfig:
    """The defaults are the official GQA model. `answers` is the size of each type's head."""

    backbone: str = "efficientnet_b5"
    resnet_blocks: tuple[int, ...] = (3, 4, 23, 3)
    resnet_width: int = 64
    photo_size: int = 800
    text: BertConfig = ROBERTA
    width: int = 256
    heads: int = 8
    feed_forward: int = 2048
    layers: int = 6
    queries: int = 100
    dropout: float = 0.1
    alignment: bool = False
    answers: dict[str, int] = field(
        default_factory=lambda: {"obj": 3, "attr": 403, "rel": 1594, "global": 111, "cat": 678}
    )


@dataclass(frozen=True)
class Sight:
    """The backbone's map [B, channels, h, w], and [B, h, w] that is true on padding."""

    features: Tensor
    padding: Tensor


@dataclass(frozen=True)
class Prediction:
    """`answers` has the logits of "type" and of each type. Boxes are (cx, cy, w, h) in fractions of the photo."""

    answers: dict[str, Tensor]
    slots: Tensor  # [B, queries, SLOTS], logits
    boxes: Tensor  # [B, queries, 4]
    token_mask: Tensor  # [B, tokens], true on real tokens
    query_vectors: Tensor | None = None  # [B, queries, 64], with `alignment`
    token_vectors: Tensor | None = None  # [B, tokens, 64], with `alignment`


class _Resizer(nn.Sequential):
    def __init__(self, config: MdetrConfig) -> None:
        super().__init__()
        self.fc = nn.Linear(config.text.hidden_size, config.width)
        self.layer_norm, self.drop = nn.LayerNorm(config.width, 1e-12), nn.Dropout(config.dropout)


class _Transformer(nn.Module):
    def __init__(self, config: MdetrConfig) -> None:
        super().__init__()
        shape = config.width, config.heads, config.feed_forward, config.dropout
        self.text_encoder, self.resizer = Bert(config.text), _Resizer(config)
        self.encoder = Encoder([EncoderLayer(*shape) for _ in range(config.layers)])
        self.decoder = Decoder([DecoderLayer(*shape) for _ in range(config.layers)], config.width)


class _BoxHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, outputs) for outputs in (width, width, 4))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[2](F.relu(self.layers[1](F.relu(self.layers[0](x))))).float().sigmoid()


class Mdetr(nn.Module):
    def __init__(self, config: MdetrConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        body = ResNet(config.resnet_blocks, config.resnet_width) if config.backbone == "resnet" else EfficientNetB5()
        self.backbone = nn.ModuleList([nn.ModuleDict({"body": body})])
        self.input_proj = nn.Conv2d(body.channels, width, 1)
        self.transformer = _Transformer(config)
        self.query_embed, self.qa_embed = nn.Embedding(config.queries, width), nn.Embedding(len(_HEADS), width)
        self.class_embed, self.bbox_embed = nn.Linear(width, SLOTS), _BoxHead(width)
        for name, size in {"type": len(TYPES), **config.answers}.items():
            self.add_module(f"answer_{name}_head", nn.Linear(width, size))
        if config.alignment:
            self.contrastive_align_projection_image = nn.Linear(width, 64)
            self.contrastive_align_projection_text = nn.Linear(width, 64)

    def look(self, pixels: Tensor, padding: Tensor) -> Sight:
        """From normalised, padded photos [B, 3, H, W] and their padding [B, H, W]."""
        features = self.get_submodule("backbone.0.body")(pixels)
        return Sight(features, F.interpolate(padding[None].float(), features.shape[-2:])[0].bool())

    def forward(
        self, sight: Sight, tokens: Tensor, layout: Ragged, adapters: nn.ModuleDict | None = None
    ) -> Prediction:
        """`tokens` are embedded, [tokens, text width]. `sight` has a photo for each question, or one for all."""
        count, transformer = len(layout.lengths), self.transformer
        text = layout.pad(transformer.resizer(transformer.text_encoder(tokens, layout, adapters=adapters)[-1]))
        cells = self.input_proj(sight.features).flatten(2).transpose(1, 2).expand(count, -1, -1)
        places = sine_positions(sight.padding, self.config.width).expand(count, -1, -1)
        positions = torch.cat((places, torch.zeros_like(text)), 1)
        padding = torch.cat((sight.padding.flatten(1).expand(count, -1), ~layout.mask), 1)
        memory = transformer.encoder(torch.cat((cells, text), 1), positions, padding)
        queries = torch.cat((self.query_embed.weight, self.qa_embed.weight))
        states = transformer.decoder(queries, memory, positions, padding)

        # The released weights were trained with the answer heads on the first decoder layer.
        asked, found = states[0][:, self.config.queries :], states[-1][:, : self.config.queries]
        answers = {
            name: self.get_submodule(f"answer_{name}_head")(asked[:, i]).float() for i, name in enumerate(_HEADS)
        }
        vectors = []
        if self.config.alignment:
            vectors = [
                F.normalize(self.contrastive_align_projection_image(found).float(), dim=-1),
                F.normalize(self.contrastive_align_projection_text(memory[:, cells.shape[1] :]).float(), dim=-1),
            ]
        return Prediction(answers, self.class_embed(found).float(), self.bbox_embed(found), layout.mask, *vectors)
