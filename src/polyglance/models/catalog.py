"""The default models, and fetching a model's files: from a folder, else the local cache, else the hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polyglance.errors import ModelError
from polyglance.terminal import say


@dataclass(frozen=True)
class DefaultModel:
    """`photo_size` is the side that photos are scaled to. BLIP's, and any mean and deviation, are in its own files."""

    name: str
    files: tuple[str, ...]
    photo_size: int | None = None


_TEXT_FILES = ("config.json", "tokenizer.json", "model.safetensors")
ANSWERS = DefaultModel("Salesforce/blip-vqa-base", (*_TEXT_FILES, "preprocessor_config.json"))
MATCHING = DefaultModel(
    "google/siglip2-base-patch16-224", (*_TEXT_FILES, "preprocessor_config.json", "tokenizer_config.json"), 224
)
MULTILINGUAL = DefaultModel("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", _TEXT_FILES)
DEFAULTS = (ANSWERS, MATCHING, MULTILINGUAL)


def model_folder(model: str, files: Sequence[str]) -> Path:
    """The folder that holds `files` of a model. The network is used only for files that are not here yet."""
    if (folder := Path(model).expanduser()).is_dir():
        if missing := [name for name in files if not (folder / name).is_file()]:
            raise ModelError(f"The model folder {model} lacks {', '.join(missing)}. Save the whole model there.")
        return folder

    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(model, name) for name in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        say(f"Downloading {model}. This happens once.")
        folder = Path(snapshot_download(model, allow_patterns=list(files)))
    except Exception as error:  # The hub client raises its own, its HTTP library's and the system's errors.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise ModelError(
            f"{model} is not a folder and could not be downloaded ({cause}). Check the name, the connection and "
            "the free disk space, then run `polyglance download`."
        ) from error
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise ModelError(f"Could not get {', '.join(missing)} of {model}. Check the model's kind and the connection.")
    return folder
