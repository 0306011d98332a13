"""Every error that a user can cause. A message is one line that names the input, the cause and the cure."""


class PolyglanceError(Exception):
    """Base class: catch this to handle any bad input."""


class InputError(PolyglanceError, ValueError):
    """A question, phrase, file or setting that cannot be used."""


class ImageError(InputError):
    """A photo that is missing or cannot be decoded."""


class LimitError(InputError):
    """An input past one of the stated limits."""


class LanguageError(InputError):
    """Text in a language that no installed pack reads."""


class PackError(PolyglanceError):
    """A pack that is missing, damaged, too new or made for another model."""


class ModelError(PolyglanceError):
    """A model that cannot be downloaded, loaded or run."""


class StorageError(PolyglanceError):
    """A file of ours that cannot be written or read back, as on a full disk. No input is at fault."""
