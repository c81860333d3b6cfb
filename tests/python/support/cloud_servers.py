"""Google Cloud Storage and Azure Blob Storage on loopback, each with one bucket in memory.

test_cloud_clients.py runs the vendors' own clients against them.
"""

import base64
import email
import gzip
import hmac
import itertools
import json
import re
import threading
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

import servers

BUCKET = "data"
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
# The headers in an Azure signature.
SIGNED = (
    "Content-Encoding Content-Language Content-Length Content-MD5 Content-Type Date "
    "If-Modified-Since If-Match If-None-Match If-Unmodified-Since Range"
)


class Stored(NamedTuple):
    body: bytes
    version: int
    headers: dict


class Request(NamedTuple):
    method: str
    path: str  # as it was sent
    query: dict
    headers: object
    body: bytes


class Handler(servers.Handler):
    do_PUT = do_POST = servers.Handler.do_GET


class Store:
    """It runs inside a `with` block. `fault(request, answer)` may give another answer."""

    def __init__(self, tls=None):
        self.objects, self.requests, self.tokens = {}, [], {"good"}
        self.page_size, self.is_public, self.fault = 1000, False, None
        self._versions = itertools.count(1_700_000_000_000_000)
        self._server = servers.WebServer(("127.0.0.1", 0), Handler)
        self._server.answer = self._handle
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def put(self, name, body, headers=()):
        self.objects[name] = Stored(body, next(self._versions), dict(headers))
        return f"{self.uri}/{name}"

    def put_all(self, files):
        for name, body in files.items():
            self.put(name, body)

    def _handle(self, handler):
        url = urlsplit(handler.path)
        body = handler.rfile.read(int(handler.headers["Content-Length"] or 0))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = Request(handler.command, url.path, query, handler.headers, body)
        self.requests.append(request)
        status, body, headers = self.answer(request)
        answer = status, body, {"ETag": None} | headers
        return (self.fault and self.fault(request, answer)) or answer

    def _bearer(self, request):
        scheme, _, token = (request.headers["Authorization"] or "").partition(" ")
        return token if scheme == "Bearer" else None

    def _page(self, prefix, delimiter, token, most):
        """Names and folders, in order, and the token of the next page."""
        entries = {}
        for name in self.objects:
            if name.startswith(prefix):
                head, mark, _ = name[len(prefix) :].partition(delimiter or "\0")
                entries[prefix + head + mark] = bool(mark)
        after = base64.b64decode(token.removeprefix("2!")).decode() if token else ""
        left = sorted(entry for entry in entries.items() if entry[0] > after)
        page = left[: min(int(most or 5000), self.page_size)]
        return page, "2!" + base64.b64encode(page[-1][0].encode()).decode() if page != left else ""

    def _part(self, wanted, body, headers):
        if not wanted:
            return 200, body, headers
        first, last = wanted.removeprefix("bytes=").split("-")
        if int(first) >= len(body):
            return self.error(416, "InvalidRange")
        part = body[int(first) : int(last or len(body)) + 1]
        place = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
        return 206, part, headers | {"Content-Range": place}


class Gcs(Store):
    """The JSON API."""

    uri = f"gs://{BUCKET}"
    payer = None  # the project that must be named, if the requester pays

    @property
    def options(self):
        return {"endpoint_url": self.url, "token": "good"}

    def error(self, status, message="Backend Error"):
        return status, json.dumps({"error": {"code": status, "message": message}}).encode(), {}

    def _resource(self, name):
        stored = self.objects[name]
        facts = {"name": name, "generation": str(stored.version), "size": str(len(stored.body))}
        return facts | {"bucket": BUCKET, "metadata": {"name": "other", "size": "x"}}

    def answer(self, request):
        token, query = self._bearer(request), request.query
        if token not in self.tokens and (token or not self.is_public):
            return self.error(401, "Invalid Credentials" if token else "Anonymous caller")
        found = re.fullmatch(r"(/\w+)?/storage/v1/b/([^/]+)/o(?:/([^/]+))?", request.path)
        if not found or found[2] != BUCKET:
            return self.error(404, "The specified bucket does not exist.")
        if self.payer and query.get("userProject") != self.payer:
            return self.error(
                400, "Bucket is a requester pays bucket but no user project provided."
            )
        if found[1] == "/upload" and request.method == "POST":
            return self._upload(request)
        if not found[3]:
            return self._list(query)
        if (name := unquote(found[3])) not in self.objects:
            return 404, f"No such object: {BUCKET}/{name}".encode(), {}
        if query.get("alt") != "media":
            return 200, json.dumps(self._resource(name)).encode(), {}
        body, version, own = self.objects[name]
        headers = {"x-goog-generation": version, "ETag": "CAE=", "Last-Modified": DATE}
        if own.get("Content-Encoding") == "gzip":
            headers["x-goog-stored-content-encoding"] = "gzip"
            if "gzip" not in request.headers["Accept-Encoding"]:
                return 200, gzip.decompress(body), headers
        return self._part(request.headers["Range"], body, headers | own)

    def _list(self, query):
        page, token = self._page(
            *(query.get(name, "") for name in ("prefix", "delimiter", "pageToken", "maxResults"))
        )
        listing = {
            "kind": "storage#objects",
            "nextPageToken": token,
            "prefixes": [name for name, is_folder in page if is_folder],
            "items": [self._resource(name) for name, is_folder in page if not is_folder],
        }
        asked = query.get("fields", ",".join(listing))
        kept = {name: value for name, value in listing.items() if value and name in asked}
        return 200, json.dumps(kept).encode(), {}

    def _upload(self, request):
        name, body = request.query.get("name"), request.body
        if request.query["uploadType"] == "multipart":
            head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
            facts, content = email.message_from_bytes(head + body).get_payload()
            name, body = json.loads(facts.get_payload())["name"], content.get_payload(decode=True)
        self.put(name, body)
        return 200, json.dumps(self._resource(name)).encode(), {}


class Azure(Store):
    """The Blob service, with the account's name in the path, as emulators have it."""

    uri = f"az://{BUCKET}"
    account, key = "acct", base64.b64encode(b"\xfb\xffhunter2 " * 6 + b"1234").decode()

    def __init__(self, tls=None):
        super().__init__(tls)
        self.endpoint, self.signatures, self._blocks = f"{self.url}/{self.account}", set(), {}

    @property
    def connection_string(self):
        return f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.endpoint};"

    @property
    def options(self):
        return {"connection_string": self.connection_string}

    def put_directory(self, name, is_hierarchical):
        header = {"x-ms-resource-type": "directory"}
        self.put(name, b"", header if is_hierarchical else {"x-ms-meta-hdi_isfolder": "true"})

    def error(self, status, code="ServerBusy"):
        body = f"\ufeff<Error><Code>{code}</Code><Message>hunter2</Message></Error>"
        return status, body.encode(), {"x-ms-error-code": code}

    def _signature(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        if headers.get("content-length") == "0":
            del headers["content-length"]
        lines = [request.method, *(headers.get(name.lower(), "") for name in SIGNED.split())]
        lines += [f"{name}:{headers[name]}" for name in sorted(headers) if name[:5] == "x-ms-"]
        lines += [f"/{self.account}{request.path}", *map(":".join, sorted(request.query.items()))]
        digest = hmac.digest(base64.b64decode(self.key), "\n".join(lines).encode(), "sha256")
        return f"SharedKey {self.account}:{base64.b64encode(digest).decode()}"

    def _refusal(self, request):
        if "x-ms-version" not in request.headers:
            return self.error(400, "MissingRequiredHeader")
        if token := self._bearer(request):
            return None if token in self.tokens else self.error(401, "InvalidAuthenticationInfo")
        if signed := request.headers["Authorization"]:
            is_valid = signed == self._signature(request)
        elif "sig" in request.query:
            is_valid = request.query["sig"] in self.signatures
        else:
            return None if self.is_public else self.error(404, "ResourceNotFound")
        return None if is_valid else self.error(403, "AuthenticationFailed")

    def answer(self, request):
        if refusal := self._refusal(request):
            return refusal
        _, account, container, name, *_ = [*request.path.split("/", 3), ""]
        if (account, container) != (self.account, BUCKET):
            return self.error(404, "ContainerNotFound")
        if (request.query.get("restype"), request.query.get("comp")) == ("container", "list"):
            return self._list(request.query)
        if request.method == "PUT":
            return self._upload(unquote(name), request)
        if not (stored := self.objects.get(unquote(name))):
            return self.error(404, "BlobNotFound")
        etag = f'"0x{stored.version:X}"'
        if request.headers.get("If-Match", etag) != etag:
            return self.error(412, "ConditionNotMet")
        headers = {"ETag": etag, "Last-Modified": DATE, "x-ms-blob-type": "BlockBlob"}
        wanted = request.headers["x-ms-range"] or request.headers["Range"]
        return self._part(wanted, stored.body, headers | stored.headers)

    def _entry(self, name, is_folder, has_metadata):
        text = f"<Name>{escape(name)}</Name>"
        if "\uffff" in name:  # which XML cannot hold
            text = f'<Name Encoded="true">{quote(name, safe="")}</Name>'
        if is_folder:
            return f"<BlobPrefix>{text}</BlobPrefix>"
        body, version, own = self.objects[name]
        mark = "<hdi_isfolder>true</hdi_isfolder>" * ("x-ms-meta-hdi_isfolder" in own)
        return (
            f"<Blob>{text}<Properties><Last-Modified>{DATE}</Last-Modified>"
            f"<Etag>0x{version:X}</Etag><Content-Length>{len(body)}</Content-Length>"
            f"<ResourceType>{own.get('x-ms-resource-type', 'file')}</ResourceType>"
            f"<BlobType>BlockBlob</BlobType></Properties>"
            f"{f'<Metadata><Name>other</Name>{mark}</Metadata>' * has_metadata}</Blob>"
        )

    def _list(self, query):
        page, token = self._page(
            *(query.get(name, "") for name in ("prefix", "delimiter", "marker", "maxresults"))
        )
        entries = "".join(
            self._entry(*each, "metadata" in query.get("include", "")) for each in page
        )
        body = (
            f'\ufeff<?xml version="1.0" encoding="utf-8"?><EnumerationResults ServiceEndpoint='
            f'"{self.endpoint}/" ContainerName="{BUCKET}"><Blobs>{entries}</Blobs>'
            f"<NextMarker>{token}</NextMarker></EnumerationResults>"
        )
        return 200, body.encode(), {"Content-Type": "application/xml"}

    def _upload(self, name, request):
        if request.query.get("comp") == "block":
            base64.b64decode(request.query["blockid"], validate=True)
            self._blocks[name, request.query["blockid"]] = request.body
        elif request.query.get("comp") == "blocklist":
            ids = re.findall("<Latest>(.*?)</Latest>", request.body.decode())
            self.put(name, b"".join(self._blocks[name, each] for each in ids))
        else:
            return self.error(400, "UnsupportedHeader")
        return 201, b"", {"ETag": '"0x1"', "Last-Modified": DATE}
