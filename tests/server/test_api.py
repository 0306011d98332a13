import io
import json
import os
import tempfile

import pytest
from PIL import Image

from polyglance import Answerer


def test_ask_replies_with_the_commands_object(serve, ask, photo):
    expected = Answerer().ask(photo(), "🙂 Where is the cat?").to_dict() | {"id": "7", "image": "cat.png"}
    assert ask(serve(), "🙂 Where is the cat?", id="7", lang="").json() == json.loads(json.dumps(expected))


def test_the_language_and_the_closed_answers_reach_the_model(serve, ask, stored_pack):
    client = serve(packs=[stored_pack])
    reply = ask(client, "tahwo sio sihto?", lang="zz", answers="Godo\r\ntaco\r\n").json()
    assert (reply["language"], reply["answer"], reply["answer_english"]) == ("zz", "Godo", "dog")
    assert ask(client, answers=["bus", "dog"]).json()["answer"] == "bus"
    assert ask(client).json()["answer"] == "red"
    listed = client.get("api/languages").json()
    assert {"code": "zz", "name": "zz", "task": "ask", "method": "reader", "pack": "pack"} in listed


def test_a_follow_up_does_not_encode_the_photo_again(serve, ask, models):
    client = serve()
    assert ask(client).is_success and ask(client, "What color is the cat?").is_success
    assert models[0].encoded == 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_input_is_refused_with_its_cause_before_any_model_runs(serve, ask, photo, models):
    client, question = serve(), {"question": "Who is it?"}
    Image.new("1", (16_000, 16_000)).save(huge := io.BytesIO(), "PNG")
    many = [("images", (f"{i}.png", b"x")) for i in range(201)]
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    cases = [
        (ask(client, image=b"plain text"), 400, "cat.png is not a photo"),
        (ask(client, image=photo(size=(900, 900))[:200]), 400, "cat.png is damaged"),
        (ask(client, image=huge.getvalue()), 413, "250 megapixels"),
        (ask(client, image=bytes(50_000_001)), 413, "50 MB"),
        (ask(client, "why " * 300), 413, "1,000"),
        (ask(client, ""), 400, "'question' is missing"),
        (ask(client, ["Who?", "Why?"]), 400, "more than once"),
        (ask(client, "นี่คืออะไร"), 400, "with lang, or add one"),
        (ask(client, lang="xx"), 400, "no pack for the language xx"),
        (ask(client, language="de"), 400, "no field 'language'"),
        (client.post("api/ask", data=question), 400, "'image' is missing"),
        (client.post("api/ask", data=question | {"image": __file__}), 400, "opens no path or URL"),
        (client.post("api/ask", json=question), 415, "not a form"),
        (client.post("api/ask", content=b"nonsense", headers=broken), 400, "cannot be read"),
        (client.post("api/pick", data={"phrase": "red"}, files=many), 413, "200 photos"),
        (client.post("api/pick", data={"phrase": "red"}, files=many[:2]), 400, "is not a photo"),
        (client.post("api/pick", data={"phrase": "red", "images": __file__}), 400, "opens no path or URL"),
        (client.post("api/pick", data={"phrase": "red", "top": "0"}), 400, "'top' is wrong"),
        (client.post("api/pick", data={"phrase": "red"}), 400, "--photos"),
        (client.get("api/photos/rose.png"), 404, "--photos"),
    ]
    for response, status, cause in cases:
        assert (response.status_code, cause in response.json()["error"]) == (status, True), (cause, response.text)
    assert (models[0].encoded, models[1].encoded) == (0, 0)


def test_a_body_of_undeclared_length_is_cut_off_at_the_limit(serve):
    def body():
        yield b'--x\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
        yield from [bytes(10**6)] * 51

    response = serve().post("api/ask", content=body(), headers={"Content-Type": "multipart/form-data; boundary=x"})
    assert (response.status_code, response.json()["kind"]) == (413, "limit")


def test_a_large_upload_never_reaches_the_disk(serve, ask, photo, monkeypatch, tmp_path):
    client, large = serve(), photo(size=(1500, 1500), kind="BMP")
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda *_, **__: pytest.fail("The upload was spooled."))
    assert ask(client, image=large).is_success
    assert client.post("api/pick", data={"phrase": "red"}, files={"images": ("a.bmp", large)}).is_success
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_pick_ranks_uploads_tells_equal_names_apart_and_lists_bad_ones(serve, photo):
    files = [("images", each) for each in (("a.png", photo()), ("a.png", photo("blue")), ("গান.png", b"text"))]
    reply = serve().post("api/pick", data={"phrase": "blue", "lang": "de"}, files=files).json()
    assert [match["image"] for match in reply["ranking"]] == ["a.png (2)", "a.png"]
    assert reply["language"] == "de"
    assert reply["skipped"][0].startswith("গান.png is not a photo")


def test_another_sense_reuses_the_uploads_vectors_and_only_a_few_are_kept(serve, photo, models):
    client = serve()

    def best(colours, **fields):
        files = [("images", (colour, photo(colour))) for colour in colours]
        return client.post("api/pick", data={"phrase": "colour", **fields}, files=files).json()["ranking"][0]["image"]

    assert (best(["red", "blue"]), best(["red", "blue"], sense="blue"), models[1].encoded) == ("red", "blue", 2)
    best(["pink", "teal", "gold", "navy"])
    assert (best(["red", "blue"]), models[1].encoded) == ("red", 8)


def test_a_form_without_files_is_read_as_utf8(serve, folder):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = serve(photos=folder).post("api/pick", content="phrase=红色 red".encode(), headers=headers).json()
    assert reply["phrase"] == "红色 red"


def test_the_folder_is_searched_and_shown_by_relative_names(serve, folder, photo):
    client = serve(photos=folder)
    (folder / "broken.jpg").write_text("text")
    (folder / os.fsdecode(b"caf\xe9.png")).write_bytes(photo("brown"))
    response = client.post("api/pick", data={"phrase": "blue", "top": 2})
    assert str(folder) not in response.text
    assert [match["image"] for match in response.json()["ranking"]] == ["sea/wave #1.png", "caf\\udce9.png"]
    assert response.json()["skipped"][0].startswith("broken.jpg is not")
    assert Image.open(client.get("api/photos/sea%2Fwave%20%231.png?side=50")).size == (50, 25)
    assert client.get("api/photos/caf%5Cudce9.png").is_success
    assert client.get("api/photos").json()["count"] == 5


def test_nothing_outside_the_folder_is_searched_or_served(serve, folder, photo):
    (secret := folder.parent / "secret.png").write_bytes(photo("blue"))
    (folder / "link.png").symlink_to(secret)
    (folder / "up").symlink_to(folder.parent)
    (folder / ".hidden.png").write_bytes(photo())
    (folder / "notes.txt").write_text("private")
    client = serve(photos=folder)
    ranking = client.post("api/pick", data={"phrase": "blue"}).json()["ranking"]
    assert {match["image"] for match in ranking} == {"rose.png", "leaf.png", "sea/wave #1.png"}
    (folder / "rose.png").unlink()
    (folder / "rose.png").symlink_to(secret)
    for name in ("link.png", "up/secret.png", "..%2Fsecret.png", secret, ".hidden.png", "notes.txt", "rose.png", "%00"):
        assert client.get(f"api/photos/{name}").status_code == 404


def test_a_preview_is_upright_small_and_without_metadata(serve, photo):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A camera"})
    files = {"image": ("a.jpg", photo(kind="JPEG", exif=exif, comment="at home"))}
    content = serve().post("api/preview?side=100", files=files).content
    assert Image.open(io.BytesIO(content)).size == (50, 100)
    assert b"A camera" not in content and b"at home" not in content


def test_openapi_describes_the_forms_and_the_replies(serve):
    described = serve().get("openapi.json").json()
    assert {"/api/ask", "/api/pick", "/api/languages", "/healthz"} <= set(described["paths"])
    assert list(described["paths"]["/api/ask"]["post"]["requestBody"]["content"]) == ["multipart/form-data"]
    assert "evidence" in described["components"]["schemas"]["Answer"]["properties"]
