"""Credentials, TLS, large listings, forks and exits, against servers on loopback."""

import io
import itertools
import json
import re
import signal
import subprocess
import sys
import tarfile
import threading
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote_plus, unquote, urlsplit

import pytest
from servers import self_signed

import feedline as fl


@pytest.fixture
def read(tmp_path):
    """Reads a new object under a root each time, so that no cache can answer."""
    numbers = itertools.count()

    def read_next(root="s3://bucket"):
        (tmp_path / "list.txt").write_text(f"{next(numbers)}.jpg 0\n")
        return fl.manifest(tmp_path / "list.txt", root=root)[0]["image"].decode()

    return read_next


def echo_signer(request):
    scope = re.search(r"Credential=(.*?)/\d+/(.*?)/", request.headers.get("Authorization", ""))
    words = *(scope.groups() if scope else ["anonymous"]), request.headers["x-amz-security-token"]
    return 200, " ".join(filter(None, words)).encode()


@pytest.fixture
def aws_files(tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    return tmp_path / ".aws/config", tmp_path / ".aws/credentials"


def test_settings_follow_the_variables_and_the_files(serve, read, aws_files, monkeypatch):
    url, other = serve(echo_signer), serve(lambda _: (200, b"other server"))
    config, credentials = aws_files
    monkeypatch.setenv("AWS_ENDPOINT_URL", url + "/")
    assert read() == "anonymous"

    config.write_text(
        f"[default]\nregion = eu-west-1\nendpoint_url = {other}\n\n"
        f"[profile work]\nservices = local\nendpoint_url = {other}\naws_access_key_id = outdone\n"
        "s3 =\n  region = not-this\nregion=ap-south-1\n"
        f"[services local]\ns3 =\n  endpoint_url = {url}\n"
    )
    credentials.write_text(
        "\ufeff[default]\r\naws_access_key_id = first\r\naws_secret_access_key = s\r\n; a note\r\n"
        "[work]\r\n AWS_ACCESS_KEY_ID=second \r\n aws_secret_access_key=s\r\n aws_session_token=t="
    )
    for name, value, expected in [
        ("AWS_PROFILE", "default", "first eu-west-1"),
        ("AWS_ENDPOINT_URL", "", "other server"),
        ("AWS_PROFILE", "work", "second ap-south-1 t="),
        ("AWS_DEFAULT_REGION", "us-west-1", "second us-west-1 t="),
        ("AWS_REGION", "us-west-2", "second us-west-2 t="),
        ("AWS_ACCESS_KEY_ID", "third", OSError("but not both")),
        ("AWS_SECRET_ACCESS_KEY", "s", "third us-west-2"),
        ("AWS_SESSION_TOKEN", "t\n", OSError("a line break")),
        ("AWS_NO_SIGN_REQUEST", "yes", "anonymous"),
        ("AWS_ENDPOINT_URL", "localhost:9000", OSError("must be like https://host:port")),
        ("AWS_ENDPOINT_URL_S3", other, "other server"),
        ("AWS_PROFILE", "absent", OSError("the AWS profile 'absent' is in neither")),
    ]:
        monkeypatch.setenv(name, value)
        if isinstance(expected, str):
            assert read() == expected
        else:
            with pytest.raises(OSError, match=str(expected)):
                read()


def test_proxies_follow_their_variables(serve, read, monkeypatch):
    url, proxy = serve(lambda _: (200, b"direct")), serve(lambda asked: (200, asked.path.encode()))
    for name, value, is_direct in [
        ("https_proxy", proxy, True),
        ("HTTP_PROXY", proxy, True),
        ("ALL_PROXY", proxy, False),
        ("http_proxy", url, True),
        ("http_proxy", proxy, False),
        ("NO_PROXY", "127.0.0.1", True),
    ]:
        monkeypatch.setenv(name, value)
        assert read(url).startswith("direct" if is_direct else url), name


def test_expired_keys_are_read_again_from_their_file(serve, read, aws_files, monkeypatch):
    def write(token):
        keys = "aws_access_key_id=id\naws_secret_access_key=s"
        aws_files[1].write_text(f"[default]\n{keys}\naws_session_token={token}\n")

    def answer(request):
        if request.headers["x-amz-security-token"] == "renewed":
            return echo_signer(request)
        write("renewed")
        return 400, b"<Error><Code>ExpiredToken</Code></Error>"

    write("old")
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
    assert read() == "id us-east-1 renewed"


def test_botocore_gives_the_keys_of_a_role(serve, read, monkeypatch):
    issued, expired = [], set()

    def issue(_):
        issued.append(f"token-{len(issued)}")
        until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        keys = {"AccessKeyId": "role", "SecretAccessKey": "s", "Token": issued[-1]}
        return 200, json.dumps(keys | {"Expiration": until}).encode()

    def answer(request):
        token = request.headers["x-amz-security-token"]
        if token in expired:
            return 400, f"<Error><Code>ExpiredToken</Code><Token>{token}</Token></Error>".encode()
        return echo_signer(request)

    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", serve(issue))
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
    assert read() == read() == "role us-east-1 token-0"
    expired.add("token-0")
    assert read() == "role us-east-1 token-1"

    expired.update(f"token-{i}" for i in range(100))
    with pytest.raises(PermissionError, match="credentials have expired") as caught:
        read()
    assert "token-" not in str(caught.value)

    count = len(issued)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    assert (read(), len(issued)) == ("own us-east-1", count)


def test_a_failing_credential_helper_is_not_quoted(serve, read, aws_files, monkeypatch):
    aws_files[0].write_text("[default]\ncredential_process = sh -c 'echo hunter2 >&2; exit 1'\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(echo_signer))
    with pytest.raises(OSError, match="cannot get AWS credentials.*RetrievalError") as caught:
        read()
    assert "hunter2" not in str(caught.value)


def test_retries_back_off_and_not_in_step(serve, tmp_path):
    arrivals = {f"/{i}.jpg": [] for i in range(24)}

    def answer(request):
        arrivals[request.path].append(time.monotonic())
        return 200 if len(arrivals[request.path]) > 6 else 503, request.path.encode()

    (tmp_path / "list.txt").write_text("".join(f"{path[1:]} 0\n" for path in arrivals))
    data = fl.manifest(tmp_path / "list.txt", root=serve(answer)).batch(24)
    with fl.Loader(data, prefetch=1) as loader:
        assert loader.peek()["image"] == [path.encode() for path in arrivals]
    # Jitter takes up to half off a pause, and a busy machine only adds to it.
    for number in range(6):
        shortest = min(times[number + 1] - times[number] for times in arrivals.values())
        assert shortest >= 0.025 * 2**number / 2
    assert shortest < 0.025 * 2**5


def test_tls_is_verified(serve, read, tmp_path, monkeypatch):
    def serve_as(name):
        tls, certificate = self_signed(tmp_path, name)
        return serve(lambda _: (200, b"private"), tls), str(certificate)

    url, certificate = serve_as("IP:127.0.0.1")
    wrong_url, wrong_certificate = serve_as("DNS:elsewhere.invalid")
    with pytest.raises(OSError, match=r"not trusted \(.*self.signed.*AWS_CA_BUNDLE"):
        read(url)
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert read(url) == "private"
    monkeypatch.setenv("AWS_CA_BUNDLE", wrong_certificate)
    for untrusted in (url, wrong_url):
        with pytest.raises(OSError, match="not trusted"):
            read(untrusted)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(OSError, match="cannot read the certificates.*absent.pem"):
        read(url)


def test_a_real_listing_of_several_pages(bucket, proxy):
    names = [f"a b+c/{i:04}%.jpg" for i in range(1003)] + ["z/0.jpg"]
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    # MinIO unpacks this, which is far quicker than a request for each object.
    unpack = {"snowball-auto-extract": "true"}
    bucket.server.client.put_object(
        Bucket=bucket.name, Key="all.tar", Body=packed.getvalue(), Metadata=unpack
    )
    data = fl.image_folder(bucket.uri)
    assert (len(data), list(data.classes)) == (1004, ["a b+c", "z"])
    assert any("continuation-token" in reply.query for reply in proxy.replies())
    assert data[1002]["image"] == b""


def test_folders_are_listed_at_the_same_time(serve, monkeypatch):
    keys = sorted(f"set/{folder}/{i}.jpg" for folder in "abcdefgh" for i in range(45))
    together = threading.Barrier(8, timeout=60)

    def answer(request):
        url = urlsplit(request.path)
        if not url.query:
            return 200, unquote(url.path).removeprefix("/bucket/").encode().ljust(20)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        prefix, start = query["prefix"], int(query.get("continuation-token", 0))
        if prefix != "set/" and start and not together.broken:
            together.wait()
        found = [key for key in keys if key.startswith(prefix)]
        form = "<Contents><Key>{}</Key><Size>20</Size><ETag>1</ETag></Contents>"
        if "delimiter" in query:
            found = sorted({key[: key.rindex("/") + 1] for key in found})
            form = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>"
        page = "".join(form.format(quote_plus(key)) for key in found[start : start + 40][::-1])
        page += f"<IsTruncated>{str(start + 40 < len(found)).lower()}</IsTruncated>"
        page += f"<NextContinuationToken>{start + 40}</NextContinuationToken>"
        return (
            200,
            f"<ListBucketResult>{page}<EncodingType>url</EncodingType></ListBucketResult>".encode(),
        )

    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(answer))
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "1")
    monkeypatch.setenv("FEEDLINE_STALL_SECONDS", "100")
    data = fl.image_folder("s3://bucket/set")
    assert len(data) == len(keys) and not together.broken
    assert [data[i]["image"].decode().strip() for i in range(0, 360, 37)] == keys[::37]


PROGRAM = """
import os, resource, sys
import feedline as fl

def connections():
    with open("/proc/self/net/tcp") as table:
        known = {f"socket:[{line.split()[9]}]" for line in table}
    paths = [f"/proc/self/fd/{fd}" for fd in range(3, 128)]
    return sum(os.path.exists(path) and os.readlink(path) in known for path in paths)

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
data = fl.manifest(sys.argv[1], root=sys.argv[2])
assert len(next(iter(fl.Loader(data.select(range(200)).batch(200))))["image"]) == 200
assert 0 < connections() <= 32
if not (child := os.fork()):
    sys.exit(connections() or data[200]["image"] != b"/200.jpg")
assert os.waitpid(child, 0)[1] == 0
assert data[201]["image"] == b"/201.jpg"
try:
    data[202]
except KeyboardInterrupt:
    loader = iter(fl.Loader(data.select([203, 202]).batch(1)))
    print(next(loader)["image"][0].decode())
"""


def test_few_descriptors_a_fork_ctrl_c_and_an_exit_in_mid_read(serve, tmp_path):
    is_over, interrupts = threading.Event(), [signal.SIGINT]

    def answer(request):
        if request.path == "/202.jpg":
            if interrupts:
                program.send_signal(interrupts.pop())
            is_over.wait()
        return 200, request.path.encode()

    (tmp_path / "list.txt").write_text("".join(f"{i}.jpg 0\n" for i in range(204)))
    command = [sys.executable, "-c", PROGRAM, tmp_path / "list.txt", serve(answer)]
    program = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        assert (program.communicate(timeout=120)[0], program.returncode) == ("/203.jpg\n", 0)
    finally:
        program.kill()
        is_over.set()
