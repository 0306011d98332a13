"""A server whose models are scripted: `ask` answers "red", and `pick` matches colour words to photos of that colour."""

import io
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import httpx
import pytest
import torch
from PIL import Image, ImageStat
from tiny import Scripted

from polyglance import Answerer, Picker, Sense
from polyglance.server.access import Access
from polyglance.server.app import Server
from polyglance.server.gallery import Gallery
from polyglance.server.listening import listen
from polyglance.server.service import Service

COLOURS = ("red", "green", "blue")


class Held(Scripted):
    """Clear `go` to hold the model in the middle of a batch."""

    def __init__(self):
        super().__init__()
        self.go, self.started, self.batches = threading.Event(), threading.Event(), []
        self.go.set()

    def answer(self, photos, questions, choices=None):
        self.started.set()
        assert self.go.wait(120)
        self.batches.append(len(questions))
        return super().answer(photos, questions, choices)


class Colours:
    name = photo_identity = text_identity = "colours"
    logit_scale, multilingual, photo_size, encoded = 10.0, True, 8, 0

    def encode_texts(self, texts, weights=None):
        return torch.nn.functional.normalize(torch.tensor([[(c in text) + 0.01 for c in COLOURS] for text in texts]))

    def would_cut(self, text):
        return False

    def prepare_photo(self, photo):
        return ImageStat.Stat(photo).mean

    def encode_photos(self, prepared):
        self.encoded += len(prepared)
        return torch.nn.functional.normalize(torch.tensor(prepared))


class ColourPicker(Picker):
    """The phrase "colour" has three senses."""

    def read(self, query):
        if query.phrase != "colour":
            return super().read(query)
        chosen = query.sense or COLOURS[0]
        reading = super().read(replace(query, phrase=chosen, sense=None))
        senses = [Sense(c, (c,), f"the colour {c}", float(c == chosen)) for c in COLOURS]
        senses.sort(key=lambda sense: -sense.weight)
        pick = replace(reading.pick, phrase="colour", word="colour", gloss=senses[0].gloss, senses=tuple(senses))
        return replace(reading, pick=pick)


@pytest.fixture
def photo():
    def encode(colour="red", size=(200, 100), kind="PNG", **options):
        Image.new("RGB", size, colour).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    return encode


@pytest.fixture
def folder(tmp_path, photo):
    (tmp_path / "photos/sea").mkdir(parents=True)
    for name, colour in (("rose.png", "red"), ("leaf.png", "green"), ("sea/wave #1.png", "blue")):
        (tmp_path / "photos" / name).write_bytes(photo(colour))
    return tmp_path / "photos"


@pytest.fixture
def models(monkeypatch, tmp_path, user_folders):
    """The answering and the matching model that every `Answerer` and `Picker` now gets. No pack is shipped."""
    answering, matching = Held(), Colours()
    monkeypatch.setattr("polyglance.packs.finding.SHIPPED", tmp_path / "none")
    monkeypatch.setattr("polyglance.ask.answerer.load_answer_model", lambda *_: answering)
    monkeypatch.setattr("polyglance.pick.picker.ClipModel", lambda *_: matching)
    return answering, matching


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture
def serve(models):
    """Start a real server on a free loopback port, and give a client for it. `client.server` is the server."""

    @contextmanager
    def running(photos=None, packs=(), room=64, **access):
        picker = ColourPicker(glosses="none", keep_photos=4)
        service = Service(Answerer(packs=packs), picker, [], photos and Gallery(photos), room)
        server, listener = Server(service, Access(**access)), listen("127.0.0.1", 0)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            # Client and server both drop an idle connection after 5 s, so one could be reused just as it closes.
            limits = httpx.Limits(keepalive_expiry=1)
            with httpx.Client(base_url=url, timeout=120, limits=limits, trust_env=False) as client:
                client.server = server
                client.get("healthz").raise_for_status()
                yield client
        finally:
            models[0].go.set()
            server.should_exit = True
            thread.join()

    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(running(**settings))


@pytest.fixture
def ask(photo):
    def post(client, question="Where is the cat?", image=None, headers=None, **fields):
        files = {"image": ("cat.png", image or photo())}
        return client.post("api/ask", data={"question": question, **fields}, files=files, headers=headers)

    return post
