"""The frozen multilingual text encoder."""

from collections.abc import Sequence

import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor
from torch.nn import functional as F

from polyglance.language.words import SAME_LETTER
from polyglance.models.bert import Bert, BertConfig, Ragged
from polyglance.models.catalog import MULTILINGUAL, model_folder
from polyglance.models.hardware import choose_dtype
from polyglance.models.weights import load_frozen
from polyglance.processes import chunks
from polyglance.tables import read_json


class MultilingualEncoder:
    """Case is ignored. The tokenizer neither pads nor cuts."""

    def __init__(self, device: torch.device, name: str = MULTILINGUAL.name) -> None:
        folder = model_folder(name, MULTILINGUAL.files)
        self.name, self.device = name, device
        self.config = BertConfig.read(read_json(folder / "config.json"))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        own = [self.tokenizer.normalizer] if self.tokenizer.normalizer else []
        same = [normalizers.Replace(*letters) for letters in SAME_LETTER.items()]
        self.tokenizer.normalizer = normalizers.Sequence([*own, normalizers.Lowercase(), *same])
        self.unknown = self.tokenizer.token_to_id("<unk>") or 0
        with torch.device("meta"):
            self._bert = Bert(self.config)
        table = "embeddings.word_embeddings.weight"
        load_frozen(self._bert, folder / "model.safetensors", device, choose_dtype(device), pack=True, mapped=[table])

    def states(self, ids: Tensor, layout: Ragged) -> list[Tensor]:
        """The states [tokens, width] after each layer. Ids past the vocabulary count as unknown."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            known = ids.where(ids < self.config.vocab_size, self.unknown)
            return self._bert(self._bert.embeddings(known, layout.position), layout)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Unit sentence vectors [texts, width], in float32 on the CPU. Only a text's first 128 tokens count."""
        vectors = [torch.empty(0, self.config.hidden_size)]
        for batch in chunks(texts, 128):
            ids, layout = Ragged.of([each.ids[:128] for each in self.tokenizer.encode_batch(batch)], self.device)
            sums = (layout.pad(self.states(ids, layout)[-1].float()) * layout.mask[..., None]).sum(1)
            vectors.append(F.normalize(sums, dim=1).cpu())
        return torch.cat(vectors)
