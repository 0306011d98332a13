"""Opening an `xmdetr` pack."""

from collections.abc import Sequence

from polyglance.errors import PackError
from polyglance.models.bert import Bert
from polyglance.models.vocabulary import Vocabulary, load_tokenizer
from polyglance.packs.format import Pack

ADDED_PIECES = "pieces.txt"


def added_pieces(pack: Pack) -> list[str]:
    return pack.file(ADDED_PIECES).read_text("utf-8").split()


def pack_vocabulary(pack: Pack, model: str, encoder: Bert, more_pieces: Sequence[str] = ()) -> Vocabulary:
    """The pack's vocabulary, over the text encoder of the model with this name."""
    pack.require_base(model)
    try:
        tokenizer = load_tokenizer(pack.manifest.settings["tokenizer"], [*added_pieces(pack), *more_pieces])
        return Vocabulary.restore(encoder, tokenizer, pack.tensors())
    except (KeyError, RuntimeError) as error:
        raise PackError(f"The pack {pack.folder} does not hold a vocabulary for {model}. Teach it again.") from error
