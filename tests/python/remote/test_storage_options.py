"""Each source's own endpoint and credentials."""

import json
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import servers
from every_source import SOURCES, epoch, files, on_disk

import feedline as fl

SECRET = "hunter2"


def signer(request):
    found = re.search(r"Credential=(\w+)/\d+/([\w-]+)", request.headers["Authorization"] or "")
    return found.groups() if found else (None, None)


def tenants(**objects_by_key):
    """An S3 whose bucket differs by who asks. Every object has the same ETag."""

    def answer(request):
        if (objects := objects_by_key.get(signer(request)[0])) is None:
            return 403, b"<Error><Code>AccessDenied</Code></Error>"
        url = urlsplit(request.path)
        if url.query:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            found = {key: (len(body), 1) for key, body in objects.items() if key.startswith(prefix)}
            return servers.listing(found)
        key = unquote(url.path).removeprefix("/b/")
        return servers.ranged(request, objects[key]) if key in objects else (404, b"")

    return answer


def keys(url, key="one"):
    return {"endpoint_url": url, "key": key, "secret": SECRET}


@pytest.mark.parametrize("name", SOURCES)
def test_one_bucket_name_on_two_endpoints_and_accounts(name, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "1000")
    shared, other = serve(tenants(one=files(1), two=files(2))), serve(tenants(one=files(3)))
    places = {1: keys(shared), 2: keys(shared, "two"), 3: keys(other)}
    opened = {n: SOURCES[name]("s3://b", storage_options=own) for n, own in places.items()}
    found = {n: epoch(data) for n, data in opened.items()}
    assert found == {n: epoch(SOURCES[name](on_disk(tmp_path / str(n), n))) for n in places}
    assert found[1] != found[2] != found[3]
    assert "@" not in opened[1].explain() + repr(opened[1])


def test_listings_and_cached_samples_are_kept_apart(serve, monkeypatch):
    monkeypatch.setenv("FEEDLINE_LISTING_SECONDS", "1000")
    url = serve(tenants(one={"a/1.jpg": b"1"}, two={"a/1.jpg": b"2", "a/2.jpg": b"3"}))
    for key, expected in [("one", [b"1"]), ("two", [b"2", b"3"])] * 2:
        data = fl.image_folder("s3://b", storage_options=keys(url, key)).cache(store="disk")
        assert [batch["image"][0] for batch in epoch(data)] == expected


def test_options_come_before_the_variables(bucket, serve):
    uri = bucket.put("x", b"real")
    url = serve(lambda request: (200, ascii(signer(request)).encode()))

    def read(**options):
        with fl.open(uri, storage_options=options) as file:
            return file.read()

    assert read() == read(key=None) == b"real"
    assert read(**keys(url)) == b"('one', 'us-east-1')"
    assert read(endpoint_url=url, anon=True) == b"(None, None)"
    passed_on = {"client_kwargs": {"endpoint_url": url, "region_name": "eu-west-1"}}
    assert read(username="two", password="s", **passed_on) == b"('two', 'eu-west-1')"
    assert Path(fl.local_path(uri, storage_options=keys(url, "six"))).read_text().count("six")
    with pytest.raises(PermissionError):
        read(key=servers.ACCESS_KEY, secret="wrong", token="t")


def test_a_profile_gives_its_keys_or_asks_its_program(serve, tmp_path, monkeypatch):
    made = {"Version": 1, "AccessKeyId": "helped", "SecretAccessKey": "s"}
    (tmp_path / "made").write_text(json.dumps(made))
    (tmp_path / "config").write_text(
        "[profile plain]\naws_access_key_id = filed\naws_secret_access_key = s\n"
        f"[profile helper]\ncredential_process = cat {tmp_path / 'made'}\nregion = eu-west-3\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name, value in servers.environment_for(
        serve(lambda request: (200, " ".join(signer(request)).encode()))
    ).items():
        monkeypatch.setenv(name, value)
    for profile, expected in [("plain", b"filed us-east-1"), ("helper", b"helped eu-west-3")]:
        with fl.open("s3://b/x", storage_options={"profile": profile}) as file:
            assert file.read() == expected
    with pytest.raises(OSError, match="the AWS profile 'absent'"):
        fl.open("s3://b/x", storage_options={"profile": "absent"})


def test_a_pickle_and_a_fork_keep_the_options(serve, tmp_path):
    own = keys(serve(tenants(one=files(1))))
    opened = [source("s3://b", storage_options=own) for source in SOURCES.values()]
    expected = [epoch(data) for data in opened]
    program = (
        "import every_source, pickle, sys\n"
        "print([every_source.epoch(data) for data in pickle.load(sys.stdin.buffer)])"
    )
    ran = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(opened),
        env=os.environ | {"FEEDLINE_CACHE_DIR": str(tmp_path / "other")},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert ran.stdout.decode().strip() == str(expected)

    def check():
        os.environ["FEEDLINE_CACHE_DIR"] = str(tmp_path / "forked")
        os._exit(epoch(opened[0]) != expected[0])

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["image_folder", "manifest", "webdataset", "stream", "tokens"])
def test_a_state_resumes_with_other_options_and_holds_none(name, serve, tmp_path):
    url = serve(tenants(one=files(1), two=files(1)))
    first, second = (
        fl.Loader(SOURCES[name]("s3://b", storage_options=keys(url, key)).batch(1), seed=0)
        for key in ("one", "two")
    )
    with first, second:
        total = len(list(second))
        next(iter(first))
        second.load_state_dict(state := first.state_dict())
        assert len(list(second)) == total - 1 or total == 1
    assert SECRET not in str(state)
    stored = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert stored and not any(SECRET.encode() in each or b"://~" in each for each in stored)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("key", ["one", "stranger"])
def test_an_error_names_the_uri_as_it_was_given(name, key, serve):
    own = keys(serve(tenants(one={})), key)
    with pytest.raises((OSError, ValueError, fl.SampleError), match="s3://b/") as caught:
        epoch(SOURCES[name]("s3://b", storage_options=own))
    assert "@" not in str(caught.value) and SECRET not in str(caught.value)


def test_the_uris_in_a_manifest_inherit_the_options_of_their_provider(serve, tmp_path):
    web = serve(lambda request: (200, b"web " + str(request.headers["Authorization"]).encode()))
    listed = f"path\ns3://b/photos/ant/1.jpg\n{web}/x.jpg\n".encode()
    own = keys(serve(tenants(one=files(1) | {"uris.csv": listed}))) | {"token": "t"}
    (tmp_path / "uris.csv").write_bytes(listed)
    for file, given in [
        ("s3://b/uris.csv", own),
        (tmp_path / "uris.csv", own),
        (tmp_path / "uris.csv", {"s3": own}),
        (serve(lambda request: (200, listed)) + "/uris.csv", {"s3": own}),
    ]:
        data = pickle.loads(pickle.dumps(fl.manifest(file, label=None, storage_options=given)))
        assert [data[i]["image"] for i in range(2)] == [b"ant1", b"web None"]


def test_the_urls_in_a_manifest_inherit_a_token_only_on_its_host(serve, tmp_path):
    def answer(request):
        is_list = request.path.endswith(".csv")
        return 200, listed if is_list else str(request.headers["Authorization"]).encode()

    home, other = serve(answer), serve(answer)
    listed = f"path\n{other}/1.jpg\n{home}/2.jpg\n{other}/3.jpg\n".encode()
    (tmp_path / "urls.csv").write_bytes(listed)
    for file, expected in [
        (f"{home}/urls.csv", [b"None", b"Bearer t", b"None"]),
        (tmp_path / "urls.csv", [b"Bearer t", b"None", b"Bearer t"]),
    ]:
        for given in ({"token": "t"}, {"http": {"token": "t"}}):
            data = fl.manifest(file, label=None, storage_options=given)
            assert [data[i]["image"] for i in range(3)] == expected


def test_options_that_are_given_again_keep_their_credentials(serve):
    class Vault:
        calls = 0

        def token(self):
            self.calls += 1
            return "t"

    url, vault = serve(lambda request: (200, b"x")), Vault()
    for _ in range(3):
        fl.open(f"{url}/x", storage_options={"token": vault.token}).close()
    assert vault.calls == 1


def test_braces_may_hold_whole_uris(serve):
    own = keys(serve(tenants(one=files(1))))
    assert (
        len(epoch(fl.webdataset("{s3://b/shards/0,s3://b/shards/1}.tar", storage_options=own))) == 2
    )


@pytest.mark.parametrize(
    ("root", "options", "message"),
    [
        ("s3://b", {"kye": SECRET}, "s3:// has no option 'kye'; it has key, secret, token, anon"),
        ("s3://b", {"client_kwargs": {"kye": SECRET}}, "no option 'kye'"),
        ("local", {"kye": SECRET}, "fit no kind of storage: s3:// has no option 'kye'"),
        ("s3://b", {"s3": {}, "key": SECRET}, "either options, or a dict of them for each scheme"),
        ("s3://b", {"key": [SECRET]}, "'key' takes text, True or False, not list"),
        ("s3://b", {"key": SECRET + "\0"}, "zero byte"),
        ("s3://b", SECRET, "takes a dict, not str"),
        ("s3://b", {"verify": False}, "TLS is always verified"),
        ("s3://b", keys(f"http://u:{SECRET}@127.0.0.1"), "endpoint_url must be like https://"),
        ("s3://b", keys("http://127.0.0.1:1", None), "a secret key, but not both"),
        ("s3://b", {"endpoint_url": "http://127.0.0.1:1", "token": SECRET}, "goes with a key"),
    ],
)
def test_bad_options_are_refused_and_not_quoted(root, options, message):
    with pytest.raises((OSError, TypeError, ValueError), match=message) as caught:
        fl.image_folder(root, storage_options=options)
    assert SECRET not in str(caught.value)


def test_options_for_two_providers_must_say_whose_they_are():
    with pytest.raises(ValueError, match=r'on http:// and s3://.*\{"http": \{\.\.\.\}\}'):
        fl.manifest("http://127.0.0.1:1/a.csv", root="s3://b", storage_options={"token": SECRET})


def test_a_handle_of_another_process_does_not_fall_back_on_the_variables(bucket):
    uri = bucket.put("x", b"x").replace("://", "://~0123456789abcdef@")
    with pytest.raises(OSError, match="storage_options in another process"):
        fl.open(uri)
