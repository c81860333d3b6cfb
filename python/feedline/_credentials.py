"""AWS credentials that take more than reading a file: roles, single sign-on, helper programs."""

import time

# For keys that will expire, if botocore does not say when.
_ASSUMED_SECONDS = 600


def fetch() -> tuple[str, str, str, int] | bytes:
    """The keys, which may be empty, and when they expire; or why botocore failed.

    The extension module calls this on a thread of its own, when the variables and files hold none.
    """
    try:
        import botocore.session
    except ImportError:
        return "", "", "", 0
    try:
        # A new session has no memory of keys that a server has refused.
        credentials = botocore.session.Session().get_credentials()
        if credentials is None:
            return "", "", "", 0
        keys = credentials.get_frozen_credentials()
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
    return keys.access_key, keys.secret_key, keys.token or "", expires_at
