from feedline._core import DatasetHandle

def coco(
    images: bytes,
    annotations: bytes,
    masks: bool,
    first_label: int,
    classes: tuple[bytes, ...] | bool,
    /,
) -> DatasetHandle: ...
def ssd300_anchors() -> bytearray: ...
