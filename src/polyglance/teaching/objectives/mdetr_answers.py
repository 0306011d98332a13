"""Question answering through a frozen MDETR: its own losses where labels are known, else its answers in English."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from polyglance.images import load_photo
from polyglance.models.mdetr.geometry import batch_photos, longest_side, resized
from polyglance.models.mdetr.model import MdetrModel
from polyglance.models.mdetr.network import TYPES, Prediction, Sight
from polyglance.models.vocabulary import Embedded
from polyglance.teaching.gqa import Question
from polyglance.teaching.objectives.detection import WEIGHTS, Targets, answer_losses, detection_losses, make_targets
from polyglance.teaching.xmdetr.augmentation import augment, fractions
from polyglance.teaching.xmdetr.drills import Drill


class MdetrStudent:
    """`augmented` rescales and crops the photos. `normalised` is `make_targets`'s option."""

    def __init__(self, model: MdetrModel, augmented: bool = True, normalised: bool = False) -> None:
        self.model, self.network, self._augmented, self._normalised = model, model.network, augmented, normalised
        self.name, self.encoder, self.tokenizer = model.name, model.text_encoder, model.tokenizer
        self.ends: tuple[int, int] = tuple(model.tokenizer.encode("").ids)  # type: ignore[assignment]
        self.photo_width = model.network.config.width
        self._indices = {kind: {answer: i for i, answer in enumerate(model.answers[kind])} for kind in TYPES}

    def losses(self, text: Embedded, drills: Sequence[Drill], rng: random.Random) -> dict[str, Tensor]:
        photos, boxes = zip(*(self._photo(drill, rng if self._augmented else None) for drill in drills), strict=True)
        sight = self._look(photos)
        types, wanted = self._wanted(sight, drills)
        found = self.network(sight, text.tokens, text.layout, text.adapters)
        targets = list(map(self._targets, (drill.question for drill in drills), boxes, text.offsets))
        losses = {name: WEIGHTS[name] * loss for name, loss in detection_losses(found, targets).items()}
        losses.pop("alignment", None)  # xMDETR leaves it off.
        answers = answer_losses(found.answers, types, wanted)
        return losses | {"answer": WEIGHTS["answer"] * torch.stack([*answers.values()]).sum()}

    def right(self, text: Embedded, drills: Sequence[Drill]) -> list[bool]:
        sight = self._look([self._photo(drill, None)[0] for drill in drills])
        found = self.network(sight, text.tokens, text.layout, text.adapters)
        given, wanted = self._names(*_distributions(found)), self._names(*self._wanted(sight, drills))
        return [a == (drill.question.answer or b) for a, b, drill in zip(given, wanted, drills, strict=True)]

    def photo_vectors(self, photos: Sequence[Path]) -> Tensor:
        sight = self._look([self._scaled(load_photo(photo).pixels) for photo in photos])
        real = ~sight.padding[:, None]
        means = (sight.features.float() * real).sum((2, 3), keepdim=True) / real.sum((2, 3), keepdim=True)
        return self.network.input_proj(means).flatten(1)

    def _scaled(self, photo: Image.Image) -> Image.Image:
        return resized(photo, self.model.photo_size, longest_side(self.model.photo_size))

    def _photo(self, drill: Drill, rng: random.Random | None) -> tuple[Image.Image, Tensor]:
        photo, links = load_photo(drill.photo).pixels, drill.question.links
        boxes = [link.box for link in links or ()]
        # Without boxes, nothing says whether a crop has cut away what the question is about.
        if rng and links is not None:
            return augment(photo, boxes, self.model.photo_size, rng)
        return self._scaled(photo), fractions(boxes, photo.size)

    @torch.no_grad()
    def _look(self, photos: Sequence[Image.Image]) -> Sight:
        return self.network.look(*batch_photos(photos, self.model.device))

    def _targets(self, question: Question, boxes: Tensor, offsets: Sequence[tuple[int, int]]) -> Targets | None:
        if question.links is None:
            return None
        kept = boxes[:, 2:].gt(0).all(1)
        spans = [link.spans for link, keep in zip(question.links, kept, strict=True) if keep]
        return make_targets(boxes[kept].to(self.model.device), spans, offsets, self._normalised)

    @torch.no_grad()
    def _wanted(self, sight: Sight, drills: Sequence[Drill]) -> tuple[Tensor, list[Tensor]]:
        """Each question's distributions over the types and over its type's answers."""
        targets = {row: self._label(drill.question) for row, drill in enumerate(drills) if drill.question.answer}
        if rows := [row for row in range(len(drills)) if row not in targets]:
            training = self.network.training
            self.network.eval()
            text = self.model.embed([drills[row].english or "" for row in rows])
            found = self.network(
                Sight(sight.features[rows], sight.padding[rows]), text.tokens, text.layout, text.adapters
            )
            self.network.train(training)
            targets |= dict(zip(rows, zip(*_distributions(found), strict=True), strict=True))
        types, answers = zip(*(targets[row] for row in range(len(drills))), strict=True)
        return torch.stack(types), list(answers)

    def _label(self, question: Question) -> tuple[Tensor, Tensor]:
        """An answer without a type goes to the first head that has it. One that its head lacks becomes "unknown"."""
        having = (kind for kind in TYPES if question.answer in self._indices[kind])
        kind = question.kind if question.kind in TYPES else next(having, "rel")
        indices = self._indices[kind]
        answer = torch.zeros(len(indices), device=self.model.device)
        if (index := indices.get(question.answer or "", indices.get("unknown"))) is not None:
            answer[index] = 1
        return F.one_hot(torch.tensor(TYPES.index(kind)), len(TYPES)).to(answer), answer

    def _names(self, types: Tensor, answers: Sequence[Tensor]) -> list[str]:
        kinds = (TYPES[kind] for kind in types.argmax(1).tolist())
        return [self.model.answers[kind][int(each.argmax())] for kind, each in zip(kinds, answers, strict=True)]


def _distributions(found: Prediction) -> tuple[Tensor, list[Tensor]]:
    types = found.answers["type"].softmax(1)
    return types, [found.answers[TYPES[kind]][row].softmax(0) for row, kind in enumerate(types.argmax(1).tolist())]
