"""A command's argument: a path of data, or `file.py:function`."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from feedline._tools.cli import _data
from feedline._tools.cli._common import CommandError

TARGET_HELP = f"{_data.PATH_HELP}; or file.py:function, which returns a dataset or a loader"


def is_code(text: str) -> bool:
    """Whether the argument names Python code, and not data."""
    file, _, name = text.rpartition(":")
    names_function = file.endswith(".py") and "/" not in name and not os.path.exists(text)
    return names_function or (text.endswith(".py") and not os.path.isdir(text))


def run_code(text: str, work: Callable[[], Any]) -> Any:
    """Runs the code that `text` names, and turns its failure into one line."""
    try:
        return work()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        file = os.path.abspath(text.rpartition(":")[0])
        lines = [frame.lineno for frame in frames if frame.filename == file]
        place = f"line {lines[-1]}: " if lines else ""
        advice = ""
        if isinstance(error, SystemExit):
            advice = '; keep the program itself under `if __name__ == "__main__":`'
        raise CommandError(f"{text}: {place}{type(error).__name__}: {error}{advice}") from error


@contextlib.contextmanager
def blaming(text: str) -> Iterator[None]:
    """Turns any exception from the loader that a function made into one line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CommandError) or not is_code(text):
            raise
        raise CommandError(f"{text}: {type(error).__name__}: {error}") from error


def _import(path: Path) -> Any:
    """Under its own name, with its folder on the path, so that spawned workers can import it."""
    name, folder = path.stem.replace(".", "_"), str(path.parent)
    while (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(path):
            return known
        name += "_"
    if folder not in sys.path:
        sys.path.insert(0, folder)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def load_object(text: str) -> Any:
    """The object that `file.py:name` names."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not name:
        raise CommandError(f"{text}: name a function in a Python file, as in train.py:make_loader")
    if not os.path.isfile(file):
        raise CommandError(f"{file}: there is no such file")
    module = run_code(text, lambda: _import(Path(os.path.abspath(file))))
    if not hasattr(module, name):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        raise CommandError(f"{file} has no {name!r}; it defines {', '.join(own) or 'no function'}")
    return getattr(module, name)


def call(text: str) -> Any:
    """What the function `file.py:name` returns, or the object itself if it is no function."""
    found = load_object(text)
    return run_code(text, found) if callable(found) else found


def open_target(text: str) -> Any:
    """For a path, the plain source. For a function, its dataset or loader, of any kind."""
    if not is_code(text):
        return _data.open_data(text)
    target = call(text)
    kind = type(target)
    if isinstance(target, tuple | dict | str) or not (
        hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    ):
        raise CommandError(f"{text} gave {kind.__name__}; return one dataset or one loader")
    return target
