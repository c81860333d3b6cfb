"""Servers that keep to HTTP and S3 only in part. Each gives the object's own bytes, or an error."""

import email.utils
import gzip
import io
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from servers import listing, ranged, self_signed

import feedline as fl

CHUNKED = {"Transfer-Encoding": "chunked"}
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "default")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def serve_s3(serve, monkeypatch):
    def start(answer):
        monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")

    return start


def numbered_lines(count, size=50_000):
    """The lines, and their file."""
    lines = [random.Random(number).randbytes(size // 2).hex() for number in range(count)]
    return lines, "".join(f"{line}\n" for line in lines).encode()


def epoch(data):
    with fl.Loader(data.batch(10), threads=1) as loader:
        return [line for batch in loader for line in batch["text"]]


def test_a_head_that_says_nothing_is_there_is_not_believed(serve):
    files = {"/a.txt": b"1\n2\n", "/empty.txt": b"", "/b.txt": b"3\n"}
    url = serve(lambda asked: ranged(asked, b"" if asked.command == "HEAD" else files[asked.path]))
    for stream in (True, False):
        assert epoch(fl.lines([url + name for name in files], stream=stream)) == ["1", "2", "3"]


def stored_encoded(request, packed):
    """As S3, and nginx with gzip_static always."""
    return ranged(request, packed, GZIP)


def transcoding(request, packed):
    """As Google Cloud Storage."""
    stored = {"x-goog-stored-content-encoding": "gzip"}
    if "gzip" in request.headers["Accept-Encoding"]:
        return ranged(request, packed, stored | GZIP)
    return 200, gzip.decompress(packed), stored | CHUNKED | {"ETag": 'W/"1"'}


def compressing(request, packed):
    """As a proxy that compresses whatever it is asked."""
    return 200, packed, GZIP | CHUNKED


@pytest.mark.parametrize("server", [stored_encoded, transcoding, compressing])
def test_a_content_encoding_is_undone(server, serve):
    tokens = np.random.default_rng(0).integers(0, 1000, 1_500_001).astype("<u2")
    plain = tokens.tobytes()
    packed = gzip.compress(plain[:1001], 1) + gzip.compress(plain[1001:], 1)
    url = serve(lambda asked: (404, b"") if asked.path.endswith("idx") else server(asked, packed))
    windows = fl.tokens(f"{url}/train.bin", 1000, dtype="uint16")
    assert len(windows) == 1500
    assert np.array_equal(windows[1499]["input_ids"], tokens[1_499_000:-1])
    assert fl.open(f"{url}/a").read() == Path(fl.local_path(f"{url}/b")).read_bytes() == plain
    assert fl.open(f"{url}/train.bin.gz").read() == packed


@pytest.mark.parametrize("server", [stored_encoded, transcoding])
def test_listed_objects_with_a_content_encoding(server, serve_s3):
    files = {"set/cat/1.jpg": gzip.compress(b"photo"), "text/a.txt": gzip.compress(b"1\n2\n")}
    asked = []

    def answer(request):
        if "list-type" in request.path:
            key = next(key for key in files if f"prefix={key[:3]}" in request.path)
            return listing({key: (len(files[key]), "1")})
        asked.append(request.path)
        return server(request, files[request.path.removeprefix("/bucket/")])

    serve_s3(answer)
    photos = fl.image_folder("s3://bucket/set")
    assert photos[0]["image"] == b"photo"
    asked.clear()
    assert [batch["image"] for batch in fl.Loader(photos.batch(1))] == [[b"photo"]]
    assert asked == []
    assert epoch(fl.lines("s3://bucket/text/*.txt")) == ["1", "2"]


def test_an_object_that_minio_stores_with_a_content_encoding(bucket):
    np.save(plain := io.BytesIO(), np.arange(5))
    where = {"Bucket": bucket.name, "Key": "x.npy"}
    packed = gzip.compress(plain.getvalue())
    bucket.server.client.put_object(**where, Body=packed, ContentEncoding="gzip")
    assert [int(row["x"]) for row in fl.arrays(x=f"{bucket.uri}/x.npy")] == list(range(5))


def test_encodings_that_are_none_and_that_cannot_be_undone(serve):
    cut = gzip.compress(b"plain" * 100)[:-9]
    url = serve(lambda asked: ranged(asked, cut, {"Content-Encoding": asked.path[1:]}))
    assert fl.open(f"{url}/utf-8").read() == fl.open(f"{url}/aws-chunked").read() == cut
    with pytest.raises(OSError, match="/br: .*Content-Encoding other than gzip"):
        fl.open(f"{url}/br")
    with pytest.raises(OSError, match="/x-gzip: .*not whole gzip"):
        fl.open(f"{url}/x-gzip")


def test_a_listing_with_other_etags_still_tells_a_change(serve_s3):
    lines, body = numbered_lines(100)
    files, versions, listings = {"set/cat/1.jpg": b"photo", "text/a.txt": body}, ["1"], []

    def answer(request):
        if "list-type" in request.path:
            listings.append(request.path)
            key = next(key for key in files if f"prefix={key[:3]}" in request.path)
            return listing({key: (len(files[key]), f"listed-{versions[-1]}")})
        key = request.path.removeprefix("/bucket/")
        return ranged(request, files[key], {"ETag": f'"served-{versions[-1]}"'})

    serve_s3(answer)
    fl.set_cache_tiers("none")
    photos = fl.image_folder("s3://bucket/set")
    assert photos[0]["image"] == photos[0]["image"] == b"photo"
    assert len(listings) == 2
    assert epoch(fl.lines("s3://bucket/text/*.txt")) == lines
    versions.append("2")
    with pytest.raises(OSError, match="has changed"):
        photos[0]
    unread = fl.image_folder("s3://bucket/set")
    versions.append("3")
    with pytest.raises(OSError, match="has changed"):
        unread[0]


@pytest.mark.parametrize("uri", ["s3://bucket/k", "{url}/k"])
def test_an_error_with_the_status_200_is_not_taken_for_the_object(uri, serve_s3, tmp_path):
    error = 200, b"<Error><Code>InternalError</Code></Error>", {"ETag": None}
    failures = [error] * 2
    serve_s3(lambda asked: failures.pop() if failures else ranged(asked, b"1\n2\n"))
    assert fl.open(uri.format(url=os.environ["AWS_ENDPOINT_URL"])).read() == b"1\n2\n"
    assert not failures


class Hub:
    """Redirects to a signed URL on another host, as the Hugging Face Hub does."""

    def __init__(self, serve, body):
        self.bodies, self.resolved, self.expired = [body], 0, 0
        self.store, self.url = serve(self.send), serve(self.resolve) + "/resolve/main/a.txt"

    def resolve(self, request):
        self.resolved += 1
        target = f"{self.store}/{len(self.bodies) - 1}?{request.command}&{self.resolved}"
        return 302, b"", {"Location": target}

    def send(self, request):
        version, method, number = request.path[1:].replace("?", "&").split("&")
        if method != request.command or int(number) <= self.expired:
            return 403, b"expired"
        return ranged(request, self.bodies[int(version)], {"ETag": f'"{version}"'})


def test_a_redirect_is_remembered_until_it_expires(serve):
    lines, body = numbered_lines(200)
    hub = Hub(serve, body)
    fl.set_cache_tiers("none")
    data = fl.lines(hub.url, stream=False).shuffle()
    assert sorted(epoch(data)) == sorted(lines)
    assert hub.resolved == 2  # a HEAD and a GET
    hub.expired = hub.resolved
    assert sorted(epoch(data)) == sorted(lines)
    assert hub.resolved == 3
    hub.bodies.append(body[::-1])
    assert fl.open(hub.url).read() == body[::-1]


@pytest.mark.parametrize("tiers", ["default", "none"])
@pytest.mark.parametrize("headers", [{}, CHUNKED], ids=["length", "chunks"])
def test_a_server_without_ranges_sends_an_object_once(headers, tiers, serve, tmp_path):
    lines, body = numbered_lines(200)
    asked = []

    def answer(request):
        asked.append(request.command)
        return 200, body, headers

    fl.set_cache_tiers(tiers)
    url = serve(answer)
    assert epoch(fl.lines(f"{url}/a.txt")) == lines
    assert asked.count("GET") == 1
    assert sorted(epoch(fl.lines(f"{url}/b.txt", stream=False).shuffle())) == sorted(lines)
    assert asked.count("GET") == 2
    assert fl.open(f"{url}/c.txt").read() == body
    assert asked.count("GET") == 3
    body, headers = body[::-1], headers | ({} if "ETag" in headers else {"ETag": '"2"'})
    assert fl.open(f"{url}/c.txt").read() == body
    assert not list(tmp_path.glob("feedline-*"))


def test_without_room_for_a_whole_object_the_bytes_are_still_right(serve, tmp_path, monkeypatch):
    _, body = numbered_lines(100)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    url = serve(lambda _: (200, body))
    with pytest.warns(UserWarning, match="no room for one.*set TMPDIR"):
        assert fl.open(url + "/a").read() == body


def test_a_date_is_no_revision_until_its_second_is_over(serve):
    def answer(request):
        dates = {"Last-Modified": changed, "Date": email.utils.formatdate(usegmt=True)}
        return ranged(request, body, dates | {"ETag": None})

    url = serve(answer) + "/a"
    time.sleep(1 - time.time() % 1)
    for body in (b"old", b"new"):
        changed = email.utils.formatdate(usegmt=True)
        assert fl.open(url).read() == body


def test_a_server_that_dates_each_reply_can_be_read(serve):
    _, body = numbered_lines(30)
    seconds = iter(range(1000))

    def answer(request):
        now = email.utils.formatdate(next(seconds), usegmt=True)
        return ranged(request, body, {"Last-Modified": now, "Date": now, "ETag": None})

    assert fl.open(serve(answer) + "/a").read() == body


READ_FIVE = """
import sys, feedline as fl
def bytes_read():
    return int(open("/proc/self/io").readline().split()[1])
fl.open(sys.argv[1] + "/first").read()
before = bytes_read()
assert [fl.open(f"{sys.argv[1]}/{i}").read() for i in range(5)] == [b"private"] * 5
print(bytes_read() - before)
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the kernel does not count reads")
def test_the_bundle_of_authorities_is_read_once(serve, tmp_path):
    tls, certificate = self_signed(tmp_path)
    url = serve(lambda _: (200, b"private", {"Connection": "close"}), tls)
    (tmp_path / "bundle").write_text(certificate.read_text() + "# a comment\n" * 100_000)
    trust = {"SSL_CERT_FILE": str(tmp_path / "bundle"), "SSL_CERT_DIR": str(tmp_path)}
    count = subprocess.check_output([sys.executable, "-c", READ_FIVE, url], env=os.environ | trust)
    assert int(count) < (tmp_path / "bundle").stat().st_size
