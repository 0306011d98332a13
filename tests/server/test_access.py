import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import Headers

from polyglance.errors import InputError
from polyglance.server.access import Access
from polyglance.server.listening import page_url

TOKEN = "a-token-for-the-tests"


def test_only_this_machines_names_are_answered(serve):
    client = serve()
    for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"):
        assert client.get("healthz", headers={"Host": host}).status_code == 200
    for host in ("site.test", "localhost.site.test", "127.0.0.1.site.test:8000", "[", ""):
        assert {client.get(path, headers={"Host": host}).status_code for path in ("", "api/languages")} == {403}


@given(st.text(st.characters(max_codepoint=255)))
def test_no_host_under_another_domain_is_known(text):
    assert not Access().knows_host(Headers({"host": f"site.test.{text.replace('@', '')}"}))


def test_pages_on_other_sites_are_refused(serve, ask, models):
    client = serve()
    foreign = [{"Origin": "http://site.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    for headers in [*foreign, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]:
        assert ask(client, headers=headers).status_code == 403
        assert client.get("api/photos", headers=headers).status_code == 403
    assert not models[0].asked
    assert ask(client, headers={"Origin": str(client.base_url).rstrip("/")}).is_success
    assert ask(client, headers={"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}).is_success


def test_a_permitted_origin_may_call_and_read(serve, ask):
    client = serve(origins=("http://app.test",))
    response = ask(client, headers={"Origin": "http://app.test", "Sec-Fetch-Site": "cross-site"})
    assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (200, "http://app.test")
    assert ask(client, headers={"Origin": "http://site.test"}).status_code == 403


def test_every_api_route_needs_the_token(serve, ask, folder):
    client = serve(token=TOKEN, photos=folder)
    for path, methods in client.get("openapi.json").json()["paths"].items():
        for given_token in ("", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()):
            response = client.request(*methods, path, headers={"Authorization": given_token})
            assert response.status_code == (200 if path == "/healthz" else 401)
    assert ask(client, headers={"Authorization": f"Bearer {TOKEN}", "Host": "container.test"}).is_success


def test_any_address_but_loopback_gets_a_token():
    assert [Access.for_host(host, None).token for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    made = {Access.for_host(host, "").token for host in ("0.0.0.0", "::", "", "192.0.2.1", "server.test")}
    assert len(made) == 5 and all(made)
    assert page_url("::1", 80, "a+b") == "http://[::1]:80/#token=a%2Bb"


@pytest.mark.parametrize("settings", [("short",), ("é" * 20,), (None, ("*",)), (None, ("http://app.test/page",))])
def test_a_weak_token_or_a_malformed_origin_is_refused(settings):
    with pytest.raises(InputError):
        Access.for_host("127.0.0.1", *settings)
