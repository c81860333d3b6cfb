from collections.abc import Callable

from feedline._core import DatasetHandle

def image_folder(
    root: bytes,
    classes: tuple[bytes, ...] | bool,
    refresh: bool,
    progress: Callable[[int], None],
    /,
) -> DatasetHandle: ...
def manifest(
    file: bytes,
    path: bytes,
    label: bytes | None,
    root: bytes | None,
    classes: tuple[bytes, ...] | bool,
    mask: bytes | None,
    encoding: bytes | None,
    decimal_mark: bytes,
    /,
) -> DatasetHandle: ...
def remote_address(uri: bytes, /) -> str: ...
def shown_uri(uri: bytes, /) -> str: ...
def set_credentials_source(function: Callable[[], object], /) -> None: ...
def storage_traits(uri: bytes, /) -> tuple[bool, bool, bool]: ...
