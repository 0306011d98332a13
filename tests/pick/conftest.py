import sys
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from polyglance.cli.app import main
from polyglance.pick import cache
from polyglance.pick.picker import Picker

# name: (words, parent, definition)
SYNSETS = {
    "thing": ("object", None, "a tangible thing"),
    "bird": ("bird", "thing", "an animal with feathers"),
    "device": ("device", "thing", "a thing made for a purpose"),
    "wave": ("whitecap white_horse", "thing", "a wave with a white crest"),
    "hoist": ("crane derrick", "device", 'lifts heavy loads; "the crane swung round"'),
    "wader": ("crane", "bird", "a tall wader of marshes"),
    "goose": ("goose", "bird", "a honking swimmer"),
    "horse": ("horse", "thing", "a hoofed grazer"),
}


def save_tiny_model(folder, kind, seed=0, **saving):
    import transformers as hf

    torch.manual_seed(seed)
    pieces = ["<pad>", "<start>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    end = len(pieces) - 1
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing("<start> $A <end>", None, [("<start>", 1), ("<end>", end)])
    size = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = size | {"vocab_size": end + 1, "max_position_embeddings": 48}
    text |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": end}
    vision = size | {"patch_size": 8} | ({"num_patches": 16} if kind == "Siglip2" else {"image_size": 32})
    extra = {"projection_dim": 24} if kind == "CLIP" else {}
    model = getattr(hf, f"{kind}Model")(getattr(hf, f"{kind}Config")(text_config=text, vision_config=vision, **extra))
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder, **saving)
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    shape = {
        "CLIP": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
        "Siglip": {"size": {"height": 32, "width": 32}},
        "Siglip2": {"patch_size": 8, "max_num_patches": 16},
    }
    getattr(hf, f"{kind}ImageProcessorPil")(**shape[kind]).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    return lambda kind, **options: save_tiny_model(tmp_path_factory.mktemp(kind), kind, **options)


@pytest.fixture(scope="session")
def tiny(make_model):
    """A random English-only CLIP that reads bytes."""
    return make_model("CLIP")


@pytest.fixture(scope="session")
def wordnet_files(tmp_path_factory):
    """A small WordNet in Princeton's format: its folder, and each synset's id."""
    folder, width = tmp_path_factory.mktemp("wordnet"), 200
    offsets = {name: f"{width * number:08d}" for number, name in enumerate(SYNSETS, 1)}
    lines, index = ["  1 licence"], {}
    for name, (words, parent, gloss) in SYNSETS.items():
        listed = " ".join(f"{word} 0" for word in words.split())
        pointer = f"001 @ {offsets[parent]} n 0000" if parent else "000"
        lines.append(f"{offsets[name]} 05 n {len(words.split()):02x} {listed} {pointer} | {gloss}")
        for word in words.split():
            index.setdefault(word, []).append(offsets[name])
    (folder / "data.noun").write_bytes("".join(line.ljust(width - 1) + "\n" for line in lines).encode())
    entries = [f"{word} n {len(own)} 1 @ {len(own)} 0 {' '.join(own)}  \n" for word, own in sorted(index.items())]
    (folder / "index.noun").write_text("  1 licence\n" + "".join(entries))
    (folder / "noun.exc").write_text("geese goose\n")
    return folder, {name: f"{offset}-n" for name, offset in offsets.items()}


@pytest.fixture
def ids(wordnet_files):
    return wordnet_files[1]


def bag_of_words(_, texts):
    vectors = torch.zeros(len(texts), 997)
    for row, text in enumerate(texts):
        for word in text.replace(";", " ").replace(",", " ").split():
            vectors[row, zlib.crc32(word.encode()) % 997] += 1
    return torch.nn.functional.normalize(vectors, dim=1)


@pytest.fixture(autouse=True)
def _small_world(request, user_folders, monkeypatch, wordnet_files):
    monkeypatch.setattr(cache, "SETTLED_NS", 0)
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("POLYGLANCE_BFLOAT16", "0")
        monkeypatch.setenv("WNSEARCHDIR", str(wordnet_files[0]))
        monkeypatch.setattr(Picker, "_embed", bag_of_words)


@pytest.fixture
def paint():
    def paint(path, seed):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)).resize((48, 40)).save(path)
        return path

    return paint


@pytest.fixture
def photos(tmp_path, paint):
    for number in range(12):
        paint(tmp_path / "photos" / f"{number}.bmp", number)
    return tmp_path / "photos"


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `polyglance` in this process: its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["polyglance", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
