"""Parquet files in which row i holds i, and pyarrow's values in the form that samples have."""

import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl


def blob(row, size=3000, kind="noise"):
    """Like a photo, it starts with a header that all share."""
    rng = np.random.default_rng(row)
    size = int(rng.integers(size // 2, size * 2))
    if kind == "noise":
        body = rng.bytes(size)
    else:  # it compresses, into copies of every length
        words = [rng.bytes(int(length)) for length in rng.integers(1, 90, 12)]
        body = b"".join(words[i] for i in rng.integers(0, 12, size // 45 + 1))
    return b"the same header in every file " * 3 + row.to_bytes(4, "little") + body


def with_features(table, **features):
    stated = json.dumps({"info": {"features": features}})
    return table.replace_schema_metadata({"huggingface": stated})


def media_table(first, count, size=3000):
    rows = range(first, first + count)
    table = pa.table(
        {
            "image": [{"bytes": blob(row, size), "path": f"{row}.jpg"} for row in rows],
            "label": [row % 3 for row in rows],
            "row": list(rows),
            "text": [f"row {row} " * (row % 5 + 1) for row in rows],
        }
    )
    return with_features(table, label={"_type": "ClassLabel", "names": ["cat", "dog", "émeu"]})


def write_shards(folder, files=3, rows=40, size=3000, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(files):
        path = folder / f"train-{file:05}-of-{files:05}.parquet"
        pq.write_table(media_table(file * rows, rows, size), path, **options)
    return folder


def expected(scalar):
    """From pyarrow's own scalars, and not by the casts that the library makes."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind):
        return expected(scalar.value)
    if pa.types.is_struct(kind):
        return {field.name: expected(scalar[at]) for at, field in enumerate(kind)}
    if pa.types.is_map(kind):
        pairs = (list(expected(pair).values()) for pair in scalar.values)
        return [{"key": key, "value": value} for key, value in pairs]
    if hasattr(kind, "value_field"):
        return [expected(item) for item in scalar.values]
    if pa.types.is_temporal(kind):
        return scalar.value
    value = scalar.as_py()
    return str(value) if isinstance(value, decimal.Decimal) else plain(value)


def expected_rows(table):
    def column(values):
        is_simple = pa.types.is_integer(values.type) or values.type in (pa.string(), pa.binary())
        return values.to_pylist() if is_simple else map(expected, values)

    rows = zip(*map(column, table.columns), strict=True)
    return [dict(zip(table.column_names, row, strict=True)) for row in rows]


def plain(value):
    """A float becomes its text, so that NaN equals NaN, and 0 differs from -0."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return ("float", repr(value)) if isinstance(value, float) else value


def row_at(data, row):
    return {name: plain(value) for name, value in data[row].items() if name != "__id__"}


def rows_of(data, **options):
    """Every row that a loader gives, in the order of their ids."""
    found = {}
    with fl.Loader(data.batch(256), seed=0, **options) as loader:
        for batch in loader:
            ids, _ = batch.pop("__id__"), batch.pop("__valid__")
            columns = {name: plain(values) for name, values in batch.items()}
            for at, row in enumerate(ids.tolist()):
                assert row not in found
                found[row] = {name: values[at] for name, values in columns.items()}
    return [found[row] for row in sorted(found)]
