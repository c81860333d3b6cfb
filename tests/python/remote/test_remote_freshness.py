"""What is read from a server is what it has now, and what it would give this account."""

import itertools
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from servers import listing, ranged

import feedline as fl


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "default")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def images(data):
    return [data[i]["image"] for i in range(len(data))]


def test_a_bucket_is_listed_whenever_a_dataset_is_made(bucket):
    bucket.put("cat/1.jpg", b"old")
    bucket.put("cat/2.jpg", b"gone")
    assert images(fl.image_folder(bucket.uri)) == [b"old", b"gone"]
    bucket.put("cat/1.jpg", b"new")
    bucket.delete("cat/2.jpg")
    bucket.put("dog/1.jpg", b"added")
    assert images(fl.image_folder(bucket.uri)) == [b"new", b"added"]


def test_an_old_listing_is_used_only_within_the_age_that_was_allowed(bucket, proxy, monkeypatch):
    bucket.put("cat/1.jpg", b"old")
    bucket.put("cat/2.jpg", b"gone")
    fl.image_folder(bucket.uri)
    bucket.put("cat/1.jpg", b"new")
    bucket.delete("cat/2.jpg")
    proxy.clear()
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "3600")
    stale = fl.image_folder(bucket.uri)
    assert (len(stale), proxy.replies()) == (2, [])
    with pytest.raises(OSError, match=r"cat/1.jpg.*has changed.*make the dataset again"):
        list(fl.Loader(stale.select([0]).batch(1), on_error="skip"))
    with pytest.raises(fl.SampleError, match=r"cat/2.jpg.*does not exist any more"):
        stale[1]
    assert images(fl.image_folder(bucket.uri, refresh=True)) == [b"new"]

    bucket.put("dog/1.jpg", b"added")
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "0.000001")
    assert len(fl.image_folder(bucket.uri)) == 2
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "1h")
    with pytest.raises(OSError, match="FEEDLINE_LISTING_SECONDS is '1h'"):
        fl.image_folder(bucket.uri)


def test_shards_are_listed_by_the_same_rule(bucket, monkeypatch):
    def lines():
        return [row["text"] for row in fl.lines(f"{bucket.uri}/*.txt", stream=False)]

    bucket.put("a.txt", b"a\n")
    assert lines() == ["a"]
    bucket.put("b.txt", b"b\n")
    assert lines() == ["a", "b"]
    bucket.put("c.txt", b"c\n")
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "3600")
    assert lines() == ["a", "b"]


RANK = """
import sys, feedline as fl
print(flush=True)
sys.stdin.readline()
print(len(fl.image_folder("s3://bucket/set")))
"""


def test_ranks_that_open_a_bucket_together_share_one_listing(serve, monkeypatch):
    asked, ranks = [], []

    def is_in_line(rank):
        """It has opened the file whose lock says who lists."""
        return any(
            ".fl-account" in str(fd.resolve()) for fd in Path(f"/proc/{rank.pid}/fd").iterdir()
        )

    def answer(request):
        asked.append(request.path)
        deadline = time.monotonic() + 20
        while not all(map(is_in_line, ranks)) and time.monotonic() < deadline:
            time.sleep(0.01)
        return listing({"set/a/1.jpg": (1, "x"), "set/b/1.jpg": (1, "x")})

    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        for _ in range(3):
            ranks.append(
                stack.enter_context(subprocess.Popen([sys.executable, "-c", RANK], **pipes))
            )
        for rank in ranks:
            rank.stdout.readline()
        for rank in ranks:
            rank.stdin.close()
        assert [rank.stdout.read() for rank in ranks] == ["2\n"] * 3
    assert len(asked) == 1


READERS = {
    "open": lambda url, _: fl.open(url).read(),
    "local_path": lambda url, _: Path(fl.local_path(url)).read_bytes(),
    "manifest": lambda _, file: fl.manifest(file)[0]["image"],
}


@pytest.mark.parametrize("has_tag", [True, False])
@pytest.mark.parametrize("tiers", ["default", "memory=1GB", "none"])
@pytest.mark.parametrize("reader", READERS)
def test_a_replaced_object_of_the_same_size_is_read_anew(reader, tiers, has_tag, serve, tmp_path):
    def answer(request):
        return ranged(request, body, {"ETag": f'"{body[0]}"' if has_tag else None})

    fl.set_cache_tiers(tiers)
    url = serve(answer) + "/1.jpg"
    (tmp_path / "m.txt").write_text(f"{url} 0\n")
    for body in (b"a" * 700_000, b"b" * 700_000):
        assert READERS[reader](url, tmp_path / "m.txt") == body


@pytest.mark.parametrize("tiers", ["default", "memory=1GB"])
def test_opening_an_unchanged_object_downloads_nothing(tiers, bucket, proxy):
    fl.set_cache_tiers(tiers)
    uri = bucket.put("a.txt", b"same")
    assert fl.open(uri).read() == fl.open(uri).read() == b"same"
    assert [reply.method for reply in proxy.replies()] == ["GET", "HEAD"]
    bucket.delete("a.txt")
    with pytest.raises(FileNotFoundError):
        fl.open(uri)


def test_a_new_manifest_asks_again_about_its_own_objects_alone(serve, tmp_path):
    asked, version = [], b"1"

    def answer(request):
        asked.append(request.path)
        return ranged(request, version, {"ETag": f'"{version.decode()}"'})

    url = serve(answer)
    (tmp_path / "train.txt").write_text("".join(f"{i}.jpg 0\n" for i in range(300)))
    (tmp_path / "val.txt").write_text("a.jpg 0\nb.jpg 0\n")
    train = fl.manifest(tmp_path / "train.txt", root=url)
    assert images(train) + images(fl.manifest(tmp_path / "val.txt", root=url)) == [b"1"] * 302
    version = b"2"
    asked.clear()
    assert images(fl.manifest(tmp_path / "val.txt", root=url)) == [b"2"] * 2
    assert images(train) == [b"1"] * 300
    assert set(asked) == {"/a.jpg", "/b.jpg"}


def test_a_new_manifest_asks_again_before_the_account_is_known(serve, tmp_path, monkeypatch):
    keys = {"Version": 1, "AccessKeyId": "A", "SecretAccessKey": "s"}
    (tmp_path / "keys").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(f"[default]\ncredential_process=cat {tmp_path}/keys")
    (tmp_path / "m.txt").write_text("".join(f"s3://bucket/{i}.jpg 0\n" for i in range(300)))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    url = serve(lambda asked: ranged(asked, version.encode(), {"ETag": f'"{version}"'}))
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    for version in "12":
        monkeypatch.setenv("AWS_SDK_UA_APP_ID", version)  # a change makes Feedline ask anew
        assert images(fl.manifest(tmp_path / "m.txt")) == [version.encode()] * 300


class Tenants:
    """An endpoint at which each account has a bucket of the same name, with the same keys,
    sizes and ETags. An access key's first letter is its account."""

    def __init__(self):
        self.downloads = 0

    def __call__(self, request):
        if "list-type" in request.path:
            return listing({"set/cat/1.jpg": (1, "1")})
        self.downloads += request.command == "GET"
        signer = re.search("Credential=(.)", request.headers.get("Authorization", ""))
        return ranged(request, signer[1].encode() if signer else b"-")

    def read(self):
        (image,) = images(fl.image_folder("s3://bucket/set"))
        assert fl.open("s3://bucket/set/cat/1.jpg").read() == image
        return image.decode()


@pytest.fixture
def tenants(serve, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(server := Tenants()))
    return server


@pytest.fixture(params=["variables", "temporary variables", "file", "helper", "container"])
def log_in(request, serve, tmp_path, monkeypatch):
    """Gives the process keys of an account. Where they are temporary, they are new each time."""
    numbers = itertools.count()
    issued = {}
    if request.param == "container":
        url = serve(lambda _: (200, json.dumps(issued).encode()))
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)

    def log_in(account):
        number = next(numbers)
        key, token = f"{account}{number}", f"token{number}"
        until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        issued.update(AccessKeyId=key, SecretAccessKey="s", Expiration=until, AccountId=account)
        variables = {"AWS_SDK_UA_APP_ID": str(number)}  # a change makes Feedline ask anew
        if request.param == "variables":
            variables |= {"AWS_ACCESS_KEY_ID": account, "AWS_SECRET_ACCESS_KEY": "s"}
        elif request.param == "temporary variables":
            variables |= {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "s"}
            variables |= {"AWS_SESSION_TOKEN": token, "AWS_ACCOUNT_ID": account}
        elif request.param == "file":
            keys = f"aws_access_key_id={key}\naws_secret_access_key=s\naws_session_token={token}"
            (tmp_path / "keys").write_text(f"[{account}]\n{keys}\n")
            variables |= {"AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys", "AWS_PROFILE": account}
        elif request.param == "helper":
            (tmp_path / "keys").write_text(
                json.dumps(issued | {"Version": 1, "SessionToken": token})
            )
            (tmp_path / "config").write_text(f"[default]\ncredential_process=cat {tmp_path}/keys")
            variables["AWS_CONFIG_FILE"] = tmp_path / "config"
        else:
            issued["Token"] = token
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return log_in


def test_accounts_are_kept_apart_and_renewed_keys_keep_the_cache(tenants, log_in, monkeypatch):
    for account in "ABAB":
        log_in(account)
        assert tenants.read() == account
    assert tenants.downloads == 2
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    assert tenants.read() == "-"


def test_temporary_keys_that_name_no_owner_share_nothing(tenants, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "t")
    for account in "AB":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", account)
        assert tenants.read() == account


def test_a_listing_is_not_lent_to_another_account(serve, monkeypatch):
    def answer(request):
        account = re.search("Credential=(.)", request.headers["Authorization"])[1]
        return listing({f"set/{account}/1.jpg": (1, "1")})

    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "3600")
    for account in "AB":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", account)
        assert list(fl.image_folder("s3://bucket/set").classes) == [account]


def test_a_loader_waits_for_the_account_and_can_be_closed_meanwhile(
    tenants, serve, tmp_path, monkeypatch
):
    may_answer = threading.Event()

    def issue(_):
        may_answer.wait(60)
        until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        keys = {"AccessKeyId": "A", "SecretAccessKey": "s", "Token": "t", "Expiration": until}
        return 200, json.dumps(keys).encode()

    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", serve(issue))
    (tmp_path / "m.txt").write_text("".join(f"s3://bucket/{i}.jpg 0\n" for i in range(40)))
    data = fl.manifest(tmp_path / "m.txt").batch(40)
    try:
        with fl.Loader(data, threads=1, timeout=0.1) as loader, pytest.raises(TimeoutError):
            next(iter(loader))
    finally:
        may_answer.set()
    with fl.Loader(data, threads=1) as loader:
        assert [batch["image"] for _ in range(2) for batch in loader] == [[b"A"] * 40] * 2
    assert tenants.downloads == 40


@pytest.mark.parametrize(
    "form", ["{host}/p.jpg?sig={i}", "{host}/p.jpg?signature={i}", "token:{i}@{host}/p.jpg"]
)
def test_urls_that_differ_in_no_signature_are_different_objects(form, serve, tmp_path):
    url = serve(lambda asked: (200, f"{asked.path} {asked.headers['Authorization']}".encode()))
    host = url.removeprefix("http://")
    lines = [f"http://{form.format(host=host, i=i)} 0\n" for i in range(3)]
    (tmp_path / "m.txt").write_text("".join(lines))
    assert len(set(images(fl.manifest(tmp_path / "m.txt")))) == 3
