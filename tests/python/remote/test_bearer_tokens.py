"""Bearer tokens for plain URLs, and where they may go."""

import pickle
from urllib.parse import quote, urljoin

import pytest
from servers import ranged, self_signed

import feedline as fl

BODY = b"one\ntwo\n"


class Site:
    """Serves BODY to those of `tokens`, or to all. /to/URL redirects."""

    def __init__(self, serve, tokens=None, tls=None):
        self.tokens, self.seen = tokens, []
        self.url = serve(self.answer, tls)

    def answer(self, request):
        self.seen.append(request.headers["Authorization"])
        if self.tokens and self.seen[-1] not in [f"Bearer {each}" for each in self.tokens]:
            return 401, b""
        if request.path.startswith("/to/"):
            return 302, b"", {"Location": request.path.removeprefix("/to/")}
        return ranged(request, BODY)


def read(url, token):
    with fl.open(url, storage_options={"token": token}) as file:
        return file.read()


def test_a_source_sends_its_token_and_no_other_does(serve, tmp_path):
    site = Site(serve, ["secret"])
    data = fl.lines(f"{site.url}/a.txt", stream=False, storage_options={"token": "secret"})
    assert pickle.loads(pickle.dumps(data))[1]["text"] == "two"
    assert "secret" not in data.explain()
    assert not any(b"secret" in x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())
    with pytest.raises(PermissionError, match="give storage_options"):
        fl.lines(f"{site.url}/a.txt", stream=False)
    with pytest.raises(PermissionError, match="is the token right"):
        read(f"{site.url}/a.txt", "wrong")


def test_a_function_is_called_again_only_after_a_401(serve):
    site, calls = Site(serve, ["t1"]), []

    def renew():
        calls.append(None)
        return f"t{len(calls)}\n"

    assert read(f"{site.url}/a", renew) == read(f"{site.url}/b", renew) == BODY
    assert len(calls) == 1
    site.tokens = ["t2"]
    assert read(f"{site.url}/c", renew) == BODY and len(calls) == 2


def fail():
    raise KeyError("secret")


@pytest.mark.parametrize(
    ("token", "kind", "cause"),
    [
        (fail, OSError, "raised KeyError"),
        (lambda: None, OSError, "must return a str"),
        (lambda: "secret\r\nHost: x", OSError, "malformed"),
        (lambda: "secret", PermissionError, "have expired"),
        ("secret\r\nHost: x", OSError, "line break"),
        (7, TypeError, "text or a function"),
    ],
)
def test_a_bad_token_is_not_quoted(serve, token, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        read(Site(serve, ["good"]).url + "/a", token)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "location", ["/a", "a", "./../a?b", "../../../a", "?a/b", "é a", "{url}/a", "//{host}/a"]
)
def test_a_token_follows_a_redirect_within_its_site(serve, location):
    asked = []

    def answer(request):
        asked.append((request.path, request.headers["Authorization"]))
        if len(asked) > 1:
            return ranged(request, BODY)
        return 302, b"", {"Location": target.encode().decode("latin-1")}

    url = serve(answer)
    target = location.format(url=url, host=url.removeprefix("http://"))
    assert read(f"{url}/x/y/z?q", "secret") == BODY
    path = quote(urljoin(f"{url}/x/y/z?q", target).removeprefix(url), "/?")
    assert asked == [("/x/y/z?q", "Bearer secret"), (path, "Bearer secret")]


def test_a_token_follows_no_redirect_to_another_port_host_or_scheme(serve, tmp_path, monkeypatch):
    tls, certificate = self_signed(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    home, plain, secure = Site(serve), Site(serve), Site(serve, tls=tls)
    for first, other in [(home, plain), (home, secure), (Site(serve, ["secret"], tls), secure)]:
        assert read(f"{first.url}/to/{other.url}/a", "secret") == BODY
        assert set(first.seen) == {"Bearer secret"} and set(other.seen) == {None}
    home.seen.clear()
    assert read(f"{home.url}/to/{home.url.replace('127.0.0.1', 'localhost')}/a", "secret") == BODY
    assert home.seen == ["Bearer secret", None]
    plain.seen.clear()
    with pytest.raises(OSError, match="less secure"):
        read(f"{secure.url}/to/{plain.url}/a", "secret")
    assert not plain.seen


def test_a_host_that_only_looks_like_the_first_gets_no_token(serve):
    """libcurl takes the second host for a part of the user's name."""
    home, other = Site(serve), Site(serve)
    target = f"{home.url}@{other.url.removeprefix('http://')}/a"
    assert read(f"{home.url}/to/{target}", "secret") == BODY
    assert other.seen and "Bearer secret" not in other.seen


def test_a_token_crosses_no_network_in_the_clear(serve, hub, monkeypatch):
    """0.0.0.0 leads to these servers too, but is no address of loopback."""
    proxy, site = Site(serve), Site(serve)
    with pytest.raises(OSError, match="not sent over plain http"):
        read(site.url.replace("127.0.0.1", "0.0.0.0") + "/a", "secret")
    assert not site.seen

    hub.push("owner/name", {"a": BODY})
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("127.0.0.1", "0.0.0.0"))
    monkeypatch.setenv("HF_TOKEN", "secret")
    assert read("hf://owner/name/a", None) == BODY and hub.tokens_seen == {None}

    monkeypatch.setenv("http_proxy", proxy.url)
    assert read(f"{site.url}/a", "secret") == BODY and not proxy.seen


def test_redirects_in_a_circle_end(serve):
    url = serve(lambda request: (302, b"", {"Location": "/again"}))
    with pytest.raises(OSError, match="have no end"):
        read(f"{url}/a", "secret")
