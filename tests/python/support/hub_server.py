"""A server on loopback that answers as the Hugging Face Hub does, with a second one as its CDN.

test_hub_clients.py runs huggingface_hub and `datasets` against it.
"""

import hashlib
import json
import math
import re
import threading
import time
from collections import Counter
from email.utils import formatdate
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

import servers

SMALL_FILES = (".md", ".yaml", ".json", ".csv", ".gitattributes")  # git itself holds these
API = re.compile(r"/api/(datasets|models)/([^/]+/[^/]+)(?:/([a-z-]+)/([^/]+)(?:/(.*))?)?")
RESOLVE = re.compile(r"/(?:(datasets)/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")
RESOLVE_CACHE = re.compile(r"/api/resolve-cache/(datasets|models)/([^/]+/[^/]+)/()([^/]+)/(.*)")
UNSET = [
    "HF_TOKEN",
    "HF_TOKEN_PATH",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_OIDC_RESOURCE",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HUGGINGFACE_HUB_CACHE",
    "TRANSFORMERS_OFFLINE",
]


class Handler(servers.Handler):
    def do_POST(self):
        self.form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.do_GET()


class File:
    def __init__(self, path, content):
        self.content, self.is_large = content, not path.endswith(SMALL_FILES)
        self.sha256 = hashlib.sha256(content).hexdigest()
        blob = f"oid sha256:{self.sha256}\n".encode() if self.is_large else content
        self.oid = hashlib.sha1(b"blob %d\0%s" % (len(blob), blob)).hexdigest()
        self.etag = self.sha256 if self.is_large else self.oid
        self.entry = {"type": "file", "oid": self.oid, "size": len(content), "path": path}
        if self.is_large:
            self.entry["lfs"] = {"oid": self.sha256, "size": len(content), "pointerSize": 130}


class Repository:
    def __init__(self):
        self.commits, self.refs = {}, {}
        self.access, self.readers = "public", set()  # or "private" or "gated", but to these tokens


def refusal(status, code=None, message="no"):
    headers = {"X-Error-Code": code, "X-Error-Message": message}
    return status, json.dumps({"error": message}).encode(), headers


def as_json(value, headers=()):
    return 200, json.dumps(value).encode(), {"Content-Type": "application/json"} | dict(headers)


def entries_of(files):
    """Every folder, and then every file."""
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    listed = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": x} for x in sorted(folders)]
    return listed + [files[path].entry for path in sorted(files)]


class Hub:
    """It runs inside a `with` block. `environment` leads clients to it."""

    def __init__(self):
        self.repositories, self.renamed, self.tokens = {}, {}, set()
        self.page_size, self.link_seconds = 1000, 3600
        self.limit = None  # so many requests in so many seconds
        self.cdn_faults = []  # the statuses of its next replies
        self.generation = 0  # a link of an earlier one is refused
        self._blobs, self._lock = {}, threading.Lock()
        self._window_end = self._spent = 0
        self.clear()

    def clear(self):
        """Forgets the requests so far."""
        self.resolves, self.calls = Counter(), Counter()  # by path, and by the API's verb
        self.downloaded = Counter()  # bytes by path
        self.statuses, self.cdn_statuses = Counter(), Counter()
        self.tokens_seen, self.cdn_tokens_seen = set(), set()

    def __enter__(self):
        self._servers = [servers.WebServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server, answer in zip(self._servers, (self._answer, self._answer_cdn), strict=True):
            server.answer = answer
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.url, self.cdn_url = (f"http://127.0.0.1:{x.server_port}" for x in self._servers)
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def environment(self, home):
        """Remove the variables of UNSET too."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }

    def use(self, monkeypatch, folder):
        """Leads this process to it, with caches in `folder`."""
        for name in UNSET:
            monkeypatch.delenv(name, raising=False)
        for name, value in self.environment(folder / "huggingface").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setenv("FEEDLINE_CACHE_TIERS", "default")
        return self

    def push(self, name, files, branch="main"):
        """Commits to a repository such as "datasets/owner/name" or "owner/model", and returns the
        commit. A file whose content is None is deleted."""
        repository = self.repository(name)
        tree = dict(repository.commits.get(repository.refs.get(branch), {}))
        for path, content in files.items():
            if content is None:
                del tree[path]
            else:
                tree[path] = file = File(path, content)
                self._blobs[file.sha256] = file
        facts = [name, branch, len(repository.commits), [file.oid for file in tree.values()]]
        commit = repository.refs[branch] = hashlib.sha1(repr(facts).encode()).hexdigest()
        repository.commits[commit] = tree
        return commit

    def repository(self, name):
        key = name if name.startswith("datasets/") else f"models/{name}"
        return self.repositories.setdefault(key, Repository())

    # ---- The Hub

    def _answer(self, request):
        with self._lock:
            headers = {"Date": formatdate(usegmt=True), "ETag": None}
            if self.limit:
                now = time.monotonic()
                if now >= self._window_end:
                    self._window_end, self._spent = now + self.limit[1], 0
                self._spent += 1
                left, seconds = self.limit[0] - self._spent, math.floor(self._window_end - now)
                headers["RateLimit"] = f'"resolvers";r={max(left, 0)};t={seconds}'
            is_limited = self.limit and self._spent > self.limit[0]
            status, body, own = refusal(429) if is_limited else self._route(request)
            self.statuses[status] += 1
            return status, body, headers | own

    def _route(self, request):
        path = urlsplit(request.path).path
        if not (
            match := RESOLVE_CACHE.fullmatch(path) or API.fullmatch(path) or RESOLVE.fullmatch(path)
        ):
            return refusal(404)
        kind, name, verb, revision, inner = match.groups()
        kind, revision, inner = kind or "models", unquote(revision or "main"), unquote(inner or "")
        if name in self.renamed:
            return 307, b"", {"Location": request.path.replace(name, self.renamed[name], 1)}
        token = request.headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.tokens_seen.add(token)
        if token and token not in self.tokens:
            return refusal(401, None, "Invalid credentials in Authorization header")
        repository = self.repositories.get(f"{kind}/{name}")
        may_read = repository and (repository.access == "public" or token in repository.readers)
        if not repository or (repository.access == "private" and not may_read):
            return refusal(404, "RepoNotFound") if token else refusal(401)
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return refusal(404, "RevisionNotFound")
        files = repository.commits[commit]
        if verb in ("resolve", ""):
            self.resolves[inner] += verb == "resolve"
            if not may_read:
                return refusal(403 if token else 401, "GatedRepo")
            place = f"{kind}/{name}/{commit}/{quote(inner)}" if verb else None
            status, body, headers = self._resolve(request, files.get(inner), place)
            return status, body, headers | {"X-Repo-Commit": commit}
        self.calls[verb or "revision"] += 1
        if verb == "tree":
            return self._tree(request, files, inner)
        if verb == "paths-info":
            return as_json([x for x in entries_of(files) if x["path"] in request.form["paths"]])
        siblings = [{"rfilename": path} for path in files]
        return as_json({"_id": "0" * 24, "id": name, "sha": commit, "siblings": siblings})

    def _tree(self, request, files, folder):
        url = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        prefix = folder and folder + "/"
        entries = [each for each in entries_of(files) if each["path"].startswith(prefix)]
        if not entries and folder:
            return refusal(404, "EntryNotFound")
        if query.get("recursive", "").lower() not in ("true", "1"):
            entries = [each for each in entries if "/" not in each["path"][len(prefix) :]]
        start = int(query.get("cursor", "0=")[:-1])
        end, headers = start + self.page_size, {}
        if end < len(entries):
            following = urlencode(query | {"cursor": f"{end}="})
            headers["Link"] = f'<{self.url}{url.path}?{following}>; rel="next"'
        return as_json(entries[start:end], headers)

    def _resolve(self, request, file, place):
        """A small file lies at `place` elsewhere on the Hub, and a large one on the CDN."""
        if not file:
            return refusal(404, "EntryNotFound")
        if not place:
            return self._send(request, file, file.etag)
        headers = {"X-Linked-Etag": f'"{file.etag}"', "Location": f"/api/resolve-cache/{place}"}
        if not file.is_large:
            return 307, b"Temporary Redirect", headers
        terms = {
            "Expires": math.ceil(time.time() + self.link_seconds),
            "Range": request.headers.get("Range", "any"),
            "Generation": self.generation,
        }
        signed = f"/xet/{file.sha256}?{urlencode(terms)}"
        link = f"{self.cdn_url}{signed}&Signature={hashlib.sha1(signed.encode()).hexdigest()}"
        return 302, b"Found", headers | {"Location": link, "X-Linked-Size": len(file.content)}

    def _send(self, request, file, etag):
        status, body, *headers = servers.ranged(request, file.content, {"ETag": f'"{etag}"'})
        self.downloaded[file.entry["path"]] += len(body) * (request.command == "GET")
        return status, body, dict(*headers)

    # ---- The CDN, whose ETags are its own

    def _answer_cdn(self, request):
        signed, _, signature = request.path.partition("&Signature=")
        url = urlsplit(signed)
        terms = {name: values[0] for name, values in parse_qs(url.query).items()}
        with self._lock:
            self.cdn_tokens_seen.add(request.headers["Authorization"])
            if self.cdn_faults:
                answer = self.cdn_faults.pop(0), b""
            elif (
                signature != hashlib.sha1(signed.encode()).hexdigest()
                or int(terms["Expires"]) < time.time()
                or int(terms["Generation"]) < self.generation
                or terms["Range"] not in ("any", request.headers["Range"])
            ):
                answer = 403, b"<Error><Code>AccessDenied</Code></Error>"
            else:
                file = self._blobs[url.path.rpartition("/")[2]]
                answer = self._send(request, file, file.sha256[::-1])
            self.cdn_statuses[answer[0]] += 1
            return answer
