"""Remedies for the arguments and names that people bring from other loaders.

They are given only to calls and look-ups that have failed anyway.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from feedline._base.kinds import mismatch

_P = ParamSpec("_P")
_R = TypeVar("_R")


def remedies(**by_names: str) -> dict[str, str]:
    """A table in which names that share a remedy are joined by two underscores."""
    return {name: remedy for names, remedy in by_names.items() for name in names.split("__")}


TRANSFORM = (
    "add the work with map(), as in data.map(ops.decode_image(), ops.resize((224, 224))), or give "
    "your PyTorch dataset to feedline.torch.DataLoader"
)
BATCHING = remedies(
    batch_size="batch the dataset, as in fl.Loader(data.batch(32))",
    shuffle="shuffle the dataset, as in fl.Loader(data.shuffle().batch(32))",
    drop_last="give it to batch(), as in data.batch(32, drop_last=True)",
    transform__transforms=TRANSFORM,
    target_transform='use data.map(lambda sample: sample | {"label": change(sample["label"])})',
    num_workers=(
        "leave it out, as fl.Loader runs a thread on each core; its threads= sets their number, "
        'and map(function, mode="process") runs Python in processes'
    ),
    collate_fn="batch() stacks the fields, and a function after it gets the whole batch, as in "
    "data.batch(32).map(function)",
)
_SOURCE = BATCHING | remedies(
    loader="decode with data.map(ops.decode_image()), or with a function of the file's bytes",
    is_valid_file="choose the rows with data.filter(function)",
    seed="give it to the loader, as in fl.Loader(data.shuffle(), seed=0)",
    download="a source reads the data where it lies, on a disk or at a URI",
)


def _refuse_unknown(
    name: str, function: Callable[..., Any], given: Mapping[str, Any], table: Mapping[str, str]
) -> None:
    known = inspect.signature(function).parameters
    unknown = [key for key in given if key in table and key not in known]
    if unknown:
        others = f" (nor {', '.join(unknown[1:])})" if unknown[1:] else ""
        raise TypeError(f"{name} takes no {unknown[0]}{others}; {table[unknown[0]]}") from None


def explains(
    name: str, table: Mapping[str, str], positional: str | None = None
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Gives the remedy for a keyword in `table`, or for too many `positional` arguments.

    The function keeps its signature, so type checkers and editors still see the mistake.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except TypeError:
                _refuse_unknown(name, function, kwargs, table)
                if positional and len(args) > function.__code__.co_argcount:
                    raise TypeError(f"{name} {positional}") from None
                raise

        return call

    return decorate


def _reworded(error: Exception, start: str, message: str, is_certain: bool) -> Exception:
    said = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    said += "" if said.endswith((".", "?")) else "."
    text = f"{start}: {message}" if is_certain else f"{said} {message}"
    if isinstance(error, OSError):
        return OSError(error.errno, text) if error.errno else OSError(text)
    return TypeError(text) if isinstance(error, TypeError) else ValueError(text)


def source(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a source: when it fails on data that another source takes, the error names that one."""
    name = function.__name__
    # What tells a COCO dataset is its second argument.
    places = function.__code__.co_varnames[: 2 if name == "coco" else 1]

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, OSError) as error:
            given = [*args[: len(places)], *(kwargs[key] for key in places if key in kwargs)]
            if isinstance(error, TypeError):
                # Any name may be that of a field of `arrays`, but no function is an array.
                wrong = {k: v for k, v in kwargs.items() if name != "arrays" or callable(v)}
                _refuse_unknown(name, function, wrong, _SOURCE)
            if not given or not (found := mismatch(name, given[-1])):
                raise
            if found.is_object:
                raise TypeError(f"{name}: {found.message}") from None
            raise _reworded(error, name, found.message, found.is_certain) from None

    return call


def no_attribute(owner: object, name: str, table: Mapping[str, str]) -> Any:
    """For `__getattr__`. Any other name fails as it would have, even from within a property."""
    if name in table:
        raise AttributeError(f"a Feedline {type(owner).__name__} has no {name}; {table[name]}")
    return object.__getattribute__(owner, name)
