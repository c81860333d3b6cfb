"""Bearer tokens that are renewed, and the commits of hf:// URIs."""

import functools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from feedline import _core

Credentials = tuple[str, str, str, int, str]

# huggingface_hub does not say when its token expires, so it is asked again after five minutes.
_ASSUMED_SECONDS = 600
_IN_BRACES = re.compile(rb"(?<=[{,])hf://[^{},]*")


def _ask(source: Callable[[], object], expires_at: int, account: str) -> Credentials | bytes:
    try:
        token = source()
    except Exception as error:  # its text may quote a secret
        return f"the token's function raised {type(error).__name__}".encode()
    if not isinstance(token, str) or not token.strip():
        return b"the token's function gave no token; it must return a str"
    return "", "", token.strip(), expires_at, account


def fetch_token(options: Mapping[str, Any]) -> Credentials | bytes:
    """For a URL. The extension module calls this on an I/O thread: at first, and after a 401."""
    return _ask(options["token"], 0, "")


def fetch_hub_token(options: Mapping[str, Any]) -> Credentials | bytes:
    """The same for the Hub, where every account gets the same bytes from a commit."""
    if callable(options.get("token")):
        return _ask(options["token"], 0, "hub")
    try:
        from huggingface_hub import get_token
    except ImportError:
        return b"this login expires, and huggingface_hub renews it; install feedline[hub]"
    return _ask(get_token, int(time.time()) + _ASSUMED_SECONDS, "hub")


def standardize(options: dict[str, Any]) -> dict[str, Any]:
    token = options.get("token")
    if not isinstance(token, str | bytes | bool | None) and not callable(token):
        kind = type(token).__name__
        raise TypeError(f"storage_options: 'token' takes text or a function, not {kind}")
    return options


def pinner() -> Callable[[bytes], bytes]:
    """Gives a function that puts a commit in place of the revision in each hf:// URI of a pattern.
    It asks once for each repository and revision."""
    commit_of = functools.cache(_core.hub_commit)

    def pin_one(uri: bytes) -> bytes:
        repository, revision, path = _core.hub_split(uri)
        return repository + b"@" + commit_of(repository + revision) + path

    def pin(pattern: bytes) -> bytes:
        if pattern.startswith(b"{"):
            return _IN_BRACES.sub(lambda match: pin_one(match[0]), pattern)
        return pin_one(pattern) if pattern.startswith(b"hf://") else pattern

    return pin
