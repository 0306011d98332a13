"""`polyglance serve` under load, and what HTTP and a follow-up question cost.

    python benchmarks/load_http.py load PHOTOS [--requests 2000] [--clients 8] [--photos 24]
    python benchmarks/load_http.py timing PHOTOS [--photos 24]

PHOTOS is a folder of JPEG files. Each run starts its own server on loopback and prints one JSON object.
"""

import argparse
import json
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import httpx
import psutil

# Model-written. Those in a language that the server lacks are left out.
QUESTIONS = [
    ("en", "What is on the left?"),
    ("en", "Is there a person in the photo?"),
    ("de", "Welche Farbe hat der Himmel?"),
    ("zh", "桌子上有什么？"),
    ("fa", "آیا ماشینی در عکس هست؟"),
    ("bn", "ছবিতে কোন প্রাণী আছে?"),
    ("ko", "남자는 무엇을 입고 있습니까?"),
    ("ru", "Сколько людей на фото?"),
]
PHRASES = ["a red bus", "Küche", "cavallo", "mouse computer", "一只狗"]
VISIT = 20  # A client stays with one photo for this many requests.


@dataclass(frozen=True)
class Call:
    """`status` is what a correct server gives. Good calls with the same `key` must get the same result."""

    path: str
    data: dict[str, str]
    files: Sequence[tuple[str, tuple[str, bytes]]] = ()
    status: int = 200
    key: str = ""

    def send(self, client: httpx.Client) -> httpx.Response:
        return client.post(self.path, data=self.data, files=self.files)


@contextmanager
def serving(*options: str) -> Iterator[tuple[str, psutil.Process]]:
    """Start a server on a free loopback port, and give its address and process."""
    command = [sys.executable, "-m", "polyglance", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                sys.stderr.write(line)
                if line.startswith("Ready at "):
                    break
            else:
                raise RuntimeError("The server did not start.")
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
            yield line.split()[-1], psutil.Process(server.pid)
        finally:
            server.terminate()
            server.wait()


def connect(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=None, trust_env=False)


def _ask(name: str, photo: bytes, question: str, status: int = 200) -> Call:
    return Call("api/ask", {"question": question}, [("image", (name, photo))], status, f"{name} {question}")


def _bad_calls(photo: bytes) -> list[Call]:
    question = QUESTIONS[0][1]
    return [
        _ask("notes.jpg", b"not a photo", question, 400),
        _ask("cut.jpg", photo[: len(photo) // 2], question, 400),
        _ask("huge.jpg", bytes(51_000_000), question, 413),
        _ask("a.jpg", photo, "why " * 300, 413),
        _ask("a.jpg", photo, "???", 400),
        _ask("a.jpg", photo, "นี่คืออะไร", 400),
        Call("api/ask", {"question": question, "image": "a.jpg"}, status=400),
        Call("api/ask", {"question": question, "lang": "xx"}, [("image", ("a.jpg", photo))], 400),
        Call("api/pick", {"phrase": "a dog"}, [("images", (f"{i}.jpg", b"x")) for i in range(201)], 413),
        Call("api/pick", {"phrase": "a dog", "top": "0"}, status=400),
    ]


def _outcome(reply: dict) -> tuple[str, float]:
    if "ranking" in reply:
        return reply["ranking"][0]["image"], reply["ranking"][0]["probability"]
    return f"{reply['language']} {reply['answer']}", reply["confidence"]


def load(url: str, server: psutil.Process, photos: dict[str, bytes], requests: int = 2000, clients: int = 8) -> dict:
    """Of every ten requests, eight ask, one picks and one is bad. The good ones are first sent by one client alone."""
    with connect(url) as client:
        installed = {info["code"] for info in client.get("api/languages").json() if info["task"] == "ask"}
        asks = [[_ask(*photo, text) for lang, text in QUESTIONS if lang in installed] for photo in photos.items()]
        picks = [
            Call("api/pick", {"phrase": phrase}, files, key=f"{len(files)} {phrase}")
            for phrase in PHRASES
            for files in ([], [("images", photo) for photo in islice(photos.items(), 6)])
        ]
        good = [*(call for calls in asks for call in calls), *picks]
        alone = {call.key: _outcome(call.send(client).raise_for_status().json()) for call in good}
    bad = _bad_calls(next(iter(photos.values())))
    done: list[tuple[Call, httpx.Response, float, int]] = []

    def run_client(number: int) -> None:
        rng = random.Random(number)
        with connect(url) as client:
            for turn in range(len(range(number, requests, clients))):
                if turn % VISIT == 0:
                    visit = rng.choice(asks)
                call = rng.choice({0: bad, 5: picks}.get((turn + number) % 10, visit))
                start = time.perf_counter()
                response = call.send(client)
                done.append((call, response, time.perf_counter() - start, server.memory_info().rss))

    start, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(run_client, range(clients)))
    pairs = [(_outcome(r.json()), alone[call.key]) for call, r, *_ in done if call.status == r.status_code == 200]
    memory = [rss // 10**6 for *_, rss in done]
    return {
        "requests": len(done),
        "statuses": dict(Counter(r.status_code for _, r, *_ in done)),
        "unexpected_statuses": sum(r.status_code not in (call.status, 503) for call, r, *_ in done),
        "same_result_as_alone": sum(got[0] == expected[0] for got, expected in pairs),
        "results": len(pairs),
        "largest_confidence_change": max(abs(got[1] - expected[1]) for got, expected in pairs),
        "memory_mb_by_fifth": [median(memory[i * len(done) // 5 : (i + 1) * len(done) // 5]) for i in range(5)],
        "memory_mb_peak": max(memory),
        "seconds": time.perf_counter() - start,
        "server_cpu_seconds": sum(server.cpu_times()[:2]) - cpu,
        "median_seconds_good": median(seconds for call, _, seconds, _ in done if call.status == 200),
        "median_seconds_bad": median(seconds for call, _, seconds, _ in done if call.status != 200),
    }


def _unseen(photo: bytes) -> bytes:
    """The same picture under another hash, so that no cache knows it. Decoders ignore bytes after a JPEG's end."""
    return photo + secrets.token_bytes(8)


def _seconds(work: Callable[[], object]) -> float:
    time.sleep(0.1)  # The other process's OpenMP workers spin for a while after its turn, on the same cores.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _ask_over_http(client: httpx.Client, photo: bytes, question: str) -> None:
    _ask("photo.jpg", photo, question).send(client).raise_for_status().json()


def http_overhead(url: str, photos: Sequence[bytes], question: str = QUESTIONS[2][1]) -> dict[str, float]:
    """One question on a new photo, over HTTP and through `Answerer` in this process. They take turns to go first."""
    from polyglance import Answerer

    with connect(url) as client:
        ways = {"python": Answerer().ask, "http": partial(_ask_over_http, client)}
        times: dict[str, list[float]] = {name: [] for name in ways}
        for turn, photo in enumerate([photos[0], *photos]):
            for name in sorted(ways, reverse=turn % 2 == 1):
                times[name].append(_seconds(partial(ways[name], _unseen(photo), question)))
    python, http = times["python"][1:], times["http"][1:]  # The first turn loads the models.
    added = median(over / direct - 1 for over, direct in zip(http, python, strict=True))
    return {"python_seconds": median(python), "http_seconds": median(http), "added_share": added}


def follow_up(url: str, photos: Sequence[bytes], questions: Sequence[str] | None = None) -> dict[str, float]:
    """A question on a new photo, then a different one on the same photo, both over HTTP.

    The questions rotate, so each is as often the first as the second.
    """
    questions = questions or [text for _, text in QUESTIONS[:4]]
    first, second = [], []
    with connect(url) as client:
        for photo, one, other in zip(map(_unseen, photos), cycle(questions), islice(cycle(questions), 1, None)):
            first.append(_seconds(partial(_ask_over_http, client, photo, one)))
            second.append(_seconds(partial(_ask_over_http, client, photo, other)))
    speed_up = median(first) / median(second)
    return {"first_seconds": median(first), "follow_up_seconds": median(second), "speed_up": speed_up}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["load", "timing"])
    parser.add_argument("folder", type=Path, metavar="PHOTOS")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--photos", type=int, default=24, help="How many of the folder's photos to use.")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.jpg"))[: arguments.photos]
    if not paths:
        parser.error(f"There are no .jpg files in {arguments.folder}.")
    photos = {path.name: path.read_bytes() for path in paths}
    if arguments.measure == "timing":
        with serving() as (url, _):
            result = http_overhead(url, list(photos.values())) | follow_up(url, list(photos.values()))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for path in paths:
                shutil.copy(path, folder)
            with serving("--photos", folder) as (url, server):
                result = load(url, server, photos, arguments.requests, arguments.clients)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
