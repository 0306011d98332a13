import pytest


@pytest.mark.parametrize(("size", "status"), [(50_000_000, 200), (50_000_001, 413)])
def test_a_request_may_take_50_mb_and_no_more(serve, photo, size, status):
    client = serve()

    def request(padding):
        files = {"image": ("a.png", photo() + bytes(padding))}
        return client.build_request("POST", "api/ask", data={"question": "Who is it?"}, files=files)

    assert client.send(request(size - int(request(0).headers["Content-Length"]))).status_code == status


def test_a_request_may_hold_200_photos_and_no_more(serve, photo):
    client, files = serve(), [("images", (f"{number}.png", photo(size=(4, 4)))) for number in range(201)]
    assert len(client.post("api/pick", data={"phrase": "red", "top": 200}, files=files[1:]).json()["ranking"]) == 200
    assert "200 photos" in client.post("api/pick", data={"phrase": "red"}, files=files).json()["error"]


@pytest.mark.parametrize("field", ["phrase", "gloss"])
def test_a_phrase_or_gloss_may_have_1000_characters_and_no_more(serve, folder, field):
    client = serve(photos=folder)
    for text, status in (("café " * 199 + "green", 200), ("café " * 199 + "greens", 413)):
        assert client.post("api/pick", data={"phrase": "red", "lang": "en", field: text}).status_code == status
