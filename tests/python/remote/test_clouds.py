"""gs:// and az://, against servers on loopback. None of this needs a vendor's library."""

import gzip
import pickle
import time
from types import SimpleNamespace

import numpy as np
import pytest
from cloud_servers import Azure, Gcs
from every_source import SOURCES, epoch, files, on_disk
from pipelines import write_folder

import feedline as fl
from feedline import _core
from feedline._base.storage_options import with_options
from feedline._tools import cli

ODD_NAMES = ["a b", "a+b", "100%", "q?#&=", "é日本", "<&>\"'", "a%2Fb", "\uffff", "@~:"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def gcs():
    with Gcs() as server:
        yield server


@pytest.fixture
def azure():
    with Azure() as server:
        yield server


@pytest.fixture(params=["gcs", "azure"])
def store(request):
    return request.getfixturevalue(request.param)


def read(uri, **options):
    with fl.open(uri, storage_options=options) as file:
        return file.read()


def images(data):
    return [batch["image"][0] for batch in epoch(data)]


def address(uri, **options):
    return _core.remote_address(*with_options((uri.encode(),), options))


# ---- Both


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_reads_a_store_as_it_reads_a_disk(name, store, tmp_path):
    store.put_all(files(1))
    store.page_size = 1
    data = SOURCES[name](store.uri, storage_options=store.options)
    assert epoch(pickle.loads(pickle.dumps(data))) == epoch(SOURCES[name](on_disk(tmp_path, 1)))
    assert store.uri in data.explain() or name == "arrays"


def test_a_split_listing_with_odd_names_is_that_of_the_folder(store, tmp_path):
    names = [f"{folder}/{name}{i}.jpg" for folder in "ab" for name in ODD_NAMES for i in range(4)]
    for name in [*names, "c é+/1.jpg"]:
        store.put(f"set/{name}", name.encode())
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(name.encode())
    store.page_size = 20
    remote = fl.image_folder(f"{store.uri}/set", storage_options=store.options)
    assert any(request.query.get("delimiter") for request in store.requests)
    local = fl.image_folder(tmp_path / "set")
    assert (remote.classes, epoch(remote)) == (local.classes, epoch(local))
    assert _core.fingerprint(remote._handle) == _core.fingerprint(local._handle)


def test_only_the_range_is_downloaded_and_only_once(store):
    body = np.random.default_rng(0).bytes(9 << 20)
    uri = store.put("big", body)
    sent = []
    store.fault = lambda request, answer: sent.append(len(answer[1]) * (request.method == "GET"))
    for expected_downloads in (True, False):
        sent.clear()
        with fl.open(uri, storage_options=store.options) as file:
            file.seek(7_000_000)
            assert file.read(100) == body[7_000_000:7_000_100]
        assert (100 < sum(sent) < 3 << 20) if expected_downloads else sum(sent) <= 1
    assert read(store.put("empty", b""), **store.options) == b""


def test_a_later_epoch_makes_no_request_and_a_new_version_is_an_error(store):
    store.put_all({"a/1.jpg": b"old", "a/2.jpg": b"old"})
    data = fl.image_folder(store.uri, storage_options=store.options)
    assert data[0]["image"] == b"old"
    store.put_all({"a/1.jpg": b"new", "a/2.jpg": b"new"})
    store.requests.clear()
    assert data[0]["image"] == b"old" and not store.requests
    with pytest.raises(OSError, match=f"{store.uri}/a/2.jpg.*has changed"):
        data[1]
    assert images(fl.image_folder(store.uri, storage_options=store.options)) == [b"new"] * 2


def cut(answer):
    status, body, headers = answer
    return status, body[:100], headers | {"Content-Length": len(body), "Connection": "close"}


def test_failures_are_tried_again_and_a_cut_body_is_resumed(store):
    store.put("a/1.jpg", body := bytes(range(250)))
    plan = [503, None, 429, 500, "cut", 503]

    def fault(request, answer):
        step = plan.pop(0) if plan else None
        return cut(answer) if step == "cut" else step and store.error(step)

    store.fault = fault
    assert fl.image_folder(store.uri, storage_options=store.options)[0]["image"] == body
    assert not plan and store.requests[-1].headers["Range"].startswith("bytes=100-")


def test_two_versions_are_never_joined(store):
    store.put("a/1.jpg", b"1" * 250)
    data = fl.image_folder(store.uri, storage_options=store.options)

    def replace(request, answer):
        store.fault = None
        store.put("a/1.jpg", b"2" * 250)
        return cut(answer)

    store.fault = replace
    with pytest.raises(OSError, match="has changed"):
        data[0]


def test_an_object_that_is_stored_as_gzip_is_unpacked(store):
    uri = store.put("notes.txt", gzip.compress(b"text" * 500), {"Content-Encoding": "gzip"})
    assert read(uri, **store.options) == b"text" * 500


def test_what_is_missing_or_denied_says_so(store, tmp_path):
    store.put("1.jpg", b"1")
    (tmp_path / "list.txt").write_text("1.jpg 0\nabsent.jpg 0\n")

    def load(root, **options):
        data = fl.manifest(
            tmp_path / "list.txt", root=root, storage_options=store.options | options
        )
        with fl.Loader(data.batch(2), on_error="replace", seed=0) as loader:
            return next(iter(loader))["image"]

    assert load(store.uri) == [b"1", b"1"]
    with pytest.raises(FileNotFoundError, match="the (bucket|container) does not exist"):
        load(f"{store.uri}2")
    with pytest.raises(
        PermissionError, match="no (Google|Azure) credentials.* were sent"
    ) as caught:
        load(store.uri, anon=True)
    assert "hunter2" not in str(caught.value)
    store.is_public = True
    assert read(f"{store.uri}/1.jpg", **store.options, anon=True) == b"1"
    assert "Authorization" not in store.requests[-1].headers


def test_one_bucket_name_on_two_servers(store):
    with type(store)() as other:
        store.put("a/1.jpg", b"one")
        other.put("a/1.jpg", b"two")
        assert store.objects["a/1.jpg"].version == other.objects["a/1.jpg"].version
        both = [fl.image_folder(each.uri, storage_options=each.options) for each in (store, other)]
        assert images(fl.concat(both)) == [b"one", b"two"]


@pytest.mark.parametrize("body", [b"", b"<html>Welcome</html>", b"{}", b"[1]"])
def test_another_kind_of_server_is_no_empty_bucket(store, body):
    store.fault = lambda request, answer: (200, body)
    with pytest.raises(OSError, match="no valid listing; is the endpoint that of"):
        fl.image_folder(store.uri, storage_options=store.options)


def test_the_commands_write_shards_and_read_them(store, tmp_path, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", store.url.removeprefix("http://"))
    if isinstance(store, Azure):
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", store.connection_string)
    store.is_public = isinstance(store, Gcs)
    folder = write_folder(tmp_path / "photos", 6)
    first = next(folder.rglob("*.jpg"))
    first.write_bytes(first.read_bytes() + np.random.default_rng(0).bytes(9 << 20))
    refused = set()

    def refuse_once(request, answer):
        if request.body and len(request.body) not in refused:
            refused.add(len(request.body))
            return store.error(503)

    store.fault = refuse_once
    for output in (f"{store.uri}/a b", str(tmp_path / "packed")):
        assert cli.main(["pack", str(folder), output]) == 0
    written = {f"a b/{path.name}": path.read_bytes() for path in (tmp_path / "packed").iterdir()}
    assert refused and sorted(store.objects) == sorted(written)
    assert all(store.objects[name].body == written[name] for name in written if ".tar" in name)
    assert len(fl.webdataset(f"{store.uri}/a b/", index=f"{store.uri}/a b/feedline.index")) == 6


def test_pack_uploads_from_inside_the_folder(gcs, tmp_path, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url.removeprefix("http://"))
    gcs.is_public = True
    monkeypatch.chdir(write_folder(tmp_path / "photos", 2))
    assert cli.main(["pack", ".", "shards"]) == 1
    assert cli.main(["pack", ".", f"{gcs.uri}/shards"]) == 0
    assert "shards/feedline.index" in gcs.objects


# ---- Google


def test_googles_variables(gcs, monkeypatch):
    uri = gcs.put("x", b"x").replace("gs:", "gcs:")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "good")
    assert read(uri, endpoint_url=gcs.url) == b"x"
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.url)
    with pytest.raises(PermissionError, match="no Google credentials were sent"):
        read(uri)
    assert read(uri, token="good") == b"x"
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    expected = "https://storage.googleapis.com/download/storage/v1/b/b/o/a%20b%2Fc?alt=media"
    assert address("gs://b/a b/c") == expected


def test_a_requester_may_pay(gcs):
    gcs.put("a/1.jpg", b"1")
    gcs.payer = "mine"
    with pytest.raises(PermissionError, match="the requester pays"):
        fl.image_folder(gcs.uri, storage_options=gcs.options | {"project": "mine"})
    for own in ({"requester_pays": "mine"}, {"requester_pays": True, "project": "mine"}):
        assert images(fl.image_folder(gcs.uri, storage_options=gcs.options | own)) == [b"1"]


# ---- Azure


def test_azures_ways_to_give_a_secret(azure, monkeypatch):
    uri, sas = azure.put("x", b"x"), "sv=2021-08-06&sp=r&sig=a%2Bb%2F%3D"
    azure.signatures.add("a+b/=")
    place = {"account_name": azure.account, "endpoint": azure.endpoint}
    for own in [
        place | {"account_key": azure.key + "\n"},
        place | {"credential": azure.key},
        place | {"sas_token": "?" + sas},
        place | {"credential": sas.replace("%2B", "+")},
        {"connection_string": f"BlobEndpoint={azure.endpoint}/;\n SharedAccessSignature={sas}"},
    ]:
        assert read(uri, **own) == b"x"
    monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", azure.endpoint)
    for name, secret, value in [
        ("ACCOUNT_NAME", "ACCOUNT_KEY", azure.key),
        ("ACCOUNT", "KEY", azure.key),
        ("ACCOUNT", "SAS_TOKEN", sas),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(f"AZURE_STORAGE_{name}", azure.account)
            patch.setenv(f"AZURE_STORAGE_{secret}", value)
            assert read(uri) == read(uri, account_name=azure.account) == b"x"
    with pytest.raises(PermissionError, match="AuthenticationFailed.*the account key") as caught:
        read(uri, **place, account_key="d3Jvbmc=")
    assert "d3Jvbmc" not in str(caught.value) and "hunter2" not in str(caught.value)
    with pytest.raises(PermissionError, match="has the SAS expired") as caught:
        read(uri, **place, sas_token="sv=1&sig=hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_new_sas_keeps_the_cache(azure):
    azure.put("a/1.jpg", b"1")
    azure.signatures |= {"one", "two"}
    for sig, expected_requests in [("one", 2), ("two", 1)]:
        azure.requests.clear()
        own = {"endpoint": azure.endpoint, "sas_token": f"sv=1&sp=rl&se={sig}&sig={sig}"}
        assert images(fl.image_folder(azure.uri, storage_options=own)) == [b"1"]
        assert len(azure.requests) == expected_requests


def test_a_uri_may_name_its_account(azure):
    azure.put("a/1.jpg", b"1")
    for host in ("abfss://data@acct.dfs.core.windows.net", "az://data@acct.blob.core.windows.net"):
        for own in (azure.options, {"account_key": azure.key, "endpoint": azure.endpoint}):
            data = fl.image_folder(host, storage_options=own)
            assert images(data) == [b"1"] and f"{host}: 1 rows" in data.explain()


def test_azures_addresses_and_whose_sas_they_carry(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_SERVICE_ENDPOINT")
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;SharedAccessSignature=sig=s"
    )
    usual = "https://{}.blob.core.windows.net/c/x%20y".format
    assert address("az://c/x y") == usual("a") + "?sig=s"
    assert address("abfs://c@a.dfs.core.windows.net/x y") == usual("a") + "?sig=s"
    assert address("abfs://c@b.dfs.core.windows.net/x y") == usual("b")
    assert address("az://c/x y", account_name="b") == usual("b")
    assert address("az://c/x y", anon=True) == usual("a")
    assert address("az://c/x", account_host="h") == "https://h/c/x"
    portal = "BlobEndpoint=https://b.blob.core.windows.net/;SharedAccessSignature=sig=b"
    for account, expected in [("a", usual("a")), ("b", usual("b") + "?sig=b")]:
        uri = f"abfs://c@{account}.dfs.core.windows.net/x y"
        assert address(uri, connection_string=portal) == expected
    china = "DefaultEndpointsProtocol=https;AccountName=b;EndpointSuffix=core.chinacloudapi.cn"
    assert (
        address("az://c/x", connection_string=china) == "https://b.blob.core.chinacloudapi.cn/c/x"
    )
    local = address("az://c/x", connection_string="UseDevelopmentStorage=true")
    assert local == "http://127.0.0.1:10000/devstoreaccount1/c/x"
    with pytest.raises(OSError, match="host is not one of Azure's"):
        address("abfs://c@a.dfs.invalid/x")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    with pytest.raises(OSError, match="no storage account is named"):
        address("az://c/x")


@pytest.mark.parametrize("is_hierarchical", [False, True])
def test_a_directory_is_a_folder_and_no_empty_file(azure, is_hierarchical):
    for name in ("set", "set/empty", "set/full", "shards", "shards/more.tar"):
        azure.put_directory(name, is_hierarchical)
    azure.put_all({"set/full/1.jpg": b"1"} | files(1))
    own = {"storage_options": azure.options}
    with pytest.warns(match="empty class folder"):
        assert fl.image_folder(f"{azure.uri}/set", **own).classes == ["empty", "full"]
    assert len(epoch(fl.webdataset(f"{azure.uri}/shards", **own))) == 2
    with pytest.raises(FileNotFoundError):
        fl.open(f"{azure.uri}/set", **own)


class Renewing:
    """A credential whose tokens are numbered."""

    def __init__(self, seconds=3600):
        self.calls, self.seconds = 0, seconds

    def get_token(self, *scopes):
        assert scopes == ("https://storage.azure.com/.default",)
        self.calls += 1
        return SimpleNamespace(token=f"t{self.calls}", expires_on=time.time() + self.seconds)


def test_a_refused_token_is_renewed_and_the_cache_kept(azure):
    azure.put_all({"a/1.jpg": b"1", "a/2.jpg": b"2"})
    azure.tokens, credential = {"t1"}, Renewing()
    own = {"endpoint": azure.endpoint, "credential": credential}
    data = fl.image_folder(azure.uri, storage_options=own)
    assert data[0]["image"] == b"1"
    azure.tokens, azure.requests = {"t2"}, []
    assert images(data) == [b"1", b"2"] and credential.calls == 2
    assert [request.path[-5:] for request in azure.requests] == ["2.jpg"] * 2


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("gs://b/x", {"key": "hunter2"}, "gs:// has no option 'key'; it has token, anon"),
        ("gs://b/x", {"token": "/hunter2.json"}, "a file that does not exist"),
        ("gs://b/x", {"token": "{hunter2"}, "no valid JSON"),
        ("gs://b/x", {"token": "browser"}, "gcsfs's own logins"),
        ("gs://b/x", {"requester_pays": True, "endpoint_url": "http://h"}, "needs the project"),
        ("abfs://c/x", {"key": "hunter2"}, "abfs:// has no option 'key'; it has account_name"),
        ("az://c/x", {"connection_string": "hunter2"}, "must be like AccountName="),
        ("az://c/x", {"account_name": "a", "account_key": "hunter2"}, "not in Base64"),
        ("az://c/x", {"account_name": "a", "sas_token": "hunter2"}, "has no sig="),
        ("az://c/x", {"account_name": "a.b/"}, "only small letters and digits"),
        ("az://c/x", {"account_name": "a", "connection_string": "AccountName=b"}, "two accounts"),
        ("az://c/x", {"endpoint": "https://h/?sig=hunter2"}, "endpoint must be like"),
        ("az://c/x", {"client_secret": "hunter2"}, "go together"),
        ("az://c/x", {"credential": 7}, "takes one of azure.identity"),
    ],
)
def test_bad_options_are_refused_and_not_quoted(uri, options, message):
    with pytest.raises((OSError, TypeError, ValueError), match=message) as caught:
        address(uri, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("host", ["id:hunter2@data", "Data", "data@", "data@acct", ""])
def test_a_malformed_uri_makes_no_request(store, host):
    with pytest.raises(ValueError, match="takes no keys|this is no name of a") as caught:
        read(store.uri.replace("data", host) + "/x", **store.options)
    assert "hunter2" not in str(caught.value) and not store.requests
