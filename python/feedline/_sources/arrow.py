"""Arrow files, and the tables and data frames that are Arrow in memory."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import _core
from feedline._base import mistakes
from feedline._base.kinds import is_from
from feedline._base.paths import Path, absolute, escaped, logged_progress, shown
from feedline._base.storage_options import StorageOptions, with_options
from feedline._pipeline.build import builds
from feedline._pipeline.dataset import Dataset
from feedline._sources import cache
from feedline._sources import columns as schemas
from feedline._sources.hub import at_commit, dataset_files
from feedline._sources.partitions import check_folders, partitions_of
from feedline._sources.shards import patterns

__all__ = ["arrow"]

_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"


def _plain_column(chunks: Sequence[Any], kind: Any, feature: Any) -> Any:
    plain = [schemas.plain_array(chunk, feature) for chunk in chunks if len(chunk)]
    return schemas.pyarrow().chunked_array(plain or [schemas.empty_array(kind, feature)])


def _counts(counts: Iterable[int]) -> bytes:
    return np.fromiter(counts, np.int64).tobytes()


# ---- Files ----


def _read_file(content: Any, wanted: schemas.Names) -> tuple[Any, Any]:
    """A file's whole schema, and its table of the wanted columns, which lies in `content`."""
    pa = schemas.pyarrow()
    is_stream = content[:6].to_pybytes() != b"ARROW1"
    if is_stream and content[:4].to_pybytes() != _STREAM_END[:4]:
        is_parquet = content[:4].to_pybytes() == b"PAR1"
        raise ValueError("it is not an Arrow file" + "; read it with fl.parquet" * is_parquet)
    # A stream that is cut between two batches would look whole.
    if content[max(content.size - 8, 0) :].to_pybytes()[-6:] not in (b"ARROW1", _STREAM_END[-6:]):
        raise ValueError("it has no end. Was the copy cut short, or is it still being written?")
    open_file = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    schema = open_file(content).schema
    fields = [at for at, name in enumerate(schema.names) if wanted is None or name in wanted]
    source = pa.BufferReader(content)
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields or [0])
    table = open_file(source, options=options).read_all()
    if is_stream and source.tell() != content.size:
        raise ValueError("more follows the end of its stream; save each in a file of its own")
    table.validate()
    return schema, table


@builds("source", "arrow_files")
def _build_files(paths: tuple[bytes, ...], columns: schemas.Names) -> _core.DatasetHandle:
    pa = schemas.pyarrow()
    handle, files = _core.open_arrow(paths, logged_progress("opening Arrow files"))
    names = [name for name, _ in files]
    check_folders(names, paths)
    found, tables = [], []
    for name, (address, size) in files:
        try:
            content = pa.foreign_buffer(address, size) if size else pa.py_buffer(b"")
            schema, table = _read_file(content, columns)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise ValueError(f"{name}: {error}") from None
        found.append(schemas.schema_of(name, schema))
        tables.append(table)
    first = found[0]
    partitions = partitions_of(names, paths, first, columns)
    stored = schemas.stored_names(first, columns, partitions)
    for other in found[1:]:
        schemas.check_same(first, other, stored, columns is None)
    arrays = {}
    for name in stored:
        kind = first.arrow.field(name).type
        parts = [
            each[name] if each[name].type == kind else each[name].cast(kind) for each in tables
        ]
        chunks = [chunk for part in parts for chunk in part.chunks]
        arrays[name] = _plain_column(chunks, kind, first.features.get(name))
    native = schemas.native_columns(first, arrays, partitions, columns)
    counts = _counts(map(len, tables))
    return _core.finish_arrow(handle, native, schemas.classes_of(first, stored), counts, None, b"")


def _read_json(folder: bytes, name: str, storage_options: StorageOptions) -> Any:
    """None if there is no such file."""
    path = folder.rstrip(b"/") + b"/" + name.encode()
    try:
        with cache.open(path, "rb", storage_options=storage_options) as file:
            return json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise ValueError(f"{shown(path)}: {error}") from None


def _saved_files(path: Path, split: str | None, options: StorageOptions) -> list[bytes] | None:
    """Those of a folder from `save_to_disk`. Its other Arrow files are the results of `map`."""
    folder = absolute(path)
    if not os.path.isdir(folder) and (
        b"://" not in folder or re.search(rb"[*?\[{]|\.(arrows?|feather|ipc)$", folder)
    ):
        return None
    if (whole := _read_json(folder, "dataset_dict.json", options)) is not None:
        splits = whole["splits"]
        if split not in splits and (split is not None or len(splits) != 1):
            raise ValueError(f"{shown(folder)} has the splits {splits}; choose one with split=")
        folder = folder.rstrip(b"/") + b"/" + os.fsencode(split or splits[0])
    state = _read_json(folder, "state.json", options)
    if isinstance(state, dict) and "_data_files" in state:
        if whole is None and split not in (None, state.get("_split")):
            raise ValueError(f"{shown(folder)} is one dataset, and has no split {split!r}")
        names = [os.fsencode(each["filename"]) for each in state["_data_files"]]
        start = folder.rstrip(b"/") if b"://" in folder else escaped(folder.rstrip(b"/"))
        return [start + b"/" + escaped(name) for name in names]
    if b"://" not in folder and os.path.exists(folder + b"/dataset_info.json"):
        raise ValueError(
            f"{shown(folder)} is a cache of `datasets`, whose files may be several splits and the "
            "results of map(). Pass the dataset that load_dataset gives, or name the files"
        )
    return None


# ---- Memory ----


def _from_pandas(frame: Any, wanted: schemas.Names) -> Any:
    """NumPy's columns are copied, as the program may go on to change the frame."""
    pa = schemas.pyarrow()
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    names, arrays = [], []
    for name, column in frame.items():
        if wanted is None or str(name) in wanted:
            is_number = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
            try:
                # A NaN among plain floats is a number, and elsewhere pandas' null.
                arrays.append(pa.array(column.to_numpy(copy=True) if is_number else column.copy()))
            except (OverflowError, pa.ArrowException) as error:
                raise TypeError(
                    f"arrow: column {name!r} has no one type; leave it out of columns=: {error}"
                ) from None
        else:
            arrays.append(pa.nulls(len(frame)))
        names.append(str(name))
    return pa.table(arrays, names=names)


def _identity(dataset: Any) -> bytes:
    """Stands for the rows of a Hugging Face dataset that maps its files; empty for any other."""
    stamps = [os.stat(each["filename"]) for each in dataset.cache_files]
    facts = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stamps]
    return ascii((dataset._fingerprint, facts)).encode() if facts else b""


@builds("source", "arrow_table")
def _build_table(source: Any, columns: schemas.Names) -> _core.DatasetHandle:
    table, selection, identity = source, None, b""
    if is_from(source, "datasets", "Dataset"):
        table, identity = source.data.table, _identity(source)
        schema = schemas.Schema("the dataset", table.schema, source.features.to_dict())
        if source._indices is not None:
            selection = source._indices.column(0).to_numpy().astype(np.int64).tobytes()
    else:
        schema = schemas.schema_of("the table", table.schema)
    stored = schemas.stored_names(schema, columns)
    arrays = {
        name: _plain_column(table[name].chunks, table[name].type, schema.features.get(name))
        for name in stored
    }
    handle, _ = _core.open_arrow((), None)
    native, classes = (
        schemas.native_columns(schema, arrays, {}, columns),
        schemas.classes_of(schema, stored),
    )
    return _core.finish_arrow(handle, native, classes, _counts([len(table)]), selection, identity)


def _open_dataset(dataset: Any, columns: schemas.Names) -> Dataset:
    form = dataset.format
    if form["type"] == "custom":
        raise ValueError(
            "arrow: the dataset has a transform, which would not run. Pass "
            "dataset.with_format(None) and add its work with map(), or use fl.from_python"
        )
    if columns is None and not form["output_all_columns"]:
        columns = tuple(form["columns"])
    # A copy shares the data, and is safe from methods that change a dataset in place.
    return Dataset._open("arrow_table", source=dataset.with_format(None), columns=columns)


def _open_memory(source: Any, columns: schemas.Names) -> Dataset:
    pa = schemas.pyarrow()
    if is_from(source, "datasets", "Dataset"):
        return _open_dataset(source, columns)
    if is_from(source, "pandas", "DataFrame"):
        table = _from_pandas(source, columns)
    elif hasattr(source, "__arrow_c_stream__"):
        # Polars has types that pyarrow refuses, which need not matter in other columns.
        if is_from(source, "polars", "DataFrame") and columns and {*columns} <= {*source.columns}:
            source = source[list(columns)]
        table = source if isinstance(source, pa.Table) else pa.table(source)
    else:
        remedy = ""
        if is_from(source, "datasets", "IterableDataset"):
            remedy = "; give its files to fl.parquet, or the stream to fl.from_python"
        elif isinstance(source, Mapping):
            is_splits = is_from(source, "datasets", "DatasetDict")
            remedy = '; choose a split, as in dataset["train"]' if is_splits else "; use fl.arrays"
        raise TypeError(
            "arrow takes paths, a pyarrow table, a DataFrame or a datasets.Dataset, "
            f"not {type(source).__name__}{remedy}"
        )
    stored = schemas.stored_names(schemas.schema_of("the table", table.schema), columns)
    return Dataset._open("arrow_table", source=table.select(stored), columns=columns)


@mistakes.source
def arrow(
    source: Any,
    columns: str | Iterable[str] | None = None,
    *,
    config: str | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of Arrow data, as a table with a field for each of `columns`, by default all.

    `source` is one of these:

    - Arrow files or streams (`.arrow`, `.feather`), as a file, a folder, a pattern or a list. They
      are memory-mapped. The used columns of a compressed file are decoded into memory, and a remote
      file is first downloaded whole.
    - A folder from `save_to_disk`. For a `DatasetDict`, give `split`.
    - A `datasets.Dataset`, with the rows that it has selected and the columns of its format. One
      with a transform is refused, because the transform would not run.
    - A pyarrow table, a Polars DataFrame, or anything else with `__arrow_c_stream__`. It is read in
      place.
    - A pandas DataFrame. Its NumPy columns are copied, a named index becomes a column, and a NaN
      among plain floats stays a number.

    `config`, `split`, `storage_options` and the types of the fields are as in `parquet`.
    """
    names = schemas.column_names(columns)
    is_path = isinstance(source, str | bytes | os.PathLike)
    if not is_path and not isinstance(source, list | tuple):
        if (config, split, storage_options) != (None, None, None):
            raise ValueError("arrow: config, split and storage_options are for files")
        return _open_memory(source, names)
    source = at_commit(source, storage_options) if is_path else source
    saved = _saved_files(source, split, storage_options) if is_path and config is None else None
    paths = saved or dataset_files(source, config, split, (".arrow",), storage_options)
    places = with_options(patterns(paths), storage_options)
    return Dataset._open("arrow_files", paths=places, columns=names)
