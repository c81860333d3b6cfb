from typing import NewType, TypeAlias

from feedline._core import DatasetHandle, Triple

ContractHandle = NewType("ContractHandle", object)

# The name, the kind and the dtype (-1 for any), the shape, the range, and whether NaN is allowed.
FieldRule: TypeAlias = tuple[
    bytes, int, int, tuple[int | bytes, ...] | None, tuple[float, float] | None, bool
]

def create_contract(
    samples: int, last_batch: int, rules: tuple[FieldRule, ...], /
) -> ContractHandle: ...
def find_breach(contract: ContractHandle, fields: list[tuple[bytes, Triple]], /) -> str | None: ...

# The id of each row, as int64. A stream has none.
def row_ids(data: DatasetHandle, /) -> bytes: ...
