"""What of a dataset goes to the workers, and how they prove that they see the same data."""

from __future__ import annotations

import hashlib

from ray import cloudpickle

from feedline import _core
from feedline._base.errors import SampleError
from feedline._base.values import map_triples
from feedline._pipeline.build import build
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.splitting import without_conversions
from feedline._pipeline.tree import walk

_PROBED_ROWS = 4
_PROBED_SOURCES = 8

# A source's number, a row, and the digest of its fields or why they cannot be read.
Probe = tuple[int, int, bytes | str]


def without_batch_functions(data: Dataset) -> Dataset:
    """Those run on the receiving side, and so need not be picklable."""
    nodes = (node for node in walk(data._node) if build(node).function in data._batch_functions)
    return next((Dataset(node.inputs[0]) for node in nodes), data)


def split_off_conversion(data: Dataset) -> tuple[Dataset, Dataset | None]:
    """The dataset with uint8 images, and one whose last op converts them; or itself and None."""
    if split := without_conversions(data._node):
        lean, (first, *others) = Dataset(split[0]), split[1]
        are_alike = all(each.arguments == first.arguments for each in others)
        if are_alike and _core.can_finish(lean._handle):
            return lean, Dataset(first)
    return data, None


def pickled(data: Dataset) -> bytes:
    try:
        return bytes(cloudpickle.dumps(data))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise TypeError(
            f"the dataset cannot be sent to Ray's workers, as it cannot be pickled: {error}. Open "
            "files, locks and connections inside the function that uses them, or use fl.Loader"
        ) from error


def _sources(data: Dataset) -> list[Dataset]:
    """Those that can be read without running the user's code."""
    sources = (Dataset(node) for node in walk(data._node) if node.kind == "source")
    return [source for source in sources if not source._functions and source._rows > 0]


def _digest(source: Dataset, row: int) -> bytes | str:
    try:
        sample = _core.get(source._handle, row)
    except (SampleError, OSError) as error:
        return str(error)
    content = map_triples(lambda triple: bytes(triple[2]), dict(sorted(sample.items())))
    return hashlib.blake2b(ascii(content).encode(), digest_size=16).digest()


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
            name = _core.explain(sources[number]._handle, "source")
            raise ValueError(
                found if isinstance(found, str) else f"row {row} of {name} has other content there"
            )
