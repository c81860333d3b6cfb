"""Parquet files. The library reads and caches their bytes, and pyarrow decodes them."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from feedline import _core
from feedline._base import mistakes
from feedline._base.paths import logged_progress
from feedline._base.storage_options import StorageOptions, with_options
from feedline._base.values import encode
from feedline._pipeline.build import builds
from feedline._pipeline.dataset import Dataset
from feedline._sources import columns as schemas
from feedline._sources.hub import dataset_files
from feedline._sources.partitions import check_folders, partitions_of
from feedline._sources.shards import Patterns, patterns

__all__ = ["parquet"]

_BUFFER_BYTES = 1 << 20
_KEPT_FOOTERS = 16


def _metadata(footer: bytes) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.read_metadata(pyarrow.BufferReader(b"PAR1" + footer))


class _Pages(io.RawIOBase):
    """A file for pyarrow, whose reads go to the library."""

    def __init__(self, decoding: _core.Decoding, size: int) -> None:
        self._decoding, self._size, self._at = decoding, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        pages = _core.read_pages(self._decoding, self._at, min(size, self._size - self._at))
        self._at += len(pages)
        return pages


class _Decoder:
    """The loader's threads call this. pyarrow releases the GIL while it decodes."""

    def __init__(self, features: schemas.Features) -> None:
        self._features = features
        self._footers: dict[int, Any] = {}

    def __call__(
        self,
        decoding: _core.Decoding,
        file: int,
        footer: bytes,
        file_bytes: int,
        groups: list[int],
        leaves: list[int],
        batch_rows: int,
    ) -> None:
        import pyarrow.parquet

        if (metadata := self._footers.get(file)) is None:
            if len(self._footers) >= _KEPT_FOOTERS:
                self._footers = {}
            metadata = self._footers[file] = _metadata(footer)
        reader = pyarrow.parquet.ParquetReader()
        reader.open(
            pyarrow.PythonFile(_Pages(decoding, file_bytes), mode="r"),
            metadata=metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,  # or it would read whole columns, on threads of its own
            page_checksum_verification=True,
        )
        # One by one, as pyarrow cannot join the nested dictionaries of several.
        for group in groups:
            for batch in reader.iter_batches(batch_rows, [group], leaves, use_threads=False):
                batch.validate(full=True)
                feature = self._features.get(batch.schema.names[0])
                array = schemas.plain_array(batch.column(0), feature)
                _core.add_decoded(decoding, *array.__arrow_c_array__())


def _schema(table: _core.ColumnarFiles, index: int, name: str) -> schemas.Schema:
    footer = _core.parquet_footer(table, index)
    try:
        metadata = _metadata(footer)
        arrow = metadata.schema.to_arrow_schema()
    except (OSError, ValueError, schemas.pyarrow().ArrowException) as error:
        raise ValueError(f"{name}: its schema cannot be read: {error}") from None
    return schemas.schema_of(name, arrow, metadata.metadata)


@builds("source", "parquet")
def _build(paths: tuple[bytes, ...], columns: schemas.Names) -> _core.DatasetHandle:
    schemas.pyarrow()
    progress = logged_progress("reading Parquet footers; {:,} rows so far")
    wanted = None if columns is None else tuple(map(encode, columns))
    table, files = _core.open_parquet(paths, wanted, progress)
    names = [name for name, _ in files]
    check_folders(names, paths)
    first = _schema(table, 0, names[0])
    partitions = partitions_of(names, paths, first, columns)
    stored = schemas.stored_names(first, columns, partitions)
    seen = {files[0][1]}
    for index, (name, schema_hash) in enumerate(files):
        if schema_hash not in seen:
            seen.add(schema_hash)
            schemas.check_same(first, _schema(table, index, name), stored, columns is None)
    types = {
        name: schemas.empty_array(first.arrow.field(name).type, first.features.get(name))
        for name in stored
    }
    return _core.finish_parquet(
        table,
        schemas.native_columns(first, types, partitions, columns),
        schemas.classes_of(first, stored),
        _Decoder(first.features),
        progress,
    )


@mistakes.source
def parquet(
    paths: Patterns,
    columns: str | Iterable[str] | None = None,
    *,
    config: str | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of Parquet files, as a table with a field for each column. It needs pyarrow.

    `paths` is a file, a folder, a pattern or a list, local or remote. `columns` names the columns
    to read, by default all; a `keep` straight after the source does the same. All files must have
    those columns, with the same types and class names.

    `config` and `split` choose the files of a Hugging Face dataset. Its image columns go straight
    into `ops.decode_image`, and its class names become `classes`. `storage_options` gives remote
    files their own endpoint and credentials.

    Folders such as `year=2024/` below the given one add a column. It is int64 if all its values are
    integers with no leading zero, and otherwise text. To get one from further up the path, name it
    in `columns`.

    pandas' index is left out if it is unnamed or counts evenly, so call `reset_index()` before you
    save one that you need. Delta Lake, Iceberg and local Hudi tables are refused, because their
    files may hold deleted rows.
    """
    paths = dataset_files(paths, config, split, (".parquet",), storage_options)
    places = with_options(patterns(paths), storage_options)
    return Dataset._open("parquet", paths=places, columns=schemas.column_names(columns))
