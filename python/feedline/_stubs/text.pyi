from collections.abc import Callable
from typing import TypeAlias

from feedline._core import DatasetHandle

# The function, the identity, the ids to put first and last or -1, and the most tokens or 0.
# Bytes from the function say why it failed.
NativeTokenizer: TypeAlias = tuple[
    Callable[[list[str]], list[list[int]] | bytes], str, int, int, int
]
# The field's name, the patterns, the key in JSON Lines, and the tokenizer.
TextColumn: TypeAlias = tuple[bytes, tuple[bytes, ...], bytes | None, NativeTokenizer]

def tokenized_text(
    columns: tuple[TextColumn, ...], progress: Callable[[int], None], /
) -> DatasetHandle: ...
def tokenize(
    data: DatasetHandle, field: bytes, into: bytes, tokenizer: NativeTokenizer, /
) -> DatasetHandle: ...
