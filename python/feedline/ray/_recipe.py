"""What of a dataset goes to the workers, and how they prove that they see the same data."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from ray import cloudpickle

from feedline import _core
from feedline._base.errors import SampleError
from feedline._pipeline.dataset import ROWS_AND_ORDER, Dataset
from feedline._pipeline.steps import Op
from feedline._sources.arrays import concat, mix

_PROBED_ROWS = 4
_PROBED_SOURCES = 8

# A source's number, a row, and the digest of its fields or why they cannot be read.
Probe = tuple[int, int, bytes | str]


class _StaysRemoteError(Exception):
    pass


def without_batch_functions(data: Dataset) -> Dataset:
    """Those run on the receiving side, and so need not be picklable."""
    while data._batch_functions and data._recipe[0] is Dataset._map_function:
        data = data._recipe[1][0]
    return data


def _leaves_image(op: Op) -> bool:
    args = dict(op._args)
    if op._name == "keep":
        return b"image" in args.get("fields", ())
    if op._name == "rename":
        return b"image" not in (*args["old"], *args["new"])
    return op._name in ("annotate", "pad_boxes")


def _cut(data: Dataset, ends: dict[object, Dataset]) -> Dataset:
    make, args = data._recipe
    if make is concat:
        return concat(_cut(part, ends) for part in args)
    if make is mix:
        return mix(tuple(_cut(part, ends) for part in args[0]), *args[1:])
    op = args[1] if make is Dataset.map else None
    method = make.func if isinstance(make, functools.partial) else make
    if method in ROWS_AND_ORDER or (op is not None and _leaves_image(op)):
        return make(_cut(args[0], ends), *args[1:])
    if op is None or op._name not in ("normalize", "to_tensor"):
        raise _StaysRemoteError
    if dict(op._args).get("field", (b"image",)) != (b"image",):
        raise _StaysRemoteError
    ends[op._args] = data
    before: Dataset = args[0]
    return before


def split_off_conversion(data: Dataset) -> tuple[Dataset, Dataset | None]:
    """The dataset with uint8 images, and one whose last step finishes them; or itself and None."""
    ends: dict[object, Dataset] = {}
    try:
        lean = _cut(data, ends)
    except _StaysRemoteError:
        return data, None
    if len(ends) == 1 and _core.can_finish(lean._handle):
        return lean, ends.popitem()[1]
    return data, None


def pickled(data: Dataset) -> bytes:
    try:
        return bytes(cloudpickle.dumps(data))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise TypeError(
            f"the dataset cannot be sent to Ray's workers, as it cannot be pickled: {error}. Open "
            "files, locks and connections inside the step that uses them, or use fl.Loader"
        ) from error


def _datasets_in(value: Any) -> Iterator[Dataset]:
    if isinstance(value, Dataset):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _datasets_in(item)


def _sources(data: Dataset) -> list[Dataset]:
    """Those that can be read without running the user's code."""
    found, stack = [], [data]
    while stack:
        data = stack.pop()
        bases = list(_datasets_in(data._recipe[1]))
        stack += bases
        if not bases and not data._functions and data._rows > 0:
            found.append(data)
    return found


def _digest(source: Dataset, row: int) -> bytes | str:
    try:
        sample = _core.get(source._handle, row)
    except (SampleError, OSError) as error:
        return str(error)
    digest = hashlib.blake2b(digest_size=16)
    for _, value in sorted(sample.items()):
        content = value[2] if isinstance(value, tuple) else value
        digest.update(ascii(content).encode() if isinstance(content, str) else content)
    return digest.digest()


def probe(data: Dataset) -> list[Probe]:
    """A fingerprint covers the names of files, and not whether they exist or what they hold."""
    probes: list[Probe] = []
    for number, source in enumerate(_sources(data)[:_PROBED_SOURCES]):
        rows = {i * (source._rows - 1) // (_PROBED_ROWS - 1) for i in range(_PROBED_ROWS)}
        probes += [(number, row, _digest(source, row)) for row in sorted(rows)]
    return probes


def check_probes(data: Dataset, probes: list[Probe]) -> None:
    """What the driver itself could not read proves nothing."""
    sources = _sources(data)
    for number, row, expected in probes:
        if isinstance(expected, bytes) and (found := _digest(sources[number], row)) != expected:
            name = sources[number].explain().splitlines()[0].removeprefix("source").strip()
            raise ValueError(
                found if isinstance(found, str) else f"row {row} of {name} has other content there"
            )
