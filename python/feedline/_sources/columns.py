"""The columns of Parquet and Arrow files: which are used, their types and their classes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from feedline import _core
from feedline._base.values import encode

Names = tuple[str, ...] | None
Features = Mapping[str, Any]  # Hugging Face's, by column, as JSON has them

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError(
            "Parquet and Arrow need pyarrow: install it, or Feedline's extra 'parquet'"
        ) from error
    return pyarrow


def column_names(columns: str | Iterable[str] | None) -> Names:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns takes one name or more, not {columns!r}")
    return names


# ---- Types ----


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and not pyarrow().types.is_map(kind)


def _is_tensor(kind: Any) -> bool:
    return str(getattr(kind, "extension_name", "")).endswith("_shape_tensor")


def _plain_type(kind: Any) -> Any:
    """The nearest type that a sample's values have. One that has none stays, to be refused."""
    pa = pyarrow()
    if isinstance(kind, pa.BaseExtensionType):
        return kind if _is_tensor(kind) else _plain_type(kind.storage_type)
    if pa.types.is_decimal(kind):
        return pa.string()
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    if pa.types.is_map(kind):
        pair = [("key", _plain_type(kind.key_type)), ("value", _plain_type(kind.item_type))]
        return pa.list_(pa.struct(pair))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_dictionary(kind) and _plain_type(kind.value_type) != kind.value_type:
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type))
    if not _is_list(kind) or (item := _plain_type(kind.value_type)) == kind.value_type:
        return kind
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(item, kind.list_size)
    return pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item)


def _reshaped(tensors: Any) -> Any:
    pa, flat = pyarrow(), tensors.storage
    first, *sides = tensors.type.shape or [1]
    values = flat.values
    for side in reversed(sides):
        values = pa.FixedSizeListArray.from_arrays(values, side)
    kind = pa.list_(values.type, first)
    return pa.Array.from_buffers(kind, len(flat), flat.buffers()[:1], -1, flat.offset, [values])


def plain_array(array: Any, feature: Any) -> Any:
    """In types that samples have. An array that has them already is not copied."""
    pa = pyarrow()
    if isinstance(array.type, pa.FixedShapeTensorType):
        order = array.type.permutation
        return array if order and order != sorted(order) else _reshaped(array)
    kind = _plain_type(array.type)
    if isinstance(feature, dict) and re.fullmatch(r"Array\dD", str(feature.get("_type"))):
        # Hugging Face stores these as lists of lists, and their shape only among the features.
        while _is_list(kind):
            kind = kind.value_type
        for side in reversed(feature["shape"]):
            kind = pa.list_(kind, side or -1)
    return array if kind == array.type else array.cast(kind)


def empty_array(kind: Any, feature: Any) -> Any:
    return plain_array(pyarrow().nulls(0, kind), feature)


def _meaning(kind: Any) -> str:
    """A type's name, which leaves out how it is stored."""
    pa = pyarrow()
    if isinstance(kind, pa.BaseExtensionType) and not _is_tensor(kind):
        return _meaning(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _meaning(kind.value_type)
    if pa.types.is_struct(kind):
        return f"struct<{', '.join(f'{each.name}: {_meaning(each.type)}' for each in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{_meaning(kind.key_type)}, {_meaning(kind.item_type)}>"
    if _is_list(kind):
        size = f"[{kind.list_size}]" if pa.types.is_fixed_size_list(kind) else ""
        return f"list<{_meaning(kind.value_type)}>{size}"
    return str(kind).removeprefix("large_").removesuffix("_view")


# ---- Schemas ----


class Schema(NamedTuple):
    file: str
    arrow: Any
    features: Features


def schema_of(file: str, arrow: Any, metadata: Mapping[bytes, bytes] | None = None) -> Schema:
    stated = (arrow.metadata or {}).get(b"huggingface") or (metadata or {}).get(b"huggingface")
    try:
        features = dict(json.loads(stated)["info"].get("features") or {}) if stated else {}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: its Hugging Face features cannot be read: {error}") from None
    return Schema(file, arrow, features)


def _class_names(feature: Any) -> list[str] | None:
    """Those of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and len(feature) == 1:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return [str(name) for name in feature.get("names") or ()]
    return _class_names(feature.get("feature"))


def _labels(schema: Schema, names: Iterable[str]) -> str | None:
    """The column "label" or "labels" if it has class names, or the only one that has any."""
    found = [name for name in names if _class_names(schema.features.get(name))]
    usual = [name for name in ("label", "labels") if name in found]
    return usual[0] if usual else found[0] if len(found) == 1 else None


def classes_of(schema: Schema, names: Sequence[str]) -> tuple[bytes, ...]:
    return tuple(map(encode, _class_names(schema.features.get(_labels(schema, names) or "")) or ()))


def _unit(schema: Schema, name: str) -> bytes:
    """What a column's numbers stand for, where their type does not say it."""
    classes = _class_names(schema.features.get(name))
    times = re.findall(
        r"(?:timestamp|duration|date\d\d|time\d\d)\[\w+", _meaning(schema.arrow.field(name).type)
    )
    return ascii((classes, times)).encode() if classes or times else b""


def _own_names(schema: Schema) -> list[str]:
    return [name for name in schema.arrow.names if not _PANDAS_INDEX.fullmatch(name)]


def stored_names(schema: Schema, wanted: Names, partitions: Iterable[str] = ()) -> list[str]:
    """The columns to take from a file."""
    names = _own_names(schema) if wanted is None else [n for n in wanted if n not in partitions]
    for name in names:
        if (count := len(schema.arrow.get_all_field_indices(name))) != 1:
            has = ", ".join(map(repr, [*_own_names(schema), *partitions])) or "none"
            raise ValueError(
                f"{schema.file} has {count} columns named {name!r}; leave them out of columns="
                if count
                else f"{schema.file} has no column {name!r}; it has {has}"
            )
    return names


def check_same(first: Schema, other: Schema, names: Sequence[str], takes_all: bool) -> None:
    remedy = "Choose the columns that they share with columns=, or read the files apart"
    for name in [*names, *(_own_names(other) if takes_all else ())]:
        has, lacks = (first, other) if name in names else (other, first)
        if name not in lacks.arrow.names:
            raise ValueError(f"{lacks.file} lacks the column {name!r} of {has.file}. {remedy}")
    for name in stored_names(other, tuple(names)):
        own, usual = (_meaning(each.arrow.field(name).type) for each in (other, first))
        if own != usual:
            raise ValueError(
                f"{other.file}: column {name!r} is {own}, but {usual} in {first.file}. {remedy}"
            )
        classes = [_class_names(each.features.get(name)) for each in (first, other)]
        if None not in classes and classes[0] != classes[1]:
            raise ValueError(
                f"{other.file}: column {name!r} has other class names than in {first.file}, so a "
                "label would have two meanings"
            )


def native_columns(
    schema: Schema, stored: Mapping[str, Any], partitions: Mapping[str, Any], wanted: Names
) -> tuple[_core.ArrowColumn, ...]:
    """Arrays or chunked arrays, as the extension takes them."""
    arrays = {**stored, **partitions}
    if not arrays:
        raise ValueError("the table has no columns")

    def imported(array: Any) -> tuple[object, int]:
        if hasattr(array, "chunks"):
            return _core.import_arrow(array.__arrow_c_stream__())
        return _core.import_arrow(*array.__arrow_c_array__())

    labels = _labels(schema, stored)
    return tuple(
        (
            encode(name),
            imported(arrays[name]),
            name in partitions,
            name == labels,
            _unit(schema, name) if name in stored else b"",
        )
        for name in wanted or arrays
    )
