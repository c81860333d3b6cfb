"""The description of a pipeline."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline._base.errors import SampleError, report_notices
from feedline._base.mistakes import TRANSFORM, explains, no_attribute
from feedline._base.values import at_least, check_seed, encode, refuse_set, to_numpy
from feedline._pipeline import mistakes
from feedline._pipeline.batch_functions import BatchFunction
from feedline._pipeline.build import build
from feedline._pipeline.chats import ChatTemplate
from feedline._pipeline.draws import DrawDetector, loop_paused
from feedline._pipeline.filters import Filter
from feedline._pipeline.flat_maps import count_results
from feedline._pipeline.foreign_loader import seed_of_lookup
from feedline._pipeline.op import Op, aimed_at, refuse_uncalled
from feedline._pipeline.process_steps import ProcessFunction
from feedline._pipeline.steps import Function, added_fields, causes_from, name_of
from feedline._pipeline.tokenizers import Token, Tokenizer
from feedline._pipeline.tokenizing import running_once
from feedline._pipeline.tree import Kind, Node, walk


def _cache_bytes(limit: int | float | str) -> int:
    if isinstance(limit, str):
        size = _core.size_in_bytes(encode(limit))
    elif isinstance(limit, float):
        size = int(limit) if math.isfinite(limit) else None
    else:
        size = operator.index(limit)
    if size is None or isinstance(limit, bool) or not 0 <= size < 2**63:
        raise ValueError(f'cache: limit takes a size such as 5_000_000 or "20GB", not {limit!r}')
    return size


def _vector(values: Any) -> NDArray[Any]:
    is_lazy = isinstance(values, Iterable) and not hasattr(values, "__getitem__")
    array = np.array(list(values) if is_lazy else values)
    if array.ndim != 1:
        found = f"the shape {array.shape}" if array.ndim else repr(values)
        raise ValueError(f"expected a list of numbers, such as [0.8, 0.2] or [4, 7], not {found}")
    return array


def _names(fields: str | Sequence[str] | None) -> tuple[bytes, ...]:
    return tuple(map(encode, (fields,) if isinstance(fields, str) else fields or ()))


def _optional(convert: Callable[[Any], object], value: object) -> object:
    return None if value is None else convert(value)


@contextlib.contextmanager
def _explained(node: Node | None = None) -> Iterator[None]:
    try:
        yield
    except SampleError as error:
        if node:
            mistakes.add_remedy(node, error)
        raise


def _unpickle(nodes: list[tuple[Node, int | None]]) -> Dataset:
    """A pickle holds paths, and with other files there, a split would mean other rows."""
    for node, fingerprint in nodes:
        if fingerprint not in (None, _core.fingerprint(build(node).handle)):
            source = _core.explain(build(node).handle, "source")
            raise ValueError(
                f"the data has changed since this dataset was pickled; it is now {source}"
            )
    return Dataset(nodes[-1][0])


class Dataset:
    """An immutable, picklable description of data and the work on it.

    Sources such as `image_folder` make one, each method returns a new one, and a `Loader` gives its
    batches.

    On a table, `len(data)` is the number of samples in an epoch, and `data[i]` is row `i` after all
    transforms. A table with no order and no batches can also be iterated over.
    """

    def __init__(self, _node: Node) -> None:
        if not isinstance(_node, Node):
            raise TypeError(
                "a Dataset is made by a source, such as fl.image_folder, fl.arrow or fl.from_python"
            )
        self._node = _node
        with _explained(*_node.inputs[:1]):  # it may scan its input
            self._handle = build(_node).handle
        sizes = _core.sizes(self._handle)
        self._rows, self._length, self._batch_size, self._is_ordered, self._is_mixed = sizes
        self._is_stream = self._length < 0
        report_notices()

    @staticmethod
    def _open(name: str, /, **arguments: Any) -> Dataset:
        return Dataset(Node("source", name, arguments))

    def _then(self, kind: Kind, name: str, /, **arguments: Any) -> Dataset:
        return Dataset(Node(kind, name, arguments, (self._node,)))

    @functools.cached_property
    def _all_functions(self) -> tuple[Function, ...]:
        """The user's functions, in the order in which they run."""
        return tuple(filter(None, (build(node).function for node in walk(self._node))))

    @functools.cached_property
    def _functions(self) -> tuple[Function, ...]:
        return tuple(each for each in self._all_functions if not isinstance(each, BatchFunction))

    @functools.cached_property
    def _batch_functions(self) -> tuple[Function, ...]:
        return self._all_functions[len(self._functions) :]

    @property
    def _has_live_arrays(self) -> bool:
        return any(build(node).is_live for node in walk(self._node))

    def __reduce__(self) -> tuple[Any, ...]:
        """Each node follows its inputs, which keeps pickle from recursing."""
        nodes: list[tuple[Node, int | None]] = []
        live: set[Node] = set()
        for node in walk(self._node):
            if build(node).is_live or not live.isdisjoint(node.inputs):
                live.add(node)
            # Live arrays travel with their present values, which must not have chosen the rows.
            is_fixed = node not in live or node.arguments.get("by") is not None
            nodes.append((node, _core.fingerprint(build(node).handle) if is_fixed else None))
        return _unpickle, (nodes,)

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name):
            return no_attribute(self, name, mistakes.ATTRIBUTES)

        def __setattr__(self, name, value):
            if name in mistakes.TRANSFORMS and value is not None:
                raise AttributeError(f"a Feedline Dataset would ignore its {name}; {TRANSFORM}")
            object.__setattr__(self, name, value)

    def __copy__(self) -> Dataset:
        return self

    def __deepcopy__(self, memo: object) -> Dataset:
        return self

    @property
    def _added_fields(self) -> tuple[str, ...]:
        return added_fields(self._is_mixed)

    def select(self, indices: Iterable[int]) -> Dataset:
        """The rows with these `indices`, in that order. It also takes a mask of booleans."""
        rows = _vector(indices)
        if rows.dtype == bool:
            if len(rows) != self._rows:
                raise ValueError(f"select: the mask has {len(rows)} items for {self._rows} rows")
            rows = np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"select: indices are whole numbers, not {rows.dtype}")
        return self._then("rows", "select", indices=rows.astype(np.int64, copy=False))

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        stratify: str | None = None,
        *,
        groups: str | None = None,
        key: str | None = None,
    ) -> tuple[Dataset, ...]:
        """Divides the rows at random into datasets that share none. Each keeps its rows in order.

        `fractions` add up to 1, or are counts of rows. `seed` chooses the split, and is separate
        from the loader's. The other arguments name fields, so give them before any Python function
        that could change those:

        - `stratify` gives each part its share of every value, or about its share of every label of
          a multi-hot vector.
        - `groups` keeps rows with the same value together. Each part gets at least one group.
        - `key` also keeps them together, and chooses their part from a hash of the value and the
          seed alone. So no row moves when others are added, removed or reordered, and a larger last
          fraction only adds rows to the last part. The fractions hold on average over the keys.

        Counts cannot be used with `groups`, `key` or multi-hot labels. A key counts as its text, so
        7, 7.0 and "7" are one key, and "007" is another. Save keys without separators of thousands,
        which only a column of numbers removes. A label with a class name counts as that name. An
        empty, null, NaN or fractional key or group is an error.

        After `flat_map`, the results of one row stay together, unless `groups` or `key` is given. A
        field that lies in shards or in Parquet is read once, and kept in the cache folder.
        """
        refuse_set("the fractions", fractions)
        shares = _vector(fractions).astype(np.float64)
        return self._parts(shares, False, seed, (stratify, groups, key))

    def folds(
        self,
        n_splits: int = 5,
        seed: int = 0,
        stratify: str | None = None,
        *,
        groups: str | None = None,
        key: str | None = None,
    ) -> tuple[tuple[Dataset, Dataset], ...]:
        """For cross-validation: a pair (train, validation) for each of `n_splits` folds.

        Each row is validated in one pair, and trained on in all the others. `seed`, `stratify`,
        `groups` and `key` are as in `split`.
        """
        shares = np.ones(at_least("n_splits", n_splits, 2))
        parts = self._parts(shares, True, seed, (stratify, groups, key))
        return tuple(zip(parts[::2], parts[1::2], strict=True))

    def _parts(
        self, shares: NDArray[np.float64], is_folds: bool, seed: int, fields: tuple[str | None, ...]
    ) -> tuple[Dataset, ...]:
        if not all(field is None or isinstance(field, str) for field in fields):
            raise TypeError('stratify, groups and key take the name of a field, such as "label"')
        by = tuple(_optional(encode, field) for field in fields) if set(fields) != {None} else None
        shared: dict[str, Any] = {
            "is_folds": is_folds,
            "seed": check_seed(seed),
            "by": by,
            "_parts": [],
        }
        count = 2 * len(shares) if is_folds else max(len(shares), 1)  # the library refuses none
        return tuple(
            self._then("rows", "split", fractions=shares, part=part, **shared)
            for part in range(count)
        )

    def filter(self, function: Callable[..., Any]) -> Dataset:
        """Keeps the samples for which `function(sample)` is true. `stats()` counts the others.

        On a table, `function` runs once on each row, during this call, and a pickle holds only its
        answers. No file is read unless it looks at that field. A sample that cannot be read or
        decoded is kept, with a warning, for `on_error` to decide. An exception in the function is
        raised at once.

        On a stream, it runs as the shards are read, so batches stay full. It may take `rng`, as in
        `map`, and its exceptions follow `on_error`.
        """
        if not callable(function):
            raise TypeError(f"filter takes a function of a sample, not {function!r}")
        if self._is_stream:
            return self._then("filter", "filter", function=function)
        judge = Filter(function)
        functions = (*self._functions, judge)
        if judge.takes_rng:
            raise ValueError(
                "filter runs once on a table, and gets no rng; for a random part, use split()"
            )
        # Worker processes belong to a loader, so their functions run on this thread.
        threads = 0 if any(isinstance(each, ProcessFunction) for each in functions) else -1
        detector = DrawDetector([judge.draws], finds_generators=False)
        with _explained(self._node), loop_paused(), causes_from(functions):
            keeps = _core.filter_rows(self._handle, judge.name, judge.for_engine(), threads)
        if judge.draws.has_drawn or detector.saw_draws:
            raise ValueError(
                f"filter runs once on a table, and {judge.name} or a transform before it draws "
                "at random, so ranks and runs would keep other rows; for a random part, use split()"
            )
        return self._then("rows", "keep_rows", keeps=np.frombuffer(keeps, bool))

    def filter_length(
        self,
        minimum: int = 0,
        maximum: int | None = None,
        *,
        ratio: float | None = None,
        fields: str | Sequence[str] | None = None,
    ) -> Dataset:
        """Keeps the rows whose sequences all have `minimum` to `maximum` tokens.

        Special tokens count, and padding that an "attention_mask" shows does not. With `ratio`, a
        row's longest sequence may be at most that many times its shortest. `fields` defaults to all
        fields of tokens. `explain()` counts the rows that were dropped.
        """
        return self._then(
            "rows",
            "filter_length",
            minimum=operator.index(minimum),
            maximum=_optional(operator.index, maximum),
            ratio=_optional(float, ratio),
            fields=_names(fields),
        )

    def filter_duration(self, minimum: float = 0, maximum: float | None = None) -> Dataset:
        """Keeps the recordings or videos that last from `minimum` to `maximum` seconds.

        It comes after `decode_audio` or `decode_video`. The duration is that of the file or of its
        segment, before any crop or change of speed. Where a header states it, nothing is decoded. A
        file that cannot be measured stays, and follows `on_error` in its turn.
        """
        limits = {"minimum": float(minimum), "maximum": _optional(float, maximum)}
        return self._then("rows", "filter_duration", **limits)

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Dataset:
        """Renames fields, as in `rename(old="new")`, or by a dict of `names`: `{"old": "new"}`."""
        names = {**(names or {}), **more}
        if not names:
            return self
        return self.map(Op("rename", old=list(names), new=list(names.values())))

    def keep(self, *fields: str) -> Dataset:
        """Keeps these `fields` alone. Straight after a source, it also saves reading the others."""
        if not all(isinstance(field, str) for field in fields):
            raise TypeError('keep takes names one by one, as in keep("image", "label")')
        fields = tuple(field for field in fields if field not in self._added_fields)
        return self.map(Op("keep", fields=fields))

    @explains("shuffle", mistakes.SHUFFLE)
    def shuffle(
        self,
        window: int | None = None,
        lanes: int | None = None,
        *,
        window_bytes: int | None = None,
    ) -> Dataset:
        """Orders the samples at random, anew in each epoch, from the loader's seed.

        A table is shuffled as a whole. That takes no memory and no start-up time, as each
        position's row is computed when it is needed.

        With `window`, that many samples are mixed from a few shards at a time, which suits cold or
        remote storage. The shards are then divided into `lanes`, whose number must be a multiple of
        the number of ranks.

        A stream is always shuffled within a window, of 10,000 samples by default. `window_bytes`
        limits the memory that it holds.
        """
        if isinstance(window, bool):  # True would be a window of one sample, which mixes nothing
            raise TypeError("shuffle takes no flag; call data.shuffle(), or leave the call out")
        given = {"window": window, "lanes": lanes, "window_bytes": window_bytes}
        sizes = {name: at_least(name, size, 1) for name, size in given.items() if size is not None}
        if sizes and window is None and not self._is_stream:
            raise ValueError("shuffle: on a table, lanes and window_bytes need a window")
        return self._then("order", "shuffle", **sizes)

    def weighted(
        self, weights: Iterable[float], num_samples: int | None = None, replacement: bool = True
    ) -> Dataset:
        """Draws rows at random, in proportion to `weights`, which has one number for each row.

        An epoch has `num_samples` draws, by default as many as there are rows. With
        `replacement=False`, no row comes twice in an epoch, and each epoch sorts the rows once.
        """
        refuse_set("the weights", weights)
        values = _vector(weights).astype(np.float64, copy=False)
        length = _optional(operator.index, num_samples)
        return self._then(
            "sampling",
            "weighted",
            weights=values,
            num_samples=length,
            replacement=bool(replacement),
        )

    def balanced(self, field: str = "label") -> Dataset:
        """Gives each value of `field` the same share of every epoch, in a random order.

        An epoch has as many samples as there are rows. A small class repeats a row only after
        giving all its rows, and a large one gives other rows in each epoch. It must come before any
        Python function.
        """
        return self._then("sampling", "balanced", by=encode(field))

    def repeated_augmentation(
        self, num_repeats: float = 3, num_samples: int | None = None
    ) -> Dataset:
        """Shuffles, and gives each row `num_repeats` times in a row, as timm's `RepeatAugSampler`.

        Each repeat is augmented differently, and the ranks take the repeats in turn. `num_repeats`
        may be a fraction above 1.

        An epoch has `num_samples` samples, by default as many as there are rows. So with 3 repeats,
        each epoch has a random third of the rows.
        """
        return self._then(
            "sampling",
            "repeated_augmentation",
            num_repeats=float(num_repeats),
            num_samples=_optional(operator.index, num_samples),
        )

    @explains("map", mistakes.MAP)
    def map(
        self,
        *steps: Op | Callable[..., Mapping[str, Any]],
        mode: Literal["thread", "process", "ahead"] = "thread",
    ) -> Dataset:
        """Adds transforms: operations from `feedline.ops`, or functions from a dict to a dict.

        They run in the order given. A function gets a sample's fields, with `__id__`, and single
        numbers come as NumPy scalars. After `batch`, it gets a whole batch. If it has a parameter
        named `rng`, that is a `numpy.random.Generator` for this sample or batch alone. A
        torchvision transform needs a wrapper that gives it a Pillow image or a tensor.

        `mode` says where functions run:

        - "thread" runs a function of a sample on the loader's threads, ahead of your loop, so it
          must not depend on anything that changes during an epoch. It runs a function of a batch on
          your loop's thread, when the loop takes the batch.
        - "process" runs a function of a sample in worker processes, free of the GIL.
        - "ahead" runs a function of a batch on the loader's threads too. Any earlier function of
          batches must also have it. Its results count towards the loader's `memory_limit`.

        A writable array that a function on the loader's threads returns and also keeps is copied,
        so the same thread's next call may reuse it.
        """
        if mode not in ("thread", "process", "ahead"):
            raise ValueError(f"mode must be 'thread', 'process' or 'ahead', not {mode!r}")
        data = self
        for each in steps:
            data = data._map_op(each) if isinstance(each, Op) else data._map_function(each, mode)
        return data

    def _map_op(self, op: Op) -> Dataset:
        """Where there is one clip and no image, the operations on images work on that."""
        data = self
        for part in op._parts:
            clips = _core.clips(data._handle)
            data = Dataset((aimed_at(clips[0], part) if len(clips) == 1 else part).on(data._node))
        return data

    def _map_function(self, function: Callable[..., Any], mode: str) -> Dataset:
        refuse_uncalled(function)
        if not callable(function):
            raise TypeError(f"map takes operations and functions, one by one, not {function!r}")
        # Its transforms take a dict, and pass NumPy arrays through untouched.
        if any(base.__module__.startswith("torchvision.") for base in type(function).__mro__):
            raise TypeError(
                f"torchvision's {type(function).__name__} takes an image, not a sample. Use "
                "feedline.ops, or wrap it: "
                'lambda s: s | {"image": transform(PIL.Image.fromarray(s["image"]))}'
            )
        if mode == "process" and self._batch_size:
            raise ValueError("mode='process' works on one sample; put this map before batch()")
        if not self._batch_size:
            return self._then("function", "map", function=function, mode=mode)
        if mode == "ahead" and not all(each.runs_ahead for each in self._batch_functions):
            raise ValueError("mode='ahead' needs the functions of batches before it to have it too")
        occurrence = sum(each.name == name_of(function) for each in self._batch_functions)
        return self._then("function", "map", function=function, mode=mode, occurrence=occurrence)

    def flat_map(
        self, function: Callable[..., Iterable[Mapping[str, Any]]], *, count: int | None = None
    ) -> Dataset:
        """Replaces each sample with those that `function(sample)` yields, or returns in a list.

        `function` may give none, and may take `rng`, as in `map`. `count` states that every sample
        gives that many, and any other number is then an error. A `shuffle` before or after it
        shuffles the results, and `__id__` numbers them. A sample that cannot be read, or whose
        function raises, takes one place in the epoch, where it follows `on_error`.

        A table stays a table. Without `count`, this call runs the function on every row to count
        the results, and a row must always give as many. While loading, the function and the
        transforms before it run again for each result, with the same random draws for all of a
        row's results. With no shuffle, a row is made at most twice on each thread.

        On a stream, the function runs once for each sample as the shards are read, and the number
        of results may vary. In a mix of streams, the weights are shares of the results.
        """
        if not callable(function):
            raise TypeError(f"flat_map takes a function of a sample, not {function!r}")
        fixed = 0 if count is None else at_least("count", count, 1)
        is_counted = not (fixed or self._is_stream)
        counts = count_results(self._handle, function, self._functions) if is_counted else None
        return self._then("flat_map", "flat_map", function=function, count=fixed, counts=counts)

    def as_stream(self, *, shard_rows: int | None = None, interleave: int | None = None) -> Dataset:
        """Reads a table as a stream, so that `tokenize`, `pack` and `flat_map` need no first pass.

        The stream has the table's shards, cut into runs of at most `shard_rows` rows. A table
        without shards is cut every 65,536 rows by default. More shards shuffle better, and give
        each rank its own. `interleave` is as in `webdataset`.

        It keeps the selected rows, the operations and a `shuffle`. Put `keep` before it, so that
        other columns are not read. A stream is returned as it is.
        """
        if self._is_stream and shard_rows is None and interleave is None:
            return self
        return self._then(
            "stream",
            "as_stream",
            shard_rows=_optional(operator.index, shard_rows),
            interleave=_optional(operator.index, interleave),
        )

    def tokenize(
        self,
        tokenizer: Any,
        *,
        field: str = "text",
        into: str = "input_ids",
        bos: Token = False,
        eos: Token = False,
        max_length: int | None = None,
        add_special_tokens: bool = True,
    ) -> Dataset:
        """Replaces the text in `field` with its token ids, in the field `into`. Other fields stay.

        A table is tokenized now, once, into the cache. A stream is tokenized as it is read.
        `tokenizer` is one of `tokenizers`, `transformers` or SentencePiece, or its local path.

        `bos` and `eos` add a token before and after each text: True for the tokenizer's own, an id,
        or a token's text. It is not doubled if the tokenizer adds it too. `add_special_tokens`
        applies a Hugging Face tokenizer's template, such as `[CLS] ... [SEP]`. `max_length` cuts
        the text so that it fits with all its special tokens.
        """
        made = Tokenizer(tokenizer, bos, eos, max_length, add_special_tokens)
        with running_once("tokenize", self._functions):
            return self._then(
                "op", "tokenize_rows", tokenizer=made, field=encode(field), into=encode(into)
            )

    def apply_chat_template(
        self,
        tokenizer: Any,
        *,
        field: str = "messages",
        max_length: int | None = None,
        chat_template: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Replaces a table's conversations with "input_ids" and "labels", once, into the cache.

        `tokenizer` is a fast tokenizer of `transformers`, or its folder. `field` holds a list of
        messages, as JSON, JSON text, Arrow structs or dicts. The nulls of Arrow structs are left
        out, except for "content". Labels are -100 outside the assistant's turns.

        `chat_template` replaces the tokenizer's template, and `chat_template_kwargs` holds its
        variables, such as "tools". A row's own fields "tools" and "chat_template_kwargs" override
        those.

        `max_length` cuts conversations. Those that it leaves with no labels are dropped with one
        warning, and `explain()` counts them.
        """
        made = ChatTemplate(tokenizer, max_length, chat_template, chat_template_kwargs)
        with running_once("apply_chat_template", self._functions):
            return self._then("op", "apply_chat_template", template=made, field=encode(field))

    def cache(
        self,
        *,
        store: Literal["auto", "disk", "memory"] = "auto",
        limit: int | str | None = None,
        key: str | None = None,
    ) -> Dataset:
        """Keeps the results of the transforms so far, which must not be random, for later epochs.

        `store` says where:

        - "disk" is the cache folder, which the ranks of a node and later runs share. It is an error
          where the disk is not safe.
        - "memory" keeps them for as long as this dataset exists.
        - "auto" is the disk where that is safe, and otherwise memory. `explain()` says which.

        After a Python function or dataset, the disk is safe only with a `key`, such as "v1". Change
        the key whenever the function, or anything that it reads, changes.

        `limit` is a number of bytes, or a size such as "20GB". The default is the cache folder's
        limit, or a quarter of the rank's share of memory. A full store warns once and keeps what it
        has, so one with room for half of the samples serves half of them. On disk, the index and
        other processes' writes can pass the limit a little.
        """
        size, name = _optional(_cache_bytes, limit), _optional(encode, key)
        return self._then("cache", "cache", store=str(store), limit=size, key=name)

    @explains("batch", mistakes.BATCH)
    def batch(self, size: int, drop_last: bool = False, *, group_by: str | None = None) -> Dataset:
        """Stacks samples into batches of `size` on each rank. `drop_last` drops a short last batch.

        With `group_by`, the samples of a batch have the same value of that field. Each group then
        has a last batch that is short or dropped. It needs a table.

        `group_by="aspect_ratio"` fills each batch from one bucket of `ops.resize_to_bucket`.
        Without that operation, the groups are the eight ranges of ratios in torchvision's detection
        recipe, by the field "orig_size" if there is one. Finding the sizes usually reads 16 KiB of
        each JPEG, PNG or WebP file. It reads all of a record in a shard, and of a PNG whose EXIF
        orientation counts. Other formats are decoded.
        """
        size, field = operator.index(size), _optional(encode, group_by)
        return self._then("batch", "batch", size=size, drop_last=bool(drop_last), by=field)

    def bucket(
        self,
        max_tokens: int | None = None,
        fields: str | Sequence[str] | None = None,
        *,
        max_seconds: float | None = None,
    ) -> Dataset:
        """Makes batches of samples with similar lengths.

        Put `shuffle` before it, and padding after it. A batch has at most `max_tokens`, counted as
        its number of samples times its longest. `fields` names the sequences to measure, by default
        all fields of tokens.

        For recordings or videos, give `max_seconds` in place of both, after the decoder. Each
        duration is rounded up by at most 3%, so that similar recordings trade places between
        epochs.
        """
        if max_seconds is not None and max_tokens is None and fields is None:
            return self._then("batch", "bucket_seconds", max_seconds=float(max_seconds))
        if max_tokens is None or max_seconds is not None:
            raise TypeError("bucket takes either max_tokens, with any fields, or max_seconds")
        return self._then(
            "batch", "bucket", max_tokens=operator.index(max_tokens), fields=_names(fields)
        )

    def pack(
        self,
        length: int,
        *,
        field: str | Sequence[str] | None = None,
        pad_value: int = 0,
        strategy: Literal["bfd", "wrapped"] | None = None,
        labels: bool = False,
    ) -> Dataset:
        """Packs documents into rows of `length` tokens, with "segment_ids" and "position_ids".

        `field` names the tokens, or lists them and then up to 15 fields with a value for each
        token. The default is "input_ids" and all other vectors of integers or bools. Other fields
        are dropped. Tokens are padded with `pad_value`. `__id__` numbers the packed rows.

        `strategy` is "bfd", the default for a table, which splits only documents that are longer
        than a row. Or it is "wrapped", the only one for a stream, which cuts wherever a row is
        full. No token is dropped.

        `labels=True` keeps the documents' labels and loss masks, even if `field` omits them. If
        there are no labels, it makes them from "label", or else from the tokens. They are then -100
        where "assistant_mask", "completion_mask", "loss_mask" or the plural of one is 0. Labels are
        always -100 at each document's first token and in the padding, and are not shifted.

        Columns of lists are copied into the cache once, without the padding that an
        "attention_mask" shows. Rows that are already packed are an error.
        """
        refuse_set("the fields", field)
        return self._then(
            "pack",
            "pack",
            length=operator.index(length),
            field=_optional(_names, field),
            pad_value=operator.index(pad_value),
            strategy=strategy,
            labels=bool(labels),
        )

    def __len__(self) -> int:
        """The samples in one epoch, before `drop_last`, except with `group_by`."""
        if self._is_stream:
            raise TypeError("a stream has no length; shards with an index have one")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._is_ordered or self._batch_size or self._is_stream:
            raise TypeError(
                "streams, orders and batches come from a loader; iterate over fl.Loader(data)"
            )
        return (self[row] for row in range(self._rows))

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Row `index` after all transforms, whatever the order, with the random draws of seed 0.

        A PyTorch-style DataLoader gets new draws for each read, and is refused if there is an
        order.
        """
        if self._is_stream:
            raise TypeError("a stream has no rows to look up; use fl.Loader(data).peek()")
        if self._batch_size:
            raise TypeError(
                "index the dataset before batch(), or use Loader(data).peek(). Batches come from "
                "fl.Loader(data), not from a DataLoader"
            )
        if isinstance(index, slice):
            raise TypeError("a dataset takes one index; for several rows, use select()")
        row = operator.index(index)
        seed = seed_of_lookup(self._is_ordered, _core.has_partners(self._handle))
        if not -self._rows <= row < self._rows:
            raise IndexError(f"index {row} is out of range for {self._rows} rows")
        try:
            with causes_from(self._functions):
                sample = _core.get(self._handle, row % self._rows, seed)
        except SampleError as error:
            mistakes.add_remedy(self._node, error)
            raise
        return {name: to_numpy(value) for name, value in sample.items()}

    @property
    def classes(self) -> list[str] | None:
        """The names of the labels 0, 1, 2 and so on, or None if the source has no names."""
        return _core.classes(self._handle) or None

    def explain(self) -> str:
        """Describes the fields, their types and shapes, what is fused, and what runs in Python."""
        return _core.explain(self._handle)

    def __repr__(self) -> str:
        return (
            "<feedline.Dataset, a stream>"
            if self._is_stream
            else f"<feedline.Dataset of {self._length} samples>"
        )
