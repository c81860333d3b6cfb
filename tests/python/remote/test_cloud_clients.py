"""Google's and Microsoft's own libraries: as clients of the test servers, and for credentials.

Every token comes from a server on loopback. conftest.py turns the search for others off.
"""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qs, urlencode

import cloud_servers
import pytest
from cloud_servers import BUCKET, Azure, Gcs

import feedline as fl

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:.*no samples come from")]

OBJECTS = {"a/1 +%é.jpg": bytes(range(200)), "a/2.jpg": b"2", "b/\uffff.jpg": b"3", "top": b""}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def gcs():
    with Gcs() as server:
        server.put_all(OBJECTS)
        server.page_size = 2
        yield server


@pytest.fixture
def azure():
    with Azure() as server:
        server.put_all(OBJECTS)
        server.page_size = 2
        yield server


def rows(store, **options):
    data = fl.image_folder(store.uri, storage_options=options)
    return [data[i]["image"] for i in range(len(data))]


IMAGES = list(OBJECTS.values())[:3]


# ---- The servers are faithful


def test_googles_client_agrees_with_the_server_and_with_us(gcs):
    from google.api_core.exceptions import NotFound
    from google.cloud import storage
    from google.oauth2.credentials import Credentials

    client = storage.Client("p", Credentials("good"), client_options={"api_endpoint": gcs.url})
    bucket, name = client.bucket(BUCKET), next(iter(OBJECTS))
    listed = {each.name: (each.size, each.generation) for each in bucket.list_blobs()}
    assert listed == {name: (len(each.body), each.version) for name, each in gcs.objects.items()}
    grouped = bucket.list_blobs(delimiter="/")
    assert [each.name for each in grouped] == ["top"] and grouped.prefixes == {"a/", "b/"}
    first = bucket.blob(name)
    assert first.download_as_bytes(start=5, end=9) == OBJECTS[name][5:10]
    assert first.generation == gcs.objects[name].version
    bucket.blob("new é").upload_from_string(b"new", checksum=None)
    with pytest.raises(NotFound):
        bucket.blob("absent").download_as_bytes()

    theirs, gcs.requests = {request.path for request in gcs.requests}, []
    assert fl.image_folder(gcs.uri, storage_options=gcs.options)[0]["image"] == OBJECTS[name]
    assert {request.path for request in gcs.requests} <= theirs
    assert fl.open(f"{gcs.uri}/new é", storage_options=gcs.options).read() == b"new"


def test_microsofts_client_agrees_with_the_server(azure):
    from azure.core.exceptions import ClientAuthenticationError, ResourceNotFoundError
    from azure.storage import blob

    client = blob.ContainerClient.from_connection_string(azure.connection_string, BUCKET)
    name = next(iter(OBJECTS))
    listed = {each.name: (each.size, each.etag) for each in client.list_blobs(include="metadata")}
    assert listed == {
        n: (len(each.body), f"0x{each.version:X}") for n, each in azure.objects.items()
    }
    assert sorted(each.name for each in client.walk_blobs()) == ["a/", "b/", "top"]
    assert client.download_blob(name, 5, 5).readall() == OBJECTS[name][5:10]
    new = client.get_blob_client("new é")
    new.stage_block("1", b"new")
    new.commit_block_list([blob.BlobBlock("1")])
    assert fl.open(f"{azure.uri}/new é", storage_options=azure.options).read() == b"new"
    with pytest.raises(ResourceNotFoundError):
        client.download_blob("absent")
    wrong = azure.connection_string.replace(azure.key, "d3Jvbmc=")
    with pytest.raises(ClientAuthenticationError):
        blob.ContainerClient.from_connection_string(wrong, BUCKET).download_blob(name)


def test_our_signatures_are_those_of_microsofts_client(azure, tmp_path, monkeypatch):
    from azure.core.pipeline.transport import HttpRequest
    from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy
    from pipelines import write_folder

    from feedline._tools import cli

    def cut_once(request, answer):
        status, body, headers = answer
        if len(body) == 200 and "If-Match" not in request.headers:
            return status, body[:9], headers | {"Content-Length": 200, "Connection": "close"}

    azure.fault = cut_once
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure.connection_string)
    assert rows(azure) == IMAGES
    assert cli.main(["pack", str(write_folder(tmp_path / "in", 2)), f"{azure.uri}/out"]) == 0
    fl.open(f"{azure.uri}/top").close()
    assert {request.method for request in azure.requests} == {"GET", "HEAD", "PUT"}
    assert any("If-Match" in request.headers for request in azure.requests)
    for sent in azure.requests:
        # The client sends x-ms-range, and so knows the line of Range by a name of its own.
        headers = {"byte_range" if n == "Range" else n: value for n, value in sent.headers.items()}
        query = urlencode(sent.query).replace("+", "%20")
        again = HttpRequest(sent.method, f"{azure.url}{sent.path}?{query}".rstrip("?"), headers)
        del again.headers["Authorization"]
        SharedKeyCredentialPolicy(azure.account, azure.key).on_request(
            SimpleNamespace(http_request=again, context=SimpleNamespace(transport=None))
        )
        assert again.headers["Authorization"] == sent.headers["Authorization"]


def test_the_sas_and_key_objects_of_microsofts_client(azure):
    from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
    from azure.storage import blob

    expiry = datetime.now(UTC) + timedelta(hours=1)
    sas = blob.generate_container_sas("acct", BUCKET, azure.key, permission="rl", expiry=expiry)
    azure.signatures.add(parse_qs(sas)["sig"][0])
    for credential in (AzureSasCredential(sas), AzureNamedKeyCredential("acct", azure.key)):
        assert rows(azure, endpoint=azure.endpoint, credential=credential) == IMAGES


# ---- Credentials


class Issuer(cloud_servers.Store):
    """An OAuth endpoint, and the metadata servers of both clouds. Only its last token is valid."""

    def __init__(self, store):
        super().__init__()
        self.store, self.count, self.seconds, self.is_broken = store, 0, 3600, False

    def answer(self, request):
        headers = {"Metadata-Flavor": "Google", "Content-Type": "application/json"}
        if self.is_broken:
            return 400, b'{"error": "invalid_grant", "error_description": "hunter2"}', headers
        if not request.path.endswith("token"):
            return 200, b'{"email": "vm@p.iam.gserviceaccount.com", "scopes": []}', headers
        self.count += 1
        claims = base64.urlsafe_b64encode(b'{"tid": "t", "oid": "o"}').decode()
        self.store.tokens = {token := f"{self.count}.{claims}.s"}
        expiry = {"expires_in": self.seconds, "expires_on": int(time.time()) + self.seconds}
        return 200, json.dumps({"access_token": token} | expiry).encode(), headers


@pytest.fixture
def service_account(gcs, tmp_path):
    """The issuer, and the path of a key file that leads to it."""
    command = "openssl genpkey -quiet -algorithm RSA -pkeyopt rsa_keygen_bits:1024"
    key = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    with Issuer(gcs) as issuer:
        facts = {"type": "service_account", "project_id": "p", "private_key": key}
        facts |= {"client_email": "me@p.invalid", "token_uri": f"{issuer.url}/token"}
        (tmp_path / "key.json").write_text(json.dumps(facts))
        yield issuer, tmp_path / "key.json"


def test_a_service_account_in_every_form_is_one_account(gcs, service_account, monkeypatch):
    from google.oauth2.service_account import Credentials

    issuer, path = service_account
    monkeypatch.chdir(path.parent)
    forms = [path.name, path.read_text(), json.loads(path.read_text()), None]
    for token in [*forms, Credentials.from_service_account_file(path)]:
        if token is None:
            monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
        assert rows(gcs, endpoint_url=gcs.url, token=token) == IMAGES
    assert issuer.count >= 3
    assert sum("/download/" in request.path for request in gcs.requests) == len(IMAGES)


def test_googles_token_is_renewed_before_it_is_refused(gcs, service_account):
    issuer, path = service_account
    issuer.seconds = 1
    data = fl.image_folder(gcs.uri, storage_options={"endpoint_url": gcs.url, "token": path})
    time.sleep(1.1)
    gcs.tokens, gcs.requests, issuer.seconds = set(), [], 3600
    assert data[0]["image"] == IMAGES[0] and len(gcs.requests) == 1
    gcs.tokens = set()
    assert data[1]["image"] == IMAGES[1] and len(gcs.requests) == 3


def test_googles_failure_is_not_quoted(gcs, service_account):
    issuer, path = service_account
    issuer.is_broken = True
    with pytest.raises(OSError, match="Google credentials: google-auth raised Refresh") as caught:
        rows(gcs, endpoint_url=gcs.url, token=path)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(OSError, match="the token is not a service account's key"):
        rows(gcs, endpoint_url=gcs.url, token={"type": "other"})


def test_a_login_is_renewed_with_its_refresh_token(gcs, monkeypatch):
    with Issuer(gcs) as issuer:
        address = "google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT"
        monkeypatch.setattr(address, f"{issuer.url}/token")  # a login's file has no say in it
        for user in ("one", "two"):
            login = {"client_id": "c", "client_secret": "s", "refresh_token": user}
            assert rows(gcs, endpoint_url=gcs.url, token=login) == IMAGES
            assert rows(gcs, endpoint_url=gcs.url, token=dict(login)) == IMAGES
            assert f"refresh_token={user}".encode() in issuer.requests[-1].body
    assert sum("/download/" in request.path for request in gcs.requests) == 2 * len(IMAGES)
    assert issuer.count == 2


def in_new_process(store, options, environment):
    """google-auth reads its variables when it is imported. Gives what the program printed."""
    program = (
        f"import feedline; print(feedline.open({store.uri + '/a/2.jpg'!r}, **{options}).read())"
    )
    ran = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        check=False,
    )
    return (ran.stdout + ran.stderr).decode().strip()


def googles_metadata_at(url):
    host = url.removeprefix("http://")
    return {"NO_GCE_CHECK": "false", "GCE_METADATA_HOST": host, "GCE_METADATA_IP": host}


def test_googles_metadata_server_gives_a_token(gcs):
    with Issuer(gcs) as issuer:
        own = {"storage_options": {"endpoint_url": gcs.url}}
        assert in_new_process(gcs, own, googles_metadata_at(issuer.url)) == "b'2'"
        assert issuer.count == 1


def test_a_silent_metadata_server_gets_one_try_before_anonymous_access(gcs, serve):
    from feedline._base import gcs_credentials

    if gcs_credentials._is_on_google():
        pytest.skip("on Google's machines, the metadata server is waited for")
    tries, ended = [], threading.Event()
    silent = serve(lambda request: (tries.append(request.path), ended.wait(), (404, b""))[-1])
    gcs.is_public = True
    own = {"storage_options": {"endpoint_url": gcs.url}}
    printed = in_new_process(gcs, own, googles_metadata_at(silent))
    ended.set()
    assert (printed, len(tries)) == ("b'2'", 1)


def test_a_managed_identity_is_renewed_and_stays_one_account(azure, monkeypatch):
    with Issuer(azure) as issuer:
        monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", issuer.url)
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        data = fl.image_folder(azure.uri, storage_options={"endpoint": azure.endpoint})
        azure.tokens = set()
        assert [data[i]["image"] for i in range(3)] == IMAGES and issuer.count == 2
        azure.requests.clear()
        assert rows(azure, endpoint=azure.endpoint, account_name="acct") == IMAGES
        assert issuer.count == 3 and all("comp" in request.query for request in azure.requests)


def test_with_no_identity_azure_is_read_anonymously_and_in_silence(azure):
    azure.is_public = True
    assert in_new_process(azure, {"storage_options": {"endpoint": azure.endpoint}}, {}) == "b'2'"


def test_a_service_principal_goes_to_azure_identity(azure, monkeypatch):
    """The real one would ask Microsoft whether the authority is known."""
    made = []

    class Principal:
        def __init__(self, *given):
            made.append(given)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def get_token(self, scope):
            if made[-1][2] != "s":
                raise ValueError(made[-1])
            return SimpleNamespace(token="good", expires_on=time.time() + 3600)

    monkeypatch.setattr("azure.identity.ClientSecretCredential", Principal)
    own = {"endpoint": azure.endpoint, "tenant_id": "t", "client_id": "c"}
    assert rows(azure, **own, client_secret="s") == IMAGES and made == [("t", "c", "s")]
    with pytest.raises(OSError, match="azure-identity raised ValueError") as caught:
        rows(azure, **own, client_secret="hunter2")
    assert "hunter2" not in str(caught.value)


def test_the_tests_let_no_library_look_for_a_metadata_server():
    from azure.identity import DefaultAzureCredential
    from google.auth.compute_engine import _metadata

    assert not _metadata.is_on_gce(lambda **_: pytest.fail("google-auth made a request"))
    chain = [type(each).__name__ for each in DefaultAzureCredential().credentials]
    assert chain == ["EnvironmentCredential"]
