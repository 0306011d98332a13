"""xGQA accuracy as the xMDETR paper counts it: MDETR's answer and its predicted question type must both be right."""

import argparse
from itertools import groupby
from pathlib import Path

from polyglance.benchmarks.xgqa import read_xgqa
from polyglance.images import load_photo
from polyglance.models.hardware import choose_device
from polyglance.models.mdetr.model import MdetrModel
from polyglance.packs.format import open_pack
from polyglance.packs.vocabulary import pack_vocabulary

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", type=Path)
parser.add_argument("pack", type=Path, nargs="?", help="an xmdetr pack; none for English or the authors' checkpoints")
parser.add_argument("questions", type=Path)
parser.add_argument("images", type=Path)
arguments = parser.parse_args()

model = MdetrModel(arguments.checkpoint, choose_device())
if arguments.pack:
    model = model.reading(pack_vocabulary(open_pack(arguments.pack), model.name, model.text_encoder))
items, answers, typed = sorted(read_xgqa(arguments.questions), key=lambda item: item.image), 0, 0
for image, group in groupby(items, key=lambda item: item.image):
    asked, photo = list(group), model.encode_photo(load_photo(arguments.images / image).pixels)
    for item, reply in zip(asked, model.answer([photo] * len(asked), [item.question for item in asked]), strict=True):
        answers += reply.answers[0][0] == item.answer
        typed += reply.answers[0][0] == item.answer and reply.kind == item.kind
print(f"answer {100 * answers / len(items):.2f}, type and answer {100 * typed / len(items):.2f}, of {len(items)}")
