from feedline._core import DatasetHandle

def image_folder(root: bytes, classes: tuple[bytes, ...] | None, /) -> DatasetHandle: ...
def manifest(
    file: bytes,
    path: bytes,
    label: bytes | None,
    root: bytes | None,
    classes: tuple[bytes, ...] | None,
    /,
) -> DatasetHandle: ...
