"""Sources of arrays and of Python datasets, and the joins `mix` and `concat`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import absolute
from feedline._base.storage_options import StorageOptions, with_options
from feedline._base.values import as_numbers, at_least, encode, refuse_set
from feedline._pipeline.build import Built, build_function, builds
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.python_sources import ReadItems, ReadRow
from feedline._pipeline.tree import Node

if TYPE_CHECKING:
    from feedline._core import Column


@dataclass(frozen=True)
class _NpyFile:
    path: bytes


class _MappedFile:
    """Stands for a `numpy.memmap` in a pickle, which would otherwise hold all its data."""

    def __init__(self, array: np.memmap[Any, Any], offset: int) -> None:
        self._args = (array.filename, array.dtype, "r", offset, array.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, self._args


def _whole_of(view: np.memmap[Any, Any]) -> np.memmap[Any, Any]:
    while isinstance(view.base, np.memmap):
        view = view.base
    return view


def _file_behind(values: Any, used: NDArray[Any]) -> bytes | None:
    """The file that `used` is read from in place. One that may be written is meant to change."""
    if not isinstance(values, np.memmap) or not np.may_share_memory(values, used):
        return None
    whole = _whole_of(values)
    return os.fsencode(whole.filename) if whole.filename and whole.mode == "r" else None


def _for_pickle(values: Any) -> Any:
    if not isinstance(values, np.memmap):
        return values
    whole = _whole_of(values)
    if whole.filename is None or whole.mode == "c" or not values.flags.c_contiguous:
        return values
    return _MappedFile(values, whole.offset + values.ctypes.data - whole.ctypes.data)


def _text_column(name: str, items: Sequence[Any], owned: list[object]) -> Column:
    is_text = isinstance(items[0], str)
    for row, item in enumerate(items):
        if not isinstance(item, str if is_text else bytes | bytearray):
            raise TypeError(
                f"arrays: {name!r} starts with {type(items[0]).__name__}, "
                f"but row {row} is {type(item).__name__}"
            )
    parts = [encode(item) for item in items] if is_text else items
    data = np.frombuffer(b"".join(parts), np.uint8)
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.uint64)
    owned += data, offsets
    kind = "text" if is_text else "bytes"
    place = data.ctypes.data, data.size, 0, offsets.ctypes.data
    return encode(name), kind, (len(parts),), *place, None


def _number_column(name: str, values: Any, owned: list[object]) -> Column:
    if isinstance(values, np.ma.MaskedArray) and np.any(values.mask):
        raise ValueError(f"arrays: {name!r} has masked values; give them one with .filled(value)")
    try:
        numbers = as_numbers(values)
    except ValueError:
        numbers = None
    if numbers is None or numbers[1].ndim == 0:
        raise TypeError(
            f"arrays: {name!r} must be an array of real numbers with one shape for all rows, "
            "a list of str or bytes, an Arrow array, or the path of a .npy file"
        )
    dtype, array = numbers
    # Rows may lie apart, but each must be in one piece.
    packed: NDArray[Any] = array
    if not array[:1].flags.c_contiguous or array.strides[0] <= 0:
        packed = np.ascontiguousarray(array)
    owned.append(packed)
    stride = 0 if packed.flags.c_contiguous else packed.strides[0]
    place = packed.ctypes.data, packed.nbytes, stride, 0
    return encode(name), dtype, packed.shape, *place, _file_behind(values, packed)


def _is_live(values: Any) -> bool:
    """Whether the program may write to what is read in place."""
    if isinstance(values, np.ndarray):
        return values.flags.writeable or values.base is not None
    return not isinstance(values, _NpyFile | list | tuple)


class _Fields(dict[str, Any]):
    """The argument of `arrays`. In a pickle, a `numpy.memmap` is the name of its file."""

    def __reduce__(self) -> tuple[Any, ...]:
        for name, values in self.items():
            if hasattr(values, "read_next_batch"):
                raise TypeError(
                    f"arrays: {name!r} came from an Arrow reader, which can be read only once, so "
                    "the dataset cannot be pickled; pass reader.read_all().to_struct_array()"
                )
        return _Fields, ({name: _for_pickle(values) for name, values in self.items()},)


def _has_nulls(column: Any) -> bool:
    """For a column of pyarrow, Polars or pandas. A NaN among pandas' plain floats is a number."""
    if hasattr(column, "hasnans"):
        is_plain = column.dtype.kind == "f" and str(getattr(column.dtype, "na_value", "")) != "<NA>"
        return bool(column.hasnans) and not is_plain
    count = getattr(column, "null_count", 0)
    count = count() if callable(count) else count
    chunks = getattr(column, "chunks", [column])
    return (isinstance(count, int) and count > 0) or any(
        _has_nulls(chunk.dictionary) for chunk in chunks if hasattr(chunk, "dictionary")
    )


def _columns_of(given: Any) -> list[Any]:
    """Of a table of pyarrow, Polars or pandas, or of Polars' structs. Anything else has none."""
    if hasattr(given, "itercolumns"):
        return list(given.columns)
    if hasattr(given, "itertuples"):
        return [column for _, column in given.items()]
    if hasattr(given, "struct") and hasattr(given.dtype, "to_schema"):
        given = given.struct.unnest()
    return given.get_columns() if hasattr(given, "get_columns") else []


def _numpy_would_change(given: Any) -> bool:
    """NumPy makes a null a NaN or another row's value, and gives a table's columns one type."""
    if not (columns := _columns_of(given)):
        return _has_nulls(given)
    if any(map(_has_nulls, columns)):
        return True
    columns = [np.asarray(column) for column in columns]
    common = np.result_type(*columns)
    return any(
        each.dtype.kind in "iu" and each.astype(common).tolist() != each.tolist()
        for each in columns
        if each.dtype != common
    )


def _column(name: str, given: Any, owned: list[object]) -> Column:
    if _numpy_would_change(given):
        raise TypeError(f"arrays: {name!r} has nulls, and cannot be read as an Arrow array")
    # A column of a table, such as pandas', may be indexed by something else than its rows.
    is_plain = isinstance(given, list | tuple | np.ndarray) or not hasattr(given, "to_numpy")
    values = given if is_plain else given.to_numpy()
    if isinstance(values, _NpyFile):
        return encode(name), values.path
    if isinstance(values, list | tuple | np.ndarray) and isinstance(
        next(iter(values), None) if getattr(values, "ndim", 1) else None, str | bytes | bytearray
    ):
        return _text_column(name, list(values), owned)
    return _number_column(name, values, owned)


def _arrow_column(name: str, given: Any, owned: list[object], refusal: Exception) -> Column:
    try:
        is_array = hasattr(given, "__arrow_c_array__")
        capsules = given.__arrow_c_array__() if is_array else (given.__arrow_c_stream__(),)
    except (AttributeError, ImportError, TypeError, ValueError):  # as for pandas' mixed objects
        raise refusal from None
    owner, address = _core.import_arrow(*capsules)
    owned.append(owner)
    return encode(name), "arrow", (), address, 0, 0, 0, None


@builds("source", "arrays")
def build_arrays(fields: dict[str, Any]) -> Built:
    columns: list[Column] = []
    owned: list[object] = []
    is_live = False
    for name, given in fields.items():
        try:
            columns.append(_column(name, given, owned))
            is_live |= _is_live(_for_pickle(given))
        except (TypeError, ValueError, NotImplementedError) as refusal:
            columns.append(_arrow_column(name, given, owned, refusal))
    return Built(_core.arrays(tuple(columns), owned), is_live=is_live)


@mistakes.source
def arrays(*, storage_options: StorageOptions = None, **fields: Any) -> Dataset:
    """Rows from memory or from .npy files. Each keyword argument is a field.

    Each of the `fields` is a NumPy array, a `numpy.memmap`, the path of a .npy file, a list of
    `str` or `bytes`, or an Arrow array. Its first dimension counts the rows, and all need the same
    count. `storage_options` has the endpoint and credentials for remote .npy files.

    An array whose rows are contiguous and ascending is not copied, so what you write to it between
    epochs is seen in the next epoch. A read-only `numpy.memmap`, or a .npy file of more than 32
    MiB, is mapped, and raises `OSError` if its file changes. A smaller .npy file is read once, by
    this call.

    An Arrow array is any object with `__arrow_c_array__` or `__arrow_c_stream__`. This call reads a
    stream to its end, and a dataset made from a `RecordBatchReader` cannot be pickled. A struct
    gives a dict. A column with nulls cannot choose rows for `split`, `balanced` or `group_by`. Such
    a column, or one of lists, stays a list in batches even after a function; to have it stacked,
    return it under a new name.
    """
    names = [name for name, values in fields.items() if isinstance(values, str | os.PathLike)]
    paths = with_options(tuple(absolute(fields[name]) for name in names), storage_options)
    fields.update(zip(names, map(_NpyFile, paths), strict=True))
    return Dataset._open("arrays", fields=_Fields(fields))


@mistakes.source
def from_python(dataset: Any, sharded: bool | None = None) -> Dataset:
    """The items of a Python dataset, such as one of PyTorch or Hugging Face.

    A `dataset` with `len` and `[row]` is a table, which worker processes read. Any other iterable
    is a stream, which a thread reads. If it has `set_epoch`, the loader calls that. For a Hugging
    Face dataset with no transform, `arrow` is much faster.

    An item that is a dict or a named tuple gives its own fields. Another tuple gives the fields
    "0", "1" and so on, and anything else gives the field "value".

    On several ranks, an iterable needs `sharded`:

    - True if it divides itself among the ranks, as `split_dataset_by_node` does. Each rank keeps
      all its items.
    - False if it gives every rank the same items in the same order. Each rank reads them all, and
      keeps its share. The ranks compare checksums through their process group, and raise if those
      differ. Without a group, each checks that the first 16 items come twice alike.
    """
    if sharded is not None and not isinstance(sharded, bool):
        raise TypeError(f"from_python: sharded is True, False or None, not {sharded!r}")
    return Dataset._open("from_python", dataset=dataset, sharded=sharded)


@builds("source", "from_python")
def _build_from_python(dataset: Any, sharded: bool | None) -> Built:
    kind = type(dataset)
    if isinstance(dataset, str | bytes | os.PathLike | Mapping | Set):
        raise TypeError(f"from_python takes a sequence of samples, not a {kind.__name__}")
    is_stream = any(base.__name__ == "IterableDataset" for base in kind.__mro__)
    if not is_stream and hasattr(kind, "__len__") and hasattr(kind, "__getitem__"):
        if sharded:
            raise ValueError(
                f"from_python: {kind.__name__} has rows, which the loader shares among the ranks. "
                "If they are this rank's own already, give the loader world_size=1"
            )
        rows = build_arrays({"row": np.arange(len(dataset))})
        return build_function(rows.handle, ReadRow(dataset), "process")
    if isinstance(dataset, Iterable) and not isinstance(dataset, Iterator):
        items = ReadItems(dataset, sharded)
        records = _core.iterable(kind.__name__, items.records, sharded)
        return build_function(records, items, "thread")
    raise TypeError(
        f"from_python cannot read a {kind.__name__}: it needs len() and random access, or an "
        "__iter__ that starts afresh for each epoch"
    )


def _nodes_of(call: str, parts: Iterable[Dataset]) -> Iterator[Node]:
    for part in parts:
        if not isinstance(part, Dataset):
            raise TypeError(f"{call} takes Feedline datasets, not {type(part).__name__}")
        yield part._node


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float] | None = None,
    num_samples: int | None = None,
) -> Dataset:
    """Takes samples from each of the `datasets` in proportion to its weight.

    `weights` are shares of the samples, and are equal by default. The shares are spread evenly
    through the epoch, and `batch["__source__"]` is the index of each sample's dataset. The datasets
    keep their own transforms, and need the same fields and the same classes.

    Tables give a shuffled table with `num_samples` an epoch, by default as many as they have rows.
    Each goes on through its rows from one epoch into the next, and is shuffled again when it runs
    out.

    With a stream among them, the result is an endless stream, whose loader needs `steps_per_epoch`.
    Streams are shuffled only if you call `shuffle`, before or after the mix.
    """
    if isinstance(datasets, Dataset | Mapping) or isinstance(weights, Mapping):
        raise TypeError("mix takes a list of datasets, and a list of their weights")
    refuse_set("the datasets", datasets)
    refuse_set("the weights", weights)
    parts = tuple(_nodes_of("mix", datasets))
    shares = np.array([1.0] * len(parts) if weights is None else list(weights), np.float64)
    if shares.shape != (len(parts),):
        raise ValueError(f"mix: there are {shares.size} weights for {len(parts)} datasets")
    length = None if num_samples is None else at_least("num_samples", num_samples, 1)
    return Dataset(Node("join", "mix", {"weights": shares, "num_samples": length}, parts))


def concat(*datasets: Dataset | Iterable[Dataset]) -> Dataset:
    """The rows of several `datasets` in turn. It also takes a list of them.

    They keep their own transforms, and need the same fields and the same classes. A sample's
    `__id__` is its row in its source, plus the rows of the sources before it.
    """
    for each in datasets:
        refuse_set("the datasets", each)
    parts = [
        part for given in datasets for part in ([given] if isinstance(given, Dataset) else given)
    ]
    return Dataset(Node("join", "concat", {}, tuple(_nodes_of("concat", parts))))
