from collections.abc import Callable

from feedline._core import DatasetHandle

def image_folder(
    root: bytes,
    classes: tuple[bytes, ...] | None,
    refresh: bool,
    progress: Callable[[int], None],
    /,
) -> DatasetHandle: ...
def manifest(
    file: bytes,
    path: bytes,
    label: bytes | None,
    root: bytes | None,
    classes: tuple[bytes, ...] | None,
    mask: bytes | None,
    /,
) -> DatasetHandle: ...
def s3_address(uri: bytes, /) -> str: ...
def shown_uri(uri: bytes, /) -> str: ...
def use_botocore() -> None: ...
