"""Writes an image folder or a manifest as shuffled WebDataset shards, with their index.

The same input and seed give the same bytes. Each shard appears whole or not at all, and the index,
feedline.index, comes last.
"""

import argparse
import os
import time
from typing import Any

import feedline as fl
from feedline import _core
from feedline._base.errors import report_notices
from feedline._base.format import counted, format_bytes
from feedline._base.paths import absolute
from feedline._tools.cli._common import CommandError, add_count, add_json_flag, say, say_json
from feedline._tools.cli._data import INDEX_NAME, is_folder
from feedline._tools.cli._progress import Progress

_AUTO = -1
_QUALITY = 90
_MOST_FAILURES_PRINTED = 20


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**64 - 1")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="an image folder or a manifest, local or remote")
    add(
        "output",
        metavar="OUTPUT",
        help="a folder, which is made if need be, or an s3, gs or az URI",
    )
    shard_help = "at most; the shards are of even length (default: %(default)s)"
    add_count(parser, "--samples-per-shard", shard_help, default=1000)
    add("--seed", type=_seed, default=0, metavar="N", help="of the shuffle (default: %(default)s)")
    size_help = "store JPEGs whose shorter side is at most this (default: store files as they are)"
    add_count(parser, "--resize", size_help, metavar="PIXELS")
    add_count(parser, "--quality", f"with --resize (default: {_QUALITY})", metavar="Q")
    add("--overwrite", action="store_true", help="replace the shards of an earlier run")
    add(
        "--on-error",
        choices=("raise", "skip"),
        default="raise",
        help="stop at an unreadable image, or leave it out (default: %(default)s)",
    )
    add_count(parser, "--threads", "default: one for each core")
    add(
        "--own-classes",
        action="store_true",
        help="number the classes as they stand, even if doubtful or unlike a training set's",
    )
    add_json_flag(parser)
    group = parser.add_argument_group("for a manifest")
    group.add_argument("--path-column", metavar="NAME", help="default: path")
    labels = group.add_mutually_exclusive_group()
    labels.add_argument("--label-column", metavar="NAME", help="default: label")
    labels.add_argument("--no-labels", action="store_true", help="it has no labels")
    group.add_argument("--root", metavar="FOLDER", help="of its paths (default: its own folder)")
    group.add_argument("--encoding", metavar="NAME", help="if it is not UTF-8 or UTF-16")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="of its numbers: . or ,"
    )


class _PackProgress:
    """Receives the progress and the skipped samples of _core.write_shards()."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.failures: list[dict[str, Any]] = []

    def __call__(self, done: int) -> None:
        self._progress.reach(done)

    def skipped(self, row: int, key: str, message: str) -> None:
        self.failures.append({"id": row, "key": key, "message": message})


def _open_source(args: argparse.Namespace) -> tuple[fl.Dataset, str]:
    """The data, and the folder that its paths start from."""
    source, classes = args.source, "own" if args.own_classes else None
    if "://" not in source and not os.path.exists(source):
        raise CommandError(f"{source}: there is no such file or folder")
    if not is_folder(source):
        label = None if args.no_labels else args.label_column or "label"
        data = fl.manifest(
            source,
            args.path_column or "path",
            label,
            args.root,
            classes,
            encoding=args.encoding,
            decimal=args.decimal,
        )
        return data, args.root or os.path.dirname(source) or "."
    if args.path_column or args.label_column or args.no_labels or args.root:
        raise CommandError(f"{source} is a folder, and columns and --root are for a manifest")
    inside = os.path.join(os.path.realpath(source), "")
    are_local = "://" not in source and "://" not in args.output
    if are_local and os.path.realpath(args.output).startswith(inside):
        raise CommandError(f"{args.output} would become a class of {source}; write elsewhere")
    return fl.image_folder(source, classes), source


def _pack(args: argparse.Namespace) -> dict[str, Any]:
    if args.quality and not args.resize:
        raise CommandError("--quality needs --resize; without it, files are stored as they are")
    data, root = _open_source(args)
    started = time.perf_counter()
    with Progress("Packing", len(data)) as progress:
        watcher = _PackProgress(progress)
        samples, shards, size_bytes, fields = _core.write_shards(
            data._handle,
            absolute(args.output),
            absolute(root).removesuffix(b"/."),
            args.seed,
            args.samples_per_shard,
            args.resize or 0,
            args.quality or _QUALITY,
            args.threads or _AUTO,
            args.overwrite,
            args.on_error == "skip",
            watcher,
        )
    report_notices()
    folder = args.output.rstrip("/")
    return {
        "output": args.output,
        "pattern": f"{folder}/shard-{{000000..{shards - 1:06}}}-of-{shards:06}.tar",
        "index": f"{folder}/{INDEX_NAME}",
        "samples": samples,
        "shards": shards,
        "bytes": size_bytes,
        "image_fields": sorted(fields),
        "skipped": len(watcher.failures),
        "failures": watcher.failures,
        "seconds": time.perf_counter() - started,
    }


def _print_summary(result: dict[str, Any]) -> None:
    say(
        f"{result['pattern']}: {counted(result['samples'], 'sample')} in "
        f"{counted(result['shards'], 'shard')}, {format_bytes(result['bytes'])}"
    )
    fields = tuple(result["image_fields"])
    index = f", index={result['index']!r}" if "://" in result["output"] else ""
    say(
        f"Read them with fl.webdataset({result['output']!r}{index})"
        f".map(ops.decode_image(field={fields[0] if len(fields) == 1 else fields!r}))"
    )
    if result["skipped"]:
        say(f"Left out {counted(result['skipped'], 'unreadable image')}:")
    for failure in result["failures"][:_MOST_FAILURES_PRINTED]:
        say(f"  {failure['message']}")
    if result["skipped"] > _MOST_FAILURES_PRINTED:
        say(f"  and {result['skipped'] - _MOST_FAILURES_PRINTED:,} more, which --json lists")


def run(args: argparse.Namespace) -> int:
    result = _pack(args)
    if args.json:
        say_json(result)
    else:
        _print_summary(result)
    return 0
