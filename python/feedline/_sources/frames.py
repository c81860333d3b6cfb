"""The columns of a DataFrame or an Arrow table, as `arrays` takes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from feedline._base.values import encode
from feedline._sources.arrays import build_arrays

if TYPE_CHECKING:
    from feedline._core import DatasetHandle

_LONGEST_NAME_BYTES = 127


class _ArrowOnly:
    """A column of Polars' structs, whose members NumPy would give one type and no names."""

    def __init__(self, column: Any) -> None:
        self._column = column

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._column.__arrow_c_stream__(requested_schema)

    def to_list(self) -> Any:
        return self._column.to_list()


def _named_columns(frame: Any) -> Iterable[tuple[object, Any]]:
    """They do not change when the frame does."""
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):  # pandas
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        return list((frame.reset_index(levels) if levels else frame).copy().items())
    if hasattr(frame, "get_columns"):  # Polars
        return [
            (
                each.name,
                _ArrowOnly(each.clone()) if type(each.dtype).__name__ == "Struct" else each.clone(),
            )
            for each in frame.get_columns()
        ]
    if hasattr(frame, "itercolumns"):  # pyarrow
        return list(zip(frame.column_names, frame.columns, strict=True))
    raise TypeError(
        "manifest takes the path of a file, a DataFrame of pandas or Polars, or a pyarrow table, "
        f"not {type(frame).__name__}"
    )


def columns_of(frame: Any) -> dict[str, Any]:
    """A column with a name that no field may have is named by its place, as in a file."""
    columns: dict[str, Any] = {}
    for place, (header, column) in enumerate(_named_columns(frame), 1):
        name = str(header)
        if name in ("", "__id__", "__valid__") or len(encode(name)) > _LONGEST_NAME_BYTES:
            name = f"column_{place}"
        if name in columns:
            raise ValueError(
                f"the DataFrame has several columns named {name!r}; rename all but one"
            )
        columns[name] = column
    if not columns or not len(frame):
        raise ValueError("the DataFrame has no rows")
    return columns


def categories_of(column: Any) -> tuple[str, ...] | None:
    """Those of text that pandas' Categorical or Polars' Enum declares. A subset still has all."""
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ not in ("CategoricalDtype", "Enum"):
        return None
    names = tuple(column.dtype.categories)
    return names if names and all(isinstance(name, str) for name in names) else None


def _readable(name: str, column: Any) -> Any:
    """What no field can hold, such as dates or mixed objects, becomes text, as in a file."""
    try:
        build_arrays({name: column})
    except (TypeError, ValueError, NotImplementedError, OverflowError):
        if hasattr(column, "notna"):
            column = column.astype(object).where(column.notna(), None)
        items = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
        return ["" if item is None else str(item) for item in items]
    return column


def build_frame(columns: dict[str, Any]) -> DatasetHandle:
    try:
        return build_arrays(columns).handle
    except (TypeError, ValueError, NotImplementedError, OverflowError):
        return build_arrays({name: _readable(name, each) for name, each in columns.items()}).handle
