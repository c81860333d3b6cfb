from collections.abc import Callable, Iterator
from typing import Any, Literal, NewType, Protocol, TypeAlias, type_check_only

from feedline._stubs.cache import *
from feedline._stubs.contract import *
from feedline._stubs.contract import ContractHandle
from feedline._stubs.deferred import *
from feedline._stubs.files import *
from feedline._stubs.pixels import *
from feedline._stubs.probe import *
from feedline._stubs.ray import *
from feedline._stubs.shards import *
from feedline._stubs.text import *

DatasetHandle = NewType("DatasetHandle", object)
LoaderHandle = NewType("LoaderHandle", object)
PassHandle = NewType("PassHandle", object)

# The name of a dtype or a kind, the shape, and an object with the buffer protocol.
Triple: TypeAlias = tuple[str, tuple[int, ...], Any]
Value: TypeAlias = bytes | str | Triple | list[Value] | dict[str, Value] | None
# The fields, the epoch, the first sample's position, and the failures that were passed over.
Batch: TypeAlias = tuple[dict[str, Value], int, int, list[Exception]]
# The name and a .npy file; or the name, the type, the shape, the data's address and size, the bytes
# from row to row, and the offsets' address.
Column: TypeAlias = (
    tuple[bytes, bytes] | tuple[bytes, str, tuple[int, ...], int, int, int, int, bytes | None]
)
# See fl_effect.
Effect: TypeAlias = Literal[
    "any", "none", "checks_size", "measures", "decodes", "reframes", "converts"
]
# Takes the sample, the epoch, the position and the random key. It gives the fields and whether
# it draws from a shared generator. Bytes say that the function is wrong.
SampleFunction: TypeAlias = Callable[
    [dict[str, Value], int, int, int], tuple[list[tuple[bytes, Triple | None]], bool] | bytes
]
# The same for a filter. With an epoch of -1 the sample is partial, and None asks for all of it.
FilterFunction: TypeAlias = Callable[[dict[str, Value], int, int, int], bool | bytes | None]

VERSION: str

class Buffer: ...

# `kind` is "source", "op" or "method". An op with no input is only checked, and gives its label.
# An argument is None (left out), a number, a text or a path, a contiguous array (not copied), a
# dict of arguments (in which "" holds a name), a tuple of one of those, or an object to call back.
def make(
    kind: str,
    name: str,
    arguments: dict[str, Any],
    inputs: tuple[DatasetHandle, ...],
    progress: Callable[[int], object] | None = None,
    /,
) -> DatasetHandle: ...

# An operation's label, and what it does to a field. It checks the arguments.
def op_traits(arguments: dict[str, Any], field: str, /) -> tuple[str, Effect]: ...

# The kind, the name, the parameters and the file suffixes of all that `make` knows.
def registered() -> list[tuple[str, str, list[str], list[str]]]: ...
def load_plugin(path: bytes, /) -> None: ...

# Lends the memory of large fields, on any thread. The address 0 says that there is none.
@type_check_only
class Lender(Protocol):
    def allocate(self, size_bytes: int, /) -> int: ...
    def release(self, address: int, /) -> None: ...

def next_notice() -> str | None: ...
def fault_after(count: int, /) -> int: ...  # for tests: see src/base/memory.h
def arrays(columns: tuple[Column, ...], owner: object, /) -> DatasetHandle: ...

# Takes over the capsules of a schema and an array, or of a stream. It gives the owner of an
# fl_arrow_chunks, and its address.
def import_arrow(schema_or_stream: object, array: object = ..., /) -> tuple[object, int]: ...

# `items` takes the cycle and its random key.
def iterable(
    name: str, items: Callable[[int, int], Iterator[bytes | str]], is_sharded: bool | None, /
) -> DatasetHandle: ...
def filter_rows(
    data: DatasetHandle, name: str, function: FilterFunction, threads: int, /
) -> bytes: ...
def split(
    data: DatasetHandle, float64_fractions: object, seed: int, stratify: bytes | None, /
) -> list[DatasetHandle]: ...
def map_function(
    data: DatasetHandle,
    name: str,
    function: SampleFunction,
    is_random: bool,
    place: str,
    is_source: bool,
    runs_ahead: bool,
    /,
) -> DatasetHandle: ...

# Takes a batch's fields through the functions of batches and what follows them, from where the
# loader's threads left off.
def finish_batch(
    data: DatasetHandle,
    fields: dict[str, Value],
    epoch: int,
    position: int,
    seed: int,
    rank: int,
    /,
) -> dict[str, Value]: ...

# The rows, the samples in an epoch or -1, the batch size or 0, whether it has an order, and
# whether it is a mix.
def sizes(data: DatasetHandle, /) -> tuple[int, int, int, bool, bool]: ...
def fingerprint(data: DatasetHandle, /) -> int: ...
def classes(data: DatasetHandle, /) -> list[str]: ...

# Each array that all samples have, with its dtype and shape. A side that varies is -1.
def schema(data: DatasetHandle, /) -> list[tuple[str, tuple[str, list[int]]]]: ...

# The complaint, if no sample can have the field.
def lacks_field(data: DatasetHandle, name: bytes, /) -> str | None: ...
def get(data: DatasetHandle, row: int, seed: int = 0, /) -> dict[str, Value]: ...

# See fl_explain_part.
def explain(data: DatasetHandle, part: Literal["all", "work", "source"] = "all", /) -> str: ...

# One image at a time: a path, or a value. 0 channels stand for a file.
def blank(channels: int, /) -> DatasetHandle: ...
def open_entry_points() -> object: ...
def apply(
    blank: DatasetHandle, image: bytes | Triple, random_key: int, entry_points: object, /
) -> dict[str, Value]: ...
def create_loader(
    data: DatasetHandle,
    seed: int,
    threads: int,
    prefetch: int,
    memory_limit: int,
    rank: int,
    world_size: int,
    uneven: int,
    on_error: int,
    steps_per_epoch: int,
    timeout: float,
    lender: Lender | None,
    contract: ContractHandle | None,
    stays_in_epoch: bool,
    /,
) -> LoaderHandle: ...
def create_pass() -> PassHandle: ...

# True for "not yet, call again", and False at the end. With no pass, the oldest submitted job's.
def take(
    loader: LoaderHandle, current: PassHandle | None, only_peeks: bool, waits: bool, /
) -> Batch | bool: ...
def look_ahead(loader: LoaderHandle, current: PassHandle, /) -> Batch | None: ...
def deliver(loader: LoaderHandle, current: PassHandle, is_in_loop: bool, /) -> None: ...
def follow(loader: LoaderHandle, current: PassHandle, /) -> None: ...
def begin_inside(loader: LoaderHandle, current: PassHandle, outer: PassHandle, /) -> bool: ...
def next_epoch(loader: LoaderHandle, /) -> int: ...

# Its epoch, whether it has delivered its last batch, and whether it is no more than a preview.
def pass_progress(loader: LoaderHandle, current: PassHandle, /) -> tuple[int, bool, bool]: ...
def has_fillers(loader: LoaderHandle, current: PassHandle, /) -> bool: ...

# The ranks of this node. Unless it is 0, `world_size` stands in where no launcher tells.
def local_ranks(world_size: int, /) -> int: ...
def owner_of(loader: LoaderHandle, /) -> int: ...

# That of the loader whose compute thread this is, or 0.
def owner_of_thread() -> int: ...
def wants_rows(loader: LoaderHandle, /) -> bool: ...
def submit_rows(loader: LoaderHandle, epoch: int, position: int, int64_rows: object, /) -> None: ...
def cancel(loader: LoaderHandle, /) -> None: ...
def never_give_up(loader: LoaderHandle, /) -> None: ...

# The spans of engine/trace.h so far, as int64. From now on, up to `most` more are recorded.
def swap_trace(loader: LoaderHandle, most: int, /) -> bytes: ...
def stop(loader: LoaderHandle, /) -> None: ...

# The steps in an epoch or -1, the epoch, and the step.
def progress(loader: LoaderHandle, /) -> tuple[int, int, int]: ...
def set_epoch(loader: LoaderHandle, epoch: int, /) -> None: ...
def save_state(loader: LoaderHandle, steps: int, /) -> str: ...
def load_state(loader: LoaderHandle, json: str, /) -> None: ...
def replay(loader: LoaderHandle, epoch: int, position: int, /) -> dict[str, Value]: ...
def stats(loader: LoaderHandle, /) -> str: ...
