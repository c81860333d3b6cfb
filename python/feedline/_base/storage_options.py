"""A source's own endpoint and credentials.

The library keeps each set of options under a handle, which travels in the source's URIs.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast

from feedline import _core
from feedline._base import azure_credentials, gcs_credentials, hub, s3_credentials

StorageOptions = Mapping[str, Any] | None
Paths = TypeVar("Paths", bound="tuple[bytes | None, ...]")

_URI = re.compile(rb"^([a-z0-9]+)://")
# Braces may hold whole URIs.
_URI_IN_BRACES = re.compile(rb"(?<=[{,])([a-z0-9]+)://")
_SALT = os.urandom(16)


class _Library(NamedTuple):
    """What Python does for one provider."""

    fetch: Callable[[Mapping[str, Any]], object]  # credentials, as the extension takes them
    standardize: Callable[[dict[str, Any]], dict[str, Any]] = dict  # resolves other spellings
    objects: tuple[str, ...] = ()  # the options that may be more than text, for `fetch` alone


_LIBRARIES = {
    "s3": _Library(s3_credentials.fetch, s3_credentials.standardize),
    "gs": _Library(gcs_credentials.fetch, gcs_credentials.standardize, ("token",)),
    "az": _Library(azure_credentials.fetch, azure_credentials.standardize, ("credential",)),
    "http": _Library(hub.fetch_token, hub.standardize, ("token",)),
    "hf": _Library(hub.fetch_hub_token, hub.standardize, ("token",)),
}

for _name, _library in _LIBRARIES.items():
    _core.set_credentials_source(_name.encode(), functools.partial(_library.fetch, {}))


class _Provider(NamedTuple):
    schemes: tuple[str, ...]  # the first is its name
    option_names: tuple[str, ...]


def _providers() -> dict[str, _Provider]:
    return {scheme: _Provider(*row) for row in _core.providers() for scheme in row[0]}


class _Options:
    """One provider's options. Making or unpickling them makes their handle valid in a process."""

    def __init__(self, scheme: str, values: dict[str, Any], handle: bytes | None = None) -> None:
        self.scheme, self.values = scheme, values
        texts = sorted((name.encode(), _text(value)) for name, value in values.items())
        if handle is None:
            ids = [_identity(each) for each in values.values() if not _text(each)]
            digest = hashlib.blake2b(ascii((scheme, texts, ids)).encode(), digest_size=8)
            handle = b"~%s@" % digest.hexdigest().encode()
        self.handle = handle
        library = _LIBRARIES.get(scheme)
        fetch = functools.partial(library.fetch, values) if library else None
        flat = tuple(part for name, text in texts for part in (name, text or b"<object>"))
        _core.add_storage_options(scheme.encode(), handle, flat, fetch)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Options, (self.scheme, self.values, self.handle)


class _Uri(bytes):
    """A URI with a handle. Its pickle holds the options too."""

    options: tuple[_Options, ...]


def _text(value: object) -> bytes:
    """Empty for an object."""
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return os.fsencode(value) if isinstance(value, str) else b""


def _identity(value: object) -> tuple[object, ...]:
    """The library keeps an object for good, so no other can come to have its id. A method is made
    anew each time that it is named."""
    parts = (value.__self__, value.__func__) if isinstance(value, MethodType) else (value,)
    return _SALT, os.getpid(), *map(id, parts)


def _checked(provider: _Provider, scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """No message quotes a value, which may be a secret."""
    library = _LIBRARIES.get(provider.schemes[0])
    values = library.standardize(dict(given)) if library else dict(given)
    for name, value in values.items():
        if name not in provider.option_names:
            known = ", ".join(provider.option_names) or "none"
            raise ValueError(f"storage_options: {scheme}:// has no option {name!r}; it has {known}")
        if isinstance(value, bytes | os.PathLike):
            values[name] = value = os.fsdecode(value)
        if isinstance(value, str) and "\0" in value:
            raise ValueError(f"storage_options: {name!r} holds a zero byte")
        if not isinstance(value, str | bool | None) and not (library and name in library.objects):
            raise TypeError(
                f"storage_options: {name!r} takes text, True or False, not {type(value).__name__}"
            )
    return {name: value for name, value in values.items() if value is not None and value != ""}


def _options(scheme: str, given: Mapping[str, Any]) -> _Options:
    provider = _providers()[scheme]
    return _Options(provider.schemes[0], _checked(provider, scheme, given))


def _fitting(given: Mapping[str, Any]) -> list[_Options]:
    """For options that no path says the provider of: as each provider takes them that can."""
    options, refusals = [], []
    for name in dict.fromkeys(provider.schemes[0] for provider in _providers().values()):
        try:
            options.append(_options(name, given))
        except (TypeError, ValueError) as refusal:
            refusals.append(str(refusal).removeprefix("storage_options: "))
    if not options:
        raise ValueError("storage_options fit no kind of storage: " + ". ".join(refusals))
    return options


def _by_scheme(given: StorageOptions) -> Mapping[str, Mapping[str, Any]] | None:
    """The options of each scheme, if they are given as in {"s3": {...}, "https": {...}}."""
    if not isinstance(given, Mapping):
        raise TypeError(f"storage_options takes a dict, not {type(given).__name__}")
    named = [name in _providers() and isinstance(value, Mapping) for name, value in given.items()]
    if any(named) and not all(named):
        raise ValueError("storage_options: give either options, or a dict of them for each scheme")
    return given if any(named) else None


def _uris_in(path: bytes) -> re.Pattern[bytes]:
    return _URI_IN_BRACES if path.startswith(b"{") else _URI


def _tagged(path: bytes, options: Mapping[str, _Options]) -> bytes:
    """`options` are by the provider's name."""
    used: list[_Options] = []

    def tag(match: re.Match[bytes]) -> bytes:
        provider = _providers().get(match[1].decode())
        if not provider or not (found := options.get(provider.schemes[0])):
            return match[0]
        used.append(found)
        return match[0] + found.handle

    uri = _Uri(_uris_in(path).sub(tag, path))
    uri.options = tuple(used)
    return uri if used else path


def _schemes_of(paths: tuple[bytes | None, ...]) -> dict[str, str]:
    """A scheme of each provider that the paths use, by the provider's name."""
    known = _providers()
    used = dict.fromkeys(each for path in paths if path for each in _uris_in(path).findall(path))
    return {known[name].schemes[0]: name for name in map(bytes.decode, used) if name in known}


def with_options(paths: Paths, given: StorageOptions) -> Paths:
    """All the paths of one source, so that the remote ones are read with its `storage_options`, and
    those on the Hub from the commit of now.

    Keep the results as they are in the source's node, since their pickles carry the options.
    """
    pin = hub.pinner()
    return cast(Paths, tuple(path and derived(pin(path), path) for path in unpinned(paths, given)))


def unpinned(paths: Paths, given: StorageOptions) -> Paths:
    """As `with_options`, for a file that is opened once. That saves the Hub a request."""
    if given is None:
        return paths
    if (chosen := _by_scheme(given)) is None:
        schemes = list(_schemes_of(paths).values())
        if len(schemes) > 1 and given:
            raise ValueError(
                f"storage_options: the paths are on {schemes[0]}:// and {schemes[1]}://, so say "
                f'which the options are for, as in {{"{schemes[0]}": {{...}}}}'
            )
        if not schemes:
            _fitting(given)
        chosen = dict.fromkeys(schemes, given)
    options = [_options(scheme, values) for scheme, values in chosen.items()]
    by_name = {each.scheme: each for each in options if each.values}
    return cast(Paths, tuple(path and _tagged(path, by_name) for path in paths))


def derived(uri: bytes, original: bytes) -> bytes:
    """A URI that was made from a result of `with_options`, fit to take its place in a node."""
    if not isinstance(original, _Uri):
        return uri
    made = _Uri(uri)
    made.options = original.options
    return made


def listed_options(paths: tuple[bytes | None, ...], given: StorageOptions) -> dict[str, Any]:
    """The arguments by which the URIs that a manifest lists get its options.

    `paths` come from `with_options`. Each URI of "inherits" passes its options on. One with no host
    takes that of the first listed URI of its provider, and with "inherits_one", ends the others.
    """
    if not given:
        return {}
    inherits = [path for path in paths if isinstance(path, _Uri)]
    used = _schemes_of(paths)
    options: list[_Options] = []
    if (chosen := _by_scheme(given)) is not None:
        options = [_options(scheme, values) for scheme, values in chosen.items()]
    elif not used:
        options = _fitting(given)
    for each in options:
        if each.values and each.scheme not in used:
            inherits.append(cast(_Uri, _tagged(f"{each.scheme}://".encode(), {each.scheme: each})))
    return {"inherits": tuple(inherits), "inherits_one": chosen is None} if inherits else {}
