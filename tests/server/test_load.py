import gc
import importlib.util
import re
import signal
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from polyglance.errors import PackError
from polyglance.server.batching import Batcher


@pytest.fixture
def held(serve, ask, models, until):
    """A server with 3 places whose model is stuck in one request, and a way to queue more behind it."""
    client, model = serve(room=3), models[0]
    model.go.clear()
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(ask, client)
        until(model.started.is_set)

        def queue(*questions):
            replies = [pool.submit(ask, client, question) for question in questions]
            until(lambda: client.get("healthz").json()["waiting"] == len(questions))
            return replies

        yield client, first, queue
        model.go.set()


def test_waiting_requests_are_batched_and_each_gets_its_own_answer(held, models):
    questions = [f"Where is the {thing}?" for thing in ("dog", "bus", "tree")]
    replies = held[2](*questions)
    models[0].go.set()
    assert [reply.result().json()["evidence"][0]["phrase"] for reply in replies] == ["dog", "bus", "tree"]
    assert models[0].batches == [1, 3]


def test_a_full_queue_gives_503_while_bad_input_and_pick_are_still_answered(held, ask, photo):
    client, _, queue = held
    queue("Who is it?", "Who is it?", "Who is it?")
    refused = ask(client)
    assert (refused.status_code, refused.headers["Retry-After"], refused.json()["kind"]) == (503, "2", "busy")
    assert ask(client, image=b"text").status_code == 400
    assert client.post("api/pick", data={"phrase": "red"}, files={"images": ("a.png", photo())}).is_success


def _sent(client, request, cut=None):
    """An open connection on which a request, or all but its end, has been sent."""
    head = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
    connection = socket.create_connection(("127.0.0.1", client.base_url.port))
    connection.sendall(b"POST /api/ask HTTP/1.1\r\n" + head + b"\r\n" + request.read()[:cut])
    return connection


def test_a_client_that_hangs_up_loses_its_place(held, photo, models, until):
    client, first, _ = held
    request = client.build_request("POST", "api/ask", data={"question": "Who is it?"}, files={"image": photo()})
    with _sent(client, request):
        until(lambda: client.get("healthz").json()["waiting"] == 1)
    until(lambda: client.get("healthz").json()["waiting"] == 0)
    models[0].go.set()
    assert first.result().is_success
    assert models[0].asked == ["Where is the cat?"]


def test_a_stalled_upload_is_ended(serve, photo, monkeypatch):
    monkeypatch.setattr("polyglance.server.uploads.STALL_SECONDS", 0.05)
    client = serve()
    with _sent(client, client.build_request("POST", "api/ask", files={"image": photo()}), -50) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_the_bytes_of_waiting_uploads_are_bounded_and_given_back(held, ask, photo, models, monkeypatch):
    client, first, _ = held
    monkeypatch.setattr("polyglance.server.uploads.MAX_HELD_BYTES", len(photo()) + 500)
    assert ask(client).status_code == 503
    models[0].go.set()
    assert first.result().is_success
    assert [ask(client).status_code for _ in range(3)] == [200] * 3


def test_a_refused_upload_is_freed_without_the_garbage_collector(serve, photo, until):
    """The collector seldom runs in a process that holds PyTorch, so a cycle would keep each upload for long."""
    client, size = serve(), 2_000_000
    bodies = [bytes(size), photo(size=(1000, size // 3000 + 1), kind="BMP")[:size]]
    requests = [
        client.build_request("POST", "api/ask", data={"question": "Who?"} | extra, files={"image": body})
        for body in bodies
        for extra in ({}, {"unknown": "field"}, {"id": ["1", "2"]})
    ]
    assert {client.send(request).status_code for request in requests} == {400}
    gc.disable()
    tracemalloc.start()
    try:
        for request in requests * 4:
            client.send(request)
        until(lambda: tracemalloc.get_traced_memory()[0] < 3 * size)  # The server may still be letting go.
    finally:
        tracemalloc.stop()
        gc.enable()


def test_stopping_finishes_the_batch_in_hand_and_turns_the_rest_away(held, models):
    client, first, queue = held
    (waiting,) = queue("Who is it?")
    client.server.should_exit = True
    assert waiting.result().status_code == 503
    models[0].go.set()
    assert first.result().json()["answer"] == "red"


def test_a_request_that_breaks_its_batch_fails_alone():
    go = threading.Event()

    def work(shared, items):
        go.wait()
        if "damaged" in items:
            raise PackError("The pack is damaged.")
        return [shared + item for item in items]

    batcher = Batcher(work, room=8)
    futures = [batcher.submit(*job) for job in (("0", "a"), ("1", "a"), ("2", "b"), ("1", "damaged"), ("1", "c"))]
    go.set()
    assert isinstance(futures.pop(3).exception(), PackError)
    assert [future.result() for future in futures] == ["0a", "1a", "2b", "1c"]


def test_eight_clients_with_mixed_requests_get_what_one_client_gets(serve, folder, photo):
    spec = importlib.util.spec_from_file_location("load_http", Path(__file__).parents[2] / "benchmarks/load_http.py")
    spec.loader.exec_module(benchmark := importlib.util.module_from_spec(spec))
    photos = {f"{colour}.jpg": photo(colour, kind="JPEG") for colour in ("red", "green", "blue")}
    report = benchmark.load(str(serve(photos=folder).base_url), psutil.Process(), photos, requests=160)
    assert (report["requests"], report["unexpected_statuses"]) == (160, 0)
    assert report["same_result_as_alone"] == report["results"] == 144


def test_a_port_in_use_is_reported(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, message = command("serve", "--port", taken.getsockname()[1])
    assert status == 1 and "Choose another --host or --port" in message


def test_the_command_serves_until_sigterm_and_exits_with_0(command, models, folder, monkeypatch):
    def visit(url):
        try:
            return httpx.post(f"{url}api/pick", data={"phrase": "green"}, timeout=120, trust_env=False).json()
        finally:
            signal.raise_signal(signal.SIGTERM)

    def hear(message, *_):
        if ready := re.fullmatch(r"Ready at (http://127\.0\.0\.1:\d+/)", message):
            visits.append(pool.submit(visit, ready[1]))

    monkeypatch.setattr("polyglance.cli.serve.say", hear)
    before, visits = signal.getsignal(signal.SIGTERM), []
    with ThreadPoolExecutor(1) as pool:
        status = command("serve", "--port", 0, "--photos", folder, "--glosses", "none")[0]
    signal.signal(signal.SIGTERM, before)
    assert (status, visits[0].result()["ranking"][0]["image"]) == (0, "leaf.png")
