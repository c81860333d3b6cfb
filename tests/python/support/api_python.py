"""Describes the public Python API and the commands, by the names that a user writes."""

import argparse
import ast
import importlib
import inspect
import itertools
import json
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from types import ModuleType

import feedline
from feedline._tools import cli

PROTOCOLS = {"init", "call", "len", "bool", "iter", "next", "getitem", "enter", "exit"}


def signature(function: Callable[..., object]) -> str:
    """Without annotations, whose text depends on the version of Python."""
    found = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in found.parameters.values()
        if each.name[0] != "_" or each.default is each.empty
    ]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    return text.replace("<factory>", "...")


def is_ours(value: type) -> bool:
    return value.__module__.partition(".")[0] == "feedline"


def attributes(owner: type) -> Iterator[str]:
    """Those that the class declares, or that its methods set."""
    yield from inspect.get_annotations(owner)
    for method in vars(owner).values():
        # A method that dataclasses wrote has no source.
        if inspect.isfunction(method) and inspect.getfile(inspect.unwrap(method)).endswith(".py"):
            source = "if True:\n" + textwrap.indent(inspect.getsource(method), " ")
            for node in ast.walk(ast.parse(source)):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def members(cls: type) -> dict[str, str]:
    """What it inherits from another project is left out."""
    found = {}
    for owner in filter(is_ours, reversed(cls.__mro__)):
        found |= {name: "attribute" for name in attributes(owner) if name not in found}
        for name, value in vars(owner).items():
            if inspect.isroutine(value) and not isinstance(value, cached_property):
                found[name] = signature(getattr(owner, name))
            else:
                found[name] = "attribute"
    if re.search(r"[ *]_", found.get("__init__", "")):  # only Feedline makes one
        del found["__init__"]
    protocols = {f"__{name}__" for name in PROTOCOLS}
    return {name: form for name, form in found.items() if name[0] != "_" or name in protocols}


def names(module: ModuleType) -> dict[str, str]:
    record = {}
    for name in module.__all__:
        key, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            record[key] = "class"
            record |= {f"{key}.{member}": form for member, form in members(value).items()}
            for base in value.__mro__[1:-1]:
                if not is_ours(base) and base.__module__ != "typing":
                    record[f"{key} is a {base.__name__}"] = "base"
                    break
        else:
            record[key] = signature(value) if callable(value) else "attribute"
    return record


def flags() -> dict[str, str]:
    record = {}
    for words, (module, _) in cli.COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"feedline._tools.cli.{module}").add_arguments(parser)
        command, places = " ".join(["$ feedline", *words]), itertools.count(1)
        record[command] = "command"
        for action in parser._actions:
            # For an optional positional, argparse's own `required` varies with its version.
            is_required = action.required and action.nargs not in ("?", "*")
            form = {
                "takes": action.nargs,
                "default": action.default,
                "required": is_required or None,
                "choices": action.choices and sorted(action.choices),
            }
            text = json.dumps({key: value for key, value in form.items() if value is not None})
            for flag in action.option_strings or [f"<{next(places)}>"]:
                record[f"{command} {flag}"] = text
    return record


def describe() -> dict[str, str]:
    record = flags() | names(feedline)
    for module in pkgutil.iter_modules(feedline.__path__):
        if module.name[0] != "_":
            record |= names(importlib.import_module(f"feedline.{module.name}"))
    # `from feedline import *` leaves these out.
    record["feedline.__version__"] = "attribute"
    for name, value in vars(feedline).items():
        if name[0] != "_" and name not in feedline.__all__ and not inspect.ismodule(value):
            record[f"feedline.{name}"] = signature(value) if callable(value) else "attribute"
    return record
