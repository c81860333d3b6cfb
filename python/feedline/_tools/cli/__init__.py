"""The `feedline` command. Its words and flags are public; these modules are not.

A command is a module with `add_arguments(parser)` and `run(args)`, which returns the exit status.
Results go to standard output, and progress, warnings and errors to standard error.
"""

import argparse
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import feedline
from feedline._tools.cli._common import CommandError, say

# The words of each command, then its module and its summary.
COMMANDS: dict[tuple[str, ...], tuple[str, str]] = {
    ("bench",): ("bench", "measure a loader, or an image pipeline on your data or on samples"),
    ("bench", "startup"): ("startup", "measure how soon workers start, beside PyTorch's"),
    ("cache",): ("cache", "show, warm or clear the cache"),
    ("check",): ("check", "find lost, repeated and unreadable samples"),
    ("doctor",): ("doctor", "find whether training waits for the loader, and why"),
    ("pack",): ("pack", "write a folder or a manifest as WebDataset shards"),
    ("index",): ("index", "index shards, or build the entry points of images"),
}

_FAILED = 1
_MISUSED = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, epilog: str | None) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a flag is added.
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        say(f"{self.prog}: error: {message} (see {self.prog} --help)", file=sys.stderr)
        self.exit(_MISUSED)


def _list_commands(under: tuple[str, ...]) -> str | None:
    lines = [
        f"  {' '.join(words):<16}{summary}"
        for words, (_, summary) in sorted(COMMANDS.items())
        if words != under and words[: len(under)] == under
    ]
    return "\n".join(["commands:", *lines]) if lines else None


def _run_without_command(argv: list[str]) -> int:
    parser = _Parser("feedline", "A data loader for machine-learning training.", _list_commands(()))
    parser.usage = "%(prog)s [-h] [--version] COMMAND ..."
    parser.add_argument("--version", action="version", version=f"feedline {feedline.__version__}")
    if argv and not argv[0].startswith("-"):
        names = ", ".join(sorted({words[0] for words in COMMANDS}))
        parser.error(f"there is no command {argv[0]!r}; choose from {names}")
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    return _MISUSED


def _run(argv: list[str]) -> int:
    matches = [words for words in COMMANDS if tuple(argv[: len(words)]) == words]
    if not matches:
        return _run_without_command(argv)
    words = max(matches, key=len)
    module = importlib.import_module(f"{__name__}.{COMMANDS[words][0]}")
    parser = _Parser(" ".join(["feedline", *words]), module.__doc__, _list_commands(words))
    module.add_arguments(parser)
    return int(module.run(parser.parse_args(argv[len(words) :])))


def _complain(kind: str, problem: object) -> None:
    text = str(problem) or type(problem).__name__
    if isinstance(problem, OSError) and problem.strerror:
        text = problem.strerror
        if problem.filename and str(problem.filename) not in text:
            text = f"{problem.filename}: {text}"
    say(f"feedline: {kind}: {' '.join(text.splitlines())}", file=sys.stderr)


class _LogAsWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _complain("warning", record.getMessage().removeprefix("feedline: "))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    log, handler = logging.getLogger("feedline"), _LogAsWarnings()
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        say("feedline: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again at exit, and would report the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (
        CommandError,
        feedline.SampleError,
        OSError,
        ValueError,
        RuntimeError,
        MemoryError,
    ) as error:
        _complain("error", error)
        return _FAILED
    finally:
        log.removeHandler(handler)
