"""Access tokens for Google Cloud Storage, from google-auth."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from datetime import UTC
from importlib import import_module
from typing import Any

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
# gcsfs's names for ways to find credentials.
_METHODS = ("google_default", "cloud", "anon")
_PROBE_SECONDS = 0.5


class _NoMetadataServer(Exception):
    pass


class _UnknownToken(Exception):
    pass


def standardize(options: dict[str, Any]) -> dict[str, Any]:
    """Leaves as text a JSON object, an absolute path, an access token or one of the methods."""
    token = options.get("token")
    if isinstance(token, Mapping):
        options["token"] = json.dumps(dict(token), sort_keys=True)
    elif isinstance(token, bool):
        raise TypeError('storage_options: for anonymous access, give token="anon"')
    elif token in ("browser", "cache"):
        raise ValueError(
            "storage_options: gcsfs's own logins cannot be used; run `gcloud auth "
            "application-default login`, and give no token"
        )
    elif isinstance(token, str | os.PathLike) and token and token not in _METHODS:
        text = os.fsdecode(token).strip()
        if text.startswith("{"):
            try:
                options["token"] = json.dumps(json.loads(text), sort_keys=True)
            except ValueError:
                raise ValueError("storage_options: the token is no valid JSON") from None
        elif os.path.isfile(os.path.expanduser(text)):
            options["token"] = os.path.abspath(os.path.expanduser(text))
        elif not isinstance(token, str) or text.startswith(("/", "~")) or text.endswith(".json"):
            raise ValueError("storage_options: the token names a file that does not exist")
        else:
            options["token"] = text
    return options


def _is_on_google() -> bool:
    with contextlib.suppress(OSError), open("/sys/class/dmi/id/product_name", "rb") as file:
        return file.read().startswith(b"Google")
    return False


def _default(request: Any) -> Any:
    """Application Default Credentials, or None.

    Away from Google, google-auth would wait 12 s for a metadata server. Here it gets one short try.
    """
    auth = import_module("google.auth")
    is_patient = _is_on_google()

    def probe(*arguments: Any, **options: Any) -> Any:
        nonlocal is_patient
        if is_patient or "metadata-flavor" not in (options.get("headers") or ()):
            return request(*arguments, **options)
        is_patient = True
        try:
            return request(*arguments, **options | {"timeout": _PROBE_SECONDS})
        except auth.exceptions.TransportError:
            raise _NoMetadataServer from None

    try:
        return auth.default(scopes=_SCOPES, request=probe)[0]
    except _NoMetadataServer:
        return None
    except auth.exceptions.DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise
        return None


def _credentials(token: Any, request: Any) -> Any:
    if token in (None, "google_default"):
        return _default(request)
    if token == "cloud":
        return import_module("google.auth.compute_engine").Credentials()
    if isinstance(token, str) and token.startswith("{"):
        token = json.loads(token)
    elif isinstance(token, str):
        with open(token, "rb") as file:
            token = json.load(file)
    if isinstance(token, dict) and token.get("type") == "service_account":
        kind = import_module("google.oauth2.service_account").Credentials
        token = kind.from_service_account_info(token)
    elif isinstance(token, dict) and "refresh_token" in token:
        kind = import_module("google.oauth2.credentials").Credentials
        token = kind.from_authorized_user_info(token)
    elif not hasattr(token, "refresh"):
        raise _UnknownToken
    return import_module("google.auth.credentials").with_scopes_if_required(token, _SCOPES)


def _account(credentials: Any) -> str:
    """Stands for the owner of the tokens. It is the same each time they are renewed."""
    email = getattr(credentials, "service_account_email", None)
    info = getattr(credentials, "info", None) or {}
    owner = (
        (email != "default" and email)
        or getattr(credentials, "refresh_token", None)
        or (info.get("credential_source") and (info.get("audience"), info["credential_source"]))
    )
    return hashlib.sha256(ascii(owner).encode()).hexdigest() if owner else ""


def fetch(options: Mapping[str, Any]) -> tuple[str, str, str, int, str] | bytes:
    """As `s3_credentials.fetch`, with the access token in the place of a session token."""
    token = options.get("token")
    if isinstance(token, str) and token not in _METHODS and not token.startswith(("{", "/")):
        return "", "", token, 0, ""
    try:
        request = import_module("google.auth.transport.requests").Request()
    except ImportError:
        if token is None:
            return "", "", "", 0, ""
        return b"this token needs google-auth; install feedline[gcs]"
    try:
        if (credentials := _credentials(token, request)) is None:
            return "", "", "", 0, ""
        try:
            credentials.refresh(request)
        except Exception:
            if not credentials.valid:  # else it may hold a token that has no way to be renewed
                raise
    except _UnknownToken:
        return (
            b"the token is not a service account's key, a login or a credentials object; name any "
            b"other file in GOOGLE_APPLICATION_CREDENTIALS"
        )
    except Exception as error:
        # Its text may quote a key or a server's reply.
        return (
            f"google-auth raised {type(error).__name__}; `gcloud auth application-default "
            "print-access-token` shows why. For a public bucket, give "
            'storage_options={"anon": True}'
        ).encode()
    expiry = credentials.expiry
    expires_at = int(expiry.replace(tzinfo=UTC).timestamp()) if expiry else 0
    return "", "", credentials.token or "", expires_at, _account(credentials)
