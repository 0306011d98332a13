"""Glosses and translations from a chat model behind any OpenAI-compatible endpoint: MTA's language-model module."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import urlsplit

import diskcache
import regex

from polyglance.errors import InputError, ModelError
from polyglance.files import cache_folder
from polyglance.text import MAX_CHARACTERS

_ROLE = "You are an assistant for word sense disambiguation. Reply with what is asked for and nothing else."
_THINKING = regex.compile(r"<think>.*?(</think>|$)", regex.DOTALL)
_CURES = {
    401: "Set OPENAI_API_KEY to its key.",
    403: "Set OPENAI_API_KEY to its key.",
    404: "Check --llm-model, and that --llm-url ends in /v1.",
    429: "Its rate limit or quota is used up. Try again later.",
}


class LanguageModel:
    """The key is read from `OPENAI_API_KEY`. Replies are cached on disk, so a phrase is paid for once.

    Without `model`, the endpoint must serve exactly one. `timeout` is in seconds, for each of 1 + `retries` attempts.
    """

    def __init__(self, url: str | None = None, model: str | None = None, timeout: float = 60, retries: int = 2) -> None:
        try:
            import openai
        except ImportError as error:
            raise InputError("Glosses from a language model need an extra: pip install '.[llm]'.") from error
        url = url or os.environ.get("OPENAI_BASE_URL") or ""
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError("Give the language model's address with --llm-url, such as http://localhost:8080/v1.")
        # Credentials in the address stay out of messages and of the cache.
        self._address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._given_model = model
        key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"
        if not key.isascii() or not key.isprintable():
            raise InputError("OPENAI_API_KEY holds characters that no key has. Copy it again.")
        self._client = openai.OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries)

    def gloss(self, phrase: str, word: str | None, language: str) -> str:
        """The phrase's likeliest meaning, as one sentence in the phrase's language."""
        subject = f'"{word}" in the phrase "{phrase}"' if word and word != phrase else f'"{phrase}"'
        tongue = "English" if language == "en" else f"the language of the phrase (ISO code {language})"
        return self._ask(f"What is the most likely meaning of {subject}? Define it in one short sentence in {tongue}.")

    def translate(self, phrase: str, language: str) -> str:
        return self._ask(f'Translate this phrase (ISO language code {language}) into English: "{phrase}"').rstrip(".")

    @cached_property
    def _model(self) -> str:
        if self._given_model:
            return self._given_model
        with self._errors():
            names = [model.id for model in self._client.models.list().data]
        if len(names) != 1:
            raise InputError(f"{self._address} serves {len(names)} models. Choose one with --llm-model.")
        return names[0]

    def _ask(self, question: str) -> str:
        key, folder = [self._address, self._model, _ROLE, question], cache_folder() / "glosses"
        try:
            with diskcache.Cache(folder, disk=diskcache.JSONDisk) as cache:
                if (reply := cache.get(key)) is None:
                    reply = cache[key] = self._complete(question)
                return reply
        except sqlite3.Error as error:
            raise InputError(f"The gloss cache {folder} cannot be used ({error}). Delete it.") from error

    def _complete(self, question: str) -> str:
        with self._errors():
            completion = self._client.chat.completions.create(
                model=self._model,
                messages=[{"role": "system", "content": _ROLE}, {"role": "user", "content": question}],
                temperature=0,
                max_tokens=200,
            )
            text = _THINKING.sub("", completion.choices[0].message.content or "")
        lines = [line for line in text.replace('"', "").splitlines() if any(map(str.isalnum, line))]
        # A line that ends in a colon only announces the answer.
        if not (answer := next((line for line in lines if not line.rstrip().endswith(":")), None)):
            raise ModelError(f"The language model at {self._address} gave an empty reply. Try another --llm-model.")
        return " ".join(answer.encode(errors="replace").decode().split())[:MAX_CHARACTERS]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Neither the reply's body nor the client's error is passed on: servers quote the key back in them."""
        import openai

        subject = f"The language model at {self._address}"
        try:
            yield
        except openai.APITimeoutError:
            raise ModelError(f"{subject} did not answer in time. Check that it is not overloaded.") from None
        except openai.APIConnectionError:
            raise ModelError(f"{subject} cannot be reached. Check --llm-url, and that it is running.") from None
        except openai.APIStatusError as error:
            cure = _CURES.get(error.status_code, "See its log, or try again later.")
            raise ModelError(f"{subject} answered with status {error.status_code}. {cure}") from None
        except (openai.APIError, AttributeError, IndexError, TypeError, ValueError):
            raise ModelError(f"{subject} did not reply as OpenAI's API does. Check --llm-url.") from None
