import json
import subprocess
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from launching import reserved_port

from polyglance import Picker
from polyglance.errors import InputError, ModelError
from polyglance.pick.llm import LanguageModel
from polyglance.pick.queries import PickQuery

KEY = "sk-made-up-for-this-test"


class Endpoint(BaseHTTPRequestHandler):
    """Plays the server's `script`: a text is a reply, a number a status, and None a hang."""

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        step = self.server.script.pop(0)
        if step is None:
            self.server.finished.wait()
        elif isinstance(step, int):
            self.reply(step, {"error": {"message": self.headers["Authorization"]}})
        else:
            self.reply(200, {"choices": [{"message": {"content": step}}]} if isinstance(step, str) else step)

    def do_GET(self):
        self.reply(200, {"data": [{"id": "only"}]})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.finished = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_passing_faults_are_retried_and_the_reply_is_cached(server):
    server.script = [429, 500, '<think>hm</think>Here it is:\n"A bird."\nMore.']
    assert [LanguageModel(server.url).gloss("crane bird", "crane", "en") for _ in range(2)] == ["A bird."] * 2
    assert [request["model"] for request in server.requests] == ["only"] * 3


@pytest.mark.parametrize(
    ("step", "cause"),
    [(429, "rate limit"), (500, "status 500"), (401, "OPENAI_API_KEY"), ("", "empty"), ({}, "API"), (None, "in time")],
)
def test_a_lasting_fault_is_one_line_without_the_key_and_is_not_cached(server, step, cause):
    server.script = [step]
    with pytest.raises(ModelError, match=cause) as caught:
        LanguageModel(server.url, "m", timeout=0.3 if step is None else 300, retries=0).gloss("crane", None, "en")
    assert KEY not in "".join(traceback.format_exception(caught.value))
    server.script = ["A bird."] * 2  # A request that timed out may reach the server only now.
    assert LanguageModel(server.url, "m").gloss("crane", None, "en") == "A bird."


@pytest.mark.parametrize(
    ("style", "lang", "script", "text"),
    [
        ("translated", "it", ["wading crane", "a bird"], "A photo of wading crane, a bird"),
        ("glossed", "it", ["un uccello"], "Una foto di xyzzy, un uccello"),
        ("phrase", "fa", [], " عکس xyzzy"),
    ],
)
def test_the_papers_three_prompts(tiny, server, monkeypatch, style, lang, script, text):
    server.script = list(script)
    picker = Picker(tiny, glosses="llm", prompt=style, llm_url=server.url)
    monkeypatch.setattr(type(picker.model), "multilingual", True)
    reading = picker.read(PickQuery("xyzzy", lang=lang))
    assert torch.equal(reading.vectors, picker.model.encode_texts([text]))
    assert (reading.pick.language, len(server.requests)) == (lang, len(script))


def test_no_endpoint_is_used_unasked_or_assumed(tiny, server, monkeypatch):
    with pytest.raises(InputError, match="--llm-url"):
        Picker(tiny, glosses="llm")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    Picker(tiny).read(PickQuery("crane bird"))
    assert not server.requests


@pytest.fixture
def port():
    with reserved_port() as reserved:
        yield reserved


@pytest.mark.real
def test_a_real_server_gives_a_gloss(tmp_path, port):
    from huggingface_hub import snapshot_download

    model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    serve = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(serve, stdout=log, stderr=log) as process:
        try:
            while "Uvicorn running" not in (written := (tmp_path / "log").read_text()):
                assert process.poll() is None, written
                time.sleep(0.2)
            gloss = LanguageModel(f"http://127.0.0.1:{port}/v1", model, timeout=300).gloss("hot coffee", "coffee", "en")
        finally:
            process.kill()
    print(gloss)
    assert "coffee" in gloss.lower()
