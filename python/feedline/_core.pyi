from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NewType, Protocol, TypeAlias, type_check_only

import numpy as np
from numpy.typing import NDArray

DatasetHandle = NewType("DatasetHandle", object)
LoaderHandle = NewType("LoaderHandle", object)
PassHandle = NewType("PassHandle", object)
ColumnarFiles = NewType("ColumnarFiles", object)
Decoding = NewType("Decoding", object)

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
# The members of an fl_arrow_column, with what import_arrow() gave for its chunks.
ArrowColumn: TypeAlias = tuple[bytes, tuple[object, int], bool, bool, bytes]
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

# See parquet.h and arrow_table.h. Each file has its name, and the hash of its schema or the address
# and the size of its bytes. The decoder gets the members of an fl_decoding.
def open_parquet(
    patterns: tuple[bytes, ...],
    columns: tuple[bytes, ...] | None,
    progress: Callable[[int], object],
    /,
) -> tuple[ColumnarFiles, list[tuple[str, int]]]: ...
def parquet_footer(files: ColumnarFiles, index: int, /) -> bytes: ...
def finish_parquet(
    files: ColumnarFiles,
    columns: tuple[ArrowColumn, ...],
    classes: tuple[bytes, ...],
    decoder: Callable[[Decoding, int, bytes, int, list[int], list[int], int], None],
    progress: Callable[[int], object],
    /,
) -> DatasetHandle: ...
def read_pages(decoding: Decoding, offset: int, size: int, /) -> bytes: ...
def add_decoded(decoding: Decoding, schema: object, array: object, /) -> None: ...
def open_arrow(
    patterns: tuple[bytes, ...], progress: Callable[[int], object] | None, /
) -> tuple[ColumnarFiles, list[tuple[str, tuple[int, int]]]]: ...
def finish_arrow(
    files: ColumnarFiles,
    columns: tuple[ArrowColumn, ...],
    classes: tuple[bytes, ...],
    counts: bytes,
    selection: bytes | None,
    identity: bytes,
    /,
) -> DatasetHandle: ...

# `items` takes the cycle and its random key.
def iterable(
    name: str, items: Callable[[int, int], Iterator[bytes | str]], is_sharded: bool | None, /
) -> DatasetHandle: ...
def filter_rows(
    data: DatasetHandle, name: str, function: FilterFunction, threads: int, /
) -> bytes: ...
def count_results(
    data: DatasetHandle,
    name: str,
    function: Callable[..., object],
    is_serial: bool,
    progress: Callable[[int], None],
    /,
) -> bytes: ...
def flat_map(
    data: DatasetHandle,
    name: str,
    function: Callable[..., object],
    is_random: bool,
    fixed_count: int,
    int64_counts: object,
    /,
) -> DatasetHandle: ...
def split(
    data: DatasetHandle,
    float64_fractions: object,
    is_folds: bool,
    seed: int,
    stratify: bytes | None,
    groups: bytes | None,
    key: bytes | None,
    /,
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
def has_partners(data: DatasetHandle, /) -> bool: ...
def fingerprint(data: DatasetHandle, /) -> int: ...
def classes(data: DatasetHandle, /) -> list[str]: ...

# Each array that all samples have, with its dtype and shape. A side that varies is -1.
def clips(data: DatasetHandle, /) -> list[str]: ...  # their fields, unless there is an "image"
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

# Decoding on a device. An int that names memory is its address.
def add_digests(data: DatasetHandle, is_on: bool, /) -> None: ...
def pack_jobs(jobs: tuple[bytes, ...], /) -> bytearray | int: ...  # or the index of an odd one
def describe_jobs(jobs: int, /) -> tuple[str, tuple[int, ...], int, int]: ...
def compile_kernels(nvrtc: bytes, capability: int, /) -> tuple[bytes, str, str]: ...
def open_cuda(driver: bytes, nvrtc: bytes, index: int, /) -> object: ...
def run_jobs(
    kernels: object, stream: int, jobs: int, sent: int, scratch: int, images: int, /
) -> None: ...
def find_wrong_image(jobs: int, images: int, /) -> int: ...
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

# ---- Files and URIs ----

def remote_address(uri: bytes, /) -> str: ...
def shown_uri(uri: bytes, /) -> str: ...
def set_credentials_source(scheme: bytes, function: Callable[[], object], /) -> None: ...
def add_storage_options(
    scheme: bytes, handle: bytes, options: tuple[bytes, ...], fetch: Callable[[], object] | None, /
) -> None: ...
def providers() -> list[tuple[tuple[str, ...], tuple[str, ...]]]: ...
def hub_split(uri: bytes, /) -> tuple[bytes, bytes, bytes]: ...
def hub_commit(uri: bytes, /) -> bytes: ...
def list_objects(prefix: bytes, /) -> list[bytes]: ...
def storage_traits(uri: bytes, /) -> tuple[bool, bool, bool]: ...
def are_json_lines(patterns: tuple[bytes, ...], /) -> bool: ...
def size_in_bytes(text: bytes, /) -> int | None: ...
def ssd300_anchors() -> bytearray: ...

# ---- The cache ----

ObjectHandle = NewType("ObjectHandle", object)

def cache_folder() -> str | None: ...
def cache_refusals() -> int: ...

# The size of the memory tier, and each folder's path and limit.
# None gives the tiers that are in use.
def cache_tiers(tiers: bytes | None, /) -> tuple[int, list[tuple[str, int]]]: ...

# The bytes that this process has downloaded, and those of them that no folder took.
def cache_traffic() -> tuple[int, int]: ...

# The objects and their bytes.
def cache_warm(uri: bytes, progress: Callable[[int], object], /) -> tuple[int, int]: ...
def local_path(uri: bytes, /) -> str: ...
def object_open(uri: bytes, /) -> tuple[ObjectHandle, int]: ...
def object_read(handle: ObjectHandle, offset: int, into: Any, /) -> int: ...

# ---- Shards ----

def find_shards(patterns: tuple[bytes, ...], /) -> list[str]: ...
def write_index(
    data: DatasetHandle, uri: bytes, progress: Callable[[int], object], /
) -> tuple[int, int, int, int]:
    """The shards, those that had to be read, the records, and the index's size."""

def write_shards(
    data: DatasetHandle,
    folder: bytes,
    root: bytes,
    seed: int,
    samples_per_shard: int,
    resize: int,
    quality: int,
    threads: int,
    overwrite: bool,
    skip: bool,
    progress: Callable[[int], object],
    /,
) -> tuple[int, int, int, list[str]]:
    """The samples, shards, bytes and image fields. `skip` calls progress.skipped(id, key, text)."""

# ---- Text ----

# The function, the identity, the ids to put first and last or -1, and the most tokens or 0.
# Bytes from the function say why it failed.
NativeTokenizer: TypeAlias = tuple[
    Callable[[list[str]], list[list[int]] | bytes], str, int, int, int
]
# The field's name, the patterns, the key in JSON Lines, and the tokenizer.
TextColumn: TypeAlias = tuple[bytes, tuple[bytes, ...], bytes | None, NativeTokenizer]

def tokenized_text(
    columns: tuple[TextColumn, ...], progress: Callable[[int], None], /
) -> DatasetHandle: ...
def tokenize_rows(
    data: DatasetHandle,
    field: bytes,
    into: bytes,
    tokenizer: NativeTokenizer,
    progress: Callable[[int], None],
    /,
) -> DatasetHandle: ...
def apply_chat_template(
    data: DatasetHandle,
    field: bytes,
    encode: Callable[[list[dict[str, Value]]], object],
    identity: str,
    progress: Callable[[int], None],
    /,
) -> DatasetHandle: ...
def tokenize(
    data: DatasetHandle, field: bytes, into: bytes, tokenizer: NativeTokenizer, /
) -> DatasetHandle: ...

# ---- Contracts ----

ContractHandle = NewType("ContractHandle", object)

# The name, the kind and the dtype (-1 for any), the shape, the range, and whether NaN is allowed.
FieldRule: TypeAlias = tuple[
    bytes, int, int, tuple[int | bytes, ...] | None, tuple[float, float] | None, bool
]

def create_contract(
    samples: int, last_batch: int, rules: tuple[FieldRule, ...], /
) -> ContractHandle: ...
def find_breach(contract: ContractHandle, fields: list[tuple[bytes, Triple]], /) -> str | None: ...

# The id of each row, as int64. A stream has none.
def row_ids(data: DatasetHandle, /) -> bytes: ...

# ---- Probing storage ----

# The URI, the offset, and the size or -1 for the whole object.
Extent: TypeAlias = tuple[bytes, int, int]

def row_extents(data: DatasetHandle, row: int, /) -> list[Extent]: ...

# The format and the name of each.
def stream_shards(data: DatasetHandle, /) -> list[tuple[str, bytes]]: ...
def stored_size(uri: bytes, /) -> int: ...

# The members of fl_probe, and those of fl_probe_result.
def probe_reads(
    extents: tuple[Extent, ...], depth: int, most_bytes: int, duration_ns: int, patience_ns: int, /
) -> tuple[int, int, int, int, bool]: ...

# This rank's cores and bytes of memory.
def machine_share() -> tuple[int, int]: ...

# ---- Ray ----

# The place in its part; the sample's id, epoch and position; and the fl_error.
PassedOver: TypeAlias = tuple[int, tuple[int, int, int], bytes]

# From now on, the loader has its batches made by a RemoteExecutor.
def use_executor(loader: LoaderHandle, executor: object, workers: int, jobs: int, /) -> None: ...
def can_finish(data: DatasetHandle, /) -> bool: ...

# A batch whose field "rows" has each part's rows at their int64 places, after the last operation of
# `finish`. Any thread.
def gather(
    loader: LoaderHandle,
    finish: DatasetHandle | None,
    size: int,
    parts: tuple[tuple[Triple, object], ...],
    /,
) -> Batch: ...
def keep_buffers(loader: LoaderHandle, idle_bytes: int, /) -> None: ...

# No picks stand for the whole batch.
def submit_job(loader: LoaderHandle, job: bytes, int64_picks: object, /) -> None: ...

# As `take` with no pass, with the batch's fl_costs and failures.
def take_part(
    loader: LoaderHandle, wait_ns: int, /
) -> tuple[Batch, bytes, list[PassedOver]] | bool: ...

# ---- Deferred images ----

JpegHandle = NewType("JpegHandle", object)

# x, y, width and height.
Rect: TypeAlias = tuple[int, int, int, int]
# The size, Pillow's number of the filter, its box, and whether the horizontal pass is always first.
Resize: TypeAlias = tuple[tuple[int, int], int, tuple[float, ...] | None, bool]
# Whether it is planar; whether blue comes first; each channel's table of 256 items of 2 or 4 bytes;
# and whether it will not be read soon, so that it may go round the cache.
Layout: TypeAlias = tuple[bool, bool, bytes | None, bool]

def check_jpeg(
    file: bytes, store: object, /
) -> tuple[JpegHandle, tuple[int, int], int, bool] | None:
    """The size, the channels and whether it had entry points; None if the decoder declines."""

def render_deferred(
    source: Any,  # a JpegHandle, planes as uint8[C, H, W], or Pillow's pixels as uint32[H, W]
    crop: Rect,
    resize: Resize | None,
    window: Rect,
    flip_x: bool,
    flip_y: bool,
    channels: int,
    layout: Layout,
    out: Any,  # a buffer, an address and a size, or None for new bytes
    /,
) -> Any:
    """Returns the output, or None if the JPEG could not be decoded after all."""

def standardize(address: int, out: int, count: int, means: bytes, deviations: bytes, /) -> None:
    """On float32 planes, with one float32 mean and deviation for each."""

# ---- Pixel kernels ----

# Pillow's operations, with exactly its bytes for the modes L and RGB. They release the GIL.
# A function that gives False has written nothing: its arguments are out of the kernel's range.

# C-contiguous uint8[channels, height, width], of 1 to 4 channels. Each is worked on alone.
Planes: TypeAlias = NDArray[np.uint8]

def pixels_transpose(image: Planes, out: Planes, /) -> None: ...
def pixels_reduce(image: Planes, out: Planes, factor_x: int, factor_y: int, /) -> bool: ...

# Image.transform() to the size of `out`. `resample` is Pillow's, and `fill` has a level a channel.
def pixels_affine(
    image: Planes, out: Planes, matrix: Sequence[float], resample: int, fill: Sequence[int], /
) -> bool: ...
def pixels_gray(rgb: Planes, out: Planes, /) -> None: ...
def pixels_sum(image: Planes, /) -> int: ...
def pixels_histogram(image: Planes, /) -> list[int]: ...

# In these six, `out` may be the image itself.
def pixels_to_hsv(rgb: Planes, out: Planes, /) -> None: ...
def pixels_from_hsv(hsv: Planes, out: Planes, /) -> None: ...
def pixels_shift_hue(rgb: Planes, out: Planes, shift: int, /) -> None: ...
def pixels_point(image: Planes, out: Planes, table: bytes | NDArray[np.uint8], /) -> None: ...

# torchvision v2's adjust_hue() of a tensor.
def pixels_turn_hue(rgb: Planes, out: Planes, turn: float, /) -> None: ...

# Image.blend(base, image, factor). The base may also be one plane, or one level.
def pixels_blend(base: Planes | int, image: Planes, out: Planes, factor: float, /) -> bool: ...

# ImageFilter's SMOOTH, BoxBlur and GaussianBlur.
def pixels_smooth(image: Planes, out: Planes, /) -> None: ...
def pixels_box_blur(image: Planes, out: Planes, radius_x: float, radius_y: float, /) -> bool: ...
def pixels_gaussian_blur(image: Planes, out: Planes, sigma_x: float, sigma_y: float, /) -> bool: ...

# torchvision's gaussian_blur() with these weights, where PyTorch convolves with oneDNN.
def pixels_convolve(
    image: Planes, out: Planes, across: NDArray[np.float32], down: NDArray[np.float32], /
) -> bool: ...
