"""Access tokens for Azure Storage, from azure-identity."""

import base64
import inspect
import json
import logging
import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

_SCOPE = "https://storage.azure.com/.default"
_PRINCIPAL = ("tenant_id", "client_id", "client_secret")


def standardize(options: dict[str, Any]) -> dict[str, Any]:
    """Leaves as "credential" only what gives tokens. The SDK takes keys under that name too."""
    credential = options.pop("credential", None)
    if isinstance(credential, str):
        options["sas_token" if "sig=" in credential else "account_key"] = credential
    elif isinstance(credential, Mapping):
        options |= credential
    elif hasattr(credential, "named_key"):
        options["account_name"], options["account_key"] = credential.named_key
    elif hasattr(credential, "signature"):
        options["sas_token"] = credential.signature
    elif credential is not None:
        if not hasattr(credential, "get_token") or inspect.iscoroutinefunction(
            credential.get_token
        ):
            raise TypeError(
                "storage_options: credential takes one of azure.identity, not of its aio, or a key"
            )
        options["credential"] = credential
    if 0 < sum(bool(options.get(name)) for name in _PRINCIPAL) < len(_PRINCIPAL):
        raise ValueError("storage_options: tenant_id, client_id and client_secret go together")
    return options


def _account(token: str) -> str:
    """The tenant and the identity that the token names. They stay when it is renewed."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return f"{claims['tid']} {claims['oid']}"
    except (LookupError, TypeError, ValueError):
        return ""


def _token(options: Mapping[str, Any]) -> Any:
    """None if nothing says that there should be one, and none is found."""
    if "credential" in options:
        return options["credential"].get_token(_SCOPE)
    principal = [
        options.get(name) or os.getenv(f"AZURE_STORAGE_{name.upper()}") for name in _PRINCIPAL
    ]
    try:
        identity = import_module("azure.identity")
        # A new one has no memory of a token that a server has refused.
        with (
            identity.ClientSecretCredential(*principal)
            if all(principal)
            else identity.DefaultAzureCredential()
        ) as credential:
            return credential.get_token(_SCOPE)
    except Exception:
        if all(principal) or os.getenv("AZURE_CLIENT_ID"):
            raise
        return None


def fetch(options: Mapping[str, Any]) -> tuple[str, str, str, int, str] | bytes:
    """As `s3_credentials.fetch`, with the access token in the place of a session token."""
    # With no handler, logging would print the library's page on all that it has tried.
    logger, handler = logging.getLogger("azure.identity"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        found = _token(options)
    except ImportError:
        return b"they need azure-identity; install feedline[azure]"
    except Exception as error:
        # Its text may quote a server's reply.
        return (
            f"azure-identity raised {type(error).__name__}, and its logger says why. For a public "
            'container, give storage_options={"anon": True}'
        ).encode()
    finally:
        logger.removeHandler(handler)
    if found is None:
        return "", "", "", 0, ""
    return "", "", found.token, int(found.expires_on), _account(found.token)
