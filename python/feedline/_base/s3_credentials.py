"""AWS credentials that take more than reading a file: roles, single sign-on, helper programs."""

import hashlib
import os
import time
from collections.abc import Mapping
from typing import Any

# For keys that will expire, if botocore does not say when.
_ASSUMED_SECONDS = 600

# What in a profile chooses the role that its keys belong to.
_CHOOSING_SETTINGS = (
    "role_arn",
    "sso_account_id",
    "sso_role_name",
    "login_session",
    "credential_process",
)

_OTHER_NAMES = {
    "username": "key",
    "password": "secret",
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
}


def _account(session: Any, method: str, account_id: str | None) -> str:
    """Stands for the owner of temporary keys. It is the same each time they are renewed."""
    profile = session.get_scoped_config()
    facts = [method, account_id, *(profile.get(name) for name in _CHOOSING_SETTINGS)]
    if method == "custom-process":  # the program may read AWS_PROFILE
        facts.append(session.profile)
    elif method == "assume-role-with-web-identity":
        facts.append(os.environ.get("AWS_ROLE_ARN"))
    elif method == "container-role" and not account_id:
        kinds = ("RELATIVE", "FULL")
        facts += [os.environ.get(f"AWS_CONTAINER_CREDENTIALS_{kind}_URI") for kind in kinds]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def standardize(options: dict[str, Any]) -> dict[str, Any]:
    """Resolves s3fs's other names, and what it passes on to botocore."""
    for name in ("client_kwargs", "config_kwargs", "s3"):
        if isinstance(options.get(name), Mapping | None):
            options = {**(options.pop(name, None) or {}), **options}
    if isinstance(options.get("verify"), bool) and not options.pop("verify"):
        raise ValueError(
            "storage_options: TLS is always verified; give verify a file of authorities"
        )
    return {_OTHER_NAMES.get(name, name): value for name, value in options.items()}


def fetch(options: Mapping[str, Any]) -> tuple[str, str, str, int, str] | bytes:
    """The keys, which may be empty, when they expire and whose they are; or why botocore failed.

    The extension module calls this on an I/O thread, when the variables and files hold none.
    """
    try:
        import botocore.session
    except ImportError:
        return "", "", "", 0, ""
    try:
        # A new session has no memory of keys that a server has refused.
        session = botocore.session.Session(profile=options.get("profile"))
        credentials = session.get_credentials()
        if credentials is None:
            return "", "", "", 0, ""
        keys = credentials.get_frozen_credentials()
        account_id = getattr(keys, "account_id", None)  # from botocore 1.37 on
        account = _account(session, credentials.method, account_id) if keys.token else ""
    except Exception as error:
        # Its text may quote a helper's output or a server's reply, and so a secret.
        kind = type(error).__name__
        return f"botocore raised {kind}; `aws sts get-caller-identity` shows why".encode()
    if expiry := getattr(credentials, "_expiry_time", None):
        expires_at = int(expiry.timestamp())
    elif hasattr(credentials, "refresh_needed"):
        expires_at = int(time.time()) + _ASSUMED_SECONDS
    else:
        expires_at = 0
    return keys.access_key, keys.secret_key, keys.token or "", expires_at, account
