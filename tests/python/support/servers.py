"""Servers on loopback, for the tests and the benchmarks: MinIO, a web server, and a proxy that
misbehaves."""

import http.client
import itertools
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from collections import Counter
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from children import Program

ROOT = Path(__file__).resolve().parents[3]
MINIO = shutil.which("minio") or shutil.which(ROOT / "build/minio/bin/minio")
NO_MINIO = (
    "MinIO, the S3 server, is not installed; run `make minio` (it needs micromamba), "
    "or put `minio` on PATH"
)
ACCESS_KEY = "feedline-test-key"
SECRET_KEY = "feedline/test+secret"
FAULTS = {"503": "5", "reset": "r", "cut": "c", "stall": "s", "expired": "e"}


# These turn off each credential library's search for a metadata server. Should one search all the
# same, no request can be made to these addresses. google-auth reads them when it is imported.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "none:none",
    "GCE_METADATA_IP": "none:none",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": "none://this-test-has-no-server",
    "AZURE_AUTHORITY_HOST": "https://none:none",
}
CLOUD_PREFIXES = ("AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "IDENTITY_", "IMDS_", "MINIO_", "MSI_")


def isolate(environment):
    """Cuts a mapping such as os.environ off from the user's clouds and proxies."""
    for name in list(environment):
        if name.startswith(CLOUD_PREFIXES) or name.lower().endswith("_proxy"):
            del environment[name]
    environment.update(
        NO_METADATA,
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        CLOUDSDK_CONFIG=os.devnull,
        # Without these, a URI in a test would go to the real cloud. No request can be made to them.
        AWS_ENDPOINT_URL="none://this-test-has-no-server",
        STORAGE_EMULATOR_HOST="none://this-test-has-no-server",
        AZURE_STORAGE_SERVICE_ENDPOINT="none://this-test-has-no-server",
    )


def environment_for(url):
    """The variables that lead Feedline and boto3 to a MinIO, or to a proxy in front of it."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }


class Minio:
    """A real S3 server that keeps its data in `folder`. It runs inside a `with` block."""

    def __init__(self, folder, tls=False):
        self.folder = Path(folder)
        if not MINIO:
            raise FileNotFoundError(NO_MINIO)
        self.certificate = None
        if tls:  # it serves HTTPS if it finds these
            certs = self.folder / ".minio/certs"
            certs.mkdir(parents=True)
            _, made = self_signed(certs)
            made.with_suffix(".key").rename(certs / "private.key")
            self.certificate = str(made.rename(certs / "public.crt"))
        self.port = 0
        self._numbers = itertools.count()

    def __enter__(self):
        for attempts_left in (2, 1, 0):  # another process may take the port first
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                self.port = probe.getsockname()[1]
            try:
                self.start()
                break
            except ChildProcessError:
                if not attempts_left:
                    raise
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def url(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        """Starts it, on the port that it had, and waits until it serves."""
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        environment = {
            "HOME": str(self.folder),
            "PATH": os.environ.get("PATH", ""),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_SCANNER_SPEED": "slowest",
            "MINIO_API_ODIRECT": "off",
            "MINIO_API_REQUESTS_MAX": "10000",
            "MINIO_CI_CD": "on",  # or it sets gigabytes of buffers aside
        }
        command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        with open(self.folder / "log", "wb") as log:
            self.process = Program(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 120
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise ChildProcessError("minio did not start: " + (self.folder / "log").read_text())
            time.sleep(0.05)

    def _is_ready(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        if self.certificate:
            tls = ssl.create_default_context(cafile=self.certificate)
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=10, context=tls
            )
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def stop(self):
        self.process.end()

    def restart(self):
        self.stop()
        self.start()

    @cached_property
    def client(self):
        """A boto3 client that goes straight to the server."""
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            verify=self.certificate,
        )

    def make_bucket(self, name=None):
        name = name or f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return Bucket(self, name)


class Bucket:
    """A bucket, as boto3 sees it. Nothing here passes through a proxy."""

    def __init__(self, server, name):
        self.server, self.name, self.uri = server, name, f"s3://{name}"

    def put(self, key, data):
        """Returns the object's URI."""
        self.server.client.put_object(Bucket=self.name, Key=key, Body=data)
        return f"{self.uri}/{key}"

    def put_folder(self, folder, prefix):
        """Copies the files under `folder` to `prefix`/..., and returns that URI."""
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.uri}/{prefix}"

    def get(self, key):
        return self.server.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.server.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        """An answer may have headers after its body. One that is None is left out."""
        status, body, *more = self.server.answer(self)
        headers = {"Content-Length": len(body), "ETag": '"1"'} | dict(*more)
        if headers.get("Transfer-Encoding") == "chunked":
            del headers["Content-Length"]
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        self.send_response_only(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def ranged(request, body, headers=()):
    """The answer of a server that knows ranges."""
    if not (wanted := request.headers["Range"]):
        return 200, body, dict(headers)
    first, last = wanted.removeprefix("bytes=").split("-")
    if int(first) >= len(body):
        return 416, b""
    part = body[int(first) : int(last or len(body)) + 1]
    place = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
    return 206, part, {"Content-Range": place} | dict(headers)


def listing(objects):
    """The answer to ListObjectsV2, from a size and an ETag for each key."""
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{tag}</ETag></Contents>"
        for key, (size, tag) in objects.items()
    )
    page = f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>"
    return 200, page.encode()


class WebServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):  # a client may hang up
            super().handle_error(*arguments)


def self_signed(folder, name="IP:127.0.0.1"):
    """A server's TLS context for that name, and the path of its certificate."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = ["-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


class Reply(NamedTuple):
    connection: int
    status: int  # 0 if the connection was reset
    fault: str | None  # a key of FAULTS, or "region"
    body_bytes: int  # that the proxy set out to pass on
    method: str
    path: str  # decoded, such as "/bucket-0/a b.jpg"
    query: str


def compile_c(source, output, *flags):
    """`source` lies in tests/."""
    compiler = [*os.environ.get("CC", "cc").split(), "-D_GNU_SOURCE", "-pthread", *flags]
    subprocess.run([*compiler, ROOT / "tests" / source, "-o", output], check=True)
    return output


def build_proxy(folder):
    return compile_c("proxy/proxy.c", Path(folder) / "proxy")


class Proxy:
    """Stands in front of the HTTP server at a loopback port. It runs inside a `with` block."""

    def __init__(self, program, upstream_port, log):
        self._command = [program, str(upstream_port), log]
        self._log = Path(log)

    def __enter__(self):
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.port = int(self.process.stdout.readline())
        self.url = f"http://127.0.0.1:{self.port}"
        self.set()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def set(
        self,
        *,
        delay_ms=0,
        requests_per_second=0,
        bytes_per_second=0,
        fault_rate=0,
        faults=("503", "reset", "cut"),
        seed=0,
        region=None,
        expired_token=None,
    ):
        """Replaces all settings. A share `fault_rate` of requests meets one of `faults`. One that
        is not signed for `region` is redirected, and one that carries `expired_token` refused."""
        letters = "".join(FAULTS[fault] for fault in faults)
        numbers = round(delay_ms * 1000), seed, round(fault_rate * 1e6)
        words = letters, region or "-", expired_token or "-"
        limits = requests_per_second, bytes_per_second  # over all connections; 0 for none
        print(*numbers, *limits, *words, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"

    def clear(self):
        """Forgets the replies so far."""
        os.truncate(self._log, 0)

    def replies(self):
        names = {"-": None, "w": "region"} | {letter: name for name, letter in FAULTS.items()}
        replies = []
        for line in self._log.read_text().split("\n")[:-1]:
            connection, status, fault, size, method, target, *_ = line.split(" ")
            path, _, query = target.partition("?")
            numbers = int(connection), int(status), names[fault], int(size)
            replies.append(Reply(*numbers, method, unquote(path), query))
        return replies

    def requests(self):
        """The number of requests of any kind, by path."""
        return Counter(reply.path for reply in self.replies())

    def downloaded(self):
        """The bytes of objects that were sent, by path. Listings and errors do not count."""
        sizes = Counter()
        for reply in self.replies():
            is_object = reply.method == "GET" and "list-type=" not in reply.query
            if is_object and reply.status in (200, 206):
                sizes[reply.path] += reply.body_bytes
        return sizes


def make_public(bucket):
    """Returns its URL."""
    allow = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    allow["Resource"] = f"arn:aws:s3:::{bucket.name}/*"
    policy = {"Version": "2012-10-17", "Statement": [allow]}
    bucket.server.client.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps(policy))
    return f"{bucket.server.url}/{bucket.name}"
