from typing import overload

from feedline._core import DatasetHandle, OpArgs

@overload
def map_op(name: str, args: OpArgs, /) -> str: ...
@overload
def map_op(name: str, args: OpArgs, data: DatasetHandle, /) -> DatasetHandle: ...
